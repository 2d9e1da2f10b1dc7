"""The kernels that remove scratches. A `shot` lists the neighbours behind a frame and those ahead, nearest first."""

import numpy as np

from ungrain.filters.restoration.scratches import judge, repair
from ungrain.filters.restoration.scratches import lines as finder
from ungrain.filters.restoration.scratches.lines import CONTRAST, MOTION, SHARE, STRIPS, TRANSPARENCY


def minmod(a, b):
    return np.where(a * b > 0, np.where(abs(a) < abs(b), a, b), 0)


def column_means(picture):
    edges = np.arange(STRIPS + 1) * len(picture) // STRIPS
    return np.array([picture[edges[at] : max(edges[at + 1], edges[at] + 1)].mean(0) for at in range(STRIPS)])


def find_lines(strips, reach, fields, level):
    """`fields` are the frame's two slots of vectors."""
    x = np.arange(strips.shape[1])
    left, centre, right = (strips.take(x + side * reach, 1, mode="clip") for side in (-1, 0, 1))
    ridges, beside = minmod(centre - left, centre - right), (left + right) / 2
    votes = np.sign(ridges) * (abs(ridges) > finder._MIN_RIDGE)
    agrees = votes == np.where(votes.sum(0) > 0, 1, -1)
    is_bar = (centre < finder._BAR) & (abs(centre - beside) < finder._MIN_RIDGE)
    share = agrees.sum(0) / np.maximum((~is_bar).sum(0), STRIPS / 2)

    def mean(values):
        return (values * agrees).sum(0, float) / agrees.sum(0).clip(1)

    def covariance(a, b):
        return mean((a - mean(a)) * (b - mean(b)))

    at, (rows, columns) = np.arange(finder._VECTORS)[:, None], fields.shape[1:3]
    cells = (
        (2 * at + 1) * rows // (2 * len(at)),
        ((x >> (3 + level)) + (at % 2 * 2 - 1) * finder._SIDE).clip(0, columns - 1),
    )
    transparency = covariance(centre, beside) / (covariance(beside, beside) + finder._FLAT)
    moves = np.median(fields[:, *cells, 0], axis=1) * 2**level
    return np.array([mean(ridges) * (share > 0.5), share, transparency, *moves])


def _is_scratch(lines, frame, x, shot, reach, boldness):
    width, contrast = lines.shape[2], lines[frame, CONTRAST, x]

    def field(number, kind, at):
        return lines[number, kind].take(np.rint(at).astype(int), mode="clip")

    def centre(number, at):
        near = np.arange(-reach, reach + 1)
        weights = (field(number, CONTRAST, at + near) / contrast - 0.25).clip(0)
        return at + weights @ near / (weights.sum() + 1e-6)

    steps, moves, shares, lost = [], [], [lines[frame, SHARE, x]], 0
    for forward, others in enumerate(shot):
        position, sign = centre(frame, x), 2 * forward - 1
        for other in others:
            move = field(other + 1 - forward, MOTION + forward, position)
            last, position = position, position + move
            if position < reach or round(position) >= width - reach:
                continue
            distances = np.arange(width) - round(position)
            alike = np.flatnonzero((lines[other, CONTRAST] / contrast > 0.4) & (abs(distances) <= 6 * reach))
            if not len(alike):
                lost += 1
                continue
            position = centre(other, round(centre(other, alike[abs(distances[alike]).argmin()])))
            steps.append((position - last) * sign)
            moves.append(move * sign)
            shares.append(field(other, SHARE, position))
    if len(steps) <= 2 * lost or (np.mean(shares) - 0.5) * boldness <= judge._MIN_SHARE - 0.5:
        return False
    speed = np.mean(steps)
    if abs(speed) >= judge._MIN_SPEED and np.mean(np.abs(steps - speed)) <= judge._UNEVEN + 0.1 * abs(speed):
        return False
    if np.mean(np.abs(np.subtract(steps, moves))) > judge._FOLLOWS:
        return True
    is_transparent = lines[frame, TRANSPARENCY, x] * boldness > judge._MIN_TRANSPARENCY
    return abs(sum(moves)) < 2 and np.mean(shares) > judge._FULL_HEIGHT and is_transparent


def judge_lines(lines, frame, shot, reach, boldness):
    """The middle, half width and contrast of the scratch on each column."""
    contrasts, spans = lines[frame, CONTRAST], np.zeros((3, lines.shape[2]), int)
    for x in range(reach, len(contrasts) - reach):
        near = contrasts[x - reach + 1 : x + reach] * np.sign(contrasts[x])
        is_peak = abs(contrasts[x]) * boldness > judge._MIN_CONTRAST and near.argmax() == reach - 1
        is_echo = contrasts[x] and min(contrasts[max(x - 2 * reach + 1, 0) : x + 2 * reach] / contrasts[x]) < -1
        if is_peak and not is_echo and _is_scratch(lines, frame, x, shot, reach, boldness):
            half = min(abs(np.flatnonzero(near > 0) - reach + 1).max() + 2, reach)
            spans[:, x - half + 1 : x + half] = [[x], [half], [round(abs(contrasts[x]))]]
    return spans


def remove_scratches(levels, spans, shift):
    """One frame in 8-bit units, without its border."""
    (height, width), result = levels.shape, levels.copy()
    for x, (middle, half, contrast) in enumerate(spans.T[:: 1 << shift]):
        left, right = (middle - half) >> shift, min(-(-(middle + half) >> shift), width - 1)
        for top in range(0, height if half else 0, 8):
            step = levels[:, right] - levels[:, left]
            own, beside = levels[:, x], levels[:, left] + step * (x - left) / max(right - left, 1)
            rows = np.arange(top - repair.ROWS_AROUND, top + 8 + repair.ROWS_AROUND)
            rows = np.where(rows < height, np.maximum(rows, -1 - rows), 2 * height - 1 - rows).clip(0, height - 1)
            is_blank = (step == 0) & (own == beside)
            weights = (np.where(is_blank, 1e-4, 1) / (step**2 + repair._EDGE**2))[rows]
            mean, mean_beside = (np.average(each[rows], weights=weights) for each in (own, beside))
            detail, detail_beside = (
                np.cov(each[rows], aweights=weights, ddof=0) + repair._FLAT for each in (own, beside)
            )
            hidden = (1 - min(detail / detail_beside, 1) ** 0.5) * min(contrast / repair._OPAQUE, 1)
            change, limit = mean_beside - mean + hidden * (beside - mean_beside), contrast * repair._MAX_CHANGE
            result[top : top + 8, x] += (change.clip(-limit, limit) * ~is_blank)[top : top + 8]
    return result
