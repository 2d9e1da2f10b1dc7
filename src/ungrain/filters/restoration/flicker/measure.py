"""Measures how brightness and colour change from each frame to the next, around each node of a coarse grid.

Motion is followed on thumbnails of their own, high-passed so that flicker cannot mislead the search.
"""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain.filters.analysis.matching import Matcher, Point
from ungrain.filters.core.bands import total
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, to_stored
from ungrain.lanes import LANES, Float, Int, Memory, Value

TERMS = 3  # of a change: see `terms`
NODE_FIELDS = 10  # the terms' coefficients, their variance and means, the last two's sigmas, the mean squared change
UNKNOWN = 1e6  # the variance of a change that could not be measured

_HIGH_PASS = 3  # thumbnail samples to the neighbours that are subtracted
_SEARCH_ROWS = 6  # each way; across, the search runs from -7 to 8, as the top level of motion estimation does
_ROUNDS = 4  # of reweighting

# Chosen on generated flicker over the training clips. All are in 8-bit units.
_MIN_VARIANCE = 0.3  # of a cell's change
_MISMATCH = 0.2  # the sigma of a cell's change, as a share of what differs within the cell
_PRIORS = (4.0, 200.0, 20.0, 20.0, 20.0)  # variances of the terms' coefficients, then of the gain's slopes
_REACH = 1.8  # node spacings to which cells count
_UNRELATED = 5.0  # the residual at which two frames are taken for different pictures


def terms(luma: Value, chroma: Value, black: Value) -> list[Value]:
    """A change is a sum of an offset, a gain and a change of saturation. Black stays black, and so do its bars."""
    light = lanes.maximum(luma - black, 0.0)
    return [lanes.minimum(light * (1 / 16), 1.0), light * (1 / 100), (chroma - 128.0) * (1 / 32)]


@lanes.kernel
def thumbnail(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    source_descriptor: Int,
    scale: Float,
    offset: Float,
    width: Int,
    height: Int,
    target: Memory,
    target_descriptor: Int,
    *,
    element: str,
    box: tuple[int, int],
) -> None:
    """Eight means of a `box` of samples, in 8-bit units."""
    column, row, frame = locate(top, columns, count)
    picture, output = Frames(source, source_descriptor, element), Frames(target, target_descriptor, "float32")
    left = (column * LANES + lanes.lane()) * box[0]
    xs = [lanes.minimum(left + dx, width - 1) for dx in range(box[0])]
    whole = lanes.Variable(0.0, varying=True)
    for dy in lanes.loop(box[1], unroll=2):
        start = picture.start(frame) + lanes.minimum(row * box[1] + dy, height - 1) * picture.stride
        whole.value += total([picture.memory[start + x] for x in xs]).to_float()
    mean = whole.value * (scale * (1 / (box[0] * box[1]))) + offset
    output.memory.store_row(output.index(frame, column * LANES, row), lanes.clamp(mean, -256.0, 512.0))


@lanes.kernel
def high_pass(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    source_descriptor: Int,
    width: Int,
    height: Int,
    target: Memory,
    target_descriptor: Int,
) -> None:
    """Eight bytes of a thumbnail less its surroundings. The border repeats the edge."""
    column, row, frame = locate(top, columns, count)
    x, y = column * LANES - BORDER, row - BORDER
    picture, output = Frames(source, source_descriptor, "float32"), Frames(target, target_descriptor)

    def at(dx: int, dy: int) -> Value:
        place = lanes.clamp(x + lanes.lane() + dx, 0, width - 1), lanes.clamp(y + dy, 0, height - 1)
        return picture.memory[picture.index(frame, *place)]

    around = total([at(dx * _HIGH_PASS, dy * _HIGH_PASS) for dx, dy in ((-1, 0), (1, 0), (0, -1), (0, 1))])
    output.memory.store_row(output.index(frame, x, y), to_stored(at(0, 0) * 2.0 - around * 0.5 + 128.0, "uint8"))


@lanes.kernel
def compare_cells(
    top: Int,
    columns: Int,
    count: Int,
    matched: Memory,
    matched_descriptor: Int,
    first: Memory,
    second: Memory,
    third: Memory,
    descriptor: Int,
    last_x: Int,
    last_y: Int,
    cells: Memory,
    cell_descriptor: Int,
    *,
    planes: int,
) -> None:
    """Find an 8x8 cell of a thumbnail in the frame before.

    A row of cells takes 1 + 2 `planes` rows: their weights, then each plane's mean level and its change.
    """
    column, row, frame = locate(top, columns, count)
    frames, zero = Frames(matched, matched_descriptor), column & 0
    low, high = Point(zero, zero), Point(last_x, last_y)
    here = Point(column * PATCH, row * PATCH).clamped(low, high)
    matcher = Matcher(frames, frame, here, 2 * PATCH, 3)
    cheapest, position = lanes.Variable(2**30), lanes.Variable(0)
    for step in lanes.loop(2 * (2 * _SEARCH_ROWS + 1)):
        offset = Point(lanes.lane() + (step & 1) * LANES - 7, (step >> 1) - _SEARCH_ROWS)
        match = matcher.best(frames.start(frame - 1), here.plus(offset).clamped(low, high), here)
        position.value = lanes.where(match.cost < cheapest.value, match.position.packed(), position.value)
        cheapest.value = lanes.minimum(match.cost, cheapest.value)

    def mean(rows: Sequence[Value]) -> Value:
        return lanes.sum_across(total(rows)) * (1 / PATCH**2)

    fields: list[Value] = []
    for memory in (first, second, third)[:planes]:
        small = Frames(memory, descriptor, "float32")
        now = small.patch(small.index(frame, *here))
        before = small.patch(small.index(frame - 1, *Point.unpacked(position.value)))
        changes = [a - b for a, b in zip(now, before, strict=True)]
        change = mean(changes)
        if not fields:
            mismatch = mean([abs(each - change) for each in changes]) * _MISMATCH
            is_frozen = (mismatch == 0.0) & (change == 0.0)  # clipped, or a caption: it says nothing of the film
            fields.append(lanes.where(is_frozen, 0.0, 1.0 / (mismatch * mismatch + _MIN_VARIANCE)))
        fields += [mean(now) - change * 0.5, change]
    output = Frames(cells, cell_descriptor, "float32")
    for at, field in enumerate(fields):
        output.memory[output.index(frame, column, row * len(fields) + at)] = field


