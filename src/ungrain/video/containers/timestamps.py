"""Timestamps that always advance, as encoders and muxers demand."""

from __future__ import annotations

from fractions import Fraction

_JUMP_SECONDS = Fraction(1, 2)  # not tuned: far more than rounding or jitter can explain


class MonotonicTimestamps:
    """Leaves sound timestamps alone. Fills in missing ones, parts equal ones, and carries on after a jump back.

    Unless `strict`, equal ones stay equal: packets of TrueHD are shorter than Matroska's millisecond.
    """

    def __init__(self, time_base: Fraction, *, strict: bool = True) -> None:
        self._min_step = int(strict)
        self._jump = _JUMP_SECONDS / time_base
        self._offset = 0
        self._last: int | None = None
        self._due = 0

    def __call__(self, time: int | None, duration: int) -> int:
        time = self._due if time is None else time + self._offset
        if self._last is not None and time <= self._last:
            if self._last - time > self._jump:  # as where two recordings were joined
                self._offset += self._due - time
                time = self._due
            else:
                time = self._last + self._min_step
        self._last, self._due = time, time + max(1, duration)
        return time
