"""Motion, tracks and the differences between frames. Pictures are bordered bytes, and points are arrays of x and y."""

import numpy as np

from tests.filters.plain.frames import block, bordered
from ungrain.filters.analysis.tracks import MEMBERS
from ungrain.filters.core.rings import BORDER, PATCH, tiles

SIDES = [(-1, 0), (1, 0), (0, -1), (0, 1)]
AROUND = np.array([*SIDES, (-1, -1), (1, -1), (-1, 1), (1, 1)])


def halve(pictures, width, height):
    """Rounded 2x2 means, `width` by `height`, with a border that repeats their edge."""
    fine = pictures[:, BORDER : BORDER + 2 * height, BORDER : BORDER + 2 * width].astype(int)
    return bordered((fine.reshape(-1, height, 2, width, 2).sum((2, 4)) + 2) // 4, mirror=False)


def difference(picture, here, other, there, window):
    return np.abs(block(picture, *here, window).astype(int) - block(other, *there, window)).sum()


def best(picture, here, other, candidates, expected, bounds, window, penalty, refinements):
    """The cheapest candidate, then the cheapest within one pixel of that, and so on. The earliest wins a tie."""

    def cost(there):
        strayed = min(np.abs(there - expected).sum(), 4)
        return (difference(picture, here, other, there, window) + 1) * (256 + strayed * penalty)

    found = min(np.clip(candidates, *bounds), key=cost)
    for _ in range(refinements):
        found = min([found, *np.clip(found + AROUND, *bounds)], key=cost)
    return found


def _bounds(origin, last, max_dy):
    return (0, max(origin[1] - max_dy, 0)), (last[0], min(origin[1] + max_dy, last[1]))


def at_cell(field, cell):
    """The vector of the nearest cell that there is."""
    column, row = np.clip(cell, 0, np.array(field.shape[1::-1]) - 1)
    return field[row, column]


def search(picture, other, width, height, max_dy, guesses=None, coarser=0):
    """Each cell's vector from `picture` to `other`, by row and column."""
    field = np.zeros((tiles(height), tiles(width), 2), int)
    for row, column in np.ndindex(field.shape[:2]):
        cell = np.array([column, row])
        if guesses is None:
            tried, usual = np.array([(x, y) for y in range(-6, 7) for x in range(-7, 9)]), 0
        else:
            nearby = [at_cell(guesses, (cell >> coarser) + step) for step in [(0, 0), *SIDES, (-1, -1), (1, 1)]]
            tried = np.array([*nearby, (0, 0)]) << coarser
            usual = np.median(tried[:5], axis=0)
        here = cell * PATCH
        bounds = _bounds(here, ((tiles(width) - 1) * PATCH, (tiles(height) - 1) * PATCH), max_dy)
        found = best(picture, here, other, here + tried, here + usual, bounds, 16, 3, int(guesses is not None))
        field[row, column] = found - here
    return field


def compare(fine, fine_before, small, small_before, field, width, height):
    """The fields of `Difference`, for each row of cells. `field` leads from `small` to `small_before`."""

    def spread(patch):
        return np.abs(patch - patch.mean()).sum()

    totals = np.zeros((len(field), 8), int)
    for row, column in np.ndindex(field.shape[:2]):
        here = np.array([column, row]) * PATCH
        now = block(small, *here).astype(int)
        moved, unmoved = block(small_before, *here + field[row, column]), block(small_before, *here)
        brightening = np.floor((now - unmoved).mean() * 16 + 0.5)
        centre = np.minimum(here * 4 + 12, (max(width - 12, 0), max(height - 12, 0)))
        change = difference(fine, centre, fine_before, centre, 16)
        detail = min(difference(fine, centre, fine, centre + step, 16) for step in ((1, 0), (0, 1)))
        changed = change > min(detail / 4, 256)
        residual, contrast = min(spread(now - moved), spread(now - unmoved)), spread(now) + spread(unmoved)
        cell = [detail > 0 or changed, changed, residual, contrast, change, brightening, brightening**2 / 16 + 0.5, 1]
        totals[row] += np.array(cell).astype(int)
    return totals


def follow(pictures, fields, job, origin, last, max_dy, level, subsampling, matching):
    """One group, as (x, y, distance) for each member. `fields[a, b]` leads from frame a to frame b of the luma."""
    bounds, scale = _bounds(origin, last, max_dy), 2.0 ** (np.array(subsampling) - level)
    found = {job.frame: origin}
    for direction, end in ((-1, job.members[0]), (1, job.members[-1])):
        position, velocity = origin, 0
        for frame in range(job.frame + direction, end + direction, direction):
            cell = ((position + PATCH // 2) * scale // PATCH).astype(int)
            vectors = np.array([at_cell(fields[frame - direction, frame], cell + side) for side in [(0, 0), *SIDES]])
            steps = (np.sign(vectors) * np.ceil(np.abs(vectors) / scale - 0.5)).astype(int)  # halves go toward zero
            candidates = [*position + steps, origin, position, position + velocity]
            before, position = position, np.clip(candidates[0], *bounds)
            if frame in job.members:
                candidates = candidates if matching.alternatives else candidates[:1]
                effort = (matching.window, matching.penalty, matching.refinements)
                position = best(pictures[job.frame], origin, pictures[frame], candidates, position, bounds, *effort)
                found[frame], velocity = position, position - before
    group = [(*found[frame], frame - job.frame) for frame in job.members]
    return group + [(*origin, 0)] * (MEMBERS - len(group))


def complete(pictures, job, group, last):
    """Eight searches, each in its own 5x5 square beside one member, fill the group's empty places, best first."""
    members, reference = group[: len(job.members)], group[job.members.index(job.frame)][:2]
    square = [(x, y) for y in range(-2, 3) for x in range(-2, 3)]
    picks = []
    for number, sector in enumerate(AROUND):
        *centre, distance = members[number % len(members)]
        tried = []
        for wanted in centre + 5 * sector + square:
            place = np.clip(wanted, 0, last)
            cost = difference(pictures[job.frame], reference, pictures[job.frame + distance], place, PATCH)
            tried.append(((any(place != wanted), cost), (*place, distance)))  # outside the picture is a last resort
        picks.append(min(tried, key=lambda each: each[0]))
    return [*map(tuple, members), *(member for _, member in sorted(picks, key=lambda each: each[0]))][:MEMBERS]


def luma_beneath(brightness, x, y, subsampling):
    """`brightness` is a bordered picture at an eighth of the luma's size."""
    return float(block(brightness, (x + 3) * 2 ** subsampling[0] // 8, (y + 3) * 2 ** subsampling[1] // 8)[0, 0])
