"""Brings small results to the host one step late, so that the device never waits for Python."""

from __future__ import annotations

from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ungrain.runtime import Backend, Event

Label = TypeVar("Label")


class Readback(Generic[Label]):
    """A buffer that kernels fill. Each `send` must be followed by a `receive` before the next."""

    def __init__(self, backend: Backend, nbytes: int) -> None:
        self._backend = backend
        self.buffer = backend.buffer(nbytes)
        self._host = backend.host_array(nbytes)
        self._pending: tuple[Label, NDArray[np.uint8], Event] | None = None

    def send(self, label: Label, nbytes: int) -> None:
        data = self._host[:nbytes]
        self._pending = label, data, self._backend.download(self.buffer, data)

    def receive(self) -> list[tuple[Label, NDArray[np.uint8]]]:
        """What was last sent, if anything. The array is valid until the next `send`."""
        if self._pending is None:
            return []
        (label, data, event), self._pending = self._pending, None
        event.wait()
        return [(label, data)]

    def discard(self) -> None:
        self.receive()
