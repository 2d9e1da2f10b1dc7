"""The kernels that gather evidence about noise from a sparse grid of tracks.

Each coefficient gives a *reading* of its band's variance, and a *doubt*: the energy of other coefficients, whose
noise is independent of the reading's but which swell with the same texture and motion. Readings are averaged with
weights that fall steeply with doubt, for each band and brightness. There are two *views*: through time (0), which
tells noise from texture, and within one frame (1), for stills and for noise that a codec froze.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ungrain import lanes
from ungrain.filters.analysis.motion import luma_beneath
from ungrain.filters.analysis.tracks import MEMBERS, JobRow, group_index, members_of
from ungrain.filters.core import dct
from ungrain.filters.core.bands import near, total
from ungrain.filters.core.rings import PATCH, Frames, locate
from ungrain.lanes import LANES, Float, Int, Local, Memory, Value, Variable

VIEWS = 2
BRIGHTNESS_BINS = 16
DOUBT_BINS = 128  # four an octave, from MIN_DOUBT up
MIN_DOUBT = 2.0**-12
QUIET_SHARE = 0.05  # groups below this quantile of doubt weigh no more for it, so that a few odd ones cannot rule
MAX_GROUPS = 2048  # in one plane at one site
CHUNKS = 32

# A *sheet* is one view of one plane at one site. Sizes are in words.
RECORD = 136  # a group's 64 doubts, 64 readings, and brightness bin (-1 if it is of no use)
HISTOGRAM = BRIGHTNESS_BINS * DOUBT_BINS
SUMS = BRIGHTNESS_BINS * 3 * 64  # of weights, weighted readings and weighted doubts
RESULT = SUMS + BRIGHTNESS_BINS  # then the number of groups in each bin

_TRANSFORM = 80
_MIN_BITS = (127 - 12) << 23


def temporal_transforms() -> NDArray[np.float32]:
    """For groups of 0 to 8 members: their DCT as an 8x8 matrix, then each band's share in doubts and in readings."""
    table = np.zeros((MEMBERS + 1, 10, MEMBERS), np.float32)
    for members in range(2, MEMBERS + 1):
        band, member = np.ogrid[:members, :members]
        matrix = np.cos((2 * member + 1) * band * np.pi / (2 * members))
        table[members, :members, :members] = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        read = [4, 6, 7] if members == MEMBERS else range(members - 1 - (members > 4), members)
        doubted = np.array([0.5] + [float(each not in read) for each in range(1, members)])
        table[members, 8, :members] = doubted / doubted.sum()
        table[members, 9, read] = 1 / len(read)
    return table


def _has_still_line(differences: list[Value]) -> Value:
    """Whether a whole row or column of these absolute differences is zero."""
    return lanes.min_across(lanes.minimum(total(differences), total(lanes.transpose(differences)))) == 0.0


def _is_frozen(source: Frames, indices: Value, members: Value, texture_moved: Value) -> Value:
    """Whether part of a track carries no fresh noise: a bar or a title, or a block that a codec copied.

    Texture that moves with no change at all is not frozen noise but a clean picture.
    """
    overall = Local(PATCH)
    for down in range(PATCH):
        overall[down] = 0.0
    least, summed = Variable(1e30), Variable(0.0)
    for member in lanes.loop(1, members):
        before, after = (source.patch(lanes.from_lane(indices, each)) for each in (member - 1, member))
        steps = [abs(a - b).to_float() for a, b in zip(before, after, strict=True)]
        for down, step in enumerate(steps):
            overall[down] += step
        size = lanes.sum_across(total(steps))
        least.value, summed.value = lanes.minimum(least.value, size), summed.value + size
    uneven = least.value * (members - 1).to_float() < 0.25 * summed.value
    clean = texture_moved & (summed.value == 0.0)
    return (uneven | _has_still_line([overall[down] for down in range(PATCH)])) & ~clean


