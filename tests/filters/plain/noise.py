"""The evidence about noise. Patches are in 8-bit units, and bands are indexed across, then down."""

import numpy as np

from tests.filters.plain.frames import bands_of, dct_matrix, near
from ungrain.filters.analysis.noise_kernels import (
    BRIGHTNESS_BINS,
    MIN_TEXTURE,
    MIN_UNFROZEN,
    REGION,
    REGIONS,
    TEXTURE_BINS,
)

# The temporal bands that give the reading, by the number of members. The others give the doubt.
READ = {2: [1], 3: [2], 4: [3], 5: [3, 4], 6: [4, 5], 7: [5, 6], 8: [4, 6, 7]}
# Four even steps in each octave.
TEXTURE_EDGES = MIN_TEXTURE * 2.0 ** (np.arange(TEXTURE_BINS + 1) // 4) * (1 + np.arange(TEXTURE_BINS + 1) % 4 / 4)


def _brightness_bin(level):
    return int(np.clip(level * BRIGHTNESS_BINS / 256, 0, BRIGHTNESS_BINS - 1))


def has_flat_line(patch):
    return 0 in np.ptp(patch, axis=0) or 0 in np.ptp(patch, axis=1)


def through_time(patches, level, moved):
    """A track's doubts, readings and brightness bin, which is -1 if part of it carries no fresh noise.

    Texture that `moved` with no change at all does count, as a clean picture.
    """
    if len(patches) == 1:
        return np.full((8, 8), MIN_TEXTURE), np.zeros((8, 8)), -1
    energies = np.tensordot(dct_matrix(len(patches)), bands_of(patches), 1) ** 2
    read = READ[len(patches)]
    own = np.average(energies, 0, [0.5] + [band not in read for band in range(1, len(patches))])
    own[0, 0] = 0
    steps = np.abs(np.diff(patches, axis=0))
    sizes = steps.sum((1, 2))
    frozen = sizes.min() < sizes.mean() / 4 or 0 in steps.sum((0, 1)) or 0 in steps.sum((0, 2))
    frozen &= not (moved and not steps.any() and not has_flat_line(patches[0]))
    textures = (own + near(own)) / 10 + own.mean() / 2 + MIN_TEXTURE
    return textures, energies[read].mean(0), -1 if frozen else _brightness_bin(level)


def within_frame(patch, level):
    """The same for one patch. Its bin is -1 if it is flat black or white, or flat only in part."""
    own = bands_of(patch) ** 2
    own[0, 0] = own[1, 1]
    blank = has_flat_line(patch) and (not 24 <= level <= 228 or own.sum() > 64)
    textures = near(own) / 10 + 0.6 * (own.sum() - own) / 63 + MIN_TEXTURE
    return textures, own, -1 if blank else _brightness_bin(level)


def histogram(textures, bins):
    """Groups by brightness and mean doubt."""
    counts = np.zeros((BRIGHTNESS_BINS, TEXTURE_BINS), int)
    ranks = np.searchsorted(TEXTURE_EDGES[1:-1], textures.mean((1, 2)), "right")
    np.add.at(counts, (bins[bins >= 0], ranks[bins >= 0]), 1)
    return counts


def texture_threshold(counts, quantiles):
    """The middle of the bin that holds the quantile."""
    rank = (counts.cumsum(-1) / np.maximum(counts.sum(-1, keepdims=True), 1) >= quantiles[:, None, None]).argmax(-1)
    return (TEXTURE_EDGES[rank] + TEXTURE_EDGES[rank + 1]) / 2


def weigh(textures, variances, bins, thresholds):
    """For each brightness and band: the sums of weights, of weighted readings and of weighted doubts."""
    sums = np.zeros((BRIGHTNESS_BINS, 3, 64))
    for bin_ in range(BRIGHTNESS_BINS):
        own = bins == bin_
        weights = np.clip(thresholds[bin_] / textures[own].astype(float), 1e-4, 1.5) ** 6
        sums[bin_] = [(weights * term).sum(0) for term in (1, variances[own], textures[own])]
    return sums


def weigh_regions(textures, variances, bins, thresholds, columns, rows):
    """A row for each region. The first four arguments have the two estimators on their first axis."""
    down, across = ((2 * np.arange(size) + 1) * REGIONS // (2 * size) for size in (rows, columns))
    places, regions = (down[:, None] * REGIONS + across).ravel(), np.zeros((REGIONS**2, REGION))
    for place, region in enumerate(regions):
        usable = [np.flatnonzero((places == place) & (each[: len(places)] >= 0)) for each in bins]
        spatial = int(len(usable[0]) < np.float32(MIN_UNFROZEN) * len(usable[1]))
        own = spatial, usable[spatial]
        if len(usable[spatial]):
            relative = textures[own] / thresholds[spatial, bins[own], None].astype(float)
            weights = np.clip(max(relative.mean(1).min(), 1) / relative, 1e-4, 1) ** 3
            variance, texture = (np.average(each[own], 0, weights) for each in (variances, textures))
            shares = np.bincount(bins[own], weights.sum(1), BRIGHTNESS_BINS) / weights.sum()
            region[:-4] = [*variance, *shares, texture[1:].sum(), weights.mean(1).sum(), len(weights), spatial]
    return regions
