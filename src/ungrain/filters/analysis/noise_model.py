"""The noise model of a plane: a sigma for each of the 64 DCT bands, times a curve over brightness, times a map.

As a row of floats: 64 band factors whose mean square is 1 (u * 8 + v, where u is horizontal); the sigma in 8-bit
units at brightness 0, 16 ... 256; for reports, the share of the picture in each of the 16 steps between; and a
factor for each of 12x12 regions of the frame, row by row, whose mean square is 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain import lanes
from ungrain.filters.analysis.noise_kernels import BRIGHTNESS_BINS, MIN_UNFROZEN, REGIONS, SUMS
from ungrain.lanes import Memory, Value

CURVE_START = 64
CURVE_STEP = 256 // BRIGHTNESS_BINS
KNOTS = BRIGHTNESS_BINS + 1
SHARES_START = CURVE_START + KNOTS
MAP_START = SHARES_START + BRIGHTNESS_BINS
MODEL_FLOATS = MAP_START + REGIONS**2
CURVE = slice(CURVE_START, SHARES_START)
SHARES = slice(SHARES_START, MAP_START)
MAP = slice(MAP_START, MODEL_FLOATS)
RADII = np.hypot(*np.mgrid[:8, :8]).ravel()  # each band's frequency, in cycles per 16 samples

_MIN_SIGMA = 0.01
_MAX_BAND = 2.5  # times the median band
_TINY = 1e-30

_IDENTITY = np.eye(BRIGHTNESS_BINS)
_SLOPES = np.diff(_IDENTITY, axis=0)
_BENDS = np.diff(_SLOPES, axis=0)
_ROUGHNESS = 0.002 * _SLOPES.T @ _SLOPES + 0.01 * _BENDS.T @ _BENDS
BINS_TO_KNOTS = (np.vstack([_IDENTITY[:1], _IDENTITY]) + np.vstack([_IDENTITY, _IDENTITY[-1:]])).T / 2
_RINGS = np.stack([abs(RADII - middle) < half for middle, half in ((1.2, 0.3), (2.2, 0.7), (4.05, 0.55))])
_HIGH_AND_MIDDLE = np.stack([each / each.sum() for each in (RADII > 6, abs(RADII - 3.5) < 1.2)], 1)
_FIXED_WEIGHT = 2.0  # of a fixed pattern's variance, since averaging over time removes none of it
_ENDS = np.stack([each / each.sum() for each in (RADII < 1.5, RADII > 6.5)], 1)


def white(sigmas: Sequence[float]) -> NDArray[np.float32]:
    models = np.ones((len(sigmas), MODEL_FLOATS), np.float32)
    models[:, CURVE] = np.maximum(sigmas, 1e-9)[:, None]  # kernels divide by it
    models[:, SHARES] = 1 / BRIGHTNESS_BINS
    return models


def strengthened(strengths: Sequence[float]) -> NDArray[np.float32]:
    """What to multiply the planes' models by, to treat their noise as this many times as strong."""
    factors = np.ones((len(strengths), MODEL_FLOATS), np.float32)
    factors[:, CURVE] = np.maximum(strengths, 1e-3)[:, None]
    return factors


def bin_sigmas(models: NDArray[np.float32]) -> NDArray[Any]:
    """The sigma in the middle of each step of brightness."""
    curve = models[..., CURVE]
    return (curve[..., 1:] + curve[..., :-1]) / 2


def overall_sigma(models: NDArray[np.float32]) -> NDArray[Any]:
    """Each plane's sigma over the whole picture."""
    sigmas: NDArray[Any] = np.sqrt((bin_sigmas(models) ** 2 * models[..., SHARES]).sum(-1))
    return sigmas


def region_sigmas(model: NDArray[np.float32]) -> NDArray[Any]:
    """One plane's sigma in each region, by row and column, as if each held the whole picture's brightnesses."""
    sigmas: NDArray[Any] = overall_sigma(model) * model[MAP].reshape(REGIONS, REGIONS)
    return sigmas


def coarseness(models: NDArray[np.float32]) -> NDArray[Any]:
    """0 for white noise, and toward 1 as its power gathers in the lowest bands."""
    power = models[..., :CURVE_START] ** 2
    coarse: NDArray[Any] = 1 - (power * RADII).sum(-1) / (power.sum(-1) * RADII.mean())
    return coarse


