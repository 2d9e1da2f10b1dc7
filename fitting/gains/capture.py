"""Runs the real filter, blind, and keeps what its last pass was given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitting.data.colour import Clip
from ungrain._format import Layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.tracks import MAX_RADIUS, MEMBERS, PatchGrid
from ungrain.filters.collaborative.passes import CollaborativePass
from ungrain.filters.collaborative.presets import Preset
from ungrain.filters.core.planes import planes_of
from ungrain.filters.engine import Engine
from ungrain.filters.graph import Chain
from ungrain.filters.options import Options
from ungrain.filters.transfer.unpack import Unpack
from ungrain.runtime import Buffer, open_backend


@dataclass
class Seen:
    """One plane of one clip."""

    members: list[NDArray[Any]] = field(default_factory=list)  # (groups, 8, 3): frame, row and column
    facts: list[NDArray[Any]] = field(default_factory=list)  # (groups, 3): reference frame, its place, temporal members
    guide: dict[int, NDArray[Any]] = field(default_factory=dict)  # by frame, in 8-bit units
    models: dict[int, NDArray[Any]] = field(default_factory=dict)


class _RecordingPass(CollaborativePass):
    """Finds its groups, and keeps them in place of filtering them."""

    seen: dict[int, Seen]

    def filter_groups(self, place: int, grids: Sequence[PatchGrid], first: int, groups: Buffer) -> None:
        seen, launch, guide = self.seen[place], self.trackers[place].launch_grid(len(grids)), self.guides[place]
        words = groups.backend.to_host(groups, np.uint32)[: launch.rows * len(grids) * launch.columns * MEMBERS]
        words = words.reshape(launch.rows, len(grids), launch.columns, MEMBERS).astype(np.int64)
        for grid, own in zip(grids, words.swapaxes(0, 1).reshape(len(grids), -1, MEMBERS), strict=True):
            seen.members.append(np.stack([grid.frame + (own >> 28) - MAX_RADIUS, (own >> 14) & 16383, own & 16383], -1))
            seen.facts.append(np.tile([grid.frame, grid.members.index(grid.frame), len(grid.members)], (len(own), 1)))
            if grid.frame not in seen.guide:
                seen.guide[grid.frame] = guide.to_host(grid.frame) * np.float32(guide.samples.scale)
                seen.models[grid.frame] = self.analysis.noise.model(grid.frame)[place]


class Recorder:
    def __init__(self, preset: Preset, side: int) -> None:
        layout = Layout(side, side, "yuv", 8, (1, 1))
        noisy = guides = Unpack(layout, planes_of(layout)).output
        analysis, strengths = Analysis(noisy, preset.motion_rounds), dict.fromkeys(range(len(noisy)), 1.0)
        *earlier, last = range(len(preset.passes))
        for number in earlier:
            guides = CollaborativePass(noisy, guides, analysis, preset, number, strengths).output
        self._pass = _RecordingPass(noisy, guides, analysis, preset, last, strengths)
        self._engine = Engine(open_backend("cpu"), layout, Options(tune="off"), chain=Chain([self._pass]))

    def __call__(self, noisy: Clip) -> dict[int, Seen]:
        self._pass.seen = defaultdict(Seen)
        for _ in self._engine.run(zip(*noisy, strict=True)):
            pass
        return self._pass.seen
