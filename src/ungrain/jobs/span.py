"""A range of frames, as `--frames` gives it, or as `--start` and `--end` do."""

from __future__ import annotations

import operator
import re
from fractions import Fraction
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from ungrain._errors import OptionError
from ungrain._positions import is_timecode, seconds_in

if TYPE_CHECKING:
    from ungrain.video.info import Source


class Span(NamedTuple):
    start: int = 0
    stop: int | None = None  # excluded

    @staticmethod
    def parse(frames: str | range | slice | tuple[int, int | None]) -> Span:
        wrong = OptionError(f"frames must be A:B, counted from 0 with B excluded (such as 100:200), not {frames!r}")
        if isinstance(frames, str):
            if not (match := re.fullmatch(r"\s*([0-9]{0,18})\s*:\s*([0-9]{0,18})\s*", frames)):
                raise wrong
            frames = (int(match[1] or 0), int(match[2]) if match[2] else None)
        elif isinstance(frames, range | slice) and frames.step in (None, 1):
            frames = (frames.start or 0, frames.stop)
        if not isinstance(frames, tuple | list) or len(frames) != 2:
            raise wrong
        try:
            span = Span(operator.index(frames[0]), None if frames[1] is None else operator.index(frames[1]))
        except TypeError:
            raise wrong from None
        if span.start < 0 or (span.stop is not None and span.stop <= span.start):
            raise wrong
        return span

    def length(self, count: int | None) -> int | None:
        """How many of a clip's `count` frames it takes, or at most takes where the count is unknown."""
        ends = [end for end in (self.stop, count) if end is not None]
        return max(0, min(ends) - self.start) if ends else None


class TimeSpan(NamedTuple):
    """Times or timecodes, as they were given. Only the video can tell which frames they are."""

    start: str | None
    end: str | None  # excluded

    def within(self, source: Source) -> Span:
        """The source must not have been told of a range yet."""
        start, stop = (None if time is None else source.frame_of(time) for time in self.parsed())
        if stop is not None and stop <= (start or 0):
            raise self.empty()
        return Span(start or 0, stop)

    def parsed(self) -> list[Fraction | str | None]:
        return [
            None if text is None else _parse_time(flag, text)
            for flag, text in zip(("--start", "--end"), self, strict=True)
        ]

    def empty(self) -> OptionError:
        return OptionError(f"no frame lies from {self.start or 'the start'} up to --end {self.end}")


def range_of(frames: Any, start: object, end: object) -> Span | TimeSpan | None:
    """From the three flags or keywords. A number is seconds."""
    if start is None and end is None:
        return None if frames is None else Span.parse(frames)
    if frames is not None:
        raise OptionError("give --frames, or --start and --end, but not both")
    times = TimeSpan(_as_text(start), _as_text(end))
    first, last = times.parsed()
    if isinstance(last, Fraction) and not isinstance(first, str) and last <= (first or 0):
        raise times.empty()
    return times


def frames_of(wanted: Span | TimeSpan | None, source: Source) -> Span:
    return wanted.within(source) if isinstance(wanted, TimeSpan) else wanted or Span()


def _parse_time(flag: str, text: str) -> Fraction | str:
    """Seconds from the first frame, which a bare number is too, or else a timecode."""
    text = text.strip()
    if is_timecode(text):
        return text
    if (seconds := seconds_in(f"{text}s" if re.fullmatch("[0-9.]+", text) else text)) is None:
        raise OptionError(
            f"{flag} takes seconds (83.5), a time (1:23.5, 1h02m) or a timecode (01:00:10:12), not {text!r}"
        )
    return seconds


def _as_text(time: object) -> str | None:
    if isinstance(time, Real) and not isinstance(time, bool):
        return f"{float(time):.9f}".rstrip("0").rstrip(".")
    return None if time is None else str(time)
