"""The options that a preview compares: those that were given, and each control changed in turn."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from ungrain._errors import OptionError
from ungrain.filters.options import Options

_STRENGTHS = ("strength", "luma_strength", "chroma_strength")
_GENTLER, _STRONGER = 0.7, 1.4  # half and twice the noise variance


class Variant(NamedTuple):
    name: str
    detail: str  # shown small beside the name
    note: str  # what it does
    tag: str  # for the name of its output
    options: Options


def check_strength(options: Options) -> None:
    if options.sigma == 0 or options.strength_of(chroma=False) == options.strength_of(chroma=True) == 0:
        raise OptionError("these flags would remove nothing, so there is nothing to preview")


def strength_variants(options: Options, sigma: float) -> list[Variant]:
    """The middle one is `options`. `sigma` is the noise that was found."""
    given = {name: value for name in _STRENGTHS if (value := getattr(options, name)) is not None}
    scaled = dict(given)
    if options.algorithm == "nlmeans" and options.uses_noise:
        scaled["sigma"] = options.sigma or sigma  # its --strength is not a factor on the noise, but replaces it
    elif None in (options.strength_of(chroma=False), options.strength_of(chroma=True)):
        scaled["strength"] = 1.0

    def times(factor: float, name: str, note: str) -> Variant:
        changes: dict[str, Any] = {
            key: min(round(value * factor, 3), 255 if key == "sigma" else 100) for key, value in scaled.items()
        }
        return Variant(name, f"{factor:g}\N{MULTIPLICATION SIGN}", note, name.lower(), replace(options, **changes))

    name, note = "As measured", "The noise that was measured is removed, and no more."
    if given or options.sigma:
        name, note = "As given", "The strength is the one that you gave."
    return [
        times(_GENTLER, "Gentler", "Keeps more texture, and some noise. Choose it if skin looks waxy."),
        Variant(name, "1\N{MULTIPLICATION SIGN}", note, "clean", options),
        times(_STRONGER, "Stronger", "Removes more noise, and some texture. Choose it if blotches remain."),
    ]
