"""The kernels around the network. Pictures are floats in 8-bit units."""

import numpy as np

from tests.filters.plain.aggregate import in_flat_run
from tests.filters.plain.frames import around


def subpixel_step(own, other, x, y, to_x, to_y):
    """From the block of `own` at (x, y) to the one of `other` at (to_x, to_y), in pixels. Then its structure tensor."""
    height, width = own.shape
    own, other = (np.pad(each, 9) for each in (own, other))
    rows, columns = np.ogrid[y : y + 8, x : x + 8]
    counted = (columns > 0) & (columns < width - 1) & (rows > 0) & (rows < height - 1)
    centre, gradients, bends = own[rows + 9, columns + 9], [], []
    for dx, dy in (1, 0), (0, 1):
        before, after = (own[rows + 9 + side * dy, columns + 9 + side * dx] for side in (-1, 1))
        slope = (after - before) / 2 * counted
        gradients.append(((slope - slope.sum() / max(counted.sum(), 1)) * counted).ravel())
        bends.append((((after + before) / 2 - centre) ** 2 * counted).sum())
    gradients, residual = np.array(gradients), centre - other[to_y + 9 :, to_x + 9 :][:8, :8]
    normal = gradients @ gradients.T + np.diag(16 + 0.6 * np.array(bends))
    return np.linalg.solve(normal, gradients @ residual.ravel()).clip(-1, 1), normal / (1 + normal.trace() / 1000)


def smoothed(vectors, tensors):
    """Vectors are (row, column, neighbour, xy) in pixels, and tensors (row, column, 2, 2)."""
    differences = (around(vectors, 2) - vectors)[..., None]
    weighted = around(tensors, 2)[:, :, :, None] * (1 - (differences**2).sum(-2, keepdims=True) / 4).clip(0) ** 2
    return vectors + np.linalg.solve(weighted.sum(0), (weighted @ differences).sum(0))[..., 0].clip(-2, 2)


def _mirrored(position, length):
    position = np.maximum(position, -1 - position)
    return np.minimum(position, 2 * length - 1 - position).clip(0, length - 1)


def _keys(distance, a=-0.6):
    d = abs(distance)
    return np.where(d < 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4))


def warped(picture, vectors, size, shift):
    """Over a padded luma `size`, by vectors (row, column, xy) in sixteenths of a luma pixel."""
    y, x = np.mgrid[: size[1] >> shift[1], : size[0] >> shift[0]]
    column = (x << shift[0]) // 8 if shift[0] == 0 else (x << shift[0]) // 16 * 2
    vector = vectors[((y << shift[1]) // 8).clip(0, len(vectors) - 1), column.clip(0, vectors.shape[1] - 1)]
    x, y = x + vector[..., 0] / (16 << shift[0]), y + vector[..., 1] / (16 << shift[1])
    result = 0
    for dy, dx in np.ndindex(4, 4):
        row, column = np.floor(y).astype(int) + dy - 1, np.floor(x).astype(int) + dx - 1
        sample = picture[_mirrored(row, picture.shape[0]), _mirrored(column, picture.shape[1])]
        result = result + sample * _keys(row - y) * _keys(column - x)
    return result


def halved(picture, shift, luma):
    full = picture.repeat(1 << shift[1], 0).repeat(1 << shift[0], 1)
    phases = [full[y::2, x::2] for y in (0, 1) for x in (0, 1)]
    return phases if luma else [np.mean(phases, 0)]


def _relief(picture, axis):
    lines = np.moveaxis(picture, axis, 0)
    above = np.zeros_like(lines)
    above[1:-1] = (lines[1:-1] - (lines[:-2] + lines[2:]) / 2).clip(-4, 4)
    return np.moveaxis(above, 0, axis)


def picture_channels(noisy, estimates, frame, distances, vectors, size, shift, luma):
    """A plane's inputs but the noise's. `vectors` are (row, column, neighbour, xy)."""
    own = warped(estimates[frame], 0 * vectors[:, :, 0], size, shift)
    others = [warped(noisy[frame], 0 * vectors[:, :, 0], size, shift)]
    for number in (0, 1, 2, 3) if luma else (2, 3):
        source = noisy if number < 2 else estimates
        others.append(warped(source[frame + distances[number]], vectors[:, :, number], size, shift))
    pictures = [(own.clip(0, 255) - 128) / 32, *((each - own) / 16 for each in others)]
    channels = [phase for picture in pictures for phase in halved(picture, shift, luma)]
    removed = noisy[frame] - estimates[frame]
    for axis, phases in (0, (0, 1)), (1, (0, 2)):
        sums = (removed + _relief(estimates[frame], 1 - axis)).sum(axis, keepdims=True)
        means = np.broadcast_to(sums / max(removed.shape[axis], 128), removed.shape)
        lines = halved(warped(means, 0 * vectors[:, :, 0], size, shift) / 4, shift, luma)
        channels += [lines[phase] for phase in phases] if luma else lines
    return np.array(channels)


def _resampled(values, shift, axis):
    values = np.moveaxis(values, axis, 0)
    if shift == 0:
        padded = np.concatenate([values[:1], values, values[-1:]])
        values = 0.75 * values.repeat(2, 0) + 0.25 * np.stack([padded[:-2], padded[2:]], 1).reshape(-1, values.shape[1])
    elif shift == 2:
        values = (values[::2] + values[1::2]) / 2
    return np.moveaxis(values, 0, axis)


def tile_sums(values):
    height, width = values.shape
    padded = np.pad(values, ((0, -height % 8), (0, -width % 8)))
    sums = padded.reshape(-1, 8, padded.shape[1] // 8, 8).sum((1, 3))
    return sums.repeat(8, 0).repeat(8, 1)[:height, :width]


def corrected(noisy, estimate, outputs, shift, luma):
    """`outputs` are the plane's channels, times the frame's share. `noisy` is bordered."""
    if luma:
        correction = outputs.reshape(2, 2, *outputs.shape[1:]).transpose(2, 0, 3, 1).reshape(2 * outputs.shape[1], -1)
    else:
        correction = _resampled(_resampled(outputs[0], shift[1], 0), shift[0], 1)
    height, width = estimate.shape
    moves, before = 8 * correction[:height, :width], noisy[8:, 8:][:height, :width]
    restored = tile_sums(moves * (before - estimate)) / (tile_sums((before - estimate) ** 2) + 1e-12)
    after = estimate + moves - (restored - 0.25).clip(0) * (before - estimate)
    plain = (before < 17.5) | (before > 234.5) if luma else abs(before - 128) < 0.5
    return np.where(in_flat_run(noisy)[8:, 8:][:height, :width] & (plain | (abs(after - before) < 1)), before, after)


def averaged_over_time(noisy, refined, frame, shot):
    """One frame of the temporal filter, with its mean restored."""
    removed, changes = refined[frame] - noisy[frame], refined[shot] - refined[frame]
    energy = tile_sums(removed**2)
    squares = changes**2 / (energy + np.minimum(4 * energy, 16 * 64) + 1e-12)
    differences = np.array([tile_sums(each) for each in squares])
    weights = (1 - differences / 0.23**2).clip(0) * (1 - 64 * squares).clip(0)
    fade = np.interp(differences[[0, -1]].min(0), (0.15**2, 0.26**2), (1, 0))
    moves, changed = fade * (weights * changes).sum(0) / weights.sum(0), removed != 0
    drift = moves[changed].mean() + removed[changed].mean().clip(-0.2, 0.2)
    return np.where(changed, refined[frame] + moves - drift, noisy[frame])