def _solved(rows: list[list[Value]]) -> list[Value]:
    """Gauss-Jordan elimination of a positive definite system, whose rows end in their right-hand sides."""
    for at in range(len(rows)):
        pivot = [each / lanes.maximum(rows[at][at], 1e-6) for each in rows[at]]
        rows = [[a - row[at] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[at] = pivot
    return [lanes.clamp(row[-1], -1000.0, 1000.0) for row in rows]


@lanes.kernel
def fit_nodes(
    top: Int,
    columns: Int,
    count: Int,
    cells: Memory,
    cell_descriptor: Int,
    cell_columns: Int,
    cell_rows: Int,
    planes: Int,
    spacing: Float,
    black: Float,
    nodes: Memory,
    node_descriptor: Int,
) -> None:
    """Fit one plane's change around one node, by iteratively reweighted least squares. `spacing` is in cells.

    A row of `nodes` is one plane of one row of nodes, and holds NODE_FIELDS groups of eight nodes.
    """
    column, row, frame = locate(top, columns, count)
    node_row, plane = row // planes, row % planes
    samples, size = Frames(cells, cell_descriptor, "float32"), len(_PRIORS)
    centre_x, centre_y = (each.to_float() * spacing - 0.5 for each in (column, node_row))
    reach = spacing * _REACH
    left, first_row = (lanes.maximum((each - reach).truncate(), 0) for each in (centre_x, centre_y))
    right = lanes.minimum((centre_x + reach).truncate() + 1, cell_columns)
    last_row = lanes.minimum((centre_y + reach).truncate() + 1, cell_rows)
    fitted, cutoff = [lanes.Variable(0.0) for _ in range(size)], lanes.Variable(1e4)
    output = Frames(nodes, node_descriptor, "float32")
    pairs = [(i, j) for i in range(size) for j in range(i, size + 1)]

    for _ in lanes.loop(_ROUNDS):
        products = {pair: lanes.Variable(0.0, varying=True) for pair in pairs}
        moments = [lanes.Variable(0.0, varying=True) for _ in range(TERMS + 5)]
        for y in lanes.loop(first_row, last_row):
            for step in lanes.loop(lanes.maximum(right - left + LANES - 1, 0) // LANES):
                x = left + step * LANES
                start = samples.index(frame, x, y * (1 + 2 * planes))
                trust, luma, level, change = (
                    samples.memory.row(start + at * samples.stride) for at in (0, 1, 1 + 2 * plane, 2 + 2 * plane)
                )
                dx, dy = ((x + lanes.lane()).to_float() - centre_x) / reach, (y.to_float() - centre_y) / reach
                near = lanes.maximum(1.0 - dx * dx, 0.0) * lanes.maximum(1.0 - dy * dy, 0.0)
                basis = terms(luma, lanes.where(plane > 0, level, 128.0), black)
                basis += [basis[1] * dx, basis[1] * dy, change]
                residual = change - total([each.value * term for each, term in zip(fitted, basis, strict=False)])
                squared = residual * residual * trust
                near = lanes.where((x + lanes.lane() < right) & (trust > 0.0), near * near * basis[0], 0.0)
                inlier = near / (1.0 + squared / cutoff.value)  # Cauchy's weight
                weight = inlier * trust
                for i, j in pairs:
                    products[i, j].value += weight * basis[i] * basis[j]
                more = [*(weight * term for term in basis[:TERMS]), weight, inlier, inlier * squared]
                for moment, value in zip(
                    moments, [*more, weight * residual * residual, inlier * change * change], strict=True
                ):
                    moment.value += value
        sums = {pair: lanes.sum_across(each.value) for pair, each in products.items()}
        *means, weights, inliers, squares, errors, energy = (lanes.sum_across(each.value) for each in moments)
        system = [[sums[min(i, j), max(i, j)] for j in range(size + 1)] for i in range(size)]
        for at, prior in enumerate(_PRIORS):
            system[at][at] += 1 / prior
        for variable, value in zip(fitted, _solved(system), strict=True):
            variable.value = value
        dispersion = squares / (inliers + 1e-9)
        cutoff.value = lanes.maximum(dispersion, 1.0)

        share = 1.0 / (weights + 1e-9)
        means = [each * share for each in means]
        sigmas = [lanes.sqrt(lanes.maximum(sums[at, at] * share - means[at] * means[at], 0.0)) for at in (1, 2)]
        unrelated = lanes.minimum(errors * share * (1 / _UNRELATED**2), 100.0)
        variance = lanes.minimum(cutoff.value * share + 10.0 * unrelated * unrelated * unrelated, UNKNOWN)
        fields = [*(each.value for each in fitted[:TERMS]), variance, *means, *sigmas, energy / (inliers + 1e-9)]
        for at, field in enumerate(fields):
            output.memory[output.index(frame, at * LANES + column, row)] = field
