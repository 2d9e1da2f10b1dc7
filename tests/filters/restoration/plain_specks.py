"""The kernels that remove specks, a cell at a time. Points are arrays of x and y.

`luma` is a clip of bordered bytes. `numbers` are those of a frame and of its two references, and `corners` say where
the cell is in the three.
"""

import numpy as np

from tests.filters.plain import motion
from tests.filters.plain.frames import block
from tests.filters.plain.motion import AROUND, SIDES, at_cell
from tests.filters.restoration.plain_scratches import minmod
from ungrain.filters.restoration.specks import classifier, repair
from ungrain.filters.restoration.specks import spikes as finder
from ungrain.filters.restoration.specks.features import CROWD, RAY, STANDING
from ungrain.filters.restoration.specks.spikes import Blob, Spike

NINE = np.array([(0, 0), *AROUND])


def frames_for(frame, shot):
    behind, ahead = shot
    return [frame, *([behind[0], ahead[0]] if behind and ahead else (behind + ahead)[:2])]


def _word(words, cell):
    """0 beyond the picture."""
    return int(at_cell(words, cell)) * (0 <= cell[0] < words.shape[1] and 0 <= cell[1] < words.shape[0])


def _last(luma):
    return np.array(luma.shape[:0:-1]) - 24


def compensated(luma, fields, level, size, numbers, here):
    """`fields` has two slots of vectors for each frame."""
    (frame, first, second), last = numbers, _last(luma)
    bounds = (0, max(here[1] - finder.MAX_DY, 0)), (last[0], min(here[1] + finder.MAX_DY, last[1]))

    def vector(start, stop, corner):
        slot = 2 * stop + 1 if stop > start else 2 * stop + 2
        return at_cell(fields[slot], (corner + 4).clip(0, last) >> (3 + level)) << level

    def moved_like(corner):
        near = vector(frame, first, corner)
        is_between = first < frame < second
        far = vector(frame, second, corner) if is_between else near + vector(first, second, corner + near)
        return np.clip(here + np.array([near, far]), *bounds)

    def disagreement(pair):
        return motion.difference(luma[first], pair[0], luma[second], pair[1], 16)

    def refined(number, expected):
        found = motion.best(luma[frame], here, luma[number], [expected], expected, bounds, 16, 3, level)
        difference = motion.difference(luma[frame], here, luma[number], found, 16)
        return found, (difference + 1) * (256 + 3 * min(abs(found - expected).sum(), 4)) // 256

    pair, costs = zip(*map(refined, numbers[1:], moved_like(here)), strict=True)
    unexplained = min(costs)
    if unexplained > finder._UNEXPLAINED * 256 and 4 * disagreement(pair) > 3 * unexplained:
        other = min((moved_like(here + each * size * finder._NEARBY) for each in AROUND), key=disagreement)
        if disagreement(other) < min(disagreement(pair), unexplained) * 3 // 4:
            return other
    return pair


def _heights(luma, numbers, corners):
    """How far the smoothed cell lies beyond both references, and their summed difference, in sixteenths."""
    taps = sum(weight * np.eye(8, 10, at, int) for at, weight in enumerate((1, 2, 1)))
    own, one, other = (
        taps @ block(luma[at], *corner, 10) @ taps.T for at, corner in zip(numbers, corners, strict=True)
    )
    return minmod(own - one, own - other), abs(one - other).sum()


