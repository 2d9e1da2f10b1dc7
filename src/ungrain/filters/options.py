"""The filters' options, checked once for the command and the library alike."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ungrain._errors import OptionError
from ungrain.filters.per_frame import PerFrame
from ungrain.filters.prefilters import parse_prefilter

ALGORITHMS = ("collaborative", "nlmeans", "nlmeans-hq")
PRESETS = ("veryfast", "fast", "base", "slow", "veryslow")
TUNE_MODES = ("auto", "cached", "off")


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to filter. None leaves the choice to the algorithm."""

    algorithm: str = "collaborative"
    preset: str | None = None
    strength: float | None = None
    luma_strength: float | None = None
    chroma_strength: float | None = None
    sigma: float | None = None
    temporal_radius: int | None = None
    patch_radius: int | None = None
    search_radius: int | None = None
    prefilter: str | None = None
    depth: int | None = None
    dither: bool = False
    tune: str = "auto"

    def __post_init__(self) -> None:
        self._check_choice("algorithm", ALGORITHMS)
        if self.preset is not None:
            self._check_choice("preset", PRESETS)
        if self.dither not in (False, True):
            raise OptionError(f"dither must be True or False, not {self.dither!r}")
        self._check_choice("tune", TUNE_MODES)
        for name in ("strength", "luma_strength", "chroma_strength"):
            self._check_number(name, Real, 0, 100)
        self._check_number("sigma", Real, 0, 255)
        self._check_number("temporal_radius", Integral, 0, 7)
        self._check_number("patch_radius", Integral, 0, 10)
        self._check_number("search_radius", Integral, 0, 15)
        self._check_number("depth", Integral, 8, 16)
        if self.algorithm == "collaborative":
            self._refuse("patch_radius", "search_radius", "prefilter")
        else:
            self._refuse("preset", advice="set its radii instead")
        if not self.uses_noise:
            self._refuse("sigma", advice="give either that or a strength")
        if self.prefilter is not None:
            parse_prefilter(self.prefilter)

    @staticmethod
    def from_keywords(keywords: Mapping[str, Any]) -> Options:
        if unknown := keywords.keys() - Options.__dataclass_fields__.keys():
            raise OptionError(f"there is no option named {min(unknown)!r}")
        return Options(**keywords)

    @property
    def uses_noise(self) -> bool:
        """False if every plane has a strength of the classic NL-means, which does not depend on the noise."""
        return self.algorithm != "nlmeans" or None in (self.strength_of(chroma=False), self.strength_of(chroma=True))

    def check_reference(self) -> None:
        """Raise unless these options can match on a reference clip."""
        if self.algorithm == "collaborative":
            raise OptionError("the collaborative algorithm would ignore a reference clip: use nlmeans or nlmeans-hq")
        if self.prefilter is not None:
            raise OptionError("with a reference clip to match on, the prefilter would be ignored: leave one out")

    def strength_of(self, *, chroma: bool) -> float | None:
        """A plane's own strength if it was given one, else the common one."""
        own = self.chroma_strength if chroma else self.luma_strength
        return self.strength if own is None else own

    def per_frame(self, name: str) -> PerFrame[Any]:
        """One of the fields, as a stage takes it if it can vary by frame."""
        return PerFrame(getattr(self, name))

    def _check_choice(self, name: str, choices: tuple[str, ...]) -> None:
        value = getattr(self, name)
        if value not in choices:
            raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")

    def _check_number(self, name: str, kind: type, low: int, high: int) -> None:
        value: float | None = getattr(self, name)
        if value is None:
            return
        if isinstance(value, bool) or not isinstance(value, kind) or math.isnan(value) or not low <= value <= high:
            noun = "a whole number" if kind is Integral else "a number"
            raise OptionError(f"{name.replace('_', ' ')} must be {noun} from {low} to {high}, not {value!r}")

    def _refuse(self, *names: str, advice: str = "leave it out") -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise OptionError(f"the {self.algorithm} algorithm would ignore {name.replace('_', ' ')}: {advice}")
