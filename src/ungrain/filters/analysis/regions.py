"""Finds how the noise varies over the frame, as a factor on the frame's model for each of 12x12 regions.

The flattest tracks of a region give its variance, which is an upper bound: texture and motion add to it. A region
counts for less the less it looks like the rest of the noise, and its neighbours fill in for it. If the variation is
not proven, the map stays flat. Everything here is a natural logarithm of a ratio of variances.

`_VIDEO` and `_STILL` were fitted by gradient descent to the PSNR of 250 generated clips with even, shaded and split
noise. The other constants were tuned by hand on them; those of `_confidence` also on real spray and clean footage.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis import noise_model
from ungrain.filters.analysis.noise_kernels import BRIGHTNESS_BINS, REGION, REGION_FACTS, REGION_SHARES, REGIONS
from ungrain.filters.analysis.noise_model import BINS_TO_KNOTS, CURVE, CURVE_START, MAP, RADII
from ungrain.filters.core.planes import Plane

Array: TypeAlias = NDArray[Any]


class _Tuning(NamedTuple):
    # How uncertain a region is made by: a steeper spectrum than the noise's; a flatter one; more energy in the slow
    # temporal bands than in the fast ones; and tracks that are unlike each other.
    steeper: Any
    flatter: Any
    excess: Any
    scatter: Any
    chroma: Any  # all those count this much in chroma, which has little texture
    below: Any  # and this much in a region that reads lower than the map, since texture only adds
    spread: Any  # the share of the disagreement between frequencies that is taken off the reading
    error: Any  # that no number of tracks removes
    wide: Any  # the weight of evidence at which each of three ever finer corrections is half believed
    narrow: Any
    single: Any
    shared: Any  # how far luma starts from chroma's map
    proof: Any  # the standard deviation at which a map is half believed


_VIDEO = _Tuning(3.6, 2.4, 3.1, 0.0, 0.7, 0.22, 0.03, 0.24, 8.0, 2.7, 0.5, 0.0, 0.12)
_STILL = _Tuning(7.0, 10.0, 0.0, 3.6, 0.1, 0.03, 0.67, 0.6, 30.0, 9.0, 120.0, 1.0, 0.16)
_TUNINGS = np.array([_VIDEO, _STILL], np.float32).T

_ROUNDS = 3
_FLOOR = 0.02  # a variance well under that of rounding to 8 bits
_TINY = 1e-9
_BY_FREQUENCY = np.argsort(RADII, kind="stable")
_RANKS = np.argsort(_BY_FREQUENCY)


def _gaussian(size: int, sigma: float) -> Array:
    return np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / sigma) ** 2).astype(np.float32)


_WIDE, _NARROW = _gaussian(REGIONS, 4.0), _gaussian(REGIONS, 1.2)
_ADJACENT = np.triu(np.tril(_gaussian(REGIONS, 0.7), 1), -1)
_ADJACENT /= _ADJACENT.sum(0)
_SLOPES = np.diff(np.eye(BRIGHTNESS_BINS), axis=0)
_BENDS = np.diff(_SLOPES, axis=0)
_ROUGHNESS = 15 * _SLOPES.T @ _SLOPES + 30 * _BENDS.T @ _BENDS


def _blurred(values: Array, kernel: Array) -> Array:
    blurred: Array = (kernel.T @ values.reshape(-1, REGIONS, REGIONS) @ kernel).reshape(values.shape)
    return blurred


def _row_times(rows: Array, matrices: Array) -> Array:
    """Each row on its own, so that no bit depends on how many there are."""
    products: Array = (rows[..., None, :] @ matrices)[..., 0, :]
    return products


def _total(values: Array) -> Array:
    total: Array = values.sum(-1, keepdims=True)
    return total


def _above(values: Array) -> Array:
    above: Array = np.maximum(values, 0)
    return above


def _ramp(values: Array, zero: float, one: float) -> Array:
    return np.minimum(_above((values - zero) / (one - zero)), 1)


def texture_slopes(regions: Array) -> Array:
    """For each plane of each measurement: the slope of its regions' temporal variance against their texture.

    Noise is the same over any texture, and gives 0. Detail that leaks into the reading gives 0.5 to 1.
    """
    texture, weight, _, spatial = np.moveaxis(regions[..., REGION_FACTS : REGION_FACTS + 4], -1, 0)
    tracked = (weight > 0) * (1 - spatial)
    x, y = (np.log(each / 63 + _FLOOR) for each in (texture, regions[..., 1:REGION_SHARES].sum(-1)))
    centred = tracked * (x - _total(tracked * x) / (_total(tracked) + _TINY))
    slopes: Array = (centred * y).sum(-1) / ((centred**2).sum(-1) + 0.01)
    return slopes


class _Readings(NamedTuple):
    """Of shape (models, planes, regions), unless they are the same for a whole plane."""

    bands: Array  # three of them: the variance that the low, middle and high frequencies each imply
    excess: Array  # of the texture over the variance
    scatter: Array  # how much the region's tracks differ, against the most uniform regions
    error: Array  # the sampling variance of a reading
    shares: Array  # of each brightness, on an axis before the regions
    still: Array


def _projections(models: Array) -> Array:
    """What turns a region's row into three readings, one of all bands, and its texture."""
    spectrum = models[..., :CURVE_START] ** 2
    spectrum[..., 0] = 0
    energy = _total(spectrum)
    lower = (spectrum[..., _BY_FREQUENCY].cumsum(-1)[..., _RANKS] - spectrum / 2) / energy  # the share below each band
    low, high = _ramp(lower, 0.35, 0.15), _ramp(lower, 0.6, 0.8)
    bands = np.stack([low, 1 - low - high, high, np.ones_like(low)], -2)
    bands[..., 0] = 0
    projections = np.zeros((*models.shape[:2], 5, REGION), np.float32)
    projections[..., :4, :REGION_SHARES] = bands / (bands @ spectrum[..., None] + _TINY)
    projections[..., 4, REGION_FACTS] = 1 / energy[..., 0]
    return projections


