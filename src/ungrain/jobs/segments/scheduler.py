"""Which frames are still to do, and how many of them a worker takes next.

Each range costs the filter's reach again at both ends, so ranges are few. They are cut as workers come free, in
proportion to the speeds seen so far, so that all finish together.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from ungrain.jobs.span import Span

# Lengths of a range, as multiples of the filter's reach: the shortest, a new worker's first, and one not worth cutting.
# A cut costs about one reach of work, so a long range loses 1/64 to it. The others are choices, not measurements.
_SHORTEST, _TRIAL, _LONG = 1, 16, 64
_MIN_REACH = 8  # starting a decoder and an encoder costs something too
_MAX_SECONDS = 300  # so that workers who join later, or slow down, soon get their due


class Scheduler:
    """`end` is where the input is thought to end. The range that reaches it is left open, in case that is wrong."""

    def __init__(self, span: Span, done: Iterable[Span], end: int | None, reach: int, *, seekable: bool) -> None:
        self._end = end if span.stop is None or (end is not None and end < span.stop) else span.stop
        self._unit, self._seekable = max(reach, _MIN_REACH), seekable
        self._gaps: list[Span] = []
        start = span.start
        for part in sorted(done):
            assert part.stop is not None
            if part.start > start:
                self._gaps.append(Span(start, part.start))
            start = part.stop
        if start != span.stop:
            self._gaps.append(Span(start, span.stop))

    def __bool__(self) -> bool:
        return bool(self._gaps)

    def length(self, span: Span) -> int:
        return span.length(self._end) or 0

    def end_at(self, end: int) -> None:
        """The input has turned out to end here."""
        self._end = end
        self._gaps = [gap for gap in self._gaps if gap.start < end]

    def give_back(self, span: Span) -> None:
        self._gaps = sorted([*self._gaps, span], key=lambda gap: gap.start)

    def take_all(self) -> Span:
        """The first gap whole, for a lone worker."""
        return self._gaps.pop(0)

    def take(self, worker: str, speeds: Mapping[str, float | None], owed: Sequence[int]) -> Span | None:
        """The worker's next range, or None if the others are better left to do it all.

        `speeds` has every worker's frames a second, where known. `owed` is what is left of each range under way.
        """
        gap, shortest = self._gaps[0], _SHORTEST * self._unit
        untaken = sum(map(self.length, self._gaps))
        size = self._size(worker, speeds, untaken, owed)
        if size < shortest and owed and untaken:
            return None
        size = max(size, shortest)
        if self.length(gap) < size + shortest:
            return self._gaps.pop(0)
        self._gaps[0] = Span(gap.start + size, gap.stop)
        return Span(gap.start, gap.start + size)

    def _size(self, worker: str, speeds: Mapping[str, float | None], untaken: int, owed: Sequence[int]) -> int:
        usual = statistics.mean([speed for speed in speeds.values() if speed] or [1.0])
        speed = speeds[worker]
        share = (speed or usual) / sum(each or usual for each in speeds.values())
        fair = math.ceil((untaken + sum(owed)) * share)
        if not self._seekable:  # each range has to decode all that comes before it
            return fair
        trial, long = _TRIAL * self._unit, _LONG * self._unit
        if speed is None:
            return fair if fair < trial * 3 // 2 else trial
        safe = fair // 2 if len(speeds) > 1 else fair  # the other half evens out speeds that were misjudged
        return fair if fair <= long else max(long // 2, min(safe, round(speed * _MAX_SECONDS)))
