"""Opening the device while the files are opened. Importing this loads nothing heavy."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from ungrain._device_spec import DeviceSpec

if TYPE_CHECKING:
    from ungrain.runtime import Backend


class PendingBackend:
    """`open_backend` in the background."""

    def __init__(self, spec: DeviceSpec) -> None:
        self._choice = spec.accelerators, spec.device
        self._future: Future[Backend] = Future()
        self._latest: Backend | None = None
        threading.Thread(target=self._open, name="ungrain-device", daemon=True).start()

    def result(self) -> Backend:
        """Raises what `open_backend` would. A device that was lost is opened again, and one passed over is replaced."""
        backend = self._latest or self._future.result()

        from ungrain.runtime import open_backend  # for start-up time
        from ungrain.runtime.internal import is_lost, is_passed_over

        if is_passed_over(backend):
            backend = open_backend(*self._choice)
        elif is_lost(backend):  # and no other, or the rest of a batch could move to the CPU in silence
            backend = open_backend(backend.accelerator, backend.device)
        self._latest = backend
        return backend

    def _open(self) -> None:
        try:
            from ungrain.runtime import open_backend  # for start-up time

            self._future.set_result(open_backend(*self._choice))
        except BaseException as error:
            self._future.set_exception(error)
