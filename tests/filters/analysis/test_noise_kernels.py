"""`sample_noise`, `texture_threshold`, `weigh`, `join_chunks` and `weigh_regions`."""

import numpy as np
import pytest

from tests.filters import tolerances
from tests.filters.plain import noise as plain
from tests.filters.plain.frames import block, bordered
from tests.filters.plain.motion import luma_beneath
from tests.filters.support import FIRST, extremes, footage, group_words, rare, ring_of, scattered_groups, stored
from ungrain.filters.analysis import noise_kernels as kernels
from ungrain.filters.analysis.noise_kernels import (
    BRIGHTNESS_BINS,
    CHUNKS,
    ESTIMATORS,
    MAX_GROUPS,
    RECORD,
    REGION,
    REGIONS,
    RESULT,
    SUMS,
    TEXTURE_BINS,
)
from ungrain.filters.analysis.tracks import MEMBERS, PatchGrid, grid_table
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.planes import BYTES, Samples
from ungrain.lanes import LANES

# One job of each size. Each has the sheets of two planes, and the second plane is the one surveyed.
GRIDS = [PatchGrid(size // 2, (0, 0), list(range(size)), 2 * (size - 1)) for size in range(1, MEMBERS + 1)]


def telling_clip(random):
    """A row of patches, each of a kind that the survey must tell apart."""
    kinds = [footage(random, MEMBERS, 8, 8, noise) for noise in (1, 8, 8, 8, 8, 8, 8)]
    kinds[2][3] = kinds[2][2]  # a codec's copy
    kinds[3][:, 5], kinds[4][:, :, 2] = kinds[3][0, 5], kinds[4][0, :, 2]  # a still row, a still column
    kinds[5][:, 0], kinds[6][:, :, 7] = 16, 16  # the edges of bars
    kinds += [np.full((MEMBERS, 8, 8), level) for level in (0, 23, 25, 130, 227, 229, 255)]
    kinds += [extremes(random, (MEMBERS, 8, 8)), 255 * (np.indices((MEMBERS, 8, 8)).sum(0) % 2)]
    kinds += [kinds[0][[0] * MEMBERS]] * 2 + [np.full((MEMBERS, 8, 8), 100)] * 2  # twins, for a track to move between
    return np.concatenate(kinds, 2)


@pytest.mark.parametrize(
    ("samples", "subsampling"),
    [(BYTES, None), (BYTES, (2, 1)), rare(Samples("uint16", 1 / 4), None), rare(Samples("float32", 255), (0, 0))],
    ids=["luma", "chroma", "luma-10", "chroma-float"],
)
def test_sample_noise_records_and_counts_each_groups_textures_and_variances(backend, random, samples, subsampling):
    clip = stored(telling_clip(random), samples)
    columns, slots = clip.shape[2] // 8, 2 * len(GRIDS) * ESTIMATORS
    groups = scattered_groups(random, GRIDS, 2, columns, clip.shape[2], 8)
    groups[:, 0, :, :, 0] = 8 * np.arange(columns)[:, None]  # the first row stays on one kind, and the second strays
    groups[:, 0, [-3, -1], ::2, 0] -= 8
    for grid, own in zip(GRIDS, groups, strict=True):
        own[:, :, len(grid.members) :] = own[:, :, grid.frame, None]  # as `follow` leaves a short group
    brightness = extremes(random, (MEMBERS, 2, 4 * columns)).astype(np.uint8)
    records, counts = backend.buffer(slots * MAX_GROUPS * RECORD * 4), backend.buffer(slots * kernels.HISTOGRAM * 4)
    Launcher(backend).prepare(kernels.sample_noise, element=samples.element)(
        Grid(columns, 2, len(GRIDS)),
        *map(backend.to_device, (grid_table(GRIDS, 0), group_words(groups), kernels.temporal_transforms())),
        *(*ring_of(backend, clip, samples).at(FIRST), samples.scale),
        *(*ring_of(backend, brightness).whole(FIRST), *(subsampling or (0, 0)), int(subsampling is not None)),
        *(1, records, counts),
    )
    records = backend.to_host(records, np.float32).reshape(len(GRIDS), 2, ESTIMATORS, MAX_GROUPS, RECORD)
    counts = backend.to_host(counts, np.int32).reshape(len(GRIDS), 2, ESTIMATORS, BRIGHTNESS_BINS, TEXTURE_BINS)
    assert not any(others.any() for others in (records[:, 0], records[:, :, :, 2 * columns :], counts[:, 0]))

    pictures, brightness = bordered(clip).astype(float) * samples.scale, bordered(brightness)
    for number, grid in enumerate(GRIDS):
        views = []
        for group in groups[number].reshape(-1, MEMBERS, 3)[:, : len(grid.members)]:
            patches = np.array([block(pictures[grid.frame + distance], x, y) for x, y, distance in group])
            own, corner = patches[grid.frame], group[grid.frame, :2]
            level = luma_beneath(brightness[grid.frame], *corner, subsampling) if subsampling else own.mean()
            views.append((plain.through_time(patches, level, np.ptp(group[:, 0]) > 0), plain.within_frame(own, level)))
        for view, expected in enumerate(zip(*views, strict=True)):
            textures, variances, bins = map(np.array, zip(*expected, strict=True))
            found = records[number, 1, view, : len(bins)]
            energies = np.stack([textures, variances], 1).reshape(-1, 128)
            assert np.abs(np.sqrt(found[:, :128]) - np.sqrt(energies)).max() < tolerances.COEFFICIENT
            assert np.allclose(found[:, 129], found[:, :64].mean(1), 1e-5)
            assert np.array_equal(found[:, 128].view(np.int32), bins)
            assert np.array_equal(counts[number, 1, view], plain.histogram(textures, bins))


def test_texture_threshold_finds_the_quantile_counts_the_groups_and_clears_the_histogram(backend, random):
    counts = random.poisson(random.random((2, BRIGHTNESS_BINS, 1)) ** 4 * 9, (2, BRIGHTNESS_BINS, TEXTURE_BINS))
    counts[0, :5] = 0
    counts[0, 1, 0] = counts[0, 2, -1] = MAX_GROUPS
    counts[0, 3, [9, 70]], counts[0, 4, [9, 70]] = (3, 57), (3, 58)  # exactly the quiet share, and just under it
    quantiles = np.array([0.05, 0.25])
    histogram = backend.to_device(counts.astype(np.int32))
    thresholds, results = backend.buffer(2 * BRIGHTNESS_BINS * 4), backend.buffer(3 * RESULT * 4)
    Launcher(backend).prepare(kernels.texture_threshold)(
        Grid(BRIGHTNESS_BINS, 2, 1), histogram, backend.to_device(quantiles.astype(np.float32)), thresholds, results, 1
    )
    assert np.array_equal(backend.to_host(thresholds, np.float32), plain.texture_threshold(counts, quantiles).ravel())
    assert np.array_equal(
        backend.to_host(results, np.float32).reshape(3, -1), np.pad(counts.sum(2), [(1, 0), (SUMS, 0)])
    )
    assert not backend.to_host(histogram).any()


@pytest.mark.parametrize("sizes", [((1, 1), (64, 32)), ((8, 8), (9, 37))])
def test_weigh_and_join_chunks_sum_a_planes_groups_and_none_beyond_them(backend, random, sizes):
    slots, launcher = 3 * ESTIMATORS, Launcher(backend)  # the third is the first plane again, at the next site
    thresholds = 2.0 ** random.uniform(-12, 16, (slots, BRIGHTNESS_BINS)).astype(np.float32)
    records = 2 ** random.uniform(-12, 20, (slots, MAX_GROUPS, RECORD)).astype(np.float32)
    bins = records[..., 128].view(np.int32)
    bins[:] = random.integers(-1, BRIGHTNESS_BINS, bins.shape)
    partial = backend.to_device(np.full(slots * CHUNKS * SUMS, np.nan, np.float32))
    results = backend.buffer((1 + slots) * RESULT * 4)
    inputs = map(backend.to_device, (records, thresholds, np.array(sizes, np.int32)))
    launcher.prepare(kernels.weigh)(Grid(8, slots, CHUNKS), *inputs, len(sizes), partial)
    launcher.prepare(kernels.join_chunks)(Grid(SUMS // LANES, slots, 1), partial, results, 1)
    results = backend.to_host(results, np.float32).reshape(-1, RESULT)
    assert not any(others.any() for others in (results[0], results[:, SUMS:]))
    for slot, found in enumerate(results[1:, :SUMS]):
        own = np.s_[slot, : np.prod(sizes[slot // ESTIMATORS % 2])]
        expected = plain.weigh(records[own][:, :64], records[own][:, 64:128], bins[own], thresholds[slot])
        np.testing.assert_allclose(found, expected.ravel(), tolerances.WEIGHTED_SUM)


def test_weigh_regions_averages_each_regions_groups_by_the_estimator_that_has_enough(backend, random):
    sizes = np.array([(60, 34), (5, 17)], np.int32)  # the second leaves some regions empty
    thresholds = 2.0 ** random.uniform(0, 4, (3, ESTIMATORS, BRIGHTNESS_BINS)).astype(np.float32)
    records = 2 ** random.uniform(0, 6, (3, ESTIMATORS, MAX_GROUPS, RECORD)).astype(np.float32)
    records[..., 129] = records[..., :64].mean(-1)
    bins = records[..., 128].view(np.int32)
    bins[:] = random.integers(-1, BRIGHTNESS_BINS, bins.shape)
    bins[:, 0][random.random((3, MAX_GROUPS)) < 0.5] = -1
    regions = backend.buffer(4 * REGIONS**2 * REGION * 4)
    inputs = map(backend.to_device, (records, thresholds, sizes))
    Launcher(backend).prepare(kernels.weigh_regions)(Grid(REGIONS**2, 3, 1), *inputs, len(sizes), regions, 1)
    regions = backend.to_host(regions, np.float32).reshape(4, -1, REGION)
    assert not regions[0].any()
    for plane, found in enumerate(regions[1:]):
        own = records[plane]
        expected = plain.weigh_regions(
            own[..., :64], own[..., 64:128], bins[plane], thresholds[plane], *sizes[plane % 2]
        )
        np.testing.assert_allclose(found, expected, tolerances.WEIGHTED_SUM)
