"""The kernels that gather evidence about noise from a sparse grid of tracks.

Each coefficient gives a sample of its band's variance, and a *texture* energy: that of other coefficients, whose
noise is independent of the sample's but which swell with the same detail and motion. Samples are averaged with
weights that fall steeply with texture, for each band and brightness. There are two estimators: a temporal one (0),
which tells noise from texture, and a spatial one (1), for stills and for noise that a codec froze.

The mixes of bands in the texture (0.1, 0.5, 0.6), the weights' sixth power and clamp, and the quantile were
tuned by hand on the clips of docs/quality.md. Levels under 24 and over 228 are within 8 of video black and white.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ungrain import lanes
from ungrain.filters.analysis.motion import luma_beneath
from ungrain.filters.analysis.tracks import MEMBERS, GridRow, group_index, members_of
from ungrain.filters.core import dct
from ungrain.filters.core.bands import near, total
from ungrain.filters.core.rings import PATCH, Frames, locate
from ungrain.lanes import LANES, Float, Int, Local, Memory, Value, Variable

ESTIMATORS = 2
BRIGHTNESS_BINS = 16
TEXTURE_BINS = 128  # four an octave, from MIN_DOUBT up
MIN_TEXTURE = 2.0**-12
TEXTURE_QUANTILE = 0.05  # groups below this quantile of texture weigh no more, so that a few odd ones cannot rule
MAX_GROUPS = 2048  # in one plane in one measurement
CHUNKS = 32

# A histogram *slot* is one estimator of one plane in one measurement. Sizes are in words.
RECORD = 136  # a group's 64 textures, 64 variances, and brightness bin (-1 if it is of no use)
HISTOGRAM = BRIGHTNESS_BINS * TEXTURE_BINS
SUMS = BRIGHTNESS_BINS * 3 * 64  # of weights, weighted variances and weighted textures
RESULT = SUMS + BRIGHTNESS_BINS  # then the number of groups in each bin

_TRANSFORM = 80
_MIN_BITS = (127 - 12) << 23


def temporal_transforms() -> NDArray[np.float32]:
    """For groups of 0 to 8 members: their DCT as an 8x8 matrix, then each band's share in textures and in variances."""
    table = np.zeros((MEMBERS + 1, 10, MEMBERS), np.float32)
    for members in range(2, MEMBERS + 1):
        band, member = np.ogrid[:members, :members]
        matrix = np.cos((2 * member + 1) * band * np.pi / (2 * members))
        table[members, :members, :members] = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        sampled = [4, 6, 7] if members == MEMBERS else range(members - 1 - (members > 4), members)
        textured = np.array([0.5] + [float(each not in sampled) for each in range(1, members)])
        table[members, 8, :members] = textured / textured.sum()
        table[members, 9, sampled] = 1 / len(sampled)
    return table


def _has_frozen_line(differences: list[Value]) -> Value:
    """Whether a whole row or column of these absolute differences is zero."""
    return lanes.min_across(lanes.minimum(total(differences), total(lanes.transpose(differences)))) == 0.0


def _is_frozen(source: Frames, indices: Value, members: Value, texture_moved: Value) -> Value:
    """Whether part of a track carries no fresh noise: a bar or a title, or a block that a codec copied.

    Texture that moves with no change at all is not frozen noise but a clean picture.
    """
    overall = Local(PATCH)
    for dy in range(PATCH):
        overall[dy] = 0.0
    least, summed = Variable(1e30), Variable(0.0)
    for member in lanes.loop(1, members):
        before, after = (source.patch(lanes.from_lane(indices, each)) for each in (member - 1, member))
        steps = [abs(a - b).to_float() for a, b in zip(before, after, strict=True)]
        for dy, step in enumerate(steps):
            overall[dy] += step
        size = lanes.sum_across(total(steps))
        least.value, summed.value = lanes.minimum(least.value, size), summed.value + size
    uneven = least.value * (members - 1).to_float() < 0.25 * summed.value
    clean = texture_moved & (summed.value == 0.0)
    return (uneven | _has_frozen_line([overall[dy] for dy in range(PATCH)])) & ~clean


