"""`survey`, `quiet_doubt`, `weigh` and `join_chunks`."""

import numpy as np
import pytest

from tests.filters.kernels import tolerances
from tests.filters.kernels.plain import survey as plain
from tests.filters.kernels.plain.frames import block, bordered
from tests.filters.kernels.plain.motion import luma_beneath
from tests.filters.kernels.support import FIRST, extremes, footage, group_words, rare, ring_of, scattered_groups, stored
from ungrain.filters.analysis import noise_kernels as survey
from ungrain.filters.analysis.noise_kernels import (
    BRIGHTNESS_BINS,
    CHUNKS,
    DOUBT_BINS,
    MAX_GROUPS,
    RECORD,
    RESULT,
    SUMS,
    VIEWS,
)
from ungrain.filters.analysis.tracks import MEMBERS, Job, job_table
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.planes import BYTES, Samples
from ungrain.lanes import LANES

# One job of each size. Each has the sheets of two planes, and the second plane is the one surveyed.
JOBS = [Job(size // 2, (0, 0), list(range(size)), 2 * (size - 1)) for size in range(1, MEMBERS + 1)]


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
def test_survey_records_and_counts_each_groups_doubts_and_readings(backend, random, samples, subsampling):
    clip = stored(telling_clip(random), samples)
    columns, sheets = clip.shape[2] // 8, 2 * len(JOBS) * VIEWS
    groups = scattered_groups(random, JOBS, 2, columns, clip.shape[2], 8)
    groups[:, 0, :, :, 0] = 8 * np.arange(columns)[:, None]  # the first row stays on one kind, and the second strays
    groups[:, 0, [-3, -1], ::2, 0] -= 8
    for job, own in zip(JOBS, groups, strict=True):
        own[:, :, len(job.members) :] = own[:, :, job.frame, None]  # as `follow` leaves a short group
    brightness = extremes(random, (MEMBERS, 2, 4 * columns)).astype(np.uint8)
    records, counts = backend.buffer(sheets * MAX_GROUPS * RECORD * 4), backend.buffer(sheets * survey.HISTOGRAM * 4)
    Launcher(backend).prepare(survey.survey, element=samples.element)(
        Grid(columns, 2, len(JOBS)),
        *map(backend.to_device, (job_table(JOBS, 0), group_words(groups), survey.temporal_transforms())),
        *(*ring_of(backend, clip, samples).at(FIRST), samples.scale),
        *(*ring_of(backend, brightness).whole(FIRST), *(subsampling or (0, 0)), int(subsampling is not None)),
        *(1, records, counts),
    )
    records = backend.to_host(records, np.float32).reshape(len(JOBS), 2, VIEWS, MAX_GROUPS, RECORD)
    counts = backend.to_host(counts, np.int32).reshape(len(JOBS), 2, VIEWS, BRIGHTNESS_BINS, DOUBT_BINS)
    assert not any(others.any() for others in (records[:, 0], records[:, :, :, 2 * columns :], counts[:, 0]))

    pictures, brightness = bordered(clip).astype(float) * samples.scale, bordered(brightness)
    for number, job in enumerate(JOBS):
        views = []
        for group in groups[number].reshape(-1, MEMBERS, 3)[:, : len(job.members)]:
            patches = np.array([block(pictures[job.frame + distance], x, y) for x, y, distance in group])
            own, corner = patches[job.frame], group[job.frame, :2]
            level = luma_beneath(brightness[job.frame], *corner, subsampling) if subsampling else own.mean()
            views.append((plain.through_time(patches, level, np.ptp(group[:, 0]) > 0), plain.within_frame(own, level)))
        for view, expected in enumerate(zip(*views, strict=True)):
            doubts, readings, bins = map(np.array, zip(*expected, strict=True))
            found = records[number, 1, view, : len(bins)]
            energies = np.stack([doubts, readings], 1).reshape(-1, 128)
            assert np.abs(np.sqrt(found[:, :128]) - np.sqrt(energies)).max() < tolerances.COEFFICIENT
            assert np.array_equal(found[:, 128].view(np.int32), bins)
            assert np.array_equal(counts[number, 1, view], plain.histogram(doubts, bins))


def test_quiet_doubt_finds_the_quantile_counts_the_groups_and_clears_the_histogram(backend, random):
    counts = random.poisson(random.random((2, BRIGHTNESS_BINS, 1)) ** 4 * 9, (2, BRIGHTNESS_BINS, DOUBT_BINS))
    counts[0, :5] = 0
    counts[0, 1, 0] = counts[0, 2, -1] = MAX_GROUPS
    counts[0, 3, [9, 70]], counts[0, 4, [9, 70]] = (3, 57), (3, 58)  # exactly the quiet share, and just under it
    histogram = backend.to_device(counts.astype(np.int32))
    quiet, results = backend.buffer(2 * BRIGHTNESS_BINS * 4), backend.buffer(3 * RESULT * 4)
    Launcher(backend).prepare(survey.quiet_doubt)(Grid(BRIGHTNESS_BINS, 2, 1), histogram, quiet, results, 1)
    assert np.array_equal(backend.to_host(quiet, np.float32), plain.quiet_doubt(counts).ravel())
    assert np.array_equal(
        backend.to_host(results, np.float32).reshape(3, -1), np.pad(counts.sum(2), [(1, 0), (SUMS, 0)])
    )
    assert not backend.to_host(histogram).any()


@pytest.mark.parametrize("sizes", [(1, MAX_GROUPS), (MAX_GROUPS // CHUNKS, 333)])
def test_weigh_and_join_chunks_sum_a_planes_groups_and_none_beyond_them(backend, random, sizes):
    sheets, launcher = 3 * VIEWS, Launcher(backend)  # the third is the first plane again, at the next site
    quiet = 2.0 ** random.uniform(-12, 16, (sheets, BRIGHTNESS_BINS)).astype(np.float32)
    records = 2 ** random.uniform(-12, 20, (sheets, MAX_GROUPS, RECORD)).astype(np.float32)
    bins = records[..., 128].view(np.int32)
    bins[:] = random.integers(-1, BRIGHTNESS_BINS, bins.shape)
    partial = backend.to_device(np.full(sheets * CHUNKS * SUMS, np.nan, np.float32))
    results = backend.buffer((1 + sheets) * RESULT * 4)
    inputs = map(backend.to_device, (records, quiet, np.array(sizes, np.int32)))
    launcher.prepare(survey.weigh)(Grid(8, sheets, CHUNKS), *inputs, len(sizes), partial)
    launcher.prepare(survey.join_chunks)(Grid(SUMS // LANES, sheets, 1), partial, results, 1)
    results = backend.to_host(results, np.float32).reshape(-1, RESULT)
    assert not any(others.any() for others in (results[0], results[:, SUMS:]))
    for sheet, found in enumerate(results[1:, :SUMS]):
        own = np.s_[sheet, : sizes[sheet // VIEWS % 2]]
        expected = plain.weigh(records[own][:, :64], records[own][:, 64:128], bins[own], quiet[sheet])
        np.testing.assert_allclose(found, expected.ravel(), tolerances.WEIGHTED_SUM)