def find_spike(luma, numbers, corners):
    """Its word, and the references' mean difference in quarters."""
    heights, mismatch = _heights(luma, numbers, corners)
    highest, is_dark, y, x = max((abs(each), each < 0, *place) for place, each in np.ndenumerate(heights))
    sign = -1 if is_dark else 1
    extent = np.argwhere(2 * sign * heights >= highest)[:, ::-1]
    centre = (extent.sum(0) + len(extent) // 2) // len(extent)
    return Spike(
        sign * (highest // 16), finder.Point(x, y), finder.Point(*centre), len(extent)
    ).packed(), mismatch // 256


def join_spikes(spikes, mismatches, cell):
    around = [Spike.unpacked(_word(spikes, cell + each)) for each in NINE]
    height, mismatch = around[0].height, np.mean([at_cell(mismatches, cell + each) for each in NINE]) / 4
    if abs(height) <= finder._MIN_HEIGHT + finder._OVER_MISMATCH * mismatch:
        return 0
    areas = np.array([each.area * (each.height / height >= 0.5) for each in around])
    centre = (areas @ (8 * NINE + [each.centre for each in around]) + areas.sum() // 2) // areas.sum()
    return Blob(height, finder.Point(*centre), areas.sum()).packed()


def _share(part, rest):
    return 255 * part // (part + rest + 1)


def _shape(luma, numbers, peaks, signed, size):
    def levels(offset):
        return luma[numbers, *(8 + (peaks + offset).clip(0, _last(luma) + 7)).T[::-1]].astype(int)

    sign, height, (centre, one, other) = np.sign(signed), abs(signed), levels(0)
    rays = []
    for direction in AROUND:
        ray = np.array([levels(direction * distance) for distance in range(RAY * size + 2)])
        ends = 1 + np.flatnonzero(3 * sign * (ray[1:-1] @ (2, -1, -1)) < 2 * height)
        length = ends[0] if len(ends) else RAY * size
        rays.append((len(ends) > 0, length, max(0, *(-sign * np.diff(ray[: length + 1, 0]))), *ray[length + 1]))
    has_end, lengths, drops, own, a, b = np.array(rays).T
    above = sign * (centre - own)
    return [
        31 * (has_end * (5 * above > 2 * height)).sum(),
        31 * has_end.sum(),
        2 * lengths.sum() // size,
        _share(drops.sum(), 4 * height),
        _share(above.clip(0).sum(), 8 * height),
        _share(np.minimum(abs(own - a), abs(own - b)).sum(), 2 * height),
        _share(abs(one + other - a - b).sum(), 4 * height),
        _share(4 * abs(one - other), height),
        centre if sign > 0 else 255 - centre,
    ]


def _matches(luma, numbers, peaks, height, radius):
    here, *others = (peaks - 4).clip(0, _last(luma))
    offsets, bests, aligned = np.mgrid[-radius:radius, -radius : radius + 1].reshape(2, -1).T, [], []
    for number, place in zip(numbers[1:], others, strict=True):
        patches = np.lib.stride_tricks.sliding_window_view(luma[number, 8:, 8:], (8, 8))
        tried = patches[*(place + offsets).clip(0, _last(luma)).T[::-1]]
        bests.append(abs(tried - block(luma[numbers[0]], *here).astype(int)).sum((1, 2)).min())
        aligned.append(motion.difference(luma[numbers[0]], here, luma[number], place, 8))
    better = min(bests)
    return [_share(better, min(aligned) - better), _share(max(bests), min(aligned)), _share(better, 16 * height)]


def describe_spike(luma, spikes, mismatches, blob, numbers, corners, size):
    """`spikes` are those of every frame."""
    here, near, far = corners
    cell, is_between = here // 8, numbers[1] < numbers[0] < numbers[2]
    own = Spike.unpacked(_word(spikes[numbers[0]], cell))
    height, peaks = abs(own.height), corners + own.peak

    def crowd(number, radius, times):
        left, top = (cell - radius).clip(0)
        others = abs(spikes[number, top : cell[1] + radius + 1, left : cell[0] + radius + 1] >> 22)
        return (others * times >= height).sum() * 510 // max(others.size, 40)

    standing, *shape = _shape(luma, numbers, peaks, own.height, size)
    swerve = near + far - 2 * here if is_between else 2 * near - far - here
    features = [
        standing,
        *(crowd(numbers[0], 4 * size, times) for times in (2, 4)),
        *shape,
        *_matches(luma, numbers, peaks, height, 8 * min(size, 2)),
        *sorted(crowd(number, 3 * size, 2) for number in numbers[1:]),
        height,
        _share(Blob.unpacked(blob).area, 40 * size),
        _share(at_cell(mismatches, cell), height),
        _share(sum(at_cell(mismatches, cell + each) for each in AROUND), 8 * height),
        _share(abs(near - here).sum(), 8 * size),
        _share(abs(swerve).sum(), 4 * size),
        _share(min(*here, *(_last(luma) - here)), 8 * size),
        255 * (not is_between),
    ]
    return np.minimum(features, 255)


def is_in_flight(blobs, frame, shot, cell, radius, boldness):
    own, factor = Blob.unpacked(_word(blobs[frame], cell)), 1.001 + classifier._UNLIKE / boldness

    def sightings(number, cells):
        for each in cells:
            other = Blob.unpacked(_word(blobs[number], each))
            as_large = max(other.area, own.area) < (min(other.area, own.area) + 3) * factor
            if as_large and 1 / factor < other.height / own.height < factor:
                yield 8 * (each - cell) + other.centre - own.centre

    for onward, back in (shot, shot[::-1]):
        cells = [each for each in np.argwhere(blobs[onward[0]].T) if abs(each - cell).max() <= radius] if onward else []
        for velocity in sightings(onward and onward[0], cells):
            tolerance = classifier._OFF_COURSE + min(abs(velocity).max() // 6, 4)
            for third, due in [
                *((each, -velocity) for each in back[:1]),
                *((each, 2 * velocity) for each in onward[1:2]),
            ]:
                places = sightings(third, cell + (due + own.centre) // 8 + NINE)
                if any(abs(place - due).max() <= tolerance for place in places):
                    return True
    return False


def looks_like_dirt(features, weights, boldness):
    hidden = weights[:-1].reshape(classifier.HIDDEN, -1).astype(float)
    logit = (hidden[:, :-2] @ features + hidden[:, -2]).clip(0) @ hidden[:, -1] + weights[-1]
    is_alone = features[CROWD] <= classifier._MAX_CROWD * boldness**0.5
    return 2**logit * boldness**classifier._ODDS > 1 and is_alone and features[STANDING] >= classifier._MIN_STANDING


def may_be_new(luma, numbers, corners):
    return not numbers[1] < numbers[0] < numbers[2] and min(*corners[2], *(_last(luma) - corners[2])) == 0


def glows(chroma, shift, warmth, numbers, peaks):
    own, hidden = (
        warmth * (chroma[number, *(8 + (peak >> shift) + AROUND).T[::-1]].mean() - 128)
        for number, peak in zip(numbers[:2], peaks, strict=False)
    )
    return own > max(hidden, 0) + classifier._WARM


def mark_specks(luma, verdicts, numbers, corners, width, height):
    """A cell's marks, and the weights of its two references."""
    around = np.array([_word(verdicts, corners[0] // 8 + each) for each in NINE])
    dirt, real = ((around >> 1) * (around % 2 == kind) for kind in (0, 1))
    if dirt @ dirt <= real @ real:
        return np.zeros((8, 8), bool), None
    heights, mismatch = _heights(luma, numbers, corners)
    marked, floor = np.zeros((8, 8), bool), mismatch / 64 * repair._OVER_MISMATCH
    for sign in (1, -1):
        if (peak := (sign * dirt).max()) > 0:
            marked |= sign * heights > max(16 * peak * repair._FRINGE, floor)
    marked[height - corners[0, 1] :], marked[:, width - corners[0, 0] :] = False, False

    def error(number, corner):
        return 16 + abs(block(luma[numbers[0]], *corners[0]).astype(int) - block(luma[number], *corner))[~marked].sum()

    first, second = map(error, numbers[1:], corners[1:])
    spatial = np.mean([error(numbers[0], corners[0] + 3 * np.array(side)) for side in SIDES])
    temporal = np.clip(2 * (repair._MOTION_FAILS - min(first, second) / spatial), 0, 1)
    nearer = 1 / (1 + min((first / second) ** 2, 100) ** 2)
    return marked, temporal * np.array([nearer, 1 - nearer]) if marked.any() else None


def fill_sample(levels, marked, numbers, corners, weights, here, shift, reach):
    """`levels` is the plane's clip, and `marked` one frame at the plane's size. Neither has a border."""
    shift = np.array(shift)
    moved = here + ((corners[1:] - corners[0] + (1 << shift) // 2) >> shift)
    references = [at_cell(levels[number], there) for number, there in zip(numbers[1:], moved, strict=True)]
    found = [(at_cell(levels[numbers[0]], here), 1e-4)]
    for side in np.array(SIDES):
        clean = [distance for distance in range(1, reach + 1) if not at_cell(marked, here + distance * side)]
        found += [(at_cell(levels[numbers[0]], here + distance * side), 1 / distance) for distance in clean[:1]]
    values, nearness = np.transpose(found)
    return weights @ references + (1 - weights.sum()) * np.average(values, weights=nearness)
