"""Describes each spike and its surroundings in FEATURES bytes, for the classifier. Most are relative to its height."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain.filters.analysis.matching import RING, Matcher, Point, by_lane
from ungrain.filters.core.rings import PATCH, Frames, locate
from ungrain.filters.restoration.shots import Shot
from ungrain.filters.restoration.specks.spikes import Blob, Cells, Spike, reference_frames, reference_places
from ungrain.lanes import LANES, Int, Memory, Value

FEATURE_ROWS = 3  # of a ring, for each row of cells
FEATURES = FEATURE_ROWS * LANES
RAY = 12  # pixels from a speck's peak to its edge at most, in standard definition
STANDING, CROWD = 0, 1  # the features that rules look at too


def _share(part: Value, rest: Value) -> Value:
    """Of two amounts that are not negative, from 0 to 255."""
    return part * 255 // (part + rest + 1)


def _count(condition: Value) -> Value:
    return lanes.sum_across(lanes.where(condition, 1, 0))


class _Surroundings:
    """The picture around a spike's peak, in its own frame and in its references."""

    def __init__(self, frames: Frames, numbers: Sequence[Value], peaks: Sequence[Point], last: Point) -> None:
        """`last` is the corner of the last cell."""
        self._frames, self._numbers, self._peaks, self._last = frames, numbers, peaks, last
        self._origin = Point(last.x & 0, last.x & 0)

    def _levels(self, offset: Point) -> list[Value]:
        frames, high = self._frames, Point(*(each + PATCH - 1 for each in self._last))
        places = (peak.plus(offset).clamped(self._origin, high) for peak in self._peaks)
        return [frames.memory[frames.index(at, *place)] for at, place in zip(self._numbers, places, strict=True)]

    def shape(self, signed: Value, size: Value) -> list[Value]:
        """From eight rays out of the peak. Dirt is small and sharp, and adds a mark where a blink takes one away."""
        sign, height, rays = lanes.where(signed < 0, -1, 1), abs(signed), by_lane(RING)
        centre, one, other = self._levels(self._origin)
        end, steepest = lanes.Variable(0, varying=True), lanes.Variable(0, varying=True)
        previous = lanes.Variable(centre, varying=True)
        for distance in lanes.loop(1, RAY * size + 1):
            own, a, b = self._levels(Point(rays.x * distance, rays.y * distance))
            drop = lanes.where(end.value == 0, sign * (previous.value - own), 0)
            steepest.value, previous.value = lanes.maximum(steepest.value, drop), own
            end.value = lanes.where((end.value == 0) & (3 * sign * (2 * own - a - b) < 2 * height), distance, end.value)
        length = lanes.where(end.value > 0, end.value, RAY * size)
        own, a, b = self._levels(Point(rays.x * (length + 1), rays.y * (length + 1)))
        above = sign * (centre - own)
        return [
            _count((end.value > 0) & (5 * above > 2 * height)) * 31,
            _count(end.value > 0) * 31,
            lanes.sum_across(length) * 2 // size,
            _share(lanes.sum_across(steepest.value), 4 * height),
            _share(lanes.sum_across(lanes.maximum(above, 0)), 8 * height),
            _share(lanes.sum_across(lanes.minimum(abs(own - a), abs(own - b))), 2 * height),
            _share(lanes.sum_across(abs(one + other - a - b)), 4 * height),
            _share(4 * abs(one - other), height),
            lanes.where(signed < 0, 255 - centre, centre),
        ]

    def matches(self, height: Value, radius: Value) -> list[Value]:
        """How well the references have the same thing nearby, where the cell's vectors missed it."""
        corners = (Point(peak.x - PATCH // 2, peak.y - PATCH // 2) for peak in self._peaks)
        here, *others = (corner.clamped(self._origin, self._last) for corner in corners)
        matcher, bests, compensated = Matcher(self._frames, self._numbers[0], here, PATCH, 0), [], []
        for number, place in zip(self._numbers[1:], others, strict=True):
            start, best = self._frames.start(number), lanes.Variable(2**30, varying=True)
            for dy in lanes.loop(-radius, radius + 1):
                for step in lanes.loop(radius // 4):
                    tried = place.plus(Point(step * LANES + lanes.lane() - radius, dy))
                    cost = matcher.difference(start, tried.clamped(self._origin, self._last))
                    best.value = lanes.minimum(best.value, cost)
            bests.append(lanes.min_across(best.value))
            compensated.append(matcher.difference(start, place))
        better, worse, aligned = lanes.minimum(*bests), lanes.maximum(*bests), lanes.minimum(*compensated)
        return [_share(better, aligned - better), _share(worse, aligned), _share(better, 16 * height)]


def _crowds(cells: Cells, slot: Value, cell: Point, radius: Value, height: Value) -> list[Value]:
    """The share of the cells around whose spikes have a half and a quarter of this height, as in spray or smoke."""
    left, top, right, bottom = cells.around(*cell, radius)
    counts = [lanes.Variable(0, varying=True) for _ in range(2)]
    for y in lanes.loop(top, bottom):
        for step in lanes.loop((right - left + LANES - 1) // LANES):
            x = left + step * LANES + lanes.lane()
            other = lanes.where(x < right, abs(Spike.unpacked(cells.at(slot, x, y)).height), 0)
            for at, each in enumerate(counts, 1):
                each.value += lanes.where((other << at) >= height, 1, 0)
    area = lanes.maximum((right - left) * (bottom - top), 40)  # in a corner, one speck is not yet a crowd
    return [lanes.sum_across(each.value) * 510 // area for each in counts]


@lanes.kernel
def describe_spikes(
    top: Int,
    columns: Int,
    count: Int,
    pictures: Memory,
    picture_descriptor: Int,
    rows: Int,
    size: Int,
    shots: Memory,
    references: Memory,
    reference_descriptor: Int,
    spikes: Memory,
    spike_descriptor: Int,
    blobs: Memory,
    blob_descriptor: Int,
    features: Memory,
    feature_descriptor: Int,
) -> None:
    """Only a cell that has a blob is written."""
    column, row, frame = locate(top, columns, count)
    word = Cells(blobs, blob_descriptor, columns, rows).nearest(frame, column, row)
    with lanes.when(word != 0):
        cells, cell, shot = Cells(spikes, spike_descriptor, columns, rows), Point(column, row), Shot(shots, frame)
        own, numbers = Spike.unpacked(cells.at(2 * frame, *cell)), (frame, *reference_frames(shot))
        here, height, offsets = Point(column * PATCH, row * PATCH), abs(own.height), by_lane(RING)
        near, far = reference_places(references, reference_descriptor, frame, cell)
        last = Point((columns - 1) * PATCH, (rows - 1) * PATCH)
        peaks = [corner.plus(own.peak) for corner in (here, near, far)]
        around = _Surroundings(Frames(pictures, picture_descriptor), numbers, peaks, last)
        standing, *shape = around.shape(own.height, size)

        two_sided, step = (shot.behind > 0) & (shot.ahead > 0), near.minus(here)
        swerve = far.minus(here).unless(~two_sided, near.minus(far)).plus(step)
        nearby = [_crowds(cells, 2 * number, cell, 3 * size, height)[0] for number in numbers[1:]]
        margins = lanes.minimum(here.x, last.x - here.x), lanes.minimum(here.y, last.y - here.y)
        values = [
            standing,
            *_crowds(cells, 2 * frame, cell, 4 * size, height),
            *shape,
            *around.matches(height, lanes.minimum(size, 2) * PATCH),
            lanes.minimum(*nearby),
            lanes.maximum(*nearby),
            height,
            _share(Blob.unpacked(word).area, 40 * size),
            _share(cells.nearest(2 * frame + 1, *cell), height),
            _share(lanes.sum_across(cells.nearest(2 * frame + 1, *cell.plus(offsets))), 8 * height),
            _share(abs(step.x) + abs(step.y), 8 * size),
            _share(abs(swerve.x) + abs(swerve.y), 4 * size),
            _share(lanes.minimum(*margins), 8 * size),
            lanes.where(two_sided, 0, 255),
        ]
        assert len(values) == FEATURES
        output = Frames(features, feature_descriptor)
        for start in range(0, FEATURES, LANES):
            packed = lanes.lane() & 0
            for lane, value in enumerate(values[start : start + LANES]):
                packed = lanes.where(lanes.lane() == lane, lanes.minimum(value, 255), packed)
            output.memory.store_row(output.index(frame, column * LANES, row * FEATURE_ROWS + start // LANES), packed)
