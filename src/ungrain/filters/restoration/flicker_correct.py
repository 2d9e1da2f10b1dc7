"""Tells flicker from real changes at each node, and takes it out of the picture.

The picture's true level is taken for a random walk with a trend and rare jumps, and flicker for white noise on top of
it. A Kalman smoother then gives the flicker of the middle frame of a window.
"""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain.filters.core.bands import total
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, mirrored, to_stored
from ungrain.filters.restoration.flicker_measure import NODE_FIELDS, TERMS, UNKNOWN, terms
from ungrain.lanes import LANES, Float, Int, Memory, Value

RADIUS = 12  # frames each way: half a second

# Chosen on generated flicker over the training clips. Levels are in 8-bit units.
_MEMORY = 10.0  # frames in which the true level may drift as far as the flicker's sigma
_STEADY = 0.3  # the sigma of flicker that is left alone
_DOUBT = 2.0  # on the variance of a measured change, since neighbouring cells err together
_JUMP = 5.0  # sigmas of flicker, from which a change between two frames is real
_MAX_FLICKER = 0.35  # of the level: a larger change is real however often it comes, as in a strobe light
_TRENDS = (6, 2)  # changes each way that a slow fade, and then a quick one, is averaged over
_SIGNIFICANT = 7.0  # a trend's square over its variance, from which it is believed
_MEDIAN_OF_SQUARES = 0.455  # of a unit Gaussian


def _median(values: lanes.Local, count: Value, size: int) -> Value:
    """Of the `count` values that are under UNKNOWN, the lower if there are two. 0 if there are none."""
    median = lanes.Variable(0.0, varying=True)
    for at in lanes.loop(size):
        below = lanes.Variable(0, varying=True)
        for other in lanes.loop(size):
            below.value += lanes.where(values[other] < values[at], 1, 0)
        median.value = lanes.where(below.value * 2 < count, lanes.maximum(median.value, values[at]), median.value)
    return median.value


@lanes.kernel
def smooth_nodes(
    top: Int,
    columns: Int,
    count: Int,
    nodes: Memory,
    node_descriptor: Int,
    first_pair: Int,
    stop_pair: Int,
    corrections: Memory,
    correction_descriptor: Int,
) -> None:
    """The correction of one plane in a row of nodes, a lane each. It is 0 if there are no pairs.

    Pair t is the change from frame t - 1 to t.
    """
    _, row, frame = locate(top, columns, count)
    measured, size = Frames(nodes, node_descriptor, "float32"), 2 * RADIUS

    def fields(pair: Value) -> list[Value]:
        start = measured.index(pair, row & 0, row)
        exists = (pair >= first_pair) & (pair < stop_pair)
        return [
            lanes.where(exists, measured.memory.row(start + at * LANES), UNKNOWN if at == TERMS else 0.0)
            for at in range(NODE_FIELDS)
        ]

    # A change's size is what it does to the levels that this frame has near the node.
    before, after = fields(frame), fields(frame + 1)
    nearer = (before[TERMS] + 1e-3) / (before[TERMS] + after[TERMS] + 2e-3)
    *means, light_sigma, colour_sigma = (a + (b - a) * nearer for a, b in zip(before[4:], after[4:], strict=True))

    def squared(change: Sequence[Value]) -> Value:
        parts = (
            total([a * b for a, b in zip(change, means, strict=True)]),
            change[1] * light_sigma,
            change[2] * colour_sigma,
        )
        return total([each * each for each in parts])

    changes, trends = ([lanes.Local(size) for _ in range(TERMS)] for _ in range(2))
    variances, bends = lanes.Local(size), lanes.Local(size)
    for at in lanes.loop(size):
        loaded = fields(frame + at - (RADIUS - 1))
        for term in range(TERMS):
            changes[term][at], trends[term][at] = loaded[term], 0.0
        variances[at] = loaded[TERMS] * _DOUBT

    # Second differences see flicker and not fades, and their median does not see a flash.
    known = lanes.Variable(0, varying=True)
    for at in lanes.loop(size - 1):
        doubt = variances[at] + variances[at + 1]
        bend = squared([each[at + 1] - each[at] for each in changes]) * (1 / _MEDIAN_OF_SQUARES) - doubt
        usable = (doubt < 50.0) & (bend < UNKNOWN)
        bends[at] = lanes.where(usable, bend, UNKNOWN)
        known.value += lanes.where(usable, 1, 0)
    flicker = lanes.maximum(_median(bends, known.value, size - 1) * (1 / 6) - _STEADY**2, 0.0)  # as a variance

    limit = lanes.minimum(lanes.sqrt(flicker) * _JUMP + 1.0, lanes.maximum(means[1], 0.2) * (100 * _MAX_FLICKER))
    for at in lanes.loop(size):
        excess = lanes.maximum(lanes.sqrt(squared([each[at] for each in changes])) - limit, 0.0)
        variances[at] += 16.0 * excess * excess

    for radius in _TRENDS:
        found = [lanes.Local(size) for _ in range(TERMS)]
        for at in lanes.loop(size):
            *sums, used, doubts = (lanes.Variable(0.0, varying=True) for _ in range(TERMS + 2))
            for other in lanes.loop(lanes.maximum(at - radius, 0), lanes.minimum(at + radius + 1, size)):
                weight = lanes.where(variances[other] < flicker + 1.0, 1.0, 0.0)
                for term in range(TERMS):
                    sums[term].value += weight * (changes[term][other] - trends[term][other])
                used.value += weight
                doubts.value += weight * variances[other]
            # The flicker of all but the two end frames cancels in a sum of changes.
            chance = (2.0 * flicker + doubts.value) * _SIGNIFICANT
            believed = lanes.clamp(2.0 - 2.0 * chance / (squared([each.value for each in sums]) + 1e-6), 0.0, 1.0)
            for term in range(TERMS):
                found[term][at] = sums[term].value * believed / lanes.maximum(used.value, 1.0)
        for at in lanes.loop(size):
            for term in range(TERMS):
                trends[term][at] += found[term][at]

    noise = flicker + 1e-6
    precision, weighted = 1.0 / noise, [noise * 0.0] * TERMS
    for sign in (-1, 1):  # from each end of the window to its middle
        estimate, error = [lanes.Variable(0.0, varying=True) for _ in range(TERMS)], lanes.Variable(noise * 1e6)
        for step in lanes.loop(RADIUS):
            at = step if sign < 0 else size - 1 - step
            kept = noise / (error.value + noise)
            for term in range(TERMS):
                estimate[term].value = estimate[term].value * kept + (changes[term][at] - trends[term][at]) * sign
            error.value = error.value * kept + variances[at] + noise * (1 / _MEMORY**2)
        precision += 1.0 / error.value
        weighted = [a + b.value / error.value for a, b in zip(weighted, estimate, strict=True)]
    output = Frames(corrections, correction_descriptor, "float32")
    for term in range(TERMS):
        correction = lanes.where(flicker > 0.0, weighted[term] / precision, 0.0)
        output.memory.store_row(output.index(frame, (row & 0) + term * LANES, row), correction)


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
