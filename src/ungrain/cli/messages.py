"""Lines for the user, on stderr, since stdout may carry video."""

import contextlib
import re
import sys


def printable(text: str) -> str:
    """Escape control characters, so that a file's name or a track's title cannot break the line or the terminal."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    """One line. Errors that list several causes keep their line breaks only before an indent."""
    lines = [printable(line) for line in re.split(r"\n(?=  )", message)]
    with contextlib.suppress(OSError):
        print("ungrain: " + "\n".join(lines), file=sys.stderr, flush=True)
