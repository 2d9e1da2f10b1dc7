"""Marks the samples of each speck, and fills them."""

from __future__ import annotations

from ungrain import lanes
from ungrain.filters.analysis.matching import RING, Point, by_lane
from ungrain.filters.core.bands import total
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, mirrored, to_stored
from ungrain.filters.restoration.common import minmod
from ungrain.filters.restoration.shots import Shot
from ungrain.filters.restoration.specks.spikes import SMOOTHING, reference_frames, reference_places, smoothed
from ungrain.lanes import LANES, Int, Memory, Value

SCRATCH, SPECK = 128, 255  # in a picture of marks
WHOLE = 256  # a fill's weights add up to this

# Chosen on generated dirt over the training clips.
_FRINGE = 0.12  # of a speck's height: smoothing leaves about twice that in the first sample outside it
_OVER_MISMATCH = 0.7
_MOTION_FAILS = 1.5  # the references' error over that of samples three away, from which they are not used


@lanes.kernel
def mark_specks(
    top: Int,
    columns: Int,
    count: Int,
    pictures: Memory,
    picture_descriptor: Int,
    width: Int,
    height: Int,
    shots: Memory,
    references: Memory,
    reference_descriptor: Int,
    verdicts: Memory,
    cell_descriptor: Int,
    spans: Memory,
    span_descriptor: Int,
    marks: Memory,
    mark_descriptor: Int,
    weights: Memory,
    weight_descriptor: Int,
) -> None:
    """Mark a cell's samples that are or were replaced. If any is a speck's, pack 1 + each reference's weight."""
    column, row, frame = locate(top, columns, count)
    x, y, lane = column * PATCH, row * PATCH, lanes.lane()
    cells, scratches = Frames(verdicts, cell_descriptor, "int32"), Frames(spans, span_descriptor, "int32")
    output, fills = Frames(marks, mark_descriptor), Frames(weights, weight_descriptor, "int32")
    inside = [(x + lane < width) & (y + dy < height) for dy in range(PATCH)]
    scratched = lanes.where(scratches.memory.row(scratches.index(frame, x, row & 0)) != 0, SCRATCH, 0)
    plain = [lanes.where(each, scratched, 0) for each in inside]

    # The ring's border holds no verdicts.
    centre, neighbours = cells.memory[cells.index(frame, column, row)], by_lane(RING)
    around = cells.memory[cells.index(frame, column + neighbours.x, row + neighbours.y)]

    def heights(verdict: Value, kind: int) -> Value:
        return lanes.where((verdict & 1) == kind, verdict >> 1, 0)

    dirt, real = (
        lanes.sum_across(heights(around, kind) * heights(around, kind)) + heights(centre, kind) * heights(centre, kind)
        for kind in (0, 1)
    )
    is_dirty, word = dirt > real, lanes.Variable(0)
    with lanes.when(~is_dirty):
        output.store_patch(output.index(frame, x, y), plain)
    with lanes.when(is_dirty):
        frames, places = (
            Frames(pictures, picture_descriptor),
            reference_places(references, reference_descriptor, frame, Point(column, row)),
        )
        numbers = frame, *reference_frames(Shot(shots, frame))
        starts = [frames.index(number, *place) for number, place in zip(numbers, (Point(x, y), *places), strict=True)]
        own, one, other = (smoothed(frames, start) for start in starts)
        brightest = lanes.maximum(lanes.max_across(heights(around, 0)), heights(centre, 0))
        darkest = lanes.minimum(lanes.min_across(heights(around, 0)), heights(centre, 0))
        mismatch = lanes.sum_across(total([abs(a - b) for a, b in zip(one, other, strict=True)]))
        floor = mismatch.to_float() * (_OVER_MISMATCH / PATCH**2)
        high, low = (
            lanes.where(peak > 0, lanes.maximum(peak.to_float() * (_FRINGE * SMOOTHING), floor), 1e6)
            for peak in (brightest, -darkest)
        )
        spikes = [minmod(value - a, value - b).to_float() for value, a, b in zip(own, one, other, strict=True)]
        marked = [((each > high) | (-each > low)) & within for each, within in zip(spikes, inside, strict=True)]
        output.store_patch(
            output.index(frame, x, y), [lanes.where(a, SPECK, b) for a, b in zip(marked, plain, strict=True)]
        )

        # How well each way of filling would predict the rest of the cell.
        def error(start: Value) -> Value:
            pairs = zip(marked, frames.patch(starts[0]), frames.patch(start), strict=True)
            return lanes.sum_across(total([lanes.where(skip, 0, abs(a - b)) for skip, a, b in pairs])).to_float() + 16.0

        first, second = error(starts[1]), error(starts[2])
        spatial = (
            error(starts[0] + 3)
            + error(starts[0] - 3)
            + error(starts[0] + 3 * frames.stride)
            + error(starts[0] - 3 * frames.stride)
        ) * 0.25
        temporal = lanes.clamp(2.0 * (_MOTION_FAILS - lanes.minimum(first, second) / spatial), 0.0, 1.0) * WHOLE
        ratio = lanes.minimum(first * first / (second * second), 100.0)
        nearer = (temporal / (1.0 + ratio * ratio)).round()
        any_marked = lanes.sum_across(total([lanes.where(each, 1, 0) for each in marked])) > 0
        word.value = lanes.where(any_marked, Point(nearer + 1, temporal.round() - nearer + 1).packed(), 0)
    fills.memory[fills.index(frame, column, row)] = word.value


