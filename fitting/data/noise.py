"""Noise as a difference from the clean clip: a source of it, then the ways in which it varies and persists."""

from __future__ import annotations

import numpy as np

from fitting.data.camera import Camera
from fitting.data.colour import TO_YCC, Clip, planes_of, resized, to_bytes, transformed
from fitting.data.draws import Array, Draws, blurred


def white(clean: Clip, draws: Draws) -> Clip:
    sigma = draws.log_uniform(2.5, 30) if draws.chance(0.88) else draws.log_uniform(0.4, 2.5)
    if clean[1].shape == clean[0].shape and draws.chance(0.6):  # independent in red, green and blue
        return planes_of(transformed(draws.normal(*clean[0].shape, 3), sigma * TO_YCC))
    chroma = 1 if draws.chance(0.6) else draws.uniform(0.3, 1.1)
    return [
        size * draws.normal(*plane.shape) for plane, size in zip(clean, (sigma, *[sigma * chroma] * 2), strict=True)
    ]


def _over_brightness(luma: Array, draws: Draws) -> Array:
    """Film is grainiest in the mid-tones, a sensor in the shadows or, before gamma, in the highlights."""
    knots = np.exp(draws.generator.uniform(-1.1, 0.2, draws.integer(2, 5)))
    if draws.chance(0.4):
        knots = np.array([draws.uniform(0.15, 0.6), 0.85, 1, draws.uniform(0.7, 1), draws.uniform(0.15, 0.7)])
    table = np.interp(np.arange(256), np.linspace(0, 255, len(knots)), knots / knots.max()).astype(np.float32)
    factors: Array = table[to_bytes(luma)]
    return factors


def grain(clean: Clip, draws: Draws) -> Clip:
    """Dye clouds or silver clumps, seen through a scanner's optics: from under a pixel to several wide."""
    sigma, blur = draws.log_uniform(2.5, 20), draws.log_uniform(0.3, 2.4)
    stretch = draws.pick((1.0, draws.log_uniform(0.7, 2.5)), (9, 1))  # anamorphic lenses, and tape
    luma = draws.correlated(clean[0].shape, blur, stretch)
    if draws.chance(0.2):  # a second, finer layer of emulsion
        luma = 0.85 * luma + draws.uniform(0.2, 0.7) * draws.correlated(luma.shape, blur * draws.uniform(0.2, 0.5))
    if draws.chance(0.1):  # sparse grains are not Gaussian
        luma = luma + draws.uniform(-0.2, 0.2) * (luma * luma - 1)
    curve = _over_brightness(clean[0], draws) if draws.chance(0.75) else None
    chroma = sigma * draws.pick((0.0, draws.log_uniform(0.2, 1.2)), (1, 11))
    chroma_blur = min(blur * draws.log_uniform(0.5, 2.5), 3)
    planes = [sigma * luma] + [
        chroma * draws.uniform(0.8, 1.2) * draws.correlated(plane.shape, chroma_blur, stretch) for plane in clean[1:]
    ]
    if curve is not None:
        for plane in planes[: draws.pick((1, 3))]:
            plane *= resized(curve, plane.shape[1])
    return planes


def sensor(rgb: Array, clean: Clip, draws: Draws) -> Clip:
    return [resized(added, plane.shape[1]) for added, plane in zip(Camera(draws).noise(rgb), clean, strict=True)]


def make_faint(noise: Clip, draws: Draws) -> None:
    """As in good light, where the least detail that is lost outweighs the noise."""
    gain = draws.log_uniform(0.7, 3.5) / max(float(noise[0].std()), 1e-3)
    for plane in noise:
        plane *= min(gain, 1)


def vary_by_place(noise: Clip, draws: Draws) -> None:
    """A corrected lens shading, local tone mapping, or an inset from another source."""
    side = noise[0].shape[1]
    y, x = np.mgrid[:side, :side].astype(np.float32) / side
    kind = draws.pick(("radial", "smooth", "inset"), (4, 3, 2))
    if kind == "radial":
        squared = (x - draws.uniform(0, 1)) ** 2 + (y - draws.uniform(0, 1)) ** 2
        gain = 1 + draws.uniform(0.5, 3.5) * squared / squared.max()
    elif kind == "smooth":
        gain = np.exp(draws.uniform(0.15, 0.5) * draws.smooth(side, side, draws.integer(2, 4)))
    else:
        inside = (abs(x - draws.uniform(0, 1)) < draws.uniform(0.2, 0.6)) & (abs(y - draws.uniform(0, 1)) < 0.5)
        gain = np.where(inside, draws.pick((0.0, draws.log_uniform(0.2, 4)), (1, 4)), 1).astype(np.float32) + 1e-3
    gain = gain / max(float(gain.mean()), 0.5)
    for plane in noise:
        plane *= resized(gain[None], plane.shape[1])


def vary_by_frame(noise: Clip, draws: Draws) -> None:
    """An encoder keeps more of the noise in its key frames, and a camera's gain hunts."""
    frames = len(noise[0])
    gain = np.exp(draws.uniform(0, 0.15) * draws.normal(frames, 1, 1))
    gain[draws.pick((0, draws.integer(0, frames - 1)))] *= draws.uniform(1.1, 1.8)
    for plane in noise:
        plane *= gain


def vary_in_clumps(noise: Clip, draws: Draws) -> None:
    """An earlier codec or denoiser wiped the noise here and kept it there, anew in each frame. Its tails are heavy."""
    spread = draws.uniform(0.1, 0.45)
    gain = np.exp(spread * (draws.correlated(noise[0].shape, draws.log_uniform(1.2, 6)) - spread))
    for plane in noise:
        plane *= resized(gain, plane.shape[1])


def linger(plane: Array, memory: float) -> Array:
    """A first-order recursive filter over time, as a camera's temporal denoiser is. The variance stays."""
    for frame in range(1, len(plane)):
        plane[frame] = memory * plane[frame - 1] + (1 - memory**2) ** 0.5 * plane[frame]
    return plane


def add_blotches(noise: Clip, draws: Draws) -> None:
    """What is left of low frequencies after a camera's own denoiser."""
    blur, memory = draws.log_uniform(2, 9), draws.uniform(0, 0.8)
    chroma = draws.log_uniform(1, 7)
    for plane, size in zip(noise, (draws.log_uniform(0.5, 4) * draws.chance(0.8), chroma, chroma), strict=True):
        plane += size * linger(draws.correlated(plane.shape, blur * draws.uniform(0.8, 1.2)), memory)


def add_patterns(noise: Clip, draws: Draws) -> None:
    """Offsets of pixels and of column amplifiers, hot pixels, and rows whose black level jitters."""
    scale = float(np.clip(noise[0][0].std(), 1.5, 10))
    pixels, columns, rows = (scale * draws.uniform(0.1, 0.9) * draws.chance(0.75) for _ in range(3))
    hot, density = draws.chance(0.7), draws.log_uniform(1e-4, 1e-3)
    chroma, thickness = draws.uniform(0, 0.9), draws.pick((0.0, draws.uniform(0.5, 2)), (3, 1))
    for plane, size in zip(noise, (1, chroma, chroma), strict=True):
        frames, height, width = plane.shape
        fixed = pixels * draws.normal(height, width) + columns * draws.normal(width)
        spots = draws.generator.integers(fixed.size, size=int(hot * density * fixed.size))
        fixed.flat[spots] += draws.generator.uniform(25, 150, len(spots))
        bands = blurred(draws.normal(frames * height, 1), thickness).reshape(frames, height, 1)
        plane += size * (fixed + rows * bands / bands.std())
