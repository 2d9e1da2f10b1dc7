"""What each preset of the collaborative filter does."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ungrain.filters.options import Options
from ungrain.filters.tracks import Matching


@dataclass(frozen=True)
class Pass:
    gain: str  # a file in gains/
    luma: Matching
    chroma: Matching
    layers: int = 1  # grids of reference patches in each frame


@dataclass(frozen=True)
class Recipe:
    radius: int  # frames each way that a group draws from
    motion_rounds: tuple[int, ...]  # searches on each level of the pyramid, from the finest
    passes: tuple[Pass, ...]


_ON_NOISE = Matching(window=16, rounds=2, penalty=5)
_ON_ESTIMATE = Matching(window=8, rounds=2, penalty=12)

RECIPES = {
    "veryfast": Recipe(4, (0, 1, 2), (Pass("first", _ON_NOISE, _ON_NOISE),)),
    "base": Recipe(4, (1, 2), (Pass("first", _ON_NOISE, _ON_NOISE), Pass("second", _ON_ESTIMATE, _ON_ESTIMATE))),
}


def recipe_for(options: Options) -> Recipe:
    recipe = RECIPES[options.preset or "base"]
    return recipe if options.temporal_radius is None else replace(recipe, radius=options.temporal_radius)
