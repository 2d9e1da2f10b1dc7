"""Random numbers and random fields."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Item = TypeVar("Item")

_BANK = 1 << 23  # more than the samples of a clip, so that two draws seldom overlap


@cache
def _normals() -> Array:
    return np.random.default_rng(0).standard_normal(2 * _BANK, np.float32)


def blurred(picture: Array, sigma: float, sigma_y: float | None = None) -> Array:
    if sigma < 0.2:
        return picture
    return cv2.GaussianBlur(picture, (0, 0), sigma, sigmaY=sigma_y or sigma)


class Draws:
    """All the randomness of one example, from its seed."""

    def __init__(self, *seed: int) -> None:
        self.generator = np.random.default_rng(seed)

    def chance(self, probability: float) -> bool:
        return bool(self.generator.random() < probability)

    def uniform(self, low: float, high: float) -> float:
        return float(self.generator.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.uniform(np.log(low), np.log(high))))

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return int(self.generator.integers(low, high + 1))

    def pick(self, items: Sequence[Item], weights: Sequence[float] | None = None) -> Item:
        return items[self.generator.choice(len(items), p=weights and np.divide(weights, sum(weights)))]

    def normal(self, *shape: int) -> Array:
        """White noise of variance 1. It is cut from a table, since drawing it would take most of an example's time."""
        start = self.integer(0, _BANK)
        return _normals()[start : start + int(np.prod(shape))].reshape(shape).copy()

    def correlated(self, shape: tuple[int, ...], blur: float, stretch: float = 1.0) -> Array:
        """Gaussian noise of variance 1, blurred within each frame, and `stretch` times as wide as it is high."""
        frames, height, width = shape
        step = max(1, int(blur / 1.5))  # wide blurs are made small and enlarged
        size = (-(-height // step) + 8, -(-width // step) + 8)
        sheet = blurred(self.normal(frames * size[0], size[1]), blur * stretch / step, blur / step)
        if step > 1:
            sheet = cv2.resize(sheet, None, fx=step, fy=step, interpolation=cv2.INTER_CUBIC)
        field = sheet.reshape(frames, size[0] * step, -1)[:, 4 * step :, 4 * step :][:, :height, :width]
        scaled: Array = field / np.sqrt(np.mean(field[:2] ** 2))
        return scaled

    def smooth(self, height: int, width: int, cells: int) -> Array:
        """A smooth field of variance about 1, with `cells` independent values a side."""
        return cv2.resize(self.normal(cells, cells), (width, height), interpolation=cv2.INTER_CUBIC)
