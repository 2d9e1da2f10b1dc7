"""The command that applies a variant to the whole file, quoted so that it can be pasted anywhere."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from ungrain.filters.options import Options
from ungrain.video.options import IMAGE_CODECS, InputOptions


def output_for(source: Path, folder: Path, tag: str, *, still: bool) -> Path:
    """A name in `folder` that no file has yet."""
    suffix = source.suffix if still and source.suffix.lower() in IMAGE_CODECS else ".png" if still else ".mkv"
    stem = f"{source.stem}-{tag}" if source.exists() else tag  # else it is a pattern
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := folder / (name + suffix)))


def command_line(source: Path, target: Path, options: Options, reading: InputOptions, more: Sequence[str]) -> str:
    words = ["ungrain", str(source.absolute()), str(target.absolute())]
    for group in (options, reading):
        for field in dataclasses.fields(group):
            if (value := getattr(group, field.name)) != field.default and field.name != "zones":
                words.append(f"--{field.name.replace('_', '-')}")
                words += [] if value is True else [f"{value:g}" if isinstance(value, float) else str(value)]
    return " ".join(map(windows_quoted if sys.platform == "win32" else _posix_quoted, [*words, *more]))


def windows_quoted(word: str) -> str:
    """For cmd.exe and PowerShell alike. Where they cannot agree, PowerShell gets the name and cmd.exe a wrong one."""
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    return '"' + re.sub("[$`\u201c-\u201e]", r"`\g<0>", word) + '"'  # PowerShell takes curly quotes for straight ones


def _posix_quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    plain = range(ord(" "), ord("~") + 1)
    return "$'" + "".join(chr(b) if b in plain and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word)) + "'"
