"""A worker's device, and the engine that it keeps from one range or file to the next."""

from __future__ import annotations

import socket
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ungrain._format import Layout
    from ungrain.filters.engine import Engine
    from ungrain.filters.engine_cache import EngineCache
    from ungrain.filters.options import Options
    from ungrain.runtime import Backend


class WorkerContext:
    """For one thread at a time. `backend` is called as late as possible, and may then open the device anew."""

    backend_in_use: Backend  # that of the engine which was last borrowed

    def __init__(self, backend: Callable[[], Backend], name: str | None = None) -> None:
        self.backend = backend
        self.name = name or socket.gethostname()

    @cached_property
    def engines(self) -> EngineCache:
        from ungrain.filters.engine_cache import EngineCache  # for start-up time

        return EngineCache(1)

    def borrow(
        self, loans: ExitStack, layout: Layout, options: Options, frames: int | None, mask: Layout | None = None
    ) -> Engine:
        """An engine, until `loans` closes, on the first device that can compile its kernels."""
        from ungrain.filters.fallback import first_that_compiles  # for start-up time

        lend = self.engines.lend
        engine = first_that_compiles(
            self.backend, lambda each: loans.enter_context(lend(each, layout, options, frames, mask=mask))
        )
        self.backend_in_use = engine.backend
        return engine
