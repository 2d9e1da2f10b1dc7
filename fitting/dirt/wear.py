"""Dirt, and real things that look like it, drawn on luma in 8-bit units. `size` is as in `size_of`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Luma = NDArray[np.float32]


def draw(frame: Luma, path: ArrayLike, radius: float, level: float, opacity: float = 1, edge: float = 1) -> None:
    """A round brush through points of (y, x), whose `edge` is that many pixels wide."""
    points = np.asarray(path, float)
    low = np.maximum(points.min(0) - radius - edge - 1, 0).astype(int)
    high = np.minimum(points.max(0) + radius + edge + 2, frame.shape).astype(int)
    if (high > low).all():
        grid = np.mgrid[low[0] : high[0], low[1] : high[1]]
        distance = np.hypot(*(grid[..., None] - points.T[:, None, None])).min(-1)
        part = frame[low[0] : high[0], low[1] : high[1]]
        part += opacity * np.clip((radius - distance) / edge + 0.5, 0, 1) * (level - part)


def _level(random: np.random.Generator) -> float:
    """Dirt on a print is dark, and dirt on its negative bright."""
    return random.uniform(5, 45) if random.random() < 0.5 else random.uniform(200, 250)


def with_specks(luma: Luma, random: np.random.Generator, each: int = 6, edge: float = 1, size: float = 1) -> Luma:
    """Lumpy specks and curly hairs, new in every frame."""
    luma = luma.astype(np.float32)
    for frame in luma:
        for _ in range(each):
            is_hair = random.random() < 0.25
            steps = random.integers(10, 50) if is_hair else random.integers(1, 6)
            heading = random.uniform(0, 7) + np.cumsum(random.normal(0, 0.12 if is_hair else 1.0, steps))
            path = random.uniform(0, frame.shape) + size * np.cumsum(np.c_[np.sin(heading), np.cos(heading)], 0)
            radius = random.uniform(0.5, 1.1) if is_hair else np.exp(random.uniform(-0.2, 2.0))
            draw(frame, path, radius * size, _level(random), min(1, random.uniform(0.35, 1.2)), edge)
    return luma


def with_dust(luma: Luma, random: np.random.Generator, each: int, size: float = 1) -> Luma:
    """The faint, soft points and dashes all over a copy of a copy."""
    luma = luma.astype(np.float32)
    for frame in luma:
        for _ in range(each):
            path = random.uniform(0, frame.shape) + np.arange(4)[:, None] * random.normal(0, (size, size / 2))
            draw(frame, path, random.uniform(0.4, 1.5) * size, _level(random), random.uniform(0.12, 0.6), 2 * size)
    return luma


def with_spray(luma: Luma, random: np.random.Generator) -> Luma:
    """A cloud of drops that no motion explains."""
    luma, centre, spread = luma.astype(np.float32), random.uniform(0, luma.shape[1:]), random.uniform(15, 50)
    drops, level = int(spread**2 * random.uniform(0.04, 0.15)), random.uniform(170, 250)
    for frame in luma:
        for start in random.normal(centre, spread, (drops, 2)):
            path = start + np.arange(3)[:, None] * random.normal(0, 1, 2)
            draw(frame, path, random.uniform(0.5, 2.2), level, random.uniform(0.2, 0.9), 1.8)
    return luma


def with_limbs(luma: Luma, random: np.random.Generator, size: float = 1) -> Luma:
    """Something that moves, and beats its wings or waves its arms faster than vectors can follow."""
    luma, level, girth = luma.astype(np.float32), _level(random), np.exp(random.uniform(0.4, 2.3)) * size
    speed, edge = np.exp(random.uniform(0, 2.7)), random.uniform(1, 3) * size
    steps = random.normal(random.normal(0, speed, 2), speed * random.uniform(0, 0.7), (len(luma), 2))
    bodies = random.uniform(0.2, 0.8, 2) * luma.shape[1:] + steps.cumsum(0) - steps.sum(0) / 2
    for _ in range(random.integers(2, 5)):
        angles = random.uniform(0, 7) + random.normal(0, random.uniform(0.2, 1), len(luma))
        lengths = (8 + girth * random.uniform(2, 5)) * random.uniform(0.5, 1, len(luma))
        for frame, body, angle, length in zip(luma, bodies, angles, lengths, strict=True):
            path = body + np.linspace(0, length, 16)[:, None] * (np.sin(angle), np.cos(angle))
            draw(frame, path, girth * random.uniform(0.4, 1), level + random.normal(0, 4), 0.95, edge)
    return luma
