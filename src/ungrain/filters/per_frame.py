"""Parameters that vary by frame. A value depends only on the frame's number, so a job may be split anywhere."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")
Other = TypeVar("Other")

ENDLESS = 2**60  # a frame number beyond every clip


class PerFrame(Generic[Item]):
    """`default`, except in `zones`, which must not overlap."""

    def __init__(self, default: Item, zones: Iterable[tuple[range, Item]] = ()) -> None:
        self.default = default
        self._edges: list[int] = []
        self.values = [default]  # every value that it takes: one before each edge, and one after the last
        for frames, value in sorted(zones, key=lambda zone: zone[0].start):
            self._edges += (frames.start, frames.stop)
            self.values += (value, default)

    def at(self, frame: int) -> Item:
        return self.values[bisect.bisect_right(self._edges, frame)]

    def map(self, function: Callable[[Item], Other]) -> PerFrame[Other]:
        zones = zip(map(range, self._edges[::2], self._edges[1::2]), map(function, self.values[1::2]), strict=True)
        return PerFrame(function(self.default), zones)

    def runs_for_ever(self) -> list[tuple[range, Item]]:
        """The zones and the gaps between them, in order."""
        pieces = zip(itertools.starmap(range, itertools.pairwise([0, *self._edges, ENDLESS])), self.values, strict=True)
        return [(frames, value) for frames, value in pieces if frames]

    def runs(self, frames: range) -> Iterator[tuple[range, Item]]:
        """`frames` in pieces that have one value each, so that a kernel can take it as a plain argument."""
        start = frames.start
        for value, run in itertools.groupby(map(self.at, frames)):
            stop = start + len(list(run))
            yield range(start, stop), value
            start = stop
