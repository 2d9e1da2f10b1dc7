"""Takes scratches out of a plane."""

from __future__ import annotations

from ungrain import lanes
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, mirrored, to_stored
from ungrain.filters.restoration.scratches.judge import Span
from ungrain.lanes import Float, Int, Memory, Value

# Chosen on generated scratches over the training clips.
ROWS_AROUND = 24  # above and below a tile, over which a scratch's contrast is measured
_FLAT = 30.0  # a variance, in 8-bit units, below which there is no detail for a scratch to hide
_EDGE = 16.0
_OPAQUE = 60.0  # the contrast from which a scratch may hide all detail
_MAX_CHANGE = 1.6  # over its contrast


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
    table, own = Frames(spans, span_descriptor, "int32"), mirrored(x + lanes.lane(), width)
    word = table.memory[table.index(frame, own << shift, x & 0)]
    scratched = word != 0
    rows, place = picture.patch(picture.index(frame, x, y)), output.index(frame, x, y)
    any_scratched = lanes.max_across(lanes.where(scratched, 1, 0)) > 0
    with lanes.when(~any_scratched):
        output.store_patch(place, rows)
    with lanes.when(any_scratched):
        span = Span.unpacked(word)
        left = (span.middle - span.half) >> shift
        right = lanes.minimum(-(-(span.middle + span.half) >> shift), width - 1)
        along, contrast = (own - left).to_float() / lanes.maximum(right - left, 1).to_float(), span.contrast.to_float()

        def beside(at: Value, level: Value) -> tuple[Value, Value, Value]:
            """What the clean columns predict, the step between them, and whether this is a letterbox bar."""
            a, b = (picture.memory[picture.index(frame, side, at)].to_float() * scale for side in (left, right))
            return a + (b - a) * along, b - a, (a == level) & (b == level)

        sums = [lanes.Variable(0.0, varying=True) for _ in range(5)]
        for dy in lanes.loop(-ROWS_AROUND, PATCH + ROWS_AROUND, unroll=2):
            at = mirrored(y + dy, height)
            level = picture.memory.row(picture.index(frame, x, at)).to_float() * scale
            other, step, is_blank = beside(at, level)
            weight = lanes.where(is_blank, 1e-4, 1.0) / (step * step + _EDGE**2)  # edges say little of the scratch
            sums[0].value += weight
            for each, value in zip(sums[1:], (level, other, level * level, other * other), strict=True):
                each.value += weight * value
        mean, mean_beside, square, square_beside = (each.value / sums[0].value for each in sums[1:])
        detail, detail_beside = (
            lanes.maximum(b - a * a, 0.0) + _FLAT for a, b in ((mean, square), (mean_beside, square_beside))
        )
        hidden = (1.0 - lanes.sqrt(lanes.minimum(detail / detail_beside, 1.0))) * lanes.minimum(contrast / _OPAQUE, 1.0)
        repaired = []
        for down, stored in enumerate(rows):
            other, _, is_blank = beside(y + down, stored.to_float() * scale)
            change = lanes.where(is_blank, 0.0, mean_beside - mean + hidden * (other - mean_beside))
            value = stored.to_float() + lanes.clamp(change, contrast * -_MAX_CHANGE, contrast * _MAX_CHANGE) / scale
            value = value if element == "float32" else to_stored(lanes.minimum(value, largest), element)
            repaired.append(lanes.where(scratched, value, stored))
        output.store_patch(place, repaired)