def _has_flat_line(rows: list[Value]) -> Value:
    columns = lanes.transpose(rows)
    down, across = (total([abs(each - lines[0]) for each in lines[1:]]) for lines in (rows, columns))
    return lanes.min_across(lanes.minimum(down, across)).to_float() == 0.0


def _record(records: Memory, at: Value, counts: Memory, sheet: Value, doubts: list[Value], bin_: Value) -> None:
    for across, doubt in enumerate(doubts):
        records.store_row(at + across * 8, doubt + MIN_DOUBT)
    records.view("int32")[at + 128] = bin_
    mean = lanes.fma(lanes.sum_across(total(doubts)), 1 / 64, MIN_DOUBT)
    rank = lanes.clamp(mean.bits() - _MIN_BITS >> 21, 0, DOUBT_BINS - 1)
    with lanes.when(bin_ >= 0):
        counts.view("int32").add(sheet * HISTOGRAM + bin_ * DOUBT_BINS + rank, 1)


@lanes.kernel
def survey(
    top: Int,
    columns: Int,
    count: Int,
    jobs: Memory,
    groups: Memory,
    transforms: Memory,
    noisy: Memory,
    noisy_cursor: Int,
    scale: Float,
    brightness: Memory,
    brightness_cursor: Int,
    shift_x: Int,
    shift_y: Int,
    chroma: Int,
    plane: Int,
    records: Memory,
    counts: Memory,
    *,
    element: str,
) -> None:
    """Write one group's record in each view, and count it by brightness and mean doubt."""
    column, row, number = locate(top, columns, count)
    job, source = JobRow(jobs, number), Frames(noisy, noisy_cursor, element)
    position, distance = members_of(groups.view("int32").row(group_index(column, row, number, columns, count)))
    indices = source.index(job.frame + distance, *position)
    bands = Local(64)
    for member in lanes.loop(MEMBERS):
        for across, band in enumerate(dct.forward_patch(source.patch(lanes.from_lane(indices, member)))):
            bands[member * 8 + across] = band * (dct.patch_scales(across) * scale)
    under = luma_beneath(
        Frames(brightness, brightness_cursor), job.frame + distance, position, (shift_x, shift_y), job.place
    )
    level = lanes.where(chroma == 1, under, lanes.from_lane(bands[job.place * 8], 0) * 0.125)
    bin_ = lanes.clamp(level * (BRIGHTNESS_BINS / 256), 0.0, BRIGHTNESS_BINS - 1.0).truncate()
    sheet = (job.model + plane) * VIEWS
    at = (sheet * MAX_GROUPS + row * columns + column) * RECORD

    weights, doubted = job.members * _TRANSFORM, Local(8)
    for each_across in lanes.loop(8):
        doubt, reading = (Variable(0.0, varying=True) for _ in range(2))
        for band in lanes.loop(job.members):
            value = total([bands[m * 8 + each_across] * transforms[weights + band * 8 + m] for m in range(MEMBERS)])
            energy = value * value
            # Patches' means are left out of the doubt, or a fade or a flash would cast doubt on everything.
            doubted_energy = lanes.where(each_across + lanes.lane() == 0, 0.0, energy)
            doubt.value = lanes.fma(doubted_energy, transforms[weights + 64 + band], doubt.value)
            reading.value = lanes.fma(energy, transforms[weights + 72 + band], reading.value)
        doubted[each_across] = doubt.value
        records.store_row(at + 64 + each_across * 8, reading.value)
    own = [doubted[across] for across in range(8)]
    mean = lanes.sum_across(total(own)) * (0.5 / 64)
    doubts = [lanes.fma(each + around, 0.1, mean) for each, around in zip(own, near(own), strict=True)]
    flat = _has_flat_line(source.patch(lanes.from_lane(indices, job.place)))
    moved = lanes.min_across(position.packed()) != lanes.max_across(position.packed())
    frozen = _is_frozen(source, indices, job.members, moved & ~flat)
    _record(records, at, counts, sheet, doubts, lanes.where(frozen, -1, bin_))

    at += MAX_GROUPS * RECORD
    own = [bands[job.place * 8 + across] * bands[job.place * 8 + across] for across in range(8)]
    own[0] = lanes.where(lanes.lane() == 0, lanes.from_lane(own[1], 1), own[0])
    for across, reading_in_frame in enumerate(own):
        records.store_row(at + 64 + across * 8, reading_in_frame)
    whole = lanes.sum_across(total(own))
    doubts = [lanes.fma(around, 0.1, (whole - each) * (0.6 / 63)) for each, around in zip(own, near(own), strict=True)]
    # Flat black or white is a bar or a clipped highlight, and a patch that is flat in part lies on the edge of one.
    # Any other flat colour is evidence of a clean picture.
    blank = flat & ((level < 24.0) | (level > 228.0) | (whole > 64.0))
    _record(records, at, counts, sheet + 1, doubts, lanes.where(blank, -1, bin_))


