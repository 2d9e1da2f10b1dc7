"""Sums up the scenes and the noise of the frames that went by."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis import Analysis
from ungrain.filters.noise_model import MODEL_FLOATS, overall_sigma


@dataclass(frozen=True, eq=False)
class Scene:
    start: int
    end: int  # excluded
    model: NDArray[np.float32]  # the mean of its frames' noise models: a row for each colour plane

    @property
    def sigma(self) -> tuple[float, ...]:
        """The noise's deviation in each colour plane, in 8-bit units."""
        return tuple(overall_sigma(self.model).tolist())


class SceneLog:
    def __init__(self, analysis: Analysis | None) -> None:
        self._analysis = analysis
        self.reset()

    def reset(self) -> None:
        self._starts: list[int] = []
        self._sums: list[NDArray[np.float64]] = []
        self._end = 0

    def add(self, frames: range) -> None:
        if self._analysis is None:
            return
        for frame in frames:
            if not self._starts or self._analysis.scenes.starts_scene(frame):
                self._sums.append(np.zeros((len(self._analysis.planes), MODEL_FLOATS)))
                self._starts.append(frame)
            self._sums[-1] += self._analysis.noise.model(frame)
            self._end = frame + 1

    def scenes(self) -> list[Scene]:
        if self._analysis is None:
            return []
        fields = self._analysis.planes[0].row_step
        ends = [*self._starts[1:], self._end]
        return [
            Scene(start, end, (total.reshape(-1, fields, MODEL_FLOATS).mean(1) / (end - start)).astype(np.float32))
            for start, end, total in zip(self._starts, ends, self._sums, strict=False)
        ]
