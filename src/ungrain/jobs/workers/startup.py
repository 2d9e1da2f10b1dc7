"""Opening the device while the files are opened. Importing this loads nothing heavy."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ungrain.runtime import Backend


def start_backend(accelerators: Sequence[str] | str | None, device: str | None) -> Future[Backend]:
    """`open_backend` in the background. The future raises what it would have."""
    future: Future[Backend] = Future()

    def work() -> None:
        try:
            from ungrain.runtime import open_backend

            future.set_result(open_backend(accelerators, device))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="ungrain-device", daemon=True).start()
    return future
