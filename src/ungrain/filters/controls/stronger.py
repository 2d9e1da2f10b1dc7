"""A ratio r above 1: one more collaborative pass over the clean picture, as if it held r - 1 times the noise."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.noise_model import CURVE_START, SHARES_START, overall_sigma, white
from ungrain.filters.collaborative.passes import CollaborativePass
from ungrain.filters.collaborative.presets import PRESET_TABLE
from ungrain.filters.controls.strengths import Strengths
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.stage import Read, Step, overlap, widened

_RADIUS = 4  # the fewest frames each way that fill a group
_MIN_FACTOR = 1e-3  # kernels divide by the noise


class StrongerPass(CollaborativePass):
    """It does no work for frames that have no use for its result."""

    def __init__(
        self, clean: Sequence[Picture], analysis: Analysis, strengths: Strengths, temporal_radius: int | None
    ) -> None:
        radius = _RADIUS if temporal_radius is None else min(temporal_radius, _RADIUS)
        preset = PRESET_TABLE["veryfast"]
        preset = replace(preset, radius=radius, aggregation_radius=min(preset.aggregation_radius, radius))
        super().__init__(clean, clean, analysis, preset, 0, dict.fromkeys(strengths.stronger, 1.0))
        self._ratios, self._is_white = strengths.ratios, strengths.given_sigmas is not None
        if self._is_white:
            self.reads += (Read(analysis.noise, self.scatter, self.scatter),)
        self._excess: dict[int, NDArray[np.float64]] = {}

    def run(self, frames: range, step: Step) -> None:
        # Groups add to frames nearby, so they take the largest r among those, or a zone would fade at its ends.
        near = overlap(widened(frames, self.scatter), step.clip)
        ratios = np.array([self._ratios(frame, self.analysis.noise) for frame in near])
        self._excess = {
            frame: ratios[max(frame - self.scatter - near.start, 0) : frame + self.scatter + 1 - near.start].max(0) - 1
            for frame in frames
        }
        for is_wanted, run in itertools.groupby(frames, lambda frame: bool((self._excess[frame] > 0).any())):
            if is_wanted:
                numbers = list(run)
                super().run(range(numbers[0], numbers[-1] + 1), step)

    def models(self, frames: range) -> NDArray[np.float32]:
        models = super().models(frames)
        for model, frame in zip(models, frames, strict=True):
            if self._is_white:  # as --sigma says that it is
                model[:] = white(overall_sigma(model).tolist())
            model[:, CURVE_START:SHARES_START] *= np.maximum(self._excess[frame], _MIN_FACTOR)
        return models
