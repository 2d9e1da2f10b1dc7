"""The parameters with which an AV1 decoder makes grain like that in a scene's sums.

The decoder runs white noise through an autoregressive filter, and scales the result by a curve over brightness.
Limits that do not come from the AV1 specification were set by hand, on grain that a decoder made from the tables.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain._format import Layout
from ungrain.filters.grain.evidence import BIN_WIDTH, COUNTS, ENERGIES, LAG, LAGS, OF_LUMA, PRODUCTS, WITH_LUMA, Floats

# The neighbours that a sample is predicted from, as rows and columns, in the table's order.
_TAPS = np.array([(y, x) for y in range(-LAG, 1) for x in range(-LAG, LAG + 1) if (y, x) < (0, 0)])
_WHITE_SIGMA = 32.0  # of the decoder's noise in 8-bit units, at a grain_scale_shift of 0
_CLIP = 128.0  # of filtered noise, in the same units
_UNCLIPPED_GAIN = 1.5  # which puts the clip at 2.7 sigmas
_MAX_GAIN = _UNCLIPPED_GAIN * 2**2  # a grain_scale_shift of 3 would lose too much to rounding
_MAX_SHORTFALL = 0.12  # of a curve's peak, before a plane's filter is made to clip
_GRID = 64  # spectra are worked out on this many frequencies a side
_DAMPINGS = (0.001, 0.002, 0.004, 0.008, 0.015, 0.03, 0.06, 0.1, 0.15, 0.25, 0.5, 1.0)
_MAX_FAR_CORRELATION = 0.1  # from 12 samples on. With more, the decoder's blocks of 32 show as a quilt.
_MAX_FROM_LUMA = 0.25  # of chroma's variance. More would make it as fine or as coarse as luma.
_MAX_POINTS = (14, 10, 10)
_MIN_SAMPLES = 24  # at a brightness, for it to count
_CLOSE_ENOUGH = 0.03  # of the mean sigma: a curve gets no point that would mend less


@dataclass(frozen=True)
class Parameters:
    """In the terms of the AV1 specification. The lists hold Y, Cb and Cr."""

    ar_coeff_shift: int
    grain_scale_shift: int
    scaling_shift: int
    points: list[list[tuple[int, int]]]
    coefficients: list[list[int]]


@dataclass(frozen=True, eq=False)
class _Filter:
    taps: NDArray[np.int64]  # in steps of 2**-ar_coeff_shift
    gain: float  # the sigma out, over the sigma in
    from_luma: int = 0


def fit(sums: Floats, layout: Layout, scale: float = 1.0) -> Parameters:
    """`layout` is the one that the sums were made in, and that will be encoded. `scale` multiplies the grain."""
    sums = sums[: 1 if layout.color == "gray" else 3]
    curves = [_curve(row, most, layout.bits, scale) for row, most in zip(sums, _MAX_POINTS, strict=False)]
    peaks = [float(sigmas.max()) for _, sigmas in curves]

    # Coarse grain has a large gain, so it needs fainter noise to start from, or the decoder clips it. But all planes
    # start from the same, and a curve can only reduce it. Where the two needs conflict, the coarse plane gives way.
    correlations = [_correlations(row, layout.bits) for row in sums]
    filters, coefficient_shift = _filters(correlations, sums, layout)
    scale_shift = max(0, math.ceil(math.log2(max(each.gain for each in filters) / _UNCLIPPED_GAIN)))
    loudest = max(peak / each.gain for peak, each in zip(peaks, filters, strict=True))
    while scale_shift and (1 - _MAX_SHORTFALL) * loudest > _WHITE_SIGMA / 2**scale_shift:
        scale_shift -= 1
    if any(clips := [each.gain > _UNCLIPPED_GAIN * 2**scale_shift for each in filters]):
        correlations = [_first_order(each) if clip else each for each, clip in zip(correlations, clips, strict=True)]
        filters, coefficient_shift = _filters(correlations, sums, layout)
    filters = [_clipped(each, coefficient_shift, scale_shift) for each in filters]

    factors = [
        sigmas * 2**scale_shift / (_WHITE_SIGMA * each.gain) for (_, sigmas), each in zip(curves, filters, strict=True)
    ]
    largest = max(float(each.max()) for each in factors)
    scaling_shift = next((shift for shift in (11, 10, 9) if largest * 2**shift <= 255), 8)
    points = [
        [(int(x), min(255, round(y * 2**scaling_shift))) for x, y in zip(levels, each.tolist(), strict=True)]
        for (levels, _), each in zip(curves, factors, strict=True)
    ]
    coefficients = [filters[0].taps.tolist(), *([*each.taps.tolist(), each.from_luma] for each in filters[1:])]
    absent = 3 - len(sums)
    return Parameters(
        coefficient_shift,
        scale_shift,
        scaling_shift,
        points + [[]] * absent,
        coefficients + [[0] * (len(_TAPS) + 1)] * absent,
    )


def _before_rounding(sigmas: Floats, step: float) -> Floats:
    """Of the noise that has these sigmas once the decoder has rounded it. Faint noise loses by that."""
    faint = np.linspace(0.15, 1, 18)
    rounded = np.sqrt(
        [sum((2 * k - 1) * math.erfc((k - 0.5) / (each * 2**0.5)) for k in range(1, 6)) for each in faint]
    )
    unrounded: Floats = step * np.interp(sigmas / step, [0, *rounded, 1e6], [0, *faint, 1e6])
    return unrounded


def _curve(sums: Floats, most_points: int, bits: int, scale: float) -> tuple[Floats, Floats]:
    """The brightnesses and sigmas of a polyline, with its points where they mend it most."""
    counts = sums[COUNTS]
    used = counts >= min(_MIN_SAMPLES, counts.max())
    counts, variances = counts[used], sums[ENERGIES][used] / np.maximum(counts[used], 1)
    levels = (np.flatnonzero(used) + 0.5) * BIN_WIDTH
    sigmas = _before_rounding(scale * np.sqrt(variances), 2.0 ** (8 - bits))
    if len(levels) == 1:
        return np.array([0.0, 255.0]), np.repeat(sigmas, 2)

    weights = np.sqrt(counts / (counts + 1000))  # a large area is known better, but must not outvote the rest
    tolerance = _CLOSE_ENOUGH * np.average(sigmas, weights=counts)
    chance = 3 * sigmas / np.sqrt(2 * counts)  # a miss that the sampling alone could cause
    knots = [0, len(levels) - 1]
    while len(knots) < most_points:
        misses = weights * (abs(np.interp(levels, levels[knots], sigmas[knots]) - sigmas) - chance)
        if misses.max() <= tolerance:
            break
        knots = sorted([*knots, int(misses.argmax())])
    hats = np.array([np.interp(levels, levels[knots], hat) for hat in np.eye(len(knots))]) * weights
    return levels[knots], np.maximum(np.linalg.solve(hats @ hats.T, hats @ (sigmas * weights)), 0)


def _filters(correlations: list[Floats], sums: Floats, layout: Layout) -> tuple[list[_Filter], int]:
    """Each plane's filter, and the finest ar_coeff_shift that holds them all."""
    largest = max(float(abs(_predictor(each, _DAMPINGS[0])).max()) for each in correlations)
    for shift in [*(shift for shift in (8, 7) if largest * 2**shift <= 127), 6]:
        luma, *chroma = (_stable_filter(each, shift) for each in correlations)
        tied = [
            _tied_to_luma(each, luma, row, shift, layout.subsampling)
            for each, row in zip(chroma, sums[1:], strict=True)
        ]
        if all(abs(each.from_luma) < 127 for each in tied):
            break
    return [luma, *tied], shift


