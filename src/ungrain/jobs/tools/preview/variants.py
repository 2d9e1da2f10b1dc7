"""The options that a preview compares: those that were given, and each control changed in turn."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from ungrain._errors import OptionError
from ungrain._format import Layout
from ungrain.filters.graph import changes_picture
from ungrain.filters.options import STRENGTHS, Options

GIVEN = 1  # the place of the variant that has the options as they were given

_GENTLER, _STRONGER = 0.7, 1.4  # half and twice the noise variance
_KEPT, _SHADOWS, _HIGHLIGHTS = 0.25, 1.6, 0.5  # chosen by eye: far enough from the default to be seen


class Variant(NamedTuple):
    name: str
    detail: str  # shown small beside the name
    note: str  # what it does
    tag: str  # for the name of its output
    options: Options


def check_strength(options: Options) -> None:
    if not (options.zones or changes_picture(Layout(1, 1, "yuv"), options)):
        raise OptionError("these flags would remove nothing, so there is nothing to preview")


def strength_variants(options: Options, sigma: float) -> list[Variant]:
    """The middle one is `options`. `sigma` is the noise that was found."""
    given = {name: value for name in STRENGTHS if (value := getattr(options, name)) is not None}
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


def control_variants(options: Options, *, still: bool) -> list[Variant]:
    """Each control in turn: on if it was not given, and off if it was."""
    common, variants = 1.0 if options.strength is None else options.strength, []

    def add(name: str, detail: str, note: str, **changes: Any) -> None:
        variants.append(Variant(name, detail, note, name.lower().replace(" ", "-"), replace(options, **changes)))

    def add_tone(tone: str, name: str, factor: float, note: str) -> None:
        key = f"{tone}_strength"
        if getattr(options, key) in (None, common):
            add(name, f"{factor:g}\N{MULTIPLICATION SIGN}", note, **{key: min(round(common * factor, 3), 100)})
        else:
            add(f"Plain {tone}s", "", f"The {tone}s have the same strength as the rest.", **{key: common})

    if common and options.keep_noise:
        add("Keep no noise", "", "None of what was removed is put back.", keep_noise=0)
    elif common:
        note = "Some of the original grain is put back, evenly. Choose it if the picture looks lifeless."
        add("Keep noise", f"{_KEPT:.0%}", note, keep_noise=_KEPT)
    if options.strength or (common and options.algorithm != "nlmeans"):  # else tones have nothing to be a ratio to
        add_tone(
            "shadow", "Stronger shadows", _SHADOWS, "More is removed in the dark parts, and faces keep their texture."
        )
        add_tone("highlight", "Gentler highlights", _HIGHLIGHTS, "The bright parts, such as skies, keep some grain.")
    if still:
        return variants
    if options.dirt:
        add("Keep dirt", "", "Specks and scratches stay. Choose it if anything real goes with them.", dirt=False)
    else:
        add(
            "Remove dirt", "", "Specks, hairs and scratches of film are filled in. The Dirt view marks them.", dirt=True
        )
    if options.deflicker:
        add("Keep flicker", "", "Brightness and colour flutter as they did. Play the loop to see it.", deflicker=False)
    else:
        add(
            "Deflicker", "", "Brightness and colour that flutter are steadied. Play the loop to see it.", deflicker=True
        )
    return variants
