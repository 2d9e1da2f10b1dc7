"""Block matching in which each lane tries one position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ungrain import lanes
from ungrain.filters.core.rings import PATCH, Frames
from ungrain.lanes import Block, Value

RING = ((-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (1, -1), (-1, 1), (1, 1))
_MAX_PENALISED = 4  # pixels, set by hand: beyond that a candidate is other motion, and no jitter


class Point(NamedTuple):
    x: Value
    y: Value

    @staticmethod
    def unpacked(word: Value) -> Point:
        return Point((word << 16) >> 16, word >> 16)

    def packed(self) -> Value:
        return (self.x & 0xFFFF) | (self.y << 16)

    def plus(self, other: Point) -> Point:
        return Point(self.x + other.x, self.y + other.y)

    def minus(self, other: Point) -> Point:
        return Point(self.x - other.x, self.y - other.y)

    def clamped(self, low: Point, high: Point) -> Point:
        return Point(lanes.clamp(self.x, low.x, high.x), lanes.clamp(self.y, low.y, high.y))

    def unless(self, condition: Value, other: Point) -> Point:
        return Point(lanes.where(condition, other.x, self.x), lanes.where(condition, other.y, self.y))


def by_lane(offsets: Sequence[tuple[int, int]]) -> Point:
    """Give each lane its own small offset, from -8 to 7 each way, unpacked from one constant an axis."""

    def by_nibble(numbers: Sequence[int]) -> Value:
        word = sum((number & 15) << (4 * (7 - lane)) for lane, number in enumerate(numbers))
        return ((word - ((word >> 31) << 32)) << (lanes.lane() * 4)) >> 28

    xs, ys = zip(*offsets, strict=True)
    return Point(by_nibble(xs), by_nibble(ys))


class Match(NamedTuple):
    cost: Value
    position: Point


class Matcher:
    """Compares one patch, with its surroundings out to `window` pixels square, with patches elsewhere in a ring.

    Each pixel away from the expected position raises a cost by `penalty` 256ths. A share of the cost stands in for
    a share of the noise, which is what a good match costs, so that matching needs no noise model.
    """

    def __init__(self, frames: Frames, frame: Value, position: Point, window: int, penalty: Value | int) -> None:
        self._frames, self._penalty = frames, penalty
        self._corner = (frames.stride + 1) * ((window - PATCH) // 2)
        index = frames.index(frame, *position) - self._corner
        self._block: Block = frames.memory.block(index, frames.stride, window, window)

    def difference(self, start: Value, position: Point) -> Value:
        """`start` is `Frames.start` of the frame to look in."""
        frames = self._frames
        index = start - self._corner + position.y * frames.stride + position.x
        return frames.memory.sad(self._block, index, frames.stride)

    def at(self, start: Value, expected: Point) -> Match:
        return Match((self.difference(start, expected) + 1) * 256, expected)

    def best(self, start: Value, candidates: Point, expected: Point) -> Match:
        """The cheapest of the lanes' candidates; the lowest lane wins a tie."""
        distance = abs(candidates.x - expected.x) + abs(candidates.y - expected.y)
        factor = 256 + lanes.minimum(distance, _MAX_PENALISED) * self._penalty
        cost = (self.difference(start, candidates) + 1) * factor
        key = lanes.min_across((cost << 3) | lanes.lane())
        return Match(key >> 3, Point.unpacked(lanes.from_lane(candidates.packed(), key & 7)))

    def refined(self, start: Value, match: Match, expected: Point, low: Point, high: Point) -> Match:
        """The match, or the best of its eight neighbours if that is cheaper."""
        neighbour = self.best(start, match.position.plus(by_lane(RING)).clamped(low, high), expected)
        better = neighbour.cost < match.cost
        return Match(lanes.minimum(neighbour.cost, match.cost), match.position.unless(better, neighbour.position))