def _correlations(sums: Floats, bits: int) -> Floats:
    """By rows and columns apart, with the sample itself in the middle."""
    products = sums[PRODUCTS].reshape(LAGS)
    # The decoder's rounding is white, so the grain before it must be the more correlated.
    rounding = sums[COUNTS].sum() * 4.0 ** (8 - bits) / 12 / (sums[ENERGIES].sum() or 1)  # its share of the energy
    energy = products[0, 2 * LAG] * max(1 - rounding, 0.75)
    whole: Floats = np.vstack([products[:0:-1, ::-1], products]) / (energy or 1)
    whole[LAG, 2 * LAG] = 1
    return whole


def _first_order(correlations: Floats) -> Floats:
    """Those of grain that is as like its nearest neighbours, for far less gain."""
    dy, dx = np.ogrid[-LAG : LAG + 1, -2 * LAG : 2 * LAG + 1]
    below, beside = correlations[[LAG + 1, LAG], [2 * LAG, 2 * LAG + 1]].clip(-0.95, 0.95)
    simpler: Floats = below ** abs(dy) * beside ** abs(dx)
    return simpler


def _predictor(correlations: Floats, damping: float) -> Floats:
    """Solve the Yule-Walker equations, for grain made a little finer and whiter than it is."""
    dy, dx = np.ogrid[-LAG : LAG + 1, -2 * LAG : 2 * LAG + 1]
    damped = correlations * np.exp(-damping * (dy**2 + dx**2))
    apart = _TAPS[:, None] - _TAPS
    among = damped[apart[..., 0] + LAG, apart[..., 1] + 2 * LAG] + damping * np.eye(len(_TAPS))
    taps: Floats = np.linalg.solve(among, damped[_TAPS[:, 0] + LAG, _TAPS[:, 1] + 2 * LAG])
    return taps


