"""Engines kept from one clip to the next, since each allocates and loads a lot."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ungrain._errors import UngrainError
from ungrain._format import Layout
from ungrain._memory import available_memory, size_in_words
from ungrain.filters.engine import Engine, plan
from ungrain.filters.options import Options
from ungrain.runtime import Accelerator, Backend


class EngineCache:
    """Lends engines, and keeps the last `capacity` that came back. Thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._idle: dict[tuple[Backend, Layout, Options, bool, Layout | None], Engine] = {}

    @contextlib.contextmanager
    def lend(
        self,
        backend: Backend,
        layout: Layout,
        options: Options,
        frames: int | None,
        *,
        reference: bool = False,
        mask: Layout | None = None,
    ) -> Iterator[Engine]:
        """`frames` is the length of the work, if known. An engine that failed is not kept."""
        key = backend, layout, options, reference, mask
        engine = self._idle.pop(key, None)
        if engine is None or not engine.reuse(frames):
            del engine  # its memory may be needed for the next
            self._keep(self._capacity - 1)
            if backend.accelerator is Accelerator.CPU:
                _check_memory(backend, layout, options, frames, reference, mask)
            engine = Engine(backend, layout, options, frames, reference=reference, mask=mask)
        yield engine
        self._idle[key] = engine
        self._keep(self._capacity)

    def _keep(self, count: int) -> None:
        for key in list(self._idle)[::-1][count:]:
            self._idle.pop(key, None)


def _check_memory(
    backend: Backend, layout: Layout, options: Options, frames: int | None, reference: bool, mask: Layout | None
) -> None:
    """The system grants memory that it does not have, and kills the process when the rings fill."""
    needs, available = plan(backend, layout, options, frames, reference=reference, mask=mask), available_memory()
    depth = needs.reach + needs.lookahead + 1  # no ring is deeper, and a shorter clip fills only its share
    needed = needs.buffer_bytes + (needs.nbytes - needs.buffer_bytes) * min(frames or depth, depth) / depth
    if available is not None and needed > available:
        raise UngrainError(
            f"not enough memory: the filter needs {size_in_words(needed)} for {layout.width}x{layout.height} frames,"
            f" and {size_in_words(available)} is free: close other programs, or choose a faster preset"
        )