def spectral_shape(models: NDArray[np.float32]) -> NDArray[Any]:
    """Along a new last axis: the coarseness, and how far the lowest and the highest bands lie from white noise's."""
    ends = np.log(models[..., :CURVE_START] ** 2 @ _ENDS + 0.01) / 4
    return np.concatenate([coarseness(models)[..., None], ends], -1)


def _interpolated(models: Memory, start: Value, position: Value) -> Value:
    knot = position.truncate()
    low, high = (models[start + knot + step] for step in (0, 1))
    return lanes.fma(high - low, position - knot.to_float(), low)


def local_sigma(models: Memory, start: Value, brightness: Value, x: Value, y: Value) -> Value:
    """In a kernel: the sigma of the model at `start`. `x` and `y` are fractions of the plane's width and height."""
    x, y = (lanes.clamp(lanes.fma(each, float(REGIONS), -0.5), 0.0, REGIONS - 1.00001) for each in (x, y))
    row = y.truncate()
    above, below = (_interpolated(models, start + MAP_START + (row + step) * REGIONS, x) for step in (0, 1))
    curve = _interpolated(models, start + CURVE_START, lanes.clamp(brightness, 0.0, 255.0) * (1 / CURVE_STEP))
    return curve * lanes.fma(below - above, y - row.to_float(), above)


def _without_texture(variances: NDArray[Any], chroma: NDArray[np.bool_]) -> NDArray[Any]:
    """Spectra that were read within one frame, cut down to what noise could be.

    Texture keeps rising toward the lowest frequencies. Noise that a camera has smeared levels off, like a Gaussian,
    which gains 0.3 as much from band 2 down to 1 as from 4 down to 2. A spectrum far above that is held close to flat.
    So is one whose upper bands are level and well above rounding: that noise is white, and the rise is texture.
    """
    lowest, low, middle = ((variances * ring).sum(1, keepdims=True) / ring.sum() for ring in _RINGS)
    white = np.minimum(variances, _MAX_BAND * np.sort(variances)[:, 31:33].mean(1, keepdims=True))
    level = 1.2 * low * np.maximum(low / middle, 1) ** 0.3
    belief = np.interp(lowest / level / np.where(chroma[:, None], 2, 1), (2, 3.4), (1, 0))
    highest = variances[:, RADII > 6.5].mean(1, keepdims=True)
    belief *= 1 - np.interp(middle / highest, (1.5, 2.2), (1, 0)) * np.interp(highest, (2, 5), (0, 1))
    cut: NDArray[Any] = white * np.maximum(np.minimum(variances, level) / white, 1) ** belief
    return cut


def _codec_allowance(spectrum: NDArray[Any], sigma: NDArray[Any]) -> NDArray[Any]:
    """How much to raise each plane's sigma if its noise looks compressed: coarse, with most bands next to empty.

    A codec wipes faint noise from some blocks and drags it from frame to frame in others. Through x264 at CRF 22 to
    26, the flattest tracks then read about 0.7 of the truth.
    """
    middle = np.sort(spectrum, 1)[:, 32]
    coarse = np.interp(middle, (0.28, 0.4), (1, 0))
    stripped = np.interp(np.sqrt(middle) * sigma, (1.3, 2.0), (1, 0))
    allowance: NDArray[Any] = 1 + 0.35 * coarse * stripped
    return allowance


def _fixed_pattern(sums: NDArray[np.float32], counts: NDArray[Any]) -> NDArray[Any]:
    """Each plane's variance of pixel offsets that stay put, as a share of the temporal variance in its highest bands.

    One frame holds them and the tracks' changes do not. That is true of texture too, but the offsets are white, and
    texture rises toward the middle bands. What is stronger than the noise, or lies under faint noise, is picture.
    """
    bands = (sums[:, :, :, 1] / (sums[:, :, :, 0].astype(np.float64) + _TINY)) @ _HIGH_AND_MIDDLE
    temporal, spatial = bands.transpose(1, 3, 0, 2)
    high, middle = (spatial - temporal) / (temporal[0] + _TINY)
    white = (high - 0.3 * np.maximum(middle - high, 0)) * np.interp(temporal[0], (2, 6), (0, 1))
    # The median over brightness, since in uneven noise the two estimators may read different parts of the frame.
    # NumPy's weighted quantile would take a third of the whole fit's time.
    below = ((white[:, None] <= white[..., None]) * counts[:, None]).sum(2)
    median = np.where(2 * below >= counts.sum(1, keepdims=True), white, np.inf).min(1)
    share: NDArray[Any] = np.interp(median, (0.05, 0.65, 1.2), (0, 0.6, 0))
    return share


