"""Sums up the scenes and the noise of the frames that went by."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.noise_model import MAP_START, MODEL_FLOATS, overall_sigma, strengthened
from ungrain.filters.core.planes import Plane


@dataclass(frozen=True, eq=False)
class Scene:
    start: int
    end: int  # excluded
    model: NDArray[np.float32]  # the mean of its frames' noise models: a row for each colour plane
    continues: bool = False  # whether no cut is at its start, only the start of a range

    def __post_init__(self) -> None:
        if self.model.shape[-1] == MAP_START:  # as version 0.1 stored it, with no map
            flat = np.ones((len(self.model), MODEL_FLOATS - MAP_START), np.float32)
            object.__setattr__(self, "model", np.hstack([self.model, flat]))

    @property
    def sigma(self) -> tuple[float, ...]:
        """The noise's sigma in each colour plane, in 8-bit units."""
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
    """Takes consecutive frames, with a noise model for each of `planes`."""

    def __init__(self, planes: Sequence[Plane]) -> None:
        self._planes = planes
        self._summed: list[tuple[int, bool, NDArray[np.float64]]] = []  # a start, whether a cut is there, and models
        self._end = 0

    def add(self, frame: int, starts_scene: bool, models: NDArray[np.float32]) -> None:
        if starts_scene or not self._summed:
            self._summed.append((frame, starts_scene, np.zeros(models.shape)))
        self._summed[-1][2][:] += models
        self._end = frame + 1

    def scenes(self) -> list[Scene]:
        ends = [*(start for start, _, _ in self._summed[1:]), self._end]
        return [
            Scene(start, end, self._of_channels(total / (end - start)), not cut)
            for (start, cut, total), end in zip(self._summed, ends, strict=False)
        ]

    def take(self) -> list[Scene]:
        """The scenes so far, which are then forgotten."""
        scenes, self._summed = self.scenes(), []
        return scenes

    def _of_channels(self, models: NDArray[np.floating]) -> NDArray[np.float32]:
        """From the analysis's planes to a row a channel. RGB's mixes are put in the units of a single channel."""
        fields = self._planes[0].row_step
        gains = strengthened([1 / plane.noise_gain for plane in self._planes[::fields]])
        channels: NDArray[np.float32] = models.reshape(-1, fields, MODEL_FLOATS).mean(1, np.float32) * gains
        return channels
