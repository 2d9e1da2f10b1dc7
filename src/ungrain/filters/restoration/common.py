"""What the restoration stages share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ungrain.filters.analysis.scenes import Scenes
from ungrain.filters.core.launcher import Grid
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Samples
from ungrain.filters.core.rings import tiles
from ungrain.filters.core.stage import widened
from ungrain.lanes import Memory, Value
from ungrain.runtime import Backend, Buffer

WORDS, FLOATS = Samples("int32"), Samples("float32")

_STANDARD_WIDTH = 640  # sizes in pixels were chosen at about this width, and grow with the picture
_MAX_SIZE = 6  # 4K: beyond it, the rows that a kernel reaches would not fit every device


def size_of(luma: Picture) -> int:
    """In multiples of standard definition."""
    return min(max(round(luma.width / _STANDARD_WIDTH), 1), _MAX_SIZE)


def with_border(picture: Picture, frames: range, margin: int) -> Grid:
    return Grid(tiles(picture.width) + 2, tiles(picture.height) + 2, len(frames), margin)


class Shot(NamedTuple):
    """A kernel's view of one frame's row of the table."""

    behind: Value  # frames of the same shot
    ahead: Value
    boldness: Value  # 0 where dirt is to stay

    @staticmethod
    def of(table: Memory, frame: Value) -> Shot:
        behind, ahead, boldness = (table[frame * len(Shot._fields) + at] for at in range(len(Shot._fields)))
        return Shot(behind.round(), ahead.round(), boldness)


class ShotTable:
    """Tells kernels how far each frame's shot extends within `radius`, and how bold to be in it."""

    def __init__(self, scenes: Scenes, radius: int, boldness: float = 1.0) -> None:
        self._scenes, self._radius, self._boldness = scenes, radius, boldness
        self.read = scenes.between(radius, radius)

    def prepare(self, backend: Backend, batch: int) -> None:
        self._buffer = backend.buffer(batch * len(Shot._fields) * 4)

    def upload(self, frames: range) -> Buffer:
        rows = []
        for frame in frames:
            shot = self._scenes.shot(frame, widened(range(frame, frame + 1), self._radius))
            rows.append((frame - shot[0], shot[-1] - frame, self._boldness))
        self._buffer.backend.upload(self._buffer, np.array(rows, np.float32))
        return self._buffer
