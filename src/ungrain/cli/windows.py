"""What a POSIX shell does to a command's words, and cmd.exe and PowerShell leave to the program."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Sequence

from ungrain._errors import OptionError, UngrainError
from ungrain.cli.messages import say


def tidied(words: Sequence[str]) -> list[str]:
    """Without a comment, which cmd.exe passes on when a line is pasted into it."""
    return [_tidy(word) for word in itertools.takewhile(lambda word: word != "#" or os.path.exists(word), words)]


def _tidy(word: str) -> str:
    """Expand `~`. Drop the quote that is left where a quoted folder ends in a backslash, as PowerShell completes it."""
    if word.endswith('"') and word.count('"') == 1:
        word = word[:-1]
    return os.path.expanduser(word) if re.match(r"~($|[\\/])", word) else word


def expand_all(words: Sequence[str]) -> tuple[str, ...]:
    """A pattern that matches nothing is left out, with a warning, unless no input is then left."""
    matches = {word: _matches(word) for word in words}
    unmatched = ", ".join(word for word in matches if not matches[word])
    names = tuple(name for word in words for name in matches[word])
    if unmatched and not names:
        raise UngrainError(f"no file matches {unmatched}")
    if unmatched:
        say(f"warning: no file matches {unmatched}")
    return names


def expand_one(word: str) -> str:
    first, *others = expand_all([word])
    if others:
        raise OptionError(f"{word} matches {len(others) + 1} files: name one, or use ungrain batch")
    return first


def _matches(word: str) -> list[str]:
    """No name on Windows can hold * or ?, but many hold brackets, as in `[Group] 01.mkv`."""
    drive, path = os.path.splitdrive(word)  # a drive may be written \\?\C:
    if not re.search(r"[*?]", path):
        return [word]
    return sorted(glob.glob(drive + path.replace("[", "[[]")), key=str.casefold)