def fit(results: NDArray[np.float32], chroma: NDArray[np.bool_], slopes: NDArray[Any]) -> NDArray[np.float32]:
    """The planes' models from the kernels' results, of shape (planes, estimators, RESULT), summed over measurements.

    `slopes` are the planes' `texture_slopes`. The maps are flat. The thresholds and the curve's smoothing were tuned by
    hand on the clips of docs/quality.md.
    """
    sums, counts = results[..., :SUMS].reshape(len(results), 2, BRIGHTNESS_BINS, 3, 64), results[..., SUMS:]
    in_frame = (
        counts[:, 0] < MIN_UNFROZEN * counts[:, 1]
    )  # most tracks of this brightness are frozen, or there are none
    chosen = sums[:, 0].astype(np.float64)
    chosen[in_frame] = sums[:, 1][in_frame]
    count = np.where(in_frame, counts[:, 1], counts[:, 0])
    weight = chosen[:, :, 0] + _TINY
    variance, texture = chosen[:, :, 1] / weight + _MIN_SIGMA**2, chosen[:, :, 2] / weight
    # Band 0 cannot be read within a frame, and through time it reads every change of light.
    beside = (variance[..., 1] + variance[..., 8]) / 2
    most = beside * np.where(chroma, 5, 1.6)[:, None]  # light changes colour little, and wide blotches do
    variance[..., 0] = np.where(in_frame, beside, np.minimum(variance[..., 0], most))
    if in_frame.any():
        variance[in_frame] = _without_texture(variance[in_frame], chroma[in_frame.nonzero()[0]])
    tracked = variance @ _HIGH_AND_MIDDLE[:, 0] * ~in_frame
    fixed = (_FIXED_WEIGHT * _fixed_pattern(sums, count * ~in_frame)[:, None] * tracked)[..., None]
    variance, texture = variance + fixed, texture + fixed
    level = variance.mean(2)

    # Where even the flattest groups hold more than their variance samples, texture or motion is in those too.
    excess = np.maximum(texture.mean(2) / level - 1, 0)
    weights = count / (1 + (excess / 0.2) ** 2)
    # Well beyond that, much of a temporal reading is sharp detail that the tracks followed only to the nearest pixel.
    # That leak is faint, so a loud reading is believed. So is one that does not rise with texture, as in a still shot.
    leak = 0.5 * np.clip(excess - 1, 0, 2) * np.interp(np.sqrt(level), (5, 6), (1, 0))
    leak *= np.interp(slopes, (0.15, 0.45), (0, 1))[:, None]
    share = np.where(in_frame, 1, 1 / (1 + leak))
    variance, level = variance * share[..., None], level * share
    # One frame cannot tell texture from noise, except by its being absent at some other brightness.
    lowest = np.where(count > 0.03 * count.sum(1, keepdims=True), level, np.inf).min(1, keepdims=True)
    plausibility = np.where(in_frame, np.minimum(1.6 * lowest / level, 1), 1)
    weights = weights * plausibility**3 + _TINY
    variance, level = variance * np.sqrt(plausibility)[..., None], level * np.sqrt(plausibility)
    weights /= weights.sum(1, keepdims=True)

    # A brightness with next to no noise tells little about its spectrum.
    spectrum_weights = weights * np.minimum(level / (weights * level).sum(1, keepdims=True), 1)
    spectrum = (
        np.einsum("pb,pbk->pk", spectrum_weights / level, variance) / spectrum_weights.sum(1, keepdims=True) + 1e-4
    )
    sigma = np.linalg.solve(weights[..., None] * _IDENTITY + _ROUGHNESS, (weights * np.sqrt(level))[..., None])[..., 0]
    sigma *= _codec_allowance(spectrum, (weights * sigma).sum(1))[:, None]
    curve = np.maximum(sigma @ BINS_TO_KNOTS, _MIN_SIGMA)
    shares = (count + _TINY) / (count + _TINY).sum(1, keepdims=True)
    return np.concatenate(
        [np.sqrt(spectrum), curve, shares, np.ones((len(curve), REGIONS**2))], axis=1, dtype=np.float32
    )
