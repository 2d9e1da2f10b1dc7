"""Gets frames into batches on the device."""

from __future__ import annotations

from collections import deque
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError
from ungrain.filters.frame_pool import FramePool
from ungrain.filters.layout import Layout, Planes
from ungrain.filters.workers import copy_planes
from ungrain.runtime import Backend, Buffer, Event

Frame: TypeAlias = Planes | Buffer


class Feeder:
    """Fills `stages` buffers of `batch` packed frames in rotation."""

    def __init__(self, backend: Backend, layout: Layout, batch: int, stages: int) -> None:
        self.pool = FramePool(backend, layout)
        self._backend, self._layout, self._batch = backend, layout, batch
        self._buffers = [backend.buffer(batch * layout.nbytes, staging=True) for _ in range(stages)]
        self._travelling: deque[tuple[NDArray[np.uint8], Event]] = deque()

    def batch(self, turn: int) -> Buffer:
        return self._buffers[turn % len(self._buffers)]

    def send(self, frame: Frame, count: int) -> None:
        """Send the frame that has `count` before it in this run. The caller's planes are free again on return."""
        backend, layout = self._backend, self._layout
        place = self.batch(count // self._batch).slice(count % self._batch * layout.nbytes, layout.nbytes)
        if isinstance(frame, Buffer):
            backend.copy(place, frame.slice(0, place.nbytes))
            return
        if [(plane.shape, plane.dtype) for plane in frame] != [(shape, layout.dtype) for shape in layout.shapes]:
            found = ", ".join(f"{plane.dtype} {plane.shape}" for plane in frame)
            raise OptionError(f"expected {layout.dtype} planes of shapes {layout.shapes}, not {found}")
        packed = self.pool.packed_form(frame)
        if packed is None and not backend.hints.async_execution:  # packing would only add a copy
            for start, plane in zip(layout.starts, frame, strict=False):
                backend.upload(place.slice(start * plane.itemsize), plane).wait()
            return
        if packed is None:
            packed = self.pool.take()
            copy_planes(layout.split(packed), frame)
        self._travelling.append((packed, backend.upload(place, packed)))
        self.wait(self._batch * (len(self._buffers) - 1))

    def wait(self, leaving: int = 0) -> None:
        """Until all but the newest few frames have arrived, and so can go back to the pool."""
        while len(self._travelling) > leaving:
            self._travelling[0][1].wait()
            self._travelling.popleft()