def _readings(models: Array, pooled: Sequence[Sequence[Array]], independence: Array) -> _Readings:
    projections = _projections(models)
    shape = (max(map(len, pooled)), *models.shape[:2])
    sums = np.zeros((*shape, 5, REGIONS**2), np.float32)
    rest = np.zeros((*shape, REGION - REGION_SHARES, REGIONS**2), np.float32)
    for number, measurements in enumerate(pooled):
        for age, rows in enumerate(measurements):
            np.matmul(projections[number], rows.swapaxes(1, 2), out=sums[age, number])
            rest[age, number] = rows[..., REGION_SHARES:].swapaxes(1, 2)
    weights, counts, spatial = (rest[..., BRIGHTNESS_BINS + each, :] for each in (1, 2, 3))
    still = _total((weights * spatial).sum(0)) > 0.9 * _total(weights.sum(0))
    # In a moving picture, a region that can only be read within one frame is as likely a title as frozen noise.
    usable = weights * np.maximum(1 - spatial, still)
    samples = usable.sum(0) + _TINY
    usable /= samples
    logs = (np.log(sums + _FLOOR) * usable[..., None, :]).sum(0).transpose(2, 0, 1, 3)
    scatter = np.log(np.maximum(counts.sum(0) / (weights.sum(0) + _TINY), 1))
    spectrum = models[..., 1:CURVE_START] ** 2
    freedom = _total(spectrum) ** 2 / _total(spectrum**2) * samples * independence
    return _Readings(
        logs[:3],
        _above(logs[4] - logs[3]),
        _above(scatter - np.sort(scatter)[..., [REGIONS**2 // 7]]),
        2 / np.where(still, freedom, 3 * freedom),  # a track gives three samples of each band
        (rest[..., :BRIGHTNESS_BINS, :] * usable[..., None, :]).sum(0),
        still,
    )


def _curve(before: Array, values: Array, weights: Array, shares: Array) -> Array:
    """Fit the curve again, from how each region differs from those around it.

    The first fit took any brightness that lies only in a noisy part of the frame for a noisy brightness.
    """
    both = np.concatenate([shares, values[..., None, :]], -2)
    weights = weights[..., None, :]
    both -= _blurred(weights * both, _ADJACENT) / _blurred(weights, _ADJACENT)
    shares, values = both[..., :-1, :], both[..., -1:, :]
    # Of a curve that spans many octaves, little is to be kept.
    keep = (0.5 / (1 + np.ptp(before, axis=-1, keepdims=True) ** 2 / 4))[..., None]
    prior = keep * np.eye(BRIGHTNESS_BINS) + _ROUGHNESS
    curve = before[..., None]
    for robust in (False, True):  # so that the border of an inset does not count
        misfit = (values - curve.swapaxes(-1, -2) @ shares) / 0.3 if robust else values / 0.9
        weighted = shares * (weights / (1 + misfit**2))
        sums = weighted @ both.swapaxes(-1, -2)
        curve = np.linalg.solve(sums[..., :-1] + prior, sums[..., -1:] + keep * before[..., None])
    fitted: Array = curve[..., 0].astype(np.float32)
    return fitted


class Mapper:
    """Gives the models of these planes their maps. `spacings` are the pixels between the tracks in each."""

    def __init__(self, planes: Sequence[Plane], spacings: Sequence[int]) -> None:
        self._independence = np.minimum(np.array(spacings, np.float32) / 7, 1)[:, None] ** 2  # patches may overlap
        self._chroma = np.array([[plane.chroma] for plane in planes])
        others = np.array([[a.channel != b.channel for b in planes] for a in planes], np.float32)
        self._others = others / np.maximum(_total(others), 1)  # takes the mean over the other channels

    def refine(self, models: NDArray[np.float32], pooled: Sequence[Sequence[Array]]) -> None:
        """Change `models`, of shape (models, planes, floats), given the regions of the measurements behind each."""
        readings = _readings(models, pooled, self._independence)
        tuning = _Tuning(*_TUNINGS[:, readings.still.astype(int)])
        values, texture = self._values(readings, tuning)
        sampling = 2 * readings.error + tuning.error**2
        before = np.log(noise_model.bin_sigmas(models) ** 2 + _FLOOR)
        curve = _curve(before, values, 1 / (sampling + texture**2), readings.shares)
        explained = _row_times(curve, readings.shares)
        level = readings.bands.mean(0) - explained
        by_region, weights = self._map(
            values - explained, level + 2 * np.sqrt(readings.error), sampling, texture, tuning
        )
        sigmas = noise_model.overall_sigma(models)[..., None]
        confidence = self._confidence(sigmas, level, readings, tuning, by_region, weights)

        # Reading low costs far more than reading high. So believe a dip less, and widen the noisy side of a border.
        variances = np.exp(confidence * np.maximum(by_region, np.minimum(0.6 * by_region, by_region + 0.5)))
        variances += 2.5 * _above(_blurred(variances, _ADJACENT) - variances)
        mean = _total(variances) / REGIONS**2
        models[..., MAP] = np.sqrt(variances / mean)
        refitted = _row_times(np.exp(curve / 2), BINS_TO_KNOTS)
        # The floor keeps a clean plane clean. It shrinks as the new fit rises, or a knot near 0 could never follow.
        floor = _FLOOR**2 / np.maximum(refitted**2, _FLOOR)
        models[..., CURVE] *= (refitted / np.sqrt(models[..., CURVE] ** 2 + floor)) ** confidence * np.sqrt(mean)

    def _values(self, readings: _Readings, tuning: _Tuning) -> tuple[Array, Array]:
        """Each region's likeliest variance, and by how much texture may have put that out."""
        bands, excess = readings.bands, readings.excess
        margin, tilt = 2 * np.sqrt(readings.error), bands[0] - bands[2]
        texture = tuning.steeper * _above(tilt - margin) + tuning.flatter * _above(-tilt - margin)
        texture += tuning.excess * excess + tuning.scatter * readings.scatter
        values = bands.mean(0) - tuning.spread * np.ptp(bands, axis=0) - 0.12 * excess
        return values, texture * np.where(self._chroma, tuning.chroma, 1)

    def _map(
        self, values: Array, ceiling: Array, sampling: Array, texture: Array, tuning: _Tuning
    ) -> tuple[Array, Array]:
        """The values smoothed, most where they are least certain, and the weight that each was given."""
        # A codec wipes the noise from some blocks, so only a region that reads far below the model must follow.
        ceiling = np.maximum(ceiling + 0.25, np.minimum(ceiling + 0.95, 0))
        by_region = np.zeros_like(values)
        for _ in range(_ROUNDS):
            side = tuning.below + (1 - tuning.below) * _ramp(values - by_region, -0.3, 0.3)
            weights = 1 / (sampling + (texture * side) ** 2)
            others = self._others @ by_region
            by_region = tuning.shared * ~self._chroma * (others - _total(others) / REGIONS**2)
            for kernel, prior in ((_WIDE, tuning.wide), (_NARROW, tuning.narrow)):
                by_region += _blurred(weights * (values - by_region), kernel) / (_blurred(weights, kernel) + prior)
            by_region += weights * (values - by_region) / (weights + tuning.single)
            by_region = np.minimum(by_region, ceiling)
        return by_region, weights

    def _confidence(
        self, sigmas: Array, level: Array, readings: _Readings, tuning: _Tuning, by_region: Array, weights: Array
    ) -> Array:
        """From 0 to 1 for each plane: whether its map is of noise, and not of spray or fine detail in motion."""
        weights = weights / (1 + np.square(readings.excess / 0.6) ** 2)
        weights += _ramp(level, -2, -3) / (2 * readings.error + 0.1)  # texture cannot explain a region so clean
        mean = _total(weights * by_region) / _total(weights)
        variation = _total(weights * ((by_region - mean) ** 2 + _above(mean) ** 2)) / (_total(weights) + 300)
        # What changes one channel's noise changes the others' too, if they have any.
        agreed = np.minimum(variation, 6 * _above(self._others @ variation - 0.005) + 0.005 * variation)
        variation += (self._others @ _ramp(sigmas, 1, 2)) * (agreed - variation)
        # In clean footage the model is itself of faint texture. That differs from each region to the next.
        roughness = np.sort(abs(level - _blurred(level, _ADJACENT)))[..., [REGIONS**2 // 2]]
        clean = _ramp(roughness, 0.14, 0.2) * _ramp(sigmas, 5, 3.5)
        noisy = np.where(readings.still, _ramp(sigmas.max(-2, keepdims=True), 1, 2.5), 1 - clean)
        confidence: Array = noisy * variation**2 / (variation**2 + tuning.proof**4)
        return confidence
