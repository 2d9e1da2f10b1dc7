"""Finds thin vertical lines that do not move with the picture, and takes them out."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain.filters.analysis.matching import Point
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, to_stored
from ungrain.filters.restoration.common import Shot
from ungrain.filters.restoration.spikes import minmod
from ungrain.lanes import LANES, Float, Int, Memory, Value

BANDS = 8  # horizontal bands of the picture, in each of which a column's mean is taken
LINE_FIELDS = 5  # of a column: see `find_lines`
TRACK_RADIUS = 3  # frames each way

# Chosen on generated scratches and poles over the training clips. Levels are in 8-bit units.
_MIN_BANDS = 5  # that a line must cross
_MIN_CONTRAST = 4.0
_UNEVEN_CONTRAST = 1.8  # of its second strongest band, over the contrast that most have
_OVER_CLUTTER = 12.0  # a line's contrast, over the mean of the columns around it
_FOLLOWS = 0.6  # pixels a frame by which a real line may part from the vectors beside it, which are whole numbers
_UNEVEN = 0.3  # pixels by which a real line's steps may differ, beside a tenth of their length
_MIN_SPEED = 0.75  # pixels a frame, from which even steps are motion
_SIDE = 3  # cells to the vectors beside a line, beyond the reach of a window that holds it
_ROWS_AROUND = 12  # above and below a tile, over which a scratch's contrast is measured
_FLAT = 30.0  # a variance below which there is no picture to see through a scratch


def _sorted(values: Sequence[Value]) -> list[Value]:
    result = list(values)
    for end in reversed(range(len(result))):
        for at in range(end):
            a, b = result[at : at + 2]
            result[at : at + 2] = lanes.minimum(a, b), lanes.maximum(a, b)
    return result


@lanes.kernel
def column_means(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    source_descriptor: Int,
    height: Int,
    parts: Int,
    target: Memory,
    target_descriptor: Int,
    *,
    element: str,
) -> None:
    """The means of eight columns over one of `parts` strips of equal height, to within a row."""
    column, row, frame = locate(top, columns, count)
    picture, output = Frames(source, source_descriptor, element), Frames(target, target_descriptor, "float32")
    first = row * height // parts
    stop = lanes.maximum((row + 1) * height // parts, first + 1)
    whole = lanes.Variable(0.0, varying=True)
    for y in lanes.loop(first, stop, unroll=4):
        whole.value += picture.memory.row(picture.index(frame, column * LANES, y)).to_float()
    output.memory.store_row(output.index(frame, column * LANES, row), whole.value / (stop - first).to_float())


@lanes.kernel
def find_lines(
    top: Int,
    columns: Int,
    count: Int,
    means: Memory,
    mean_descriptor: Int,
    width: Int,
    reach: Int,
    field: Memory,
    field_descriptor: Int,
    field_columns: Int,
    field_rows: Int,
    level: Int,
    lines: Memory,
    line_descriptor: Int,
) -> None:
    """Describe eight columns, each beside those `reach` away.

    The rows of `lines` are the contrast that most bands have, that of the second strongest, whether all bands have
    some and the picture shows through, and the motion beside the column: to the frame before, and from it.
    """
    column, _, frame = locate(top, columns, count)
    bands, output = Frames(means, mean_descriptor, "float32"), Frames(lines, line_descriptor, "float32")
    x, zero = column * LANES + lanes.lane(), column & 0
    levels, ridges = [], []
    for band in range(BANDS):
        left, centre, right = (
            bands.memory[bands.index(frame, lanes.clamp(x + reach * side, 0, width - 1), zero + band)]
            for side in (-1, 0, 1)
        )
        levels.append(centre)
        ridges.append(minmod(centre - left, centre - right))
    ordered, levels = _sorted(ridges), _sorted(levels)
    contrast = lanes.maximum(ordered[BANDS - _MIN_BANDS], 0.0) + lanes.minimum(ordered[_MIN_BANDS - 1], 0.0)
    weakest = minmod(ordered[0], ordered[-1])
    # A pole has one colour from top to bottom, and a scratch one contrast.
    shows_through = levels[-2] - levels[1] > 2.0 * (ordered[-2] - ordered[1]) + 1.0
    strongest = lanes.where(contrast > 0.0, ordered[-2], ordered[1])
    fields = [contrast, strongest, lanes.where(shows_through & (abs(weakest) > 0.3 * abs(contrast)), 1.0, 0.0)]

    vectors = Frames(field, field_descriptor, "int32")
    for forward in (0, 1):
        moves = []
        for at in range(2 * BANDS - 1):
            cell_x = lanes.clamp((column >> level) + (_SIDE if at & 1 else -_SIDE), 0, field_columns - 1)
            cell_y = (2 * at + 1) * field_rows // (4 * BANDS - 2)
            moves.append(Point.unpacked(vectors.memory[vectors.index(2 * frame + forward, cell_x, cell_y)]).x)
        fields.append((_sorted(moves)[BANDS - 1] << level).to_float() + contrast * 0.0)
    for at, value in enumerate(fields):
        output.memory.store_row(output.index(frame, column * LANES, zero + at), value)


class _Lines:
    """A kernel's view of what `find_lines` wrote, for lines of one sign and contrast."""

    def __init__(self, frames: Frames, width: Value, reach: Value) -> None:
        self._frames, self.width, self.reach = frames, width, reach

    def field(self, frame: Value, x: Value, number: Value | int = 0) -> Value:
        return self._frames.memory[self._frames.index(frame, lanes.clamp(x, 0, self.width - 1), (x & 0) + number)]

    def around(self, x: Value, radius: Value) -> tuple[Value, Value]:
        """How many rows of lanes cover the columns this near, and each lane's first column."""
        return radius // 4 + 1, x - radius + lanes.lane()

    def centre(self, frame: Value, x: Value, contrast: Value) -> Value:
        """Of the line at about x, to a fraction of a pixel."""
        mass, moment = lanes.Variable(1e-6, varying=True), lanes.Variable(0.0, varying=True)
        steps, first = self.around(x, self.reach)
        for step in lanes.loop(steps):
            at = first + step * LANES
            share = lanes.maximum(self.field(frame, at) / contrast - 0.25, 0.0)
            share = lanes.where(at <= x + self.reach, share, 0.0)
            mass.value += share
            moment.value += share * (at - x).to_float()
        return x.to_float() + lanes.sum_across(moment.value) / lanes.sum_across(mass.value)

    def nearest(self, frame: Value, x: Value, contrast: Value) -> tuple[Value, Value]:
        """Whether there is a like line near x, and its nearest column."""
        best = lanes.Variable(2**30, varying=True)
        steps, first = self.around(x, 6 * self.reach)
        for step in lanes.loop(steps):
            at = first + step * LANES
            alike = (self.field(frame, at) / contrast > 0.4) & (at >= 0) & (at < self.width)
            best.value = lanes.where(alike, lanes.minimum(best.value, (abs(at - x) << 16) | at), best.value)
        key = lanes.min_across(best.value)
        return key < 2**30, key & 0xFFFF


