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


_ON_NOISE = Matching(window=16, rounds=2, penalty=8)
_ON_ESTIMATE = Matching(window=8, rounds=2, penalty=12)
_HASTY = Matching(window=16, rounds=1, penalty=8)
_BY_MOTION = Matching(window=8, rounds=0, penalty=0)  # noisy chroma matches worse than luma's motion predicts

# Base has the least radius because each pass holds 8 bytes for every sample within it, and 4K must fit a small card.
RECIPES = {
    "veryfast": Recipe(7, (0, 1), (Pass("first-small", _HASTY, _BY_MOTION),)),
    "fast": Recipe(7, (0, 1), (Pass("first-large", _ON_NOISE, _BY_MOTION),)),
    "base": Recipe(4, (0, 1), (Pass("first-small", _HASTY, _BY_MOTION), Pass("second-small", _ON_ESTIMATE, _BY_MOTION))),
    "slow": Recipe(
        7, (1, 2), (Pass("first-large", _ON_NOISE, _BY_MOTION), Pass("second-large", _ON_ESTIMATE, _ON_ESTIMATE, 2))
    ),
    "veryslow": Recipe(
        7,
        (1, 2),
        (
            Pass("first-large", _ON_NOISE, _BY_MOTION, 2),
            Pass("second-large", _ON_ESTIMATE, _ON_ESTIMATE, 2),
            Pass("third", _ON_ESTIMATE, _ON_ESTIMATE, 4),
        ),
    ),
}


def recipe_for(options: Options) -> Recipe:
    recipe = RECIPES[options.preset or "base"]
    return recipe if options.temporal_radius is None else replace(recipe, radius=options.temporal_radius)
