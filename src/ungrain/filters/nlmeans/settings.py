"""What the options mean for NL-means, and its fitted constants."""

from __future__ import annotations

from dataclasses import dataclass

from ungrain.filters.nlmeans.blend import Weights
from ungrain.filters.options import Options
from ungrain.filters.prefilters import Prefilter, parse_prefilter

# Fitted by the search in `fitting.nlmeans`, on the clips anime, calendar and rafting.
CLASSIC = Weights(sharpness=0.8, boost=2.5)
HQ = Weights(sharpness=0.62, boost=1.8, falloff=0.16, moved_falloff=0.4, floor=2.4, tile_sharpness=0.7, tile_floor=2.0)


@dataclass(frozen=True)
class Settings:
    tracked: bool
    temporal_radius: int
    patch_radius: int
    search_radius: int
    prefilter: Prefilter | None
    weights: Weights  # when the strength comes from the noise
    pilot: Weights  # the same for the nlm prefilter
    motion_rounds: tuple[int, ...]


def settings_for(options: Options) -> Settings:
    tracked = options.algorithm == "nlmeans-hq"
    given = (options.temporal_radius, options.patch_radius, options.search_radius)
    defaults = (4, 2, 2) if tracked else (0, 3, 7)  # the classic filter's are FFmpeg's
    temporal, patch, search = (
        usual if each is None else int(each) for each, usual in zip(given, defaults, strict=True)
    )
    prefilter = None if options.prefilter is None else parse_prefilter(options.prefilter)
    # The classic filter needs motion only to measure the noise, and cuts need only that at quarter size.
    rounds = (1, 2) if tracked else (0, 1, 2) if options.uses_noise else (0, 0, 2)
    return Settings(tracked, temporal, patch, search, prefilter, HQ if tracked else CLASSIC, CLASSIC, rounds)