def _is_scratch(lines: _Lines, frame: Value, x: Value, contrast: Value, shot: Shot) -> Value:
    """A real line moves with the picture beside it, or else at a steady speed, as a pole before a landscape does."""
    steps, seen, lost = lanes.Local(2 * TRACK_RADIUS, varying=False), lanes.Variable(0), lanes.Variable(0)
    travel, parting, carried = lanes.Variable(0.0), lanes.Variable(0.0), lanes.Variable(0.0)
    start = lines.centre(frame, x, contrast)
    for forward in lanes.loop(2):
        direction, position = 2 * forward - 1, lanes.Variable(start)
        for distance in lanes.loop(1, lanes.where(forward == 1, shot.ahead, shot.behind) + 1):
            other = frame + distance * direction
            move = lines.field(other + 1 - forward, position.value.round(), 3 + forward)
            expected = position.value + move
            found, nearest = lines.nearest(other, expected.round(), contrast)
            inside = (expected >= lines.reach.to_float()) & (expected.round() < lines.width - lines.reach)
            lost.value += lanes.where(inside & ~found, 1, 0)
            last, position.value = position.value, expected
            with lanes.when(inside & found):
                position.value = lines.centre(other, lines.centre(other, nearest, contrast).round(), contrast)
                steps[seen.value] = step = (position.value - last) * direction.to_float()
                travel.value += step
                carried.value += move * direction.to_float()
                parting.value += abs(position.value - expected)
                seen.value += 1
    samples = lanes.maximum(seen.value, 1).to_float()
    speed, unevenness = travel.value / samples, lanes.Variable(0.0)
    for at in lanes.loop(seen.value):
        unevenness.value += abs(steps[at] - speed)
    follows = parting.value <= _FOLLOWS * samples
    steady = (abs(speed) >= _MIN_SPEED) & (unevenness.value <= (_UNEVEN + 0.1 * abs(speed)) * samples)
    # Where nothing moves, only its look can tell.
    looks_scratched = (abs(carried.value) < 2.0) & (lines.field(frame, x, 2) > 0.0)
    is_real = (seen.value >= lost.value) & (steady | (follows & ~looks_scratched))
    return ~is_real & (seen.value + lost.value > 0)


