"""The three strengths of a preview, and the command that applies each to the whole file."""

from __future__ import annotations

import dataclasses
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ungrain._errors import OptionError
from ungrain.filters.options import Options
from ungrain.video.options import IMAGE_CODECS, InputOptions

_STEPS = {"Gentler": 0.7, "As measured": 1.0, "Stronger": 1.4}  # half and twice the noise variance
_STRENGTHS = ("strength", "luma_strength", "chroma_strength")


class Variant(NamedTuple):
    name: str
    factor: float
    options: Options


def check_strength(options: Options) -> None:
    if options.sigma == 0 or options.strength_of(chroma=False) == options.strength_of(chroma=True) == 0:
        raise OptionError("these flags would remove nothing, so there is nothing to preview")


def variants_around(options: Options, sigma: float) -> list[Variant]:
    """The middle one is `options`. `sigma` is the noise that was found."""
    given = {name: value for name in _STRENGTHS if (value := getattr(options, name)) is not None}
    scaled = dict(given)
    if options.algorithm == "nlmeans" and options.uses_noise:
        scaled["sigma"] = options.sigma or sigma  # its --strength is not a factor on the noise, but replaces it
    elif None in (options.strength_of(chroma=False), options.strength_of(chroma=True)):
        scaled["strength"] = 1.0

    def times(factor: float) -> Options:
        changes: dict[str, Any] = {
            name: min(round(value * factor, 3), 255 if name == "sigma" else 100) for name, value in scaled.items()
        }
        return options if factor == 1 else dataclasses.replace(options, **changes)

    middle = "As given" if given or options.sigma else "As measured"
    return [Variant(middle if factor == 1 else name, factor, times(factor)) for name, factor in _STEPS.items()]


def command_line(source: Path, options: Options, reading: InputOptions, more: Sequence[str], *, still: bool) -> str:
    suffix = source.suffix if still and source.suffix.lower() in IMAGE_CODECS else ".png" if still else ".mkv"
    target = "clean.mkv" if not source.exists() else f"{source.stem}-clean{suffix}"  # else it is a pattern
    names = [str(source), target]
    words = ["ungrain", *(os.path.join(os.curdir, name) if _could_mislead(name) else name for name in names)]
    for group in (options, reading):
        for field in dataclasses.fields(group):
            if (value := getattr(group, field.name)) != field.default:
                words.append(f"--{field.name.replace('_', '-')}")
                words += [] if value is True else [f"{value:g}" if isinstance(value, float) else str(value)]
    words += more
    return subprocess.list2cmdline(words) if sys.platform == "win32" else " ".join(map(_quoted, words))


def _could_mislead(name: str) -> bool:
    """Whether it might be taken for a flag or a subcommand."""
    return name.startswith("-") or name.isalpha()


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    plain = range(ord(" "), ord("~") + 1)
    return "$'" + "".join(chr(b) if b in plain and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word)) + "'"
