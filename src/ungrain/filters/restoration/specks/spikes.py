"""Finds spikes: places where a frame lies above or below both of two motion-compensated references.

Every speck and hair makes one, and so does much that is real. `classifier.py` tells them apart.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ungrain import lanes
from ungrain.filters.analysis.matching import RING, Match, Matcher, Point, by_lane
from ungrain.filters.core.bands import total
from ungrain.filters.core.rings import PATCH, Frames, locate
from ungrain.filters.restoration.common import minmod
from ungrain.filters.restoration.shots import MAX_HOLD, Shot
from ungrain.lanes import LANES, Int, Memory, Value

RADIUS = MAX_HOLD  # frames each way. At the end of a shot, both references are on one side.
MAX_DY = 96  # rows to a reference, so that a band of rows fits any device
SMOOTHING = 16  # the gain of `smoothed`

_WINDOW = 2 * PATCH
_PENALTY = 3  # as in motion estimation
_NEARBY = 24  # pixels, in standard definition, to cells whose windows a speck does not reach

# Chosen on generated dirt over the training clips. Levels are in 8-bit units.
_UNEXPLAINED = 6  # the mean error of a cell's vectors, from which others are tried
_MIN_HEIGHT = 10
_OVER_MISMATCH = 2  # a spike, over the mean difference of the references around it


class Spike(NamedTuple):
    """The highest in a cell. Its extent is where it has half that height."""

    height: Value  # signed
    peak: Point  # within the cell
    centre: Point
    area: Value

    def packed(self) -> Value:
        places = self.peak.x | (self.peak.y << 3) | (self.centre.x << 6) | (self.centre.y << 9)
        return (self.height << 22) | (self.area << 12) | places

    @staticmethod
    def unpacked(word: Value) -> Spike:
        x, y, centre_x, centre_y = ((word >> (3 * at)) & 7 for at in range(4))
        return Spike(word >> 22, Point(x, y), Point(centre_x, centre_y), (word >> 12) & 1023)


class Blob(NamedTuple):
    """A spike together with the like ones in the cells around it. A cell whose spike may be noise has the word 0."""

    height: Value
    centre: Point  # from the cell's corner
    area: Value

    def packed(self) -> Value:
        return (self.height << 22) | (self.area << 12) | (self.centre.x + PATCH) | ((self.centre.y + PATCH) << 6)

    @staticmethod
    def unpacked(word: Value) -> Blob:
        return Blob(word >> 22, Point((word & 63) - PATCH, ((word >> 6) & 63) - PATCH), (word >> 12) & 1023)


class Cells:
    """A kernel's view of a ring with a word for each cell. Beyond the picture, words are 0."""

    def __init__(self, memory: Memory, descriptor: Value, columns: Value, rows: Value) -> None:
        self._frames, self.columns, self.rows = Frames(memory, descriptor, "int32"), columns, rows

    def at(self, slot: Value, x: Value, y: Value) -> Value:
        inside = (x >= 0) & (x < self.columns) & (y >= 0) & (y < self.rows)
        return lanes.where(inside, self.nearest(slot, x, y), 0)

    def nearest(self, slot: Value, x: Value, y: Value) -> Value:
        frames = self._frames
        return frames.memory[frames.index(slot, lanes.clamp(x, 0, self.columns - 1), lanes.clamp(y, 0, self.rows - 1))]

    def around(self, column: Value, row: Value, radius: Value) -> tuple[Value, Value, Value, Value]:
        """The bounds of the cells this near: left, top, right and bottom, of which the last two are excluded."""
        right, bottom = lanes.minimum(column + radius + 1, self.columns), lanes.minimum(row + radius + 1, self.rows)
        return lanes.maximum(column - radius, 0), lanes.maximum(row - radius, 0), right, bottom


def reference_frames(shot: Shot) -> tuple[Value, Value]:
    """The neighbours on either side, or else the next two on one side. There must be two."""
    first = lanes.where(shot.behind > 0, -1, 1)
    return shot.neighbour(first), shot.neighbour(lanes.where((shot.behind > 0) & (shot.ahead > 0), 1, 2 * first))


