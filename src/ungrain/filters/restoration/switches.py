"""Dirt and flicker removal, which zones switch on and off.

The filter is always fed what the film's own switches give, or a zone would change the frames around it. Each other
setting of the switches is a branch beside it, to which `Blend` adds the filter's change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.stage import HostStream, Read, Stage, Step
from ungrain.filters.options import Options
from ungrain.filters.per_frame import PerFrame
from ungrain.filters.restoration.chain import DIRT, Cleaned, without_dirt, without_flicker


class Restoration:
    """`pictures` are the restored input, by frame. `analysis` is of the film's own, between flicker and dirt."""

    def __init__(
        self, unpacked: Sequence[Picture], bits: int, options: Options, analyse: Callable[[Sequence[Picture]], Analysis]
    ) -> None:
        @cache
        def steadied(deflicker: bool) -> tuple[Sequence[Picture], Analysis]:
            pictures = without_flicker(unpacked, bits) if deflicker else unpacked
            return pictures, analyse(pictures)

        @cache
        def cleaned(deflicker: bool, boldness: float) -> Cleaned | None:
            return without_dirt(*steadied(deflicker), bits, boldness) if boldness else None

        def restored(each: Options) -> Sequence[Picture]:
            found = cleaned(bool(each.deflicker), each.dirt_boldness)
            return found.pictures if found else steadied(bool(each.deflicker))[0]

        zones = options.by_frame()
        self.pictures, self.analysis = zones.map(restored), steadied(bool(options.deflicker))[1]
        self.dirt = zones.map(lambda each: cleaned(bool(each.deflicker), each.dirt_boldness))
        self.reports = {DIRT: DirtCount(self.dirt).output} if any(self.dirt.values) else {}


class DirtCount(Stage):
    """Takes each frame's count from its own branch."""

    def __init__(self, branches: PerFrame[Cleaned | None]) -> None:
        self._branches, self.output = branches, HostStream[int]()
        super().__init__(map(Read, dict.fromkeys(each.counts for each in branches.values if each)), [self.output])

    def run(self, frames: range, step: Step) -> None:
        for frame in frames:
            branch = self._branches.at(frame)
            self.output.items[frame] = branch.counts.items[frame] if branch else 0