def _has_flat_line(rows: list[Value]) -> Value:
    columns = lanes.transpose(rows)
    by_row, by_column = (total([abs(each - lines[0]) for each in lines[1:]]) for lines in (rows, columns))
    return lanes.min_across(lanes.minimum(by_row, by_column)).to_float() == 0.0


def _record(records: Memory, at: Value, counts: Memory, slot: Value, textures: list[Value], bin_: Value) -> None:
    for u, texture in enumerate(textures):
        records.store_row(at + u * 8, texture + MIN_TEXTURE)
    records.view("int32")[at + 128] = bin_
    mean = lanes.fma(lanes.sum_across(total(textures)), 1 / 64, MIN_TEXTURE)
    rank = lanes.clamp((mean.bits() - _MIN_BITS) >> 21, 0, TEXTURE_BINS - 1)
    with lanes.when(bin_ >= 0):
        counts.view("int32").add(slot * HISTOGRAM + bin_ * TEXTURE_BINS + rank, 1)


@lanes.kernel
def sample_noise(
    top: Int,
    columns: Int,
    count: Int,
    grids: Memory,
    groups: Memory,
    transforms: Memory,
    noisy: Memory,
    noisy_descriptor: Int,
    scale: Float,
    brightness: Memory,
    brightness_descriptor: Int,
    shift_x: Int,
    shift_y: Int,
    chroma: Int,
    plane: Int,
    records: Memory,
    counts: Memory,
    *,
    element: str,
) -> None:
    """Write one group's record for each estimator, and count it by brightness and mean texture."""
    column, row, number = locate(top, columns, count)
    grid, source = GridRow(grids, number), Frames(noisy, noisy_descriptor, element)
    position, distance = members_of(groups.view("int32").row(group_index(column, row, number, columns, count)))
    indices = source.index(grid.frame + distance, *position)
    bands = Local(64)
    for member in lanes.loop(MEMBERS):
        for u, band in enumerate(dct.forward_patch(source.patch(lanes.from_lane(indices, member)))):
            bands[member * 8 + u] = band * (dct.patch_scales(u) * scale)
    under = luma_beneath(
        Frames(brightness, brightness_descriptor), grid.frame + distance, position, (shift_x, shift_y), grid.place
    )
    level = lanes.where(chroma == 1, under, lanes.from_lane(bands[grid.place * 8], 0) * 0.125)
    bin_ = lanes.clamp(level * (BRIGHTNESS_BINS / 256), 0.0, BRIGHTNESS_BINS - 1.0).truncate()
    slot = (grid.model + plane) * ESTIMATORS
    at = (slot * MAX_GROUPS + row * columns + column) * RECORD

    weights, textured = grid.members * _TRANSFORM, Local(8)
    for each_u in lanes.loop(8):
        texture, variance = (Variable(0.0, varying=True) for _ in range(2))
        for band in lanes.loop(grid.members):
            value = total([bands[m * 8 + each_u] * transforms[weights + band * 8 + m] for m in range(MEMBERS)])
            energy = value * value
            # Patches' means are left out of the texture, or a fade or a flash would make everything look textured.
            textured_energy = lanes.where(each_u + lanes.lane() == 0, 0.0, energy)
            texture.value = lanes.fma(textured_energy, transforms[weights + 64 + band], texture.value)
            variance.value = lanes.fma(energy, transforms[weights + 72 + band], variance.value)
        textured[each_u] = texture.value
        records.store_row(at + 64 + each_u * 8, variance.value)
    own = [textured[u] for u in range(8)]
    mean = lanes.sum_across(total(own)) * (0.5 / 64)
    textures = [lanes.fma(each + around, 0.1, mean) for each, around in zip(own, near(own), strict=True)]
    flat = _has_flat_line(source.patch(lanes.from_lane(indices, grid.place)))
    moved = lanes.min_across(position.packed()) != lanes.max_across(position.packed())
    frozen = _is_frozen(source, indices, grid.members, moved & ~flat)
    _record(records, at, counts, slot, textures, lanes.where(frozen, -1, bin_))

    at += MAX_GROUPS * RECORD
    own = [bands[grid.place * 8 + u] * bands[grid.place * 8 + u] for u in range(8)]
    own[0] = lanes.where(lanes.lane() == 0, lanes.from_lane(own[1], 1), own[0])
    for u, energy_in_frame in enumerate(own):
        records.store_row(at + 64 + u * 8, energy_in_frame)
    whole = lanes.sum_across(total(own))
    textures = [
        lanes.fma(around, 0.1, (whole - each) * (0.6 / 63)) for each, around in zip(own, near(own), strict=True)
    ]
    # Flat black or white is a bar or a clipped highlight, and a patch that is flat in part lies on the edge of one.
    # Any other flat colour is evidence of a clean picture.
    blank = flat & ((level < 24.0) | (level > 228.0) | (whole > 64.0))
    _record(records, at, counts, slot + 1, textures, lanes.where(blank, -1, bin_))