def reference_places(references: Memory, descriptor: Value, frame: Value, cell: Point) -> list[Point]:
    """Where `find_spikes` found a cell's corner in each reference."""
    places = Frames(references, descriptor, "int32")
    return [Point.unpacked(places.memory[places.index(2 * frame + at, *cell)]) for at in range(2)]


def smoothed(frames: Frames, index: Value) -> list[Value]:
    """A patch through the 3x3 binomial filter."""
    starts = [index + frames.stride * dy for dy in range(-1, PATCH + 1)]
    rows = [frames.memory.row(at - 1) + frames.memory.row(at) * 2 + frames.memory.row(at + 1) for at in starts]
    return [rows[at] + rows[at + 1] * 2 + rows[at + 2] for at in range(PATCH)]


def _compensated(
    frames: Frames, vectors: Frames, level: Value, size: Value, numbers: Sequence[Value], here: Point, last: Point
) -> list[Point]:
    """Where a cell of frame `numbers[0]` is in the other two."""
    (frame, first, second), origin = numbers, Point(here.x & 0, here.x & 0)
    low = Point(origin.x, lanes.maximum(here.y - MAX_DY, 0))
    high = Point(last.x, lanes.minimum(here.y + MAX_DY, last.y))

    def vector(start: Value, stop: Value, corner: Point) -> Point:
        x, y = Point(corner.x + PATCH // 2, corner.y + PATCH // 2).clamped(origin, last)
        slot = lanes.where(stop > start, 2 * stop + 1, 2 * stop + 2)  # any frames between them repeat `start`
        found = Point.unpacked(vectors.memory[vectors.index(slot, x >> (3 + level), y >> (3 + level))])
        return Point(found.x << level, found.y << level)

    def moved_like(corner: Point) -> list[Value]:
        near, chained = vector(frame, first, corner), (first - frame) * (second - frame) > 0
        far = vector(lanes.where(chained, first, frame), second, corner.unless(chained, corner.plus(near)))
        return [here.plus(each).clamped(low, high).packed() for each in (near, far.unless(chained, far.plus(near)))]

    def disagreement(near: Point, far: Point) -> Value:
        return Matcher(frames, first, near, _WINDOW, 0).difference(frames.start(second), far)

    matcher, chosen, costs = Matcher(frames, frame, here, _WINDOW, _PENALTY), [], []
    for number, place in zip((first, second), moved_like(here), strict=True):
        start, expected = frames.start(number), Point.unpacked(place)
        position, price = lanes.Variable(place), lanes.Variable(matcher.at(start, expected).cost)
        for _ in lanes.loop(level):  # the field is coarser than the picture
            match = matcher.refined(start, Match(price.value, Point.unpacked(position.value)), expected, low, high)
            position.value, price.value = match.position.packed(), match.cost
        chosen.append(position)
        costs.append(price.value)

    # A large speck draws its cell's vectors astray. Those of a cell nearby then make the references agree far better.
    (near, far), unexplained = (Point.unpacked(each.value) for each in chosen), lanes.minimum(*costs) >> 8
    with lanes.when(unexplained > _UNEXPLAINED * _WINDOW**2):
        own = disagreement(near, far)
        with lanes.when(own * 4 > unexplained * 3):
            best, offsets = lanes.Variable((lanes.minimum(own, unexplained) * 3) >> 2), by_lane(RING)
            others = moved_like(here.plus(Point(offsets.x * size * _NEARBY, offsets.y * size * _NEARBY)))
            for lane in lanes.loop(LANES):
                pair = [lanes.from_lane(each, lane) for each in others]
                cost = disagreement(*map(Point.unpacked, pair))
                for variable, place in zip(chosen, pair, strict=True):
                    variable.value = lanes.where(cost < best.value, place, variable.value)
                best.value = lanes.minimum(best.value, cost)
    return [Point.unpacked(each.value) for each in chosen]


def _highest(heights: Sequence[Value]) -> Spike:
    lane = lanes.lane()
    keys = [(abs(each) << 7) | lanes.where(each < 0, 64, 0) | (dy << 3) | lane for dy, each in enumerate(heights)]
    key = lanes.max_across(functools.reduce(lanes.maximum, keys))
    sign = 1 - ((key >> 5) & 2)
    inside = [lanes.where(2 * sign * each >= (key >> 7), 1, 0) for each in heights]
    area = lanes.sum_across(total(inside))
    moments = total(inside) * lane, total([each * dy for dy, each in enumerate(inside)])
    centre = Point(*((lanes.sum_across(each) + (area >> 1)) // area for each in moments))
    return Spike(sign * ((key >> 7) // SMOOTHING), Point(key & 7, (key >> 3) & 7), centre, area)


@lanes.kernel
def find_spikes(
    top: Int,
    columns: Int,
    count: Int,
    pictures: Memory,
    picture_descriptor: Int,
    rows: Int,
    size: Int,
    field: Memory,
    field_descriptor: Int,
    level: Int,
    shots: Memory,
    references: Memory,
    reference_descriptor: Int,
    spikes: Memory,
    spike_descriptor: Int,
) -> None:
    """Write where a cell is in its two references, its `Spike`, and their mean difference in quarters.

    Both outputs take two slots a frame. `size` is that of the picture, in multiples of standard definition.
    """
    column, row, frame = locate(top, columns, count)
    frames, vectors = Frames(pictures, picture_descriptor), Frames(field, field_descriptor, "int32")
    shot, here = Shot(shots, frame), Point(column * PATCH, row * PATCH)
    words = [lanes.Variable(each) for each in (here.packed(), here.packed(), 0, 0)]
    with lanes.when(shot.behind + shot.ahead >= 2):
        numbers, last = (frame, *reference_frames(shot)), Point((columns - 1) * PATCH, (rows - 1) * PATCH)
        places = _compensated(frames, vectors, level, size, numbers, here, last)
        own, one, other = (
            smoothed(frames, frames.index(n, *at)) for n, at in zip(numbers, (here, *places), strict=True)
        )
        words[0].value, words[1].value = (each.packed() for each in places)
        words[2].value = _highest([minmod(x - a, x - b) for x, a, b in zip(own, one, other, strict=True)]).packed()
        mismatch = lanes.sum_across(total([abs(a - b) for a, b in zip(one, other, strict=True)]))
        words[3].value = mismatch // (SMOOTHING * PATCH**2 // 4)
    for at, word in enumerate(words):
        output = Frames(*((references, reference_descriptor), (spikes, spike_descriptor))[at // 2], "int32")
        output.memory[output.index(2 * frame + at % 2, column, row)] = word.value


@lanes.kernel
def join_spikes(
    top: Int,
    columns: Int,
    count: Int,
    spikes: Memory,
    spike_descriptor: Int,
    cell_columns: Int,
    cell_rows: Int,
    blobs: Memory,
    blob_descriptor: Int,
) -> None:
    """Write the `Blob` of each of eight cells."""
    column, row, frame = locate(top, columns, count)
    cells, output = Cells(spikes, spike_descriptor, cell_columns, cell_rows), Frames(blobs, blob_descriptor, "int32")
    x, offsets = column * LANES + lanes.lane(), ((0, 0), *RING)
    around = [Spike.unpacked(cells.at(2 * frame, x + dx, row + dy)) for dx, dy in offsets]
    height = around[0].height
    areas = [lanes.where(2 * each.height * height >= height * height, each.area, 0) for each in around]
    area, centre = lanes.maximum(total(areas), 1), []
    for axis in range(2):
        places = [each.centre[axis] + (offset[axis] + 1) * PATCH for each, offset in zip(around, offsets, strict=True)]
        centre.append((total([a * b for a, b in zip(areas, places, strict=True)]) + (area >> 1)) // area - PATCH)
    mismatch = total([cells.nearest(2 * frame + 1, x + dx, row + dy) for dx, dy in offsets])
    stands_out = (abs(height) - _MIN_HEIGHT) * (4 * len(offsets)) > _OVER_MISMATCH * mismatch
    word = lanes.where(stands_out, Blob(height, Point(*centre), area).packed(), 0)
    output.memory.store_row(output.index(frame, column * LANES, row), word)
