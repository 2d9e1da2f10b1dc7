"""A worker's device, and the engine that it keeps from one range or file to the next."""

from __future__ import annotations

import socket
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ungrain.filters.engine_cache import EngineCache
    from ungrain.runtime import Backend


class WorkerContext:
    """For one thread at a time. `backend` is called as late as possible."""

    def __init__(self, backend: Callable[[], Backend], name: str | None = None) -> None:
        self.backend = backend
        self.name = name or socket.gethostname()

    @cached_property
    def engines(self) -> EngineCache:
        from ungrain.filters.engine_cache import EngineCache  # for start-up time

        return EngineCache(1)
