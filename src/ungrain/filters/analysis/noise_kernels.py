"""The kernels that gather evidence about noise from a sparse grid of tracks.

Each coefficient gives a sample of its band's variance, and a *texture* energy: that of other coefficients, whose
noise is independent of the sample's but which swell with the same detail and motion. Samples are averaged with
weights that fall steeply with texture, for each band and brightness. There are two estimators: a temporal one (0),
which tells noise from texture, and a spatial one (1), for stills and for noise that a codec froze.

The mixes of bands in the texture (0.1, 0.5, 0.6), the weights' sixth power and clamp, and the quantile were
tuned by hand on the clips of docs/quality.md. Levels under 24 and over 228 are within 8 of video black and white.
"""

from __future__ import annotations

from collections.abc import Iterator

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
TEXTURE_BINS = 128  # four an octave, from MIN_TEXTURE up
MIN_TEXTURE = 2.0**-12
# Groups below a quantile of texture weigh no more, so that a few odd ones cannot rule. For each estimator, in luma
# and in chroma: JPEG wipes the noise from many blocks of a still's chroma, which has little texture to mistake for it.
TEXTURE_QUANTILES = ((0.05, 0.08), (0.05, 0.3))
MIN_UNFROZEN = 0.4  # the share of groups that the temporal estimator needs
MAX_GROUPS = 2048  # in one plane in one measurement
CHUNKS = 32
REGIONS = 12  # each way. Halves, thirds and quarters of the frame end where regions do.

# A histogram *slot* is one estimator of one plane in one measurement. Sizes are in words.
RECORD = 136  # a group's 64 textures, 64 variances, brightness bin (-1 if it is of no use) and mean texture
HISTOGRAM = BRIGHTNESS_BINS * TEXTURE_BINS
SUMS = BRIGHTNESS_BINS * 3 * 64  # of weights, weighted variances and weighted textures
RESULT = SUMS + BRIGHTNESS_BINS  # then the number of groups in each bin
# A region has 64 variances, the share of each brightness in them, then four facts: the texture summed over the bands,
# the weight of its groups, their number, and which estimator was used.
REGION_SHARES = 64
REGION_FACTS = REGION_SHARES + BRIGHTNESS_BINS
REGION = REGION_FACTS + LANES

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
    records[at + 129] = mean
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
    top: Int,
    columns: Int,
    count: Int,
    counts: Memory,
    quantiles: Memory,
    thresholds: Memory,
    results: Memory,
    first: Int,
) -> None:
    """For one slot and brightness: the texture at the slot's quantile, and the number of groups. Clears the counts."""
    histogram, start = counts.view("int32"), lanes.unit() * TEXTURE_BINS
    groups = lanes.sum_across(total([histogram.row(start + at) for at in range(0, TEXTURE_BINS, LANES)])).to_float()
    quantile = quantiles[lanes.unit() // BRIGHTNESS_BINS]
    seen, rank = Variable(0), Variable(0)
    for at in lanes.loop(TEXTURE_BINS // LANES):
        row = histogram.row(start + at * LANES)
        histogram.store_row(start + at * LANES, 0)
        for lane in range(LANES):
            seen.value += lanes.from_lane(row, lane)
            rank.value += lanes.where(seen.value.to_float() < groups * quantile, 1, 0)
    thresholds[lanes.unit()] = (_MIN_BITS + ((2 * rank.value + 1) << 20)).from_bits()
    results[(first + lanes.unit() // BRIGHTNESS_BINS) * RESULT + SUMS + lanes.unit() % BRIGHTNESS_BINS] = groups


def _grid_size(sizes: Memory, plane: Value) -> tuple[Value, Value]:
    return sizes.view("int32")[2 * plane], sizes.view("int32")[2 * plane + 1]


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
    grid_columns, grid_rows = _grid_size(sizes, slot // ESTIMATORS % planes)
    for group in lanes.loop(first, lanes.minimum(first + MAX_GROUPS // CHUNKS, grid_columns * grid_rows)):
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


@lanes.kernel
def weigh_regions(
    top: Int,
    columns: Int,
    count: Int,
    records: Memory,
    thresholds: Memory,
    sizes: Memory,
    planes: Int,
    regions: Memory,
    first: Int,
) -> None:
    """Average one region's groups, with weights that fall with texture from the flattest in the region."""
    region, plane, _ = locate(top, columns, count)
    grid_columns, grid_rows = _grid_size(sizes, plane % planes)
    left, right, upper, lower = (
        ((place + step) * size + REGIONS // 2 - 1) // REGIONS
        for place, size in ((region % REGIONS, grid_columns), (region // REGIONS, grid_rows))
        for step in (0, 1)
    )

    def groups(slot: Value) -> Iterator[tuple[Value, Value, Value]]:
        """The record, brightness bin and texture threshold of each group that is of use."""
        for row in lanes.loop(upper, lower):
            for column in lanes.loop(left, right):
                at = (slot * MAX_GROUPS + row * grid_columns + column) * RECORD
                bin_ = records.view("int32")[at + 128]
                with lanes.when(bin_ >= 0):
                    yield at, bin_, thresholds[slot * BRIGHTNESS_BINS + bin_]

    numbers, flattest = [Variable(0.0), Variable(0.0)], [Variable(1e30), Variable(1e30)]
    for estimator, (number, least) in enumerate(zip(numbers, flattest, strict=True)):
        for at, _, threshold in groups(plane * ESTIMATORS + estimator):
            number.value += 1.0
            least.value = lanes.minimum(least.value, records[at + 129] / threshold)
    spatial = numbers[0].value < MIN_UNFROZEN * numbers[1].value
    used, floor = (lanes.where(spatial, pair[1].value, pair[0].value) for pair in (numbers, flattest))

    weights, variances, textures = ([Variable(0.0, varying=True) for _ in range(8)] for _ in range(3))
    shares = [Variable(0.0, varying=True) for _ in range(BRIGHTNESS_BINS // LANES)]
    for at, bin_, threshold in groups(plane * ESTIMATORS + lanes.where(spatial, 1, 0)):
        own = []
        for u in range(8):
            texture = records.row(at + u * 8)
            ratio = lanes.clamp(lanes.maximum(floor, 1.0) * threshold / texture, 1e-4, 1.0)
            own.append(ratio * ratio * ratio)
            weights[u].value += own[u]
            variances[u].value += own[u] * records.row(at + 64 + u * 8)
            textures[u].value += own[u] * texture
        weight = lanes.sum_across(total(own))
        for part, share in enumerate(shares):
            share.value += lanes.where(lanes.lane() + part * LANES == bin_, weight, 0.0)

    start, lane = ((first + plane) * REGIONS**2 + region) * REGION, lanes.lane()
    scales = [1.0 / (each.value + 1e-20) for each in weights]
    weight = lanes.sum_across(total([each.value for each in weights]))
    for u in range(8):
        regions.store_row(start + u * 8, variances[u].value * scales[u])
    for part, share in enumerate(shares):
        regions.store_row(start + REGION_SHARES + part * LANES, share.value / (weight + 1e-20))
    means = [each.value * scale for each, scale in zip(textures, scales, strict=True)]
    texture = lanes.sum_across(total([lanes.where(lane == 0, 0.0, means[0]), *means[1:]]))
    facts = (lane & 0).to_float()
    for place, fact in enumerate((texture, weight * (1 / 64), used, lanes.where(spatial, 1.0, 0.0))):
        facts = lanes.where(lane == place, fact, facts)
    regions.store_row(start + REGION_FACTS, facts)
