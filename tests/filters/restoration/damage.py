"""The faults of old film, and real things that look like them, drawn on luma in 8-bit units."""

import numpy as np

from fitting.dirt.wear import draw


def with_line(luma, xs, width, level, opacity, rows=slice(None)):
    """A vertical line, which has a position in each frame."""
    cover, luma = np.zeros(luma.shape), np.asarray(luma, float)
    cover[:, rows] = np.clip(width / 2 + 0.5 - abs(np.arange(luma.shape[2]) - np.reshape(xs, (-1, 1, 1))), 0, 1)
    return luma + opacity * cover * (level - luma)


def with_ball(luma, start, velocity, radius, level, gravity=0.0, frames=None, trail=0.0):
    """Points are (y, x). A `trail` is the share of a frame for which the shutter is open."""
    luma = luma.astype(np.float32)
    for time, frame in enumerate(frames or range(len(luma))):
        times = time + np.linspace(0, trail, 8)[:, None]
        draw(luma[frame], start + times * velocity + times**2 * (gravity / 2, 0), radius, level)
    return luma


def with_flicker(luma, random, size=0.05):
    """A gain whose sigma is `size` between frames, and half that across each."""
    count, height, width = luma.shape
    y, x = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
    normal, phases = random.standard_normal((3, count, 1, 1)), random.uniform(0, 7, (2, count, 1, 1))
    gain = normal[0] + 0.5 * normal[1] * np.sin(3 * x + phases[0]) + 0.5 * normal[2] * np.sin(2 * y + phases[1])
    return luma + (luma - 16.0) * size * gain
