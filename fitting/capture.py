"""Runs the real filter, blind, and keeps what its last pass was given."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from fitting.clips import SIDE, Clip
from ungrain._format import Layout
from ungrain.filters import graph as pipeline
from ungrain.filters.analysis.tracks import MAX_RADIUS, MEMBERS
from ungrain.filters.collaborative import passes as collaborative
from ungrain.filters.collaborative.presets import Preset
from ungrain.filters.core.rings import BORDER, Ring
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.runtime import open_backend


@dataclass
class Seen:
    """One plane of one clip."""

    members: list[np.ndarray] = field(default_factory=list)  # (groups, 8, 3): frame, row and column
    facts: list[np.ndarray] = field(default_factory=list)  # (groups, 3): reference frame, its place, temporal members
    guide: dict[int, np.ndarray] = field(default_factory=dict)  # by frame, in 8-bit units
    models: dict[int, np.ndarray] = field(default_factory=dict)


def _frame_of(ring: Ring, frame: int) -> np.ndarray:
    stored = ring.buffer.backend.to_host(ring.buffer, ring.samples.element).reshape(-1, ring.slots, ring.pitch)
    picture = stored[BORDER : BORDER + ring.height, frame % ring.slots, BORDER : BORDER + ring.width]
    return picture * np.float32(ring.samples.scale)


class Recorder:
    def __init__(self, preset: Preset) -> None:
        with mock.patch.object(pipeline, "preset_for", return_value=preset):
            self._engine = Engine(open_backend("cpu"), Layout(SIDE, SIDE, "yuv", 8, (1, 1)), Options(tune="off"))
        self._seen: dict[int, Seen] = {}
        for plane_pass in self._engine.pipeline.filter.passes[-1]:
            self._listen(plane_pass)

    def _listen(self, plane_pass: collaborative.PlanePass) -> None:
        def keep(grids, first, table, models, groups):
            plane_pass.find(grids, first, table, groups)
            seen, grid = self._seen[plane_pass.index], plane_pass.tracker.launch_grid(len(grids))
            words = groups.backend.to_host(groups, np.uint32)[: grid.rows * len(grids) * grid.columns * MEMBERS]
            words = words.reshape(grid.rows, len(grids), grid.columns, MEMBERS).astype(np.int64)
            for grid, own in zip(grids, words.swapaxes(0, 1).reshape(len(grids), -1, MEMBERS), strict=True):
                seen.members.append(
                    np.stack([grid.frame + (own >> 28) - MAX_RADIUS, (own >> 14) & 16383, own & 16383], -1)
                )
                seen.facts.append(
                    np.tile([grid.frame, grid.members.index(grid.frame), len(grid.members)], (len(own), 1))
                )
                if grid.frame not in seen.guide:
                    seen.guide[grid.frame] = _frame_of(plane_pass.guide, grid.frame)
                    seen.models[grid.frame] = self._engine.pipeline.analysis.noise.model(grid.frame)[plane_pass.index]

        plane_pass.run = keep

    def __call__(self, noisy: Clip) -> dict[int, Seen]:
        self._seen = defaultdict(Seen)
        for _ in self._engine.run(zip(*noisy, strict=True)):
            pass
        return self._seen
