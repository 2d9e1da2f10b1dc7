"""A range of frames, as `--frames` and `frames=` give it."""

from __future__ import annotations

import operator
import re
from typing import NamedTuple

from ungrain._errors import OptionError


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
