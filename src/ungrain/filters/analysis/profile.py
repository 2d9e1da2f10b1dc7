"""A clip's noise over time, over brightness and by frequency, as data for a chart. Its size is bounded."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain._format import Layout
from ungrain.filters.analysis.noise_model import (
    CURVE,
    CURVE_START,
    CURVE_STEP,
    SHARES,
    overall_sigma,
)
from ungrain.filters.analysis.scene_stats import Scene

_MAX_MOMENTS = 2048
_MIN_SHARE = 0.002  # of the picture: a rarer brightness is left out, since its figure is a guess
_RADII = np.rint(np.hypot(*np.mgrid[:8, :8])).ravel()
_RINGS = np.arange(8)[:, None] == _RADII  # the DCT bands of each frequency


class Chart(NamedTuple):
    """Sigmas in 8-bit units, against something."""

    title: str
    label: str  # of x
    limits: tuple[float, float]  # of x
    x: NDArray[Any]
    lines: dict[str, NDArray[Any]]  # by plane


def plane_names(layout: Layout) -> tuple[str, ...]:
    return {"gray": ("Y",), "yuv": ("Y", "U", "V"), "rgb": ("R+G+B", "R-B", "R-2G+B")}[layout.color]


class Profile:
    """Takes frames in order. They need not be consecutive."""

    def __init__(self, layout: Layout) -> None:
        self._names = plane_names(layout)
        self._moments: list[NDArray[Any]] = []  # the sums of 1, the frame's number, and each plane's sigma
        self._frames_a_moment = 1
        self._shares = np.zeros((len(self._names), 256 // CURVE_STEP))
        self._by_brightness = np.zeros_like(self._shares)  # these two are sums of variances
        self._by_band = np.zeros((len(self._names), CURVE_START))

    def add(self, scene: Scene) -> None:
        """Count a scene as one frame, at its start."""
        sigma, curve = overall_sigma(scene.model), scene.model[:, CURVE]
        shares = scene.model[:, SHARES]
        self._shares += shares
        self._by_brightness += shares * ((curve[:, 1:] + curve[:, :-1]) / 2) ** 2
        self._by_band += (scene.model[:, :CURVE_START] * sigma[:, None]) ** 2

        moment = np.array([1.0, scene.start, *sigma])
        if self._moments and self._moments[-1][0] < self._frames_a_moment:
            self._moments[-1] += moment
            return
        if len(self._moments) == _MAX_MOMENTS:
            self._moments = [a + b for a, b in zip(self._moments[::2], self._moments[1::2], strict=True)]
            self._frames_a_moment *= 2
        self._moments.append(moment)

    def charts(self) -> list[Chart]:
        counts, frames, *sigmas = np.transpose(self._moments)
        frames = frames / counts
        seen = self._shares[0] >= _MIN_SHARE * counts.sum()
        levels = (np.flatnonzero(seen) + 0.5) * CURVE_STEP
        by_brightness = np.sqrt(self._by_brightness / np.maximum(self._shares, 1e-9))[:, seen]
        by_frequency = np.sqrt(self._by_band @ _RINGS.T / _RINGS.sum(1) / counts.sum())
        drawn = (
            ("Over time", "frame", (frames[0], max(frames[-1], frames[0] + 1)), frames, np.array(sigmas) / counts),
            ("Over brightness", "level, in 8-bit units", (0, 255), levels, by_brightness),
            ("By frequency", "cycles a sample (white noise is flat)", (0, 0.5), np.arange(8) / 16, by_frequency),
        )
        return [
            Chart(title, label, limits, x, dict(zip(self._names, lines, strict=True)))
            for title, label, limits, x, lines in drawn
        ]
