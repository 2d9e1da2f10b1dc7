"""What each preset of the collaborative filter does."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ungrain.filters.options import Options
from ungrain.filters.tracks import FARTHEST, Matching


@dataclass(frozen=True)
class Pass:
    gain: str  # a file in gains/
    luma: Matching
    chroma: Matching
    layers: int = 1  # grids of reference patches in each frame
    quiet: float = 0.0  # a temporal band with less energy in the guide is all noise, and skips the network


@dataclass(frozen=True)
class Recipe:
    spread: int  # frames each way that a group gives its result to. Each costs 16 bytes a sample in every pass.
    motion_rounds: tuple[int, ...]  # searches on each level of the pyramid, from the finest
    passes: tuple[Pass, ...]
    radius: int = FARTHEST  # frames each way that a group may draw from; it takes the nearest eight that differ

    def lag_of(self, number: int) -> int:
        """Frames from the first pass's references back to those of the pass with this number."""
        return number * (self.spread + self.radius)

    @property
    def delay(self) -> int:
        """Frames from the first pass's references back to the finished estimate."""
        return self.lag_of(len(self.passes) - 1) + self.spread


_ON_NOISE = Matching(window=16, rounds=2, penalty=8)
_ON_ESTIMATE = Matching(window=8, rounds=2, penalty=12)
_HASTY = Matching(window=16, rounds=1, penalty=8)
_BY_MOTION = Matching(window=8, rounds=0, penalty=0)  # noisy chroma matches worse than luma's motion predicts

RECIPES = {
    "veryfast": Recipe(3, (0, 1), (Pass("first-small", _HASTY, _BY_MOTION),)),
    "fast": Recipe(7, (0, 1), (Pass("first-large", _ON_NOISE, _BY_MOTION),)),
    "base": Recipe(
        3, (0, 1), (Pass("first-small", _HASTY, _BY_MOTION), Pass("second-small", _ON_ESTIMATE, _BY_MOTION))
    ),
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
    radius = recipe.radius if options.temporal_radius is None else options.temporal_radius
    return replace(recipe, radius=radius, spread=min(recipe.spread, radius))
