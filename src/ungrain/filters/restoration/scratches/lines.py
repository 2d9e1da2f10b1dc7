"""Finds thin vertical lines that run through most of the picture's height. `judge.py` tells which are real."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain.filters.analysis.matching import Point
from ungrain.filters.core.rings import Frames, locate
from ungrain.filters.restoration.common import minmod
from ungrain.lanes import LANES, Int, Memory, Value

STRIPS = 32  # from top to bottom. In fewer, the texture of the training stills made lines by chance.

# The rows that describe a column.
CONTRAST = 0  # signed, and 0 unless half the strips have a ridge of that sign
SHARE = 1  # of the strips that have one
TRANSPARENCY = 2  # the slope of the column's level over that beside it: 0 for a pole, and up to 1 for a scratch
MOTION = 3  # beside the column: to the frame before, and in the next row, from it
LINE_FIELDS = 5

# Chosen on generated scratches over the training stills. Levels are in 8-bit units.
_MIN_RIDGE = 0.5
_BAR = 20.0  # below this, a strip without any ridge is a letterbox bar, and has no say
_FLAT = 2.0  # a variance below which there is no picture to see through a line
_SIDE = 3  # cells to the vectors beside a line, beyond the reach of a window that holds it
_VECTORS = 15


@lanes.kernel
def column_means(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    source_descriptor: Int,
    height: Int,
    target: Memory,
    target_descriptor: Int,
) -> None:
    """The means of eight columns of bytes over one strip."""
    column, row, frame = locate(top, columns, count)
    picture, output = Frames(source, source_descriptor), Frames(target, target_descriptor, "float32")
    first = row * height // STRIPS
    stop = lanes.maximum((row + 1) * height // STRIPS, first + 1)
    whole = lanes.Variable(0, varying=True)
    for y in lanes.loop(first, stop, unroll=4):
        whole.value += picture.memory.row(picture.index(frame, column * LANES, y))
    mean = whole.value.to_float() / (stop - first).to_float()
    output.memory.store_row(output.index(frame, column * LANES, row), mean)


def _median(values: Sequence[Value]) -> Value:
    ordered = list(values)
    for end in reversed(range(len(ordered) // 2, len(ordered))):
        for at in range(end):
            a, b = ordered[at : at + 2]
            ordered[at : at + 2] = lanes.minimum(a, b), lanes.maximum(a, b)
    return ordered[len(ordered) // 2]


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
    """Describe eight columns, each beside those `reach` away."""
    column, row, frame = locate(top, columns, count)
    strips, output = Frames(means, mean_descriptor, "float32"), Frames(lines, line_descriptor, "float32")
    xs = [lanes.clamp(column * LANES + lanes.lane() + reach * side, 0, width - 1) for side in (-1, 0, 1)]

    def crossing(strip: Value) -> tuple[Value, Value, Value]:
        left, centre, right = (strips.memory[strips.index(frame, x, strip)] for x in xs)
        return minmod(centre - left, centre - right), centre, (left + right) * 0.5

    votes, voters = (lanes.Variable(0.0, varying=True) for _ in range(2))
    for strip in lanes.loop(STRIPS, unroll=4):
        ridge, centre, beside = crossing(strip)
        votes.value += lanes.where(ridge > _MIN_RIDGE, 1.0, lanes.where(ridge < -_MIN_RIDGE, -1.0, 0.0))
        voters.value += lanes.where((centre < _BAR) & (abs(centre - beside) < _MIN_RIDGE), 0.0, 1.0)
    sums = [lanes.Variable(0.0, varying=True) for _ in range(6)]
    for strip in lanes.loop(STRIPS, unroll=4):
        ridge, centre, beside = crossing(strip)
        agrees = lanes.where(votes.value > 0.0, ridge, -ridge) > _MIN_RIDGE
        sums[0].value += lanes.where(agrees, 1.0, 0.0)
        for each, value in zip(sums[1:], (ridge, centre, beside, centre * beside, beside * beside), strict=True):
            each.value += lanes.where(agrees, value, 0.0)
    contrast, centre, beside, product, square = (each.value / lanes.maximum(sums[0].value, 1.0) for each in sums[1:])
    share = sums[0].value / lanes.maximum(voters.value, STRIPS / 2)
    fields = [lanes.where(share > 0.5, contrast, 0.0), share]
    fields.append((product - centre * beside) / (square - beside * beside + _FLAT))

    vectors = Frames(field, field_descriptor, "int32")
    for forward in (0, 1):
        moves = []
        for at in range(_VECTORS):
            cell_x = lanes.clamp((column >> level) + (_SIDE if at & 1 else -_SIDE), 0, field_columns - 1)
            cell_y = (2 * at + 1) * field_rows // (2 * _VECTORS)
            moves.append(Point.unpacked(vectors.memory[vectors.index(2 * frame + forward, cell_x, cell_y)]).x)
        fields.append((_median(moves) << level).to_float())
    for at, value in enumerate(fields):
        output.memory.store_row(output.index(frame, column * LANES, row + at), value)
