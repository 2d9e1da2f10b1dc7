"""Turning a picture between the way that it is stored and the way that players show it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain.video.info import VideoInfo


def _rotation(info: VideoInfo) -> list[int]:
    """The 2x2 part of the display matrix, which is in 16.16 fixed point."""
    matrix = info.display_matrix
    return [1, 0, 0, 1] if matrix is None else [round(matrix[index] / 65536) for index in (0, 1, 3, 4)]


def swaps_sides(info: VideoInfo) -> bool:
    return _rotation(info)[0] == 0


def upright(picture: NDArray[Any], info: VideoInfo) -> NDArray[Any]:
    return _turned(picture, *_rotation(info))


def as_stored(picture: NDArray[Any], info: VideoInfo) -> NDArray[Any]:
    """Undoes `upright`."""
    a, b, c, d = _rotation(info)
    return _turned(picture, a, c, b, d)


def _turned(picture: NDArray[Any], a: int, b: int, c: int, d: int) -> NDArray[Any]:
    if a == 0:
        picture, a, d = picture.swapaxes(0, 1), c, b
    return np.ascontiguousarray(picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
