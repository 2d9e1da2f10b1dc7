"""Engines kept from one clip to the next, since each allocates and loads a lot."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ungrain._format import Layout
from ungrain.filters.engine import Engine, batch_size
from ungrain.filters.options import Options
from ungrain.runtime import Backend

# A clip this much longer than an engine was made for gets a new one, with the tuning that it can afford.
_MAX_GROWTH = 2
_NO_BUDGET_PIXELS = 10**9  # seconds of work on a CPU, and `Budget.for_job` gives nothing for under half a minute


class _Idle(NamedTuple):
    engine: Engine
    frames: int | None  # that it was made for, which fixed its tuning budget and its batch


class EngineCache:
    """Lends engines, and keeps the last `capacity` that came back. Thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._idle: dict[tuple[Backend, Layout, Options, bool], _Idle] = {}

    @contextlib.contextmanager
    def lend(
        self, backend: Backend, layout: Layout, options: Options, frames: int | None, *, reference: bool = False
    ) -> Iterator[Engine]:
        """`frames` is the length of the work, if known. An engine that failed is not kept."""
        key = backend, layout, options, reference
        idle = self._idle.pop(key, None)
        if idle is None or not _suits(idle, frames):
            del idle  # its memory may be needed for the next
            self._keep(self._capacity - 1)
            idle = _Idle(Engine(backend, layout, options, frames, reference=reference), frames)
        yield idle.engine
        self._idle[key] = idle
        self._keep(self._capacity)

    def _keep(self, count: int) -> None:
        for key in list(self._idle)[::-1][count:]:
            self._idle.pop(key, None)


def _suits(idle: _Idle, frames: int | None) -> bool:
    """An unknown length has no budget, and the longest batch."""
    backend, layout = idle.engine.backend, idle.engine.layout
    is_batch_enough = batch_size(backend, layout, idle.frames) >= batch_size(backend, layout, frames)
    longest = max(_MAX_GROWTH * (idle.frames or 0), _NO_BUDGET_PIXELS // (layout.width * layout.height))
    return is_batch_enough and (frames or 0) <= longest
