"""The kernels of `deflicker`. A clip is indexed by frame, row and column, and levels are in 8-bit units."""

import numpy as np

from tests.filters.plain import motion
from tests.filters.plain.frames import bordered
from ungrain.filters.restoration.flicker import measure, smooth
from ungrain.filters.restoration.flicker.measure import UNKNOWN
from ungrain.filters.restoration.shots import MAX_HOLD


def thumbnail(levels, box, width, height):
    rows, columns = np.arange(height * box[1]), np.arange(width * box[0])
    covered = levels.take(rows, 1, mode="clip").take(columns, 2, mode="clip")
    return covered.reshape(-1, height, box[1], width, box[0]).mean((2, 4))


def high_pass(small):
    """Bordered, before rounding."""
    _, height, width = small.shape
    y, x = np.ogrid[-8 : height + -height % 8 + 8, -8 : width + -width % 8 + 8]

    def at(dx, dy):
        return small[:, (y + dy).clip(0, height - 1), (x + dx).clip(0, width - 1)].astype(float)

    return (128 + 2 * at(0, 0) - sum(at(3 * dx, 3 * dy) for dx, dy in motion.SIDES) / 2).clip(0, 255)


def compare_cells(matched, thumbnails):
    """From the two frames of a pair. By row, field and column."""
    height, width = thumbnails[0].shape[1:]
    last, tried = (width - 8, height - 8), np.array([(x, y) for y in range(-6, 7) for x in range(-7, 9)])
    cells = np.zeros((-(-height // 8), 1 + 2 * len(thumbnails), -(-width // 8)))
    for row, column in np.ndindex(cells.shape[::2]):
        here = np.minimum((8 * column, 8 * row), last)
        there = motion.best(matched[1], here, matched[0], here + tried, here, (0, last), 16, 3, 0)
        before, now = (
            np.array([each[frame, y : y + 8, x : x + 8] for each in thumbnails], float)
            for frame, (x, y) in enumerate((there, here))
        )
        change = now - before
        mismatch = np.abs(change[0] - change[0].mean()).mean() * measure._MISMATCH
        cells[row, 0, column] = change[0].any() / (mismatch**2 + measure._MIN_VARIANCE)
        cells[row, 1::2, column], cells[row, 2::2, column] = (before + now).mean((1, 2)) / 2, change.mean((1, 2))
    return cells


def terms(luma, chroma, black):
    light = np.maximum(luma - black, 0)
    return np.array(np.broadcast_arrays(np.minimum(light / 16, 1), light / 100, (chroma - 128) / 32))


def fit_node(cells, plane, column, row, spacing, black):
    reach = spacing * measure._REACH
    dy, dx = (np.indices(cells.shape[::2]).reshape(2, -1) + 0.5 - np.array([[row], [column]]) * spacing) / reach
    trust, luma, level, change = (cells[:, at].ravel().astype(float) for at in (0, 1, 1 + 2 * plane, 2 + 2 * plane))
    own = terms(luma, level if plane else 128, black)
    basis = np.vstack([own, own[1] * dx, own[1] * dy])
    near = (np.maximum(1 - dx**2, 0) * np.maximum(1 - dy**2, 0)) ** 2 * own[0] * (trust > 0)
    fitted, cutoff = np.zeros(5), 1e4
    for _ in range(measure._ROUNDS):
        residual = change - fitted @ basis
        inlier = near / (1 + residual**2 * trust / cutoff)
        weight = inlier * trust
        normal = (basis * weight) @ basis.T + np.diag(1 / np.array(measure._PRIORS))
        fitted = np.linalg.solve(normal, (basis * weight) @ change)
        cutoff = max(weight @ residual**2 / (inlier.sum() + 1e-9), 1)
    share = 1 / (weight.sum() + 1e-9)
    means, squares = own @ weight * share, own**2 @ weight * share
    unrelated = min(weight @ residual**2 * share / measure._UNRELATED**2, 100)
    variance, sigmas = min(cutoff * share + 10 * unrelated**3, UNKNOWN), np.sqrt((squares - means**2).clip(0))
    return [*fitted[:3], variance, *means, *sigmas[1:], inlier @ change**2 / (inlier.sum() + 1e-9)]


def _effect(change, shape):
    return np.array([(change * shape[..., :3]).sum(-1), change[..., 1] * shape[..., 3], change[..., 2] * shape[..., 4]])


def _squared(change, shape):
    return (_effect(change, shape) ** 2).sum(0)


def _window(node, still, frame):
    """The fields of each change, its variance, and the shape of the frame's levels."""
    seen = {pair for pair in still if -smooth.BEHIND < pair - frame <= smooth.AHEAD}
    runs = [set(range(pair, pair + MAX_HOLD)) for pair in seen]
    repeats = seen.difference(*(run for run in runs if run <= seen))
    while frame in repeats:
        frame -= 1
    radius, unknown = smooth._RADIUS, [0, 0, 0, UNKNOWN, 0, 0, 0, 0, 0, 0]
    sides = range(frame, frame - radius, -1), range(frame + 1, frame + 1 + radius)
    before, after = (([pair for pair in side if pair not in repeats] + [None] * radius)[:radius] for side in sides)
    pairs = before[::-1] + after
    fields = np.array([node.get(pair, unknown) for pair in pairs], float)
    sizes = np.sqrt(_squared(fields[:, :3], fields[:, 4:]))
    excess = (sizes - np.maximum(fields[:, 5], 0.2) * 100 * smooth._MAX_FLICKER).clip(0)
    variances = np.where([pair in seen for pair in pairs], 0, fields[:, 3] + 1e3 * excess**2)
    middle = fields[radius - 1 : radius + 1]
    return fields, variances, np.average(middle[:, 4:], 0, 1 / (middle[:, 3] + 1e-3))


def smooth_node(node, still, frame):
    """`node` has the fields of each pair that exists, and `still` lists those in which no node changes."""
    fields, variances, shape = _window(node, still, frame)
    changes, doubts = fields[:, :3], variances[1:] + variances[:-1]
    bends = np.sort(((np.diff(_effect(changes, fields[:, 4:])) ** 2).sum(0) - doubts)[doubts < smooth._MAX_DOUBT])
    if len(bends) < smooth._MIN_BENDS:
        return np.zeros(3)
    flicker = bends[bends <= max(bends[(len(bends) - 1) // 2], 0) * smooth._OUTLIER].mean() / 6 - smooth._STEADY**2
    if flicker <= 0:
        return np.zeros(3)
    variances = variances + 16 * (_squared(changes, shape) ** 0.5 - flicker**0.5 * smooth._JUMP - 1).clip(0) ** 2
    places = np.arange(len(changes))
    for radius in smooth._TRENDS:
        used = (abs(places[:, None] - places) <= radius) & (variances < flicker + 1)
        chance, sums = (2 * flicker + used @ variances) * smooth._SIGNIFICANT, used @ changes
        believed = np.clip(2 - 2 * chance / (_squared(sums, shape) + 1e-6), 0, 1)
        changes = changes - sums * (believed / used.sum(1).clip(1))[:, None]
    # The smoother's result is the least-squares fit of true levels, whose steps are small, to those that were seen.
    levels, steps = np.vstack([[0, 0, 0], changes.cumsum(0)]), np.diff(np.eye(len(changes) + 1), axis=0)
    stiffness = flicker / (variances + flicker / smooth._MEMORY**2)
    true = np.linalg.solve(np.eye(len(levels)) + steps.T * stiffness @ steps, levels)
    correction = (true - levels)[smooth._RADIUS]
    return correction * min(smooth._MAX_CORRECTION * (flicker / (_squared(correction, shape) + 1e-9)) ** 0.5, 1)


def correct(levels, luma, nodes, spacing, shift, black):
    """One frame, bordered. `nodes` is by row, term and column. For luma itself, `luma` is None."""

    def interpolation(length, by, count):
        return (1 - abs((np.arange(length)[:, None] << by) / spacing - np.arange(count))).clip(0)

    down, across = interpolation(len(levels), shift[1], len(nodes)), interpolation(len(levels.T), shift[0], 8)
    coefficients = np.einsum("yr,rtc,xc->tyx", down, nodes, across)
    if luma is None:
        halfway = levels + (coefficients * terms(levels, 128, black)).sum(0) / 2
        return bordered(levels + (coefficients * terms(halfway, 128, black)).sum(0))
    return bordered(levels + (coefficients * terms(luma[:: 1 << shift[1], :: 1 << shift[0]], levels, black)).sum(0))
