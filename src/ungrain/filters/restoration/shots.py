"""Tells kernels which frames around each one show other pictures of the same shot."""

from __future__ import annotations

import numpy as np

from ungrain.filters.analysis.scenes import Scenes
from ungrain.filters.core.stage import widened
from ungrain.lanes import Memory, Value
from ungrain.runtime import Backend, Buffer

NEIGHBOURS = 3  # each way, at most
MAX_HOLD = 3  # frames that show one picture: silent film at 30 a second has up to three
_WORDS = 2 * NEIGHBOURS + 3  # the distances to the neighbours and to the frame itself, then how many are on each side


class Shot:
    """A kernel's view of one frame's row of the table."""

    def __init__(self, table: Memory, frame: Value) -> None:
        self._words, self._middle, self.frame = table.view("int32"), frame * _WORDS + NEIGHBOURS, frame
        self.behind, self.ahead = (self._words[self._middle + NEIGHBOURS + at] for at in (1, 2))

    def neighbour(self, steps: Value) -> Value:
        """The nearest frame of the picture this many after the frame's own, or before it if negative."""
        return self.frame + self._words[self._middle + steps]


def shot_row(behind: list[int], ahead: list[int]) -> list[int]:
    """From the distances to the neighbours, nearest first."""
    before, after = ((side + [0] * NEIGHBOURS)[:NEIGHBOURS] for side in (behind, ahead))
    return [*(-each for each in before[::-1]), 0, *after, min(len(behind), NEIGHBOURS), min(len(ahead), NEIGHBOURS)]


class ShotTable:
    """Neighbours lie within `radius` frames, which is at least MAX_HOLD."""

    def __init__(self, scenes: Scenes, radius: int) -> None:
        self._scenes, self._radius = scenes, radius
        self.read = scenes.between(radius, radius)

    def prepare(self, backend: Backend, batch: int) -> None:
        self._buffer = backend.buffer(batch * _WORDS * 4)

    def upload(self, frames: range) -> Buffer:
        self._buffer.backend.upload(self._buffer, np.array([self._row(frame) for frame in frames], np.int32))
        return self._buffer

    def _row(self, frame: int) -> list[int]:
        shot = self._scenes.shot(frame, widened(range(frame, frame + 1), self._radius))
        frames = self._scenes.distinct(frame, shot)  # a repeat repeats the dirt too
        around = [shot.start - 1, *frames, shot.stop]
        at = around.index(frame)
        if len(frames) < 3 or around[at + 1] - around[at - 1] - 1 > MAX_HOLD:  # a still scene with little grain
            frames = list(shot)
        at = frames.index(frame)
        return shot_row([frame - each for each in frames[:at][::-1]], [each - frame for each in frames[at + 1 :]])
