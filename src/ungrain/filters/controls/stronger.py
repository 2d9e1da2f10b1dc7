"""A ratio r above 1: one more collaborative pass over the clean picture, as if it held r - 1 times the noise."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.noise_model import CURVE, overall_sigma, white
from ungrain.filters.collaborative.passes import CollaborativePass
from ungrain.filters.collaborative.presets import PRESET_TABLE, Preset
from ungrain.filters.controls.strengths import Curves, Strengths
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.stage import Read, Step, overlap, widened
from ungrain.filters.per_frame import PerFrame

_RADIUS = 4  # the fewest frames each way that fill a group
_MIN_FACTOR = 1e-3  # kernels divide by the noise


def stronger_pictures(
    clean: Sequence[Picture], analysis: Analysis, strengths: Strengths, temporal_radius: int | None
) -> PerFrame[Sequence[Picture]]:
    """For each frame, the output of the pass that serves it, or `clean` if it needs none.

    Groups add to the frames around them, so zones that are near each other and differ in r get a pass each.
    """
    radius = _RADIUS if temporal_radius is None else min(temporal_radius, _RADIUS)
    preset = PRESET_TABLE["veryfast"]
    preset = replace(preset, radius=radius, aggregation_radius=min(preset.aggregation_radius, radius))
    served: list[list[tuple[range, Curves]]] = []  # by each pass
    for frames, curves in strengths.curves.runs_for_ever():
        if strengths.exceeding(curves):
            near = frames.start - 2 * preset.aggregation_radius
            free = (each for each in served if each[-1][0].stop <= near or np.array_equal(each[-1][1], curves))
            if (runs := next(free, None)) is None:
                served.append(runs := [])
            runs.append((frames, curves))
    outputs = [StrongerPass(clean, analysis, preset, strengths, PerFrame(None, runs)).output for runs in served]
    return PerFrame(clean, [(frames, each) for runs, each in zip(served, outputs, strict=True) for frames, _ in runs])


class StrongerPass(CollaborativePass):
    """It works only around the frames that have `curves`."""

    def __init__(
        self,
        clean: Sequence[Picture],
        analysis: Analysis,
        preset: Preset,
        strengths: Strengths,
        curves: PerFrame[Curves | None],
    ) -> None:
        places = {place for each in curves.values if each is not None for place in strengths.exceeding(each)}
        super().__init__(clean, clean, analysis, preset, 0, dict.fromkeys(sorted(places), 1.0))
        self._curves, self._ratios, self._is_white = curves, strengths.ratios, strengths.given_sigmas is not None
        if self._is_white:
            self.reads += (Read(analysis.noise, self.scatter, self.scatter),)
        self._excess: dict[int, Curves] = {}

    def run(self, frames: range, step: Step) -> None:
        self._excess = {}
        for frame in frames:
            near = overlap(widened(range(frame, frame + 1), self.scatter), step.clip)
            if (curves := next((each for each in map(self._curves.at, near) if each is not None), None)) is not None:
                # The largest r among the frames that these groups add to, so that none of those lacks any.
                excess = np.max([self._ratios(curves, each, self.analysis.noise) for each in near], 0) - 1
                if (excess > 0).any():
                    self._excess[frame] = excess
        for is_wanted, run in itertools.groupby(frames, self._excess.__contains__):
            if is_wanted:
                numbers = list(run)
                super().run(range(numbers[0], numbers[-1] + 1), step)

    def models(self, frames: range) -> NDArray[np.float32]:
        models = super().models(frames)
        for model, frame in zip(models, frames, strict=True):
            if self._is_white:  # as --sigma says that it is
                model[:] = white(overall_sigma(model).tolist())
            model[:, CURVE] *= np.maximum(self._excess[frame], _MIN_FACTOR)
        return models
