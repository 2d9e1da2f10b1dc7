"""Places in a film, as people type and read them."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import NamedTuple

from ungrain._errors import OptionError

_SECONDS = r"([0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_CLOCK = re.compile(rf"(?:([0-9]{{1,4}}):)?([0-9]{{1,6}}):(?=[0-5][0-9](?![0-9])){_SECONDS}")
TIMECODE = re.compile(r"([0-9]{1,2})[:;]([0-5][0-9])[:;]([0-5][0-9])([:;])([0-9]{2,3})")
_UNITS = re.compile(rf"(?:([0-9]{{1,4}})h)?(?:([0-9]{{1,6}})m)?(?:{_SECONDS}s)?")


class Position(NamedTuple):
    text: str
    place: int | Fraction  # a frame's number, or seconds from the first frame

    @staticmethod
    def parse(text: str) -> Position:
        text = text.strip()
        if re.fullmatch("[0-9]{1,12}", text):
            return Position(text, int(text))
        if (seconds := seconds_in(text)) is not None:
            return Position(text, seconds)
        raise OptionError(f"--at takes frames (1200) or times (50s, 1:23.5, 1h02m), separated by commas, not {text!r}")


def seconds_in(text: str) -> Fraction | None:
    if text and (match := _CLOCK.fullmatch(text) or _UNITS.fullmatch(text.lower())):
        hours, minutes, seconds = (Fraction(part or 0) for part in match.groups())
        return (hours * 60 + minutes) * 60 + seconds
    return None


def is_timecode(text: str) -> bool:
    return bool(TIMECODE.fullmatch(text.strip()))


def clock_time(seconds: Fraction) -> str:
    """Such as 1:02:03.042, which `Position.parse` reads back."""
    minutes, thousandths = divmod(round(seconds * 1000), 60_000)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours}:{minutes:02}' if hours else minutes}:{thousandths / 1000:06.3f}"
