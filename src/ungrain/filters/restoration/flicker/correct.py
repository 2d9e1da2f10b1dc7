"""Takes the flicker of each node out of the picture between the nodes."""

from __future__ import annotations

from ungrain import lanes
from ungrain.filters.core.bands import total
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, mirrored, to_stored
from ungrain.filters.restoration.flicker.measure import TERMS, terms
from ungrain.lanes import LANES, Float, Int, Memory, Value


@lanes.kernel
def correct(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    source_descriptor: Int,
    luma: Memory,
    luma_descriptor: Int,
    scale: Float,
    offset: Float,
    largest: Float,
    black: Float,
    width: Int,
    height: Int,
    shift_x: Int,
    shift_y: Int,
    corrections: Memory,
    correction_descriptor: Int,
    spacing: Int,
    plane: Int,
    planes: Int,
    target: Memory,
    target_descriptor: Int,
    *,
    element: str,
    chroma: bool,
) -> None:
    """Correct a tile, which may be of the border. `spacing` is in luma samples, and holds whole tiles of any plane."""
    column, row, frame = locate(top, columns, count)
    x, y = column * PATCH - BORDER, row * PATCH - BORDER
    picture, lights = Frames(source, source_descriptor, element), Frames(luma, luma_descriptor, element)
    output, nodes = Frames(target, target_descriptor, element), Frames(corrections, correction_descriptor, "float32")
    node_x = (lanes.clamp(x, 0, width - 1) << shift_x) // spacing
    node_y = (lanes.clamp(y, 0, height - 1) << shift_y) // spacing
    luma_x, step = mirrored(x + lanes.lane(), width) << shift_x, 1.0 / spacing.to_float()

    def along(term: int, dy: int) -> Value:
        start = nodes.index(frame, node_x + term * LANES, (node_y + dy) * planes + plane)
        left, right = nodes.memory[start], nodes.memory[start + 1]
        return left + (right - left) * ((luma_x - node_x * spacing).to_float() * step)

    edges = [(along(term, 0), along(term, 1)) for term in range(TERMS if chroma else TERMS - 1)]
    rows = []
    for dy, stored in enumerate(picture.patch(picture.index(frame, x, y))):
        luma_y = mirrored(y + dy, height) << shift_y
        down = (luma_y - node_y * spacing).to_float() * step
        coefficients = [above + (below - above) * down for above, below in edges]
        level = stored.to_float() * scale + offset
        light = lights.memory[lights.index(frame, luma_x, luma_y)].to_float() * scale if chroma else level
        change = total([a * b for a, b in zip(coefficients, terms(light, level, black), strict=False)])
        if not chroma:  # changes were measured against the level halfway between two frames
            halfway = terms(level + change * 0.5, level, black)
            change = total([a * b for a, b in zip(coefficients, halfway, strict=False)])
        value = stored.to_float() + change / scale
        rows.append(value if element == "float32" else to_stored(lanes.minimum(value, largest), element))
    output.store_patch(output.index(frame, x, y), rows)