@lanes.kernel
def fill_specks(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    source_descriptor: Int,
    width: Int,
    height: Int,
    shift_x: Int,
    shift_y: Int,
    reach: Int,
    shots: Memory,
    references: Memory,
    reference_descriptor: Int,
    marks: Memory,
    mark_descriptor: Int,
    weights: Memory,
    weight_descriptor: Int,
    target: Memory,
    target_descriptor: Int,
    *,
    element: str,
) -> None:
    """Copy a tile, which may be of the border.

    A speck's samples mix the two references, and the nearest clean sample in each of four directions.
    """
    column, row, frame = locate(top, columns, count)
    x, y = column * PATCH - BORDER, row * PATCH - BORDER
    picture, output = Frames(source, source_descriptor, element), Frames(target, target_descriptor, element)
    fills = Frames(weights, weight_descriptor, "int32")
    specks, own_x = Frames(marks, mark_descriptor), mirrored(x + lanes.lane(), width)
    low, high = Point(x & 0, x & 0), Point(width - 1, height - 1)

    def cell_of(at: Value) -> Point:
        return Point((own_x << shift_x) >> 3, (mirrored(at, height) << shift_y) >> 3)

    def is_speck(at: Point) -> Value:
        return specks.memory[specks.index(frame, at.x << shift_x, at.y << shift_y)] == SPECK

    def level(number: Value, at: Point) -> Value:
        return picture.memory[picture.index(number, *at)].to_float()

    touched = lanes.Variable(0, varying=True)
    halvings = lanes.where((y >= 0) & (y + PATCH <= height), shift_y, 3)  # mirrored rows do not keep to whole cells
    for part in lanes.loop(1 << halvings):
        touched.value |= fills.memory[fills.index(frame, *cell_of(y + ((part * PATCH) >> halvings)))]
    is_touched = lanes.max_across(touched.value) > 0
    with lanes.when(~is_touched):
        output.store_patch(output.index(frame, x, y), picture.patch(picture.index(frame, x, y)))
    with lanes.when(is_touched):
        numbers = reference_frames(Shot(shots, frame))
        for dy in lanes.loop(PATCH):
            here, cell = Point(own_x, mirrored(y + dy, height) + (own_x & 0)), cell_of(y + dy)
            shares = [
                (each - 1).to_float() * (1 / WHOLE) for each in Point.unpacked(fills.memory[fills.index(frame, *cell)])
            ]
            replaced, mixed = is_speck(here), lanes.Variable(0.0, varying=True)
            corners = reference_places(references, reference_descriptor, frame, cell)
            for number, share, corner in zip(numbers, shares, corners, strict=True):
                vector = corner.minus(Point(cell.x * PATCH, cell.y * PATCH))
                halves = (1 << shift_x) >> 1, (1 << shift_y) >> 1
                there = here.plus(Point((vector.x + halves[0]) >> shift_x, (vector.y + halves[1]) >> shift_y))
                mixed.value += share * level(number, there.clamped(low, high))
            rest = lanes.where(replaced, 1.0 - shares[0] - shares[1], 0.0)
            with lanes.when(lanes.max_across(rest) > 0.0):
                # With no clean sample in reach, a sample stays as it is.
                weight, whole = lanes.Variable(1e-4, varying=True), lanes.Variable(level(frame, here) * 1e-4)
                for side in RING[:4]:
                    nearness, found = lanes.Variable(0.0, varying=True), lanes.Variable(0.0, varying=True)
                    for step in lanes.loop(reach):  # inwards, so that the nearest is last
                        distance = reach - step
                        there = here.plus(Point(distance * side[0], distance * side[1])).clamped(low, high)
                        clean = ~is_speck(there)
                        nearness.value = lanes.where(clean, 1.0 / distance.to_float(), nearness.value)
                        found.value = lanes.where(clean, level(frame, there), found.value)
                    weight.value += nearness.value
                    whole.value += nearness.value * found.value
                mixed.value += rest * whole.value / weight.value
            kept = picture.memory.row(picture.index(frame, x, y + dy))
            output.memory.store_row(
                output.index(frame, x, y + dy), lanes.where(replaced, to_stored(mixed.value, element), kept)
            )


@lanes.kernel
def count_marks(top: Int, columns: Int, count: Int, marks: Memory, descriptor: Int, tiles: Int, totals: Memory) -> None:
    """Add the marked samples of a row of tiles to their frame's total."""
    _, row, frame = locate(top, columns, count)
    frames, marked = Frames(marks, descriptor), lanes.Variable(0, varying=True)
    for column in lanes.loop(tiles):
        marked.value += total([each >> 7 for each in frames.patch(frames.index(frame, column * LANES, row * PATCH))])
    totals.view("int32").add(frame, lanes.sum_across(marked.value))
