"""Tunes the filters' kernels now, on a generated clip."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ungrain._format import Layout, Planes
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.runtime import Backend
from ungrain.runtime.tune import Result

_FRAMES = 24
_PAN = 2  # pixels a frame, in the smallest plane


def panning_clip(layout: Layout, frames: int) -> Iterator[Planes]:
    """Smooth random hills that slide sideways under fresh noise."""
    random = np.random.default_rng(0)
    grounds = []
    for rows, columns in layout.shapes:
        step = _PAN * columns // min(columns for _, columns in layout.shapes)
        down, across = (np.sin(np.cumsum(random.uniform(0, 0.2, size))) for size in (rows, columns + step * frames))
        grounds.append((128 + 80 * np.outer(down, across).astype(np.float32), columns, step))
    for frame in range(frames):
        views = (ground[:, frame * step :][:, :columns] for ground, columns, step in grounds)
        noisy = (view + random.integers(-12, 13, view.shape, np.int8) for view in views)
        yield tuple((plane * 2 ** (layout.bits - 8)).astype(layout.dtype) for plane in noisy)


def tune_now(backend: Backend, layout: Layout, options: Options) -> Iterator[Result]:
    engine = Engine(backend, layout, options)
    engine.launcher.mode = "now"
    for _ in engine.run_on_device(panning_clip(layout, _FRAMES)):
        while engine.launcher.results:
            yield engine.launcher.results.pop(0)
