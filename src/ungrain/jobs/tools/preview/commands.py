"""What applies a variant to the whole file: a command that can be pasted anywhere, or a settings file."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ungrain.filters.options import Options
from ungrain.filters.settings_file import SettingsFile, settings_text
from ungrain.video.options import IMAGE_CODECS, InputOptions


def output_for(source: Path, folder: Path, tag: str, *, still: bool) -> Path:
    """A name in `folder` that no file has yet."""
    suffix = source.suffix if still and source.suffix.lower() in IMAGE_CODECS else ".png" if still else ".mkv"
    stem = f"{source.stem}-{tag}" if source.exists() else tag  # else it is a pattern
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := folder / (name + suffix)))


def _changes(values: Options | InputOptions, held: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that differ from what a file holds, or else from their defaults."""
    fields = (each for each in dataclasses.fields(values) if each.name not in ("zones", "settings"))
    pairs = ((each.name, getattr(values, each.name), held.get(each.name, each.default)) for each in fields)
    return {name: value for name, value, otherwise in pairs if value != otherwise}


def settings_of(options: Options) -> str:
    return "# Save this as look.toml, and run with --settings look.toml\n" + settings_text(
        _changes(options, {}), options.zones
    )


def command_line(source: Path, target: Path, options: Options, reading: InputOptions, more: Sequence[str]) -> str:
    """It names the settings file, if there was one, and has flags for what differs from that."""
    words, held = ["ungrain", str(source.absolute()), str(target.absolute())], {}
    if options.settings:
        words += ["--settings", options.settings]
        held = SettingsFile(Path(options.settings), Options.__dataclass_fields__).values
    for name, value in (_changes(options, held) | _changes(reading, {})).items():
        words.append(f"--{'no-' * (value is False)}{name.replace('_', '-')}")
        words += [] if isinstance(value, bool) else [f"{value:g}" if isinstance(value, float) else str(value)]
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