@lanes.kernel
def quiet_doubt(top: Int, columns: Int, count: Int, counts: Memory, quiet: Memory, results: Memory, first: Int) -> None:
    """For one sheet and brightness: the doubt at `QUIET_SHARE`, and the number of groups. Clears the counts."""
    histogram, start = counts.view("int32"), lanes.unit() * DOUBT_BINS
    groups = lanes.sum_across(total([histogram.row(start + at) for at in range(0, DOUBT_BINS, LANES)])).to_float()
    seen, rank = Variable(0), Variable(0)
    for at in lanes.loop(DOUBT_BINS // LANES):
        row = histogram.row(start + at * LANES)
        histogram.store_row(start + at * LANES, 0)
        for lane in range(LANES):
            seen.value += lanes.from_lane(row, lane)
            rank.value += lanes.where(seen.value.to_float() < groups * QUIET_SHARE, 1, 0)
    quiet[lanes.unit()] = (_MIN_BITS + (2 * rank.value + 1 << 20)).from_bits()
    results[(first + lanes.unit() // BRIGHTNESS_BINS) * RESULT + SUMS + lanes.unit() % BRIGHTNESS_BINS] = groups


@lanes.kernel
def weigh(
    top: Int, columns: Int, count: Int, records: Memory, quiet: Memory, sizes: Memory, planes: Int, partial: Memory
) -> None:
    """Sum eight bands over one chunk of a sheet's groups, in order, since floats cannot be added atomically."""
    across, sheet, chunk = locate(top, columns, count)
    sums = Local(BRIGHTNESS_BINS * 3)
    for place in lanes.loop(BRIGHTNESS_BINS * 3):
        sums[place] = 0.0
    first = chunk * (MAX_GROUPS // CHUNKS)
    size = sizes.view("int32")[sheet // VIEWS % planes]
    for group in lanes.loop(first, lanes.minimum(first + MAX_GROUPS // CHUNKS, size)):
        at = (sheet * MAX_GROUPS + group) * RECORD
        found = records.view("int32")[at + 128]
        doubt, reading, bin_ = records.row(at + across * 8), records.row(at + 64 + across * 8), lanes.maximum(found, 0)
        ratio = lanes.clamp(quiet[sheet * BRIGHTNESS_BINS + bin_] / doubt, 1e-4, 1.5)
        cube = ratio * ratio * ratio
        weight = lanes.where(found < 0, 0.0, cube * cube)
        for part, term in enumerate((weight, weight * reading, weight * doubt)):
            sums[bin_ * 3 + part] += term
    for place in lanes.loop(BRIGHTNESS_BINS * 3):
        partial.store_row((sheet * CHUNKS + chunk) * SUMS + place * 64 + across * 8, sums[place])


@lanes.kernel
def join_chunks(top: Int, columns: Int, count: Int, partial: Memory, results: Memory, first: Int) -> None:
    place, sheet, _ = locate(top, columns, count)
    joined = total([partial.row((sheet * CHUNKS + chunk) * SUMS + place * LANES) for chunk in range(CHUNKS)])
    results.store_row((first + sheet) * RESULT + place * LANES, joined)
