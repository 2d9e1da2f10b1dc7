"""What each preset of the collaborative filter does.

The radii, search effort and thresholds were tuned by hand on the clips of docs/quality.md, for score against time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ungrain.filters.analysis.tracks import MAX_RADIUS, Matching
from ungrain.filters.options import Options


@dataclass(frozen=True)
class Pass:
    gain: str  # a file in gains/
    luma: Matching
    chroma: Matching
    grids: int = 1  # grids of reference patches in each frame
    noise_threshold: float = 0.0  # a temporal band with less energy in the guide is all noise, and skips the MLP


@dataclass(frozen=True)
class Preset:
    aggregation_radius: (
        int  # frames each way that a group gives its result to. Each costs 16 bytes a sample in every pass.
    )
    motion_rounds: tuple[int, ...]  # searches on each level of the pyramid, from the finest
    passes: tuple[Pass, ...]
    radius: int = MAX_RADIUS  # frames each way that a group may draw from; it takes the nearest eight that differ
    network: str | None = None  # the U-Net that refines the last pass: a file in neural/networks/
    thorough_alignment: bool = False  # of the frames that the network sees beside each one


_BY_MOTION = Matching(window=8, alternatives=False, refinements=0, penalty=0)  # beats matching on noisy chroma
_ON_NOISE = Matching(window=16, alternatives=False, refinements=1, penalty=8)
_ON_ESTIMATE = Matching(window=8, alternatives=False, refinements=1, penalty=8)
_WIDELY_ON_NOISE = _ON_NOISE._replace(alternatives=True)
_WIDELY_ON_ESTIMATE = _ON_ESTIMATE._replace(alternatives=True)

# Bare noise has an energy of 65, give or take 11, in a temporal band. In an estimate it has 1.
_SMALL_FIRST = Pass("first-small", _ON_NOISE, _BY_MOTION, noise_threshold=80)
_SMALL_SECOND = Pass("second-small", _ON_ESTIMATE, _ON_ESTIMATE, noise_threshold=2.5)
_LARGE_FIRST = Pass("first-large", _WIDELY_ON_NOISE, _BY_MOTION)
_LARGE_SECOND = Pass("second-large", _WIDELY_ON_ESTIMATE, _WIDELY_ON_ESTIMATE, grids=2)
_THIRD = replace(_LARGE_SECOND, gain="third", grids=7)

PRESET_TABLE = {
    "veryfast": Preset(aggregation_radius=2, motion_rounds=(0, 1), passes=(_SMALL_FIRST,)),
    "fast": Preset(aggregation_radius=4, motion_rounds=(0, 2), passes=(replace(_LARGE_FIRST, noise_threshold=70),)),
    "base": Preset(aggregation_radius=3, motion_rounds=(0, 2), passes=(_SMALL_FIRST, _SMALL_SECOND)),
    "slow": Preset(aggregation_radius=4, motion_rounds=(1, 2), passes=(_LARGE_FIRST, _LARGE_SECOND)),
    "veryslow": Preset(
        aggregation_radius=7, motion_rounds=(1, 2), passes=(replace(_LARGE_FIRST, grids=2), _LARGE_SECOND, _THIRD)
    ),
}
# A network gains more than another pass of the same cost, so most presets give up some of theirs for it.
_WITH_NETWORK = {
    "veryfast": PRESET_TABLE["veryfast"],
    "fast": replace(PRESET_TABLE["fast"], network="tiny"),
    "base": replace(PRESET_TABLE["fast"], network="small"),
    "slow": replace(PRESET_TABLE["fast"], network="large"),
    "veryslow": replace(PRESET_TABLE["slow"], network="large", thorough_alignment=True),
}


def preset_for(options: Options) -> Preset:
    preset = (_WITH_NETWORK if options.network else PRESET_TABLE)[options.preset or "base"]
    radius = preset.radius if options.temporal_radius is None else options.temporal_radius
    return replace(preset, radius=radius, aggregation_radius=min(preset.aggregation_radius, radius))