@lanes.kernel
def judge_lines(
    top: Int,
    columns: Int,
    count: Int,
    found: Memory,
    found_descriptor: Int,
    width: Int,
    reach: Int,
    shots: Memory,
    spans: Memory,
    span_descriptor: Int,
) -> None:
    """For each of eight columns that a scratch covers, pack the clean columns to its left and right. Else write 0."""
    column, row, frame = locate(top, columns, count)
    lines, shot = _Lines(Frames(found, found_descriptor, "float32"), width, reach), Shot.of(shots, frame)
    own, span = column * LANES + lanes.lane(), lanes.Variable(0, varying=True)
    for x in lanes.loop(
        lanes.maximum(column * LANES - reach, reach), lanes.minimum(column * LANES + LANES + reach, width - reach)
    ):
        contrast = lines.field(frame, x)
        is_even = abs(lines.field(frame, x, 1)) < _UNEVEN_CONTRAST * abs(contrast)
        with lanes.when(is_even & (abs(contrast) * shot.boldness > _MIN_CONTRAST)):
            clutter, rival = lanes.Variable(0.0, varying=True), lanes.Variable(0, varying=True)
            extent = lanes.Variable(0, varying=True)
            steps, first = lines.around(x, 8 * reach)
            for step in lanes.loop(steps):
                at = first + step * LANES
                other, distance = lines.field(frame, at) / contrast, abs(at - x)
                clutter.value += lanes.where(distance > reach, lanes.minimum(abs(other), 1.0), 0.0)
                beats = (other > 1.0) | ((other == 1.0) & (at < x))
                rival.value |= lanes.where((distance < reach) & (distance > 0) & beats, 1, 0)
                extent.value = lanes.maximum(extent.value, lanes.where((distance < reach) & (other > 0.1), distance, 0))
            clear = lanes.sum_across(clutter.value) * _OVER_CLUTTER < (14 * reach).to_float() * shot.boldness
            with lanes.when(clear & (lanes.max_across(rival.value) == 0)):
                half = lanes.minimum(lanes.max_across(extent.value) + 2, reach)
                covered = _is_scratch(lines, frame, x, contrast, shot) & (abs(own - x) < half)
                span.value = lanes.where(covered, Point(x - half, x + half).packed(), span.value)
    output = Frames(spans, span_descriptor, "int32")
    output.memory.store_row(output.index(frame, column * LANES, row), span.value)


@lanes.kernel
def remove_scratches(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    source_descriptor: Int,
    scale: Float,
    largest: Float,
    width: Int,
    height: Int,
    shift: Int,
    spans: Memory,
    span_descriptor: Int,
    target: Memory,
    target_descriptor: Int,
    *,
    element: str,
) -> None:
    """Copy a tile, which may be of the border. A scratched column gets the local mean of the columns beside it.

    Its own detail stays. As far as the scratch hides that, the detail of the columns beside it is added.
    """
    column, row, frame = locate(top, columns, count)
    x, y = column * PATCH - BORDER, row * PATCH - BORDER
    picture, output = Frames(source, source_descriptor, element), Frames(target, target_descriptor, element)
    table, own = Frames(spans, span_descriptor, "int32"), x + lanes.lane()
    word = table.memory[table.index(frame, lanes.clamp(own, 0, width - 1) << shift, x & 0)]
    scratched = (word != 0) & (own >= 0) & (own < width)
    rows, place = picture.patch(picture.index(frame, x, y)), output.index(frame, x, y)
    any_scratched = lanes.max_across(lanes.where(scratched, 1, 0)) > 0
    with lanes.when(~any_scratched):
        output.store_patch(place, rows)
    with lanes.when(any_scratched):
        left, right = Point.unpacked(word)
        left, right = left >> shift, lanes.minimum(-(-right >> shift), width - 1)
        share = (own - left).to_float() / lanes.maximum(right - left, 1).to_float()

        def between(at: Value) -> Value:
            a, b = (picture.memory[picture.index(frame, side, at)].to_float() for side in (left, right))
            return a + (b - a) * share

        sums = [lanes.Variable(0.0, varying=True) for _ in range(4)]
        for dy in lanes.loop(-_ROWS_AROUND, PATCH + _ROWS_AROUND):
            at = lanes.clamp(y + dy, 0, height - 1)
            pair = picture.memory.row(picture.index(frame, x, at)).to_float() * scale, between(at) * scale
            for variable, value in zip(sums, (*pair, *(each * each for each in pair)), strict=True):
                variable.value += value
        mean, beside, square, square_beside = (each.value * (1 / (PATCH + 2 * _ROWS_AROUND)) for each in sums)
        detail, detail_beside = (
            lanes.maximum(b - a * a, 0.0) + _FLAT for a, b in ((mean, square), (beside, square_beside))
        )
        hidden = 1.0 - lanes.sqrt(lanes.minimum(detail / detail_beside, 1.0))
        repaired = []
        for down, stored in enumerate(rows):
            value = stored.to_float() + (beside - mean) / scale + hidden * (between(y + down) - beside / scale)
            value = value if element == "float32" else to_stored(lanes.minimum(value, largest), element)
            repaired.append(lanes.where(scratched, value, stored))
        output.store_patch(place, repaired)
