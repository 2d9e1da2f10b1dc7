"""Opening the device while the files are opened. Importing this loads nothing heavy."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from ungrain._device_spec import DeviceSpec

if TYPE_CHECKING:
    from ungrain.runtime import Backend


def start_backend(spec: DeviceSpec) -> Future[Backend]:
    """`open_backend` in the background. The future raises what it would have."""
    device = spec.device
    future: Future[Backend] = Future()

    def work() -> None:
        try:
            from ungrain.runtime import open_backend  # for start-up time

            future.set_result(open_backend(spec.accelerators, device))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="ungrain-device", daemon=True).start()
    return future
