"""The times of one stream: making them advance, evening out soft telecine, and finding their rate."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from fractions import Fraction
from typing import Any, Protocol, Self, TypeVar

from ungrain.video.options import NTSC_RATES

_JUMP_SECONDS = Fraction(1, 2)  # not tuned: far more than rounding or jitter can explain
FILM_RATE = Fraction(24000, 1001)
_NTSC_FIELD = Fraction(1001, 60000)
_ROUNDING = Fraction(11, 10000)  # seconds: of a step between two times in whole milliseconds
_MILLISECOND = Fraction(1, 1000)
_MAX_TIME_SCALE = 120_000  # that of 119.88 frames a second
_COMMON_RATES = [*NTSC_RATES, *map(Fraction, (24, 25, 30, 48, 50, 60, 120))]


class MonotonicTimestamps:
    """Leaves sound timestamps alone. Fills in missing ones, parts equal ones, and carries on after a jump back.

    Unless `strict`, equal ones stay equal: packets of TrueHD are shorter than Matroska's millisecond.
    """

    def __init__(self, time_base: Fraction, *, strict: bool = True, due: int = 0) -> None:
        self._min_step = int(strict)
        self._jump = _JUMP_SECONDS / time_base
        self._offset = 0
        self._last: int | None = None
        self._due = due
        self.has_jumped = False

    def __call__(self, time: int | None, duration: int) -> int:
        time = self._due if time is None else time + self._offset
        if self._last is not None and time <= self._last:
            if self._last - time > self._jump:  # as where two recordings were joined
                self._offset += self._due - time
                time, self.has_jumped = self._due, True
            else:
                time = self._last + self._min_step
        self._last, self._due = time, time + max(1, duration)
        return time


class ExactTimes:
    """Restates times that were rounded, as to Matroska's millisecond, in a `time_base` that holds the rate exactly.

    Times that are not near a frame's are kept.
    """

    def __init__(self, rounded_to: Fraction, rate: Fraction) -> None:
        self.time_base = Fraction(1, math.lcm(rounded_to.denominator, rate.numerator))
        self._scale, self._period = int(rounded_to / self.time_base), int(1 / (rate * self.time_base))
        self.is_needed = bool(self._period % self._scale and self._period > 8 * self._scale)
        self.is_needed &= rounded_to == _MILLISECOND and self.time_base.denominator <= _MAX_TIME_SCALE
        self._last_dts: int | None = None

    def restate(self, packet: Any, first: int) -> None:
        """`first` is the first frame's time. Packets come in the order of decoding."""
        pts, dts = (first * self._scale + self._length(time - first) for time in (packet.pts, packet.dts))
        self._last_dts = dts = dts if self._last_dts is None else max(dts, self._last_dts + 1)
        packet.pts, packet.dts, packet.duration = max(pts, dts), dts, self._length(packet.duration)
        packet.time_base = self.time_base

    def _length(self, ticks: int) -> int:
        length = ticks * self._scale
        even = round(length / self._period) * self._period
        return even if abs(even - length) <= 1.5 * self._scale else length  # each end was rounded


class _Timed(Protocol):
    @property
    def pts(self) -> int: ...

    def _replace(self, *, pts: int, duration: int) -> Self: ...


_T = TypeVar("_T", bound=_Timed)


def without_pulldown(frames: Iterable[_T], time_base: Fraction) -> Generator[_T, None, None]:
    """Soft telecine shows film frames for three fields and two in turn. This gives each two and a half.

    A frame's new time follows from its neighbours' alone, so video among the film keeps its own.
    """
    field, slack = float(_NTSC_FIELD / time_base), float(_ROUNDING / time_base)

    def fields(first: _T | None, second: _T | None) -> int:
        step = second.pts - first.pts if first and second else 0
        return next((count for count in (2, 3) if abs(step - count * field) <= slack), 0)

    window: deque[_T | None] = deque([None] * 5, maxlen=5)
    for newest in itertools.chain(frames, [None, None]):
        if newest is None and (last := window[4]) and window[3]:  # whose time is often a guess
            earlier, before, step = (fields(window[place], window[place + 1]) for place in (1, 2, 3))
            if {earlier, before} == {2, 3} and step == before:
                window[4] = last._replace(pts=window[3].pts + round(earlier * field), duration=round(before * field))
        window.append(newest)
        if frame := window[2]:
            earlier, before, own, after = itertools.starmap(fields, itertools.pairwise(window))
            if window[3] is None and {earlier, before} == {2, 3}:  # the last frame goes on with the cadence
                own = earlier
            if own and 5 - own in (before, after):
                frame = frame._replace(pts=frame.pts - round(field / 2) * (own == 2), duration=round(2.5 * field))
            yield frame


def measure_rate(times: Sequence[int], time_base: Fraction, claims: Sequence[Fraction]) -> tuple[Fraction, bool]:
    """The nominal rate of frames at these rising times, and whether they stray from it.

    A rate that a header claims counts only if the times agree. Too few times get the first claim.
    """
    if len(times) < 3:
        return claims[0], False
    steps = [after - before for before, after in itertools.pairwise(times)]
    typical = statistics.median_low(steps)
    regular = [step for step in steps if abs(step - typical) <= max(typical // 20, 2 * (typical > 20), typical > 4)]
    measured = len(regular) / (sum(regular) * time_base)
    agreeing = [rate for rate in claims if abs(rate / measured - 1) < Fraction(1, 50)]
    common = min(_COMMON_RATES, key=lambda rate: abs(rate - measured))
    if abs(common / measured - 1) <= Fraction(1, sum(regular)):  # within one tick over the whole
        agreeing.append(common)
    return next(iter(agreeing), measured.limit_denominator(1001) or measured), len(regular) < len(steps)
