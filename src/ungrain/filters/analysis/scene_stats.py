"""Sums up the scenes and the noise of the frames that went by."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.noise_model import MODEL_FLOATS, overall_sigma, strengthened

_UNSUMMED = 32  # frames: more than an engine finishes ahead of those that it has yielded


@dataclass(frozen=True, eq=False)
class Scene:
    start: int
    end: int  # excluded
    model: NDArray[np.float32]  # the mean of its frames' noise models: a row for each colour plane
    continues: bool = False  # whether no cut is at its start, only the start of a range

    @property
    def sigma(self) -> tuple[float, ...]:
        """The noise's deviation in each colour plane, in 8-bit units."""
        return tuple(overall_sigma(self.model).tolist())


def joined(pieces: Iterable[Scene]) -> list[Scene]:
    """The scenes of consecutive ranges, with those that a range's end parted made whole."""
    scenes: list[Scene] = []
    for piece in pieces:
        if scenes and piece.continues and scenes[-1].end == piece.start:
            last = scenes.pop()
            share = (piece.end - piece.start) / (piece.end - last.start)
            piece = replace(last, end=piece.end, model=last.model + share * (piece.model - last.model))
        scenes.append(piece)
    return scenes


class SceneLog:
    def __init__(self, analysis: Analysis | None) -> None:
        self._analysis = analysis
        self.reset()

    def reset(self) -> None:
        self._summed: list[tuple[int, bool, NDArray[np.float64]]] = []  # a start, whether a cut is there, and models
        self._end = 0
        self._recent: deque[tuple[int, bool, NDArray[np.float32]]] = deque()

    def add(self, frames: range) -> None:
        if (analysis := self._analysis) is not None:
            self._recent.extend((at, analysis.scenes.starts_scene(at), analysis.noise.model(at)) for at in frames)
            self._sum_before(frames.start - _UNSUMMED)

    def scenes(self) -> list[Scene]:
        recent = (Scene(frame, frame + 1, self.of_channels(model), not cut) for frame, cut, model in self._recent)
        return joined([*self._summed_scenes(), *recent])

    def take(self, end: int) -> list[Scene]:
        """The scenes before frame `end`, which are then forgotten."""
        self._sum_before(end)
        scenes, self._summed = self._summed_scenes(), []
        return scenes

    def of_channels(self, models: NDArray[np.floating]) -> NDArray[np.float32]:
        """From the analysis's planes to a row a channel. RGB's mixes are put in the units of a single channel."""
        assert self._analysis
        fields = self._analysis.planes[0].row_step
        gains = strengthened([1 / plane.noise_gain for plane in self._analysis.planes[::fields]])
        channels: NDArray[np.float32] = models.reshape(-1, fields, MODEL_FLOATS).mean(1, np.float32) * gains
        return channels

    def _sum_before(self, end: int) -> None:
        while self._recent and self._recent[0][0] < end:
            frame, cut, model = self._recent.popleft()
            if cut or not self._summed:
                self._summed.append((frame, cut, np.zeros(model.shape)))
            self._summed[-1][2][:] += model
            self._end = frame + 1

    def _summed_scenes(self) -> list[Scene]:
        ends = [*(start for start, _, _ in self._summed[1:]), self._end]
        return [
            Scene(start, end, self.of_channels(total / (end - start)), not cut)
            for (start, cut, total), end in zip(self._summed, ends, strict=False)
        ]
