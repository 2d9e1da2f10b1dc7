"""SMPTE timecode, as HH:MM:SS:FF, or with a semicolon for drop-frame. Needs no NumPy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction

from ungrain._positions import TIMECODE

BREAK = "a break in the timecode"  # among what is not kept: an output counts on from its first frame


@dataclass(frozen=True)
class Timecode:
    frames: int  # since midnight
    base: int  # frames to a second of timecode
    drop_frame: bool

    @staticmethod
    def parse(text: str, rate: Fraction, *, drop_frame: bool | None = None) -> Timecode | None:
        """None unless a frame at this rate can have that label. `drop_frame` overrules the punctuation."""
        if not (match := TIMECODE.fullmatch(text.strip())):
            return None
        hours, minutes, seconds, frames = (int(match[group]) for group in (1, 2, 3, 5))
        base = max(1, round(rate))
        zero = Timecode(0, base, (match[4] == ";" if drop_frame is None else drop_frame) and base % 30 == 0)
        minutes += 60 * hours
        if hours > 23 or frames >= base or (minutes % 10 and not seconds and frames < zero._skipped):
            return None
        return zero + ((60 * minutes + seconds) * base + frames - zero._skipped * (minutes - minutes // 10))

    @property
    def day(self) -> int:
        """The frames in 24 hours."""
        return 144 * (600 * self.base - 9 * self._skipped)

    @property
    def _skipped(self) -> int:
        """Labels that drop-frame leaves out at the start of each minute but the tenth."""
        return self.base // 15 if self.drop_frame else 0

    def __add__(self, frames: int) -> Timecode:
        return replace(self, frames=(self.frames + frames) % self.day)

    def __str__(self) -> str:
        skipped = self._skipped
        tens, rest = divmod(self.frames, self.day // 144)
        short_minutes = 9 * tens + max(0, rest - skipped) // (60 * self.base - skipped)
        seconds, frames = divmod(self.frames + skipped * short_minutes, self.base)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{';' if skipped else ':'}{frames:02}"