@lanes.kernel
def texture_threshold(
    top: Int, columns: Int, count: Int, counts: Memory, thresholds: Memory, results: Memory, first: Int
) -> None:
    """For one slot and brightness: the texture at `TEXTURE_QUANTILE`, and the number of groups. Clears the counts."""
    histogram, start = counts.view("int32"), lanes.unit() * TEXTURE_BINS
    groups = lanes.sum_across(total([histogram.row(start + at) for at in range(0, TEXTURE_BINS, LANES)])).to_float()
    seen, rank = Variable(0), Variable(0)
    for at in lanes.loop(TEXTURE_BINS // LANES):
        row = histogram.row(start + at * LANES)
        histogram.store_row(start + at * LANES, 0)
        for lane in range(LANES):
            seen.value += lanes.from_lane(row, lane)
            rank.value += lanes.where(seen.value.to_float() < groups * TEXTURE_QUANTILE, 1, 0)
    thresholds[lanes.unit()] = (_MIN_BITS + ((2 * rank.value + 1) << 20)).from_bits()
    results[(first + lanes.unit() // BRIGHTNESS_BINS) * RESULT + SUMS + lanes.unit() % BRIGHTNESS_BINS] = groups


@lanes.kernel
def weigh(
    top: Int, columns: Int, count: Int, records: Memory, thresholds: Memory, sizes: Memory, planes: Int, partial: Memory
) -> None:
    """Sum eight bands over one chunk of a slot's groups, in order, since floats cannot be added atomically."""
    u, slot, chunk = locate(top, columns, count)
    sums = Local(BRIGHTNESS_BINS * 3)
    for place in lanes.loop(BRIGHTNESS_BINS * 3):
        sums[place] = 0.0
    first = chunk * (MAX_GROUPS // CHUNKS)
    size = sizes.view("int32")[slot // ESTIMATORS % planes]
    for group in lanes.loop(first, lanes.minimum(first + MAX_GROUPS // CHUNKS, size)):
        at = (slot * MAX_GROUPS + group) * RECORD
        found = records.view("int32")[at + 128]
        texture, variance, bin_ = records.row(at + u * 8), records.row(at + 64 + u * 8), lanes.maximum(found, 0)
        ratio = lanes.clamp(thresholds[slot * BRIGHTNESS_BINS + bin_] / texture, 1e-4, 1.5)
        cube = ratio * ratio * ratio
        weight = lanes.where(found < 0, 0.0, cube * cube)
        for part, term in enumerate((weight, weight * variance, weight * texture)):
            sums[bin_ * 3 + part] += term
    for place in lanes.loop(BRIGHTNESS_BINS * 3):
        partial.store_row((slot * CHUNKS + chunk) * SUMS + place * 64 + u * 8, sums[place])


@lanes.kernel
def join_chunks(top: Int, columns: Int, count: Int, partial: Memory, results: Memory, first: Int) -> None:
    place, slot, _ = locate(top, columns, count)
    joined = total([partial.row((slot * CHUNKS + chunk) * SUMS + place * LANES) for chunk in range(CHUNKS)])
    results.store_row((first + slot) * RESULT + place * LANES, joined)
