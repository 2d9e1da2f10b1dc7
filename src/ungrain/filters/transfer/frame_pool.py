"""Pinned host frames, which cost too much to allocate for every frame."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain._format import Layout, Planes
from ungrain.runtime import Backend

_MAX_BYTES = 1 << 30  # past this, whoever keeps the frames gets ordinary memory
_MIN_FRAMES = 12


class _Loan:
    """The base of every view of a lent frame, so that it outlives them all."""

    def __init__(self, memory: NDArray[np.uint8]) -> None:
        self.memory = memory
        self.__array_interface__ = memory.__array_interface__


class FramePool:
    """Lends packed frames, and takes each back when nothing refers to it any more. Threads may share it."""

    def __init__(self, backend: Backend, layout: Layout) -> None:
        self._backend, self._layout = backend, layout
        self._free: deque[NDArray[np.uint8]] = deque()
        self._allowance = threading.Semaphore(max(_MIN_FRAMES, min(256, _MAX_BYTES // layout.nbytes)))
        self._offsets = [start * layout.dtype.itemsize for start in layout.starts[:-1]]

    def take(self) -> NDArray[np.uint8]:
        try:
            memory = self._free.pop()
        except IndexError:
            if not self._allowance.acquire(blocking=False):
                return np.empty(self._layout.nbytes, np.uint8)
            memory = self._backend.host_array(self._layout.nbytes)
        loan = _Loan(memory)
        weakref.finalize(loan, self._free.append, memory).atexit = False
        return np.asarray(loan)

    def packed_form(self, planes: Planes) -> NDArray[Any] | None:
        """The lent frame of which these are the planes, if they are."""
        packed = planes[0].base
        if not (
            isinstance(packed, np.ndarray) and isinstance(packed.base, _Loan) and packed.nbytes == self._layout.nbytes
        ):
            return None
        start = packed.ctypes.data
        places = [plane.flags.c_contiguous and plane.ctypes.data - start for plane in planes]
        return packed if places == self._offsets and planes[0].flags.c_contiguous else None
