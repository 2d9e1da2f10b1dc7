"""Measures scenes and noise: the engine with only its analysis stages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ungrain._format import Layout, Planes
from ungrain.filters.analysis.scene_stats import Scene
from ungrain.filters.engine import Engine, Request, batch_size
from ungrain.filters.graph import measuring_chain
from ungrain.filters.options import Options
from ungrain.runtime import Backend

_MAX_BATCH = 4  # decoding takes longer than the analysis, so a larger batch would only cost memory


class Meter:
    """Finds what the default filter would. It owns device memory, and serves one thread and one run at a time."""

    def __init__(self, backend: Backend, layout: Layout) -> None:
        batch = min(batch_size(backend, layout), _MAX_BATCH)
        self._engine = Engine(backend, layout, Options(tune="off"), batch=batch, chain=measuring_chain(layout))
        self.reach = self._engine.reach

    def run(
        self, frames: Iterable[Planes], first: int = 0, start: int | None = None, stop: int | None = None
    ) -> Iterator[Scene]:
        """Yield a scene one frame long for each of `start` to `stop` - 1. The numbers are those of a `Request`."""
        for _ in self._engine.run(frames, Request(first, start, stop)):
            yield from self._engine.take_scenes()