def _response(taps: NDArray[Any], shape: tuple[int, int] = (_GRID, _GRID)) -> NDArray[Any]:
    """What the filter multiplies each frequency by."""
    kernel = np.zeros(shape)
    kernel[0, 0] = 1
    kernel[-_TAPS[:, 0], -_TAPS[:, 1]] = -taps
    return 1 / (np.fft.fft2(kernel) + 1e-9)


def _stable_filter(correlations: Floats, shift: int) -> _Filter:
    """The least damped one that behaves once it is rounded."""
    for damping in _DAMPINGS:
        taps = np.rint(_predictor(correlations, damping) * 2**shift).clip(-128, 127).astype(np.int64)
        power = abs(_response(taps / 2**shift)) ** 2
        # By Jensen's formula the mean logarithm is zero for a filter that dies away, and negative for one that grows.
        if power.mean() > _MAX_GAIN**2 or abs(np.log(power).mean()) > 0.002:
            continue
        covariance = abs(np.fft.ifft2(power).real)
        if max(covariance[12:-11].max(), covariance[:, 12:-11].max()) <= _MAX_FAR_CORRELATION * covariance[0, 0]:
            return _Filter(taps, math.sqrt(power.mean()))
    return _Filter(np.zeros(len(_TAPS), np.int64), 1.0)


def _tied_to_luma(chroma: _Filter, luma: _Filter, sums: Floats, shift: int, subsampling: tuple[int, int]) -> _Filter:
    """Feed in as much of luma's grain as makes the two correlate as they did, or as nearly as is safe."""
    found = sums[WITH_LUMA] / (math.sqrt(sums[OF_LUMA] * sums[ENERGIES].sum()) or 1)
    if abs(found) < 0.03:
        return chroma
    # The spectrum of luma's grain once the decoder has averaged it down to chroma's size.
    spectrum = abs(_response(luma.taps / 2**shift)) ** 2
    for axis, halved in zip((1, 0), subsampling, strict=True):
        if halved:
            averaging = np.expand_dims(np.cos(np.pi * np.fft.fftfreq(_GRID)) ** 2, 1 - axis)
            spectrum = np.mean(np.split(spectrum * averaging, 2, axis), axis=0)
    response = _response(chroma.taps / 2**shift, spectrum.shape)
    carried = float((spectrum * abs(response) ** 2).mean())  # the variance that a weight of 1 adds
    utmost = float((spectrum * response.real).mean()) / math.sqrt(carried * spectrum.mean())  # with no noise of its own
    share = min((found / utmost) ** 2, _MAX_FROM_LUMA)
    weight = math.copysign(chroma.gain * math.sqrt(share / (1 - share) / carried), found * utmost)
    steps = max(-128, min(127, round(weight * 2**shift)))
    return replace(chroma, from_luma=steps, gain=math.sqrt(chroma.gain**2 + (steps / 2**shift) ** 2 * carried))


def _clipped(unclipped: _Filter, shift: int, scale_shift: int) -> _Filter:
    """With the gain that is left when each sample is clipped before the next is made, found by trying it."""
    if unclipped.gain <= _UNCLIPPED_GAIN * 2**scale_shift:
        return unclipped
    side, limit, taps = 64, _CLIP * 2**scale_shift / _WHITE_SIGMA, unclipped.taps / 2**shift
    width = side + 2 * LAG
    noise = np.random.default_rng(0).standard_normal((side + LAG) * width)
    free, clipped = fields = np.zeros((2, len(noise)))
    rows, neighbours = np.arange(side), _TAPS @ (width, 1)
    for step in range(side * (LAG + 2)):  # each row runs LAG + 1 samples behind the one above
        columns = step - rows * (LAG + 1)
        at = ((rows + LAG) * width + columns + LAG)[(columns >= 0) & (columns < side)]
        fields[:, at] = fields[:, at[:, None] + neighbours] @ taps + noise[at]
        clipped[at] = clipped[at].clip(-limit, limit)
    return replace(unclipped, gain=unclipped.gain * clipped.std() / free.std())
