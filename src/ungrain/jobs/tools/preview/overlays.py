"""Transparent pictures that show where the noise is, where the dirt was, and what a mask spares."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.masks import Mask, black_and_white
from ungrain.jobs.tools.preview.pictures import png
from ungrain.video.info import VideoInfo
from ungrain.video.orientation import upright

_MAGENTA, _BLUE = (255, 40, 200), (40, 110, 255)  # neither is the colour of dirt or of skin
_ORANGE = (255, 130, 0)
_MAP_SIDE = 192  # pixels: the page stretches it over the frame
_FAINT = 2.0  # a sigma. Less noise than this never gets the full tint.
_ROWS_A_STROKE = 400  # a ring is this share of the picture wide, so that it shows when the whole frame is fitted


class Overlay(NamedTuple):
    png: bytes
    label: str


def noise_overlay(sigmas: NDArray[Any], info: VideoInfo) -> Overlay:
    """A tint that grows with the variance of each region's noise."""
    label = f"Noise by region: {sigmas.min():.1f} to {sigmas.max():.1f}"
    places = (np.arange(_MAP_SIDE) + 0.5) * len(sigmas) / _MAP_SIDE - 0.5
    spread = np.stack([np.interp(places, np.arange(len(sigmas)), each) for each in np.eye(len(sigmas))])
    smooth = spread.T @ sigmas @ spread
    return Overlay(_tint(_ORANGE, 0.7 * (smooth / max(sigmas.max(), _FAINT)) ** 2, info), label)


def dirt_overlay(marks: NDArray[Any], info: VideoInfo) -> Overlay:
    """A light tint on what was replaced, so that it can still be seen, and a ring around it."""
    marked, stroke = marks != 0, max(1, round(min(marks.shape) / _ROWS_A_STROKE))
    inner = _dilated(marked, 2 * stroke)
    opacity = np.where(_dilated(inner, stroke) & ~inner, 1.0, 0.35 * marked)
    label = f"Dirt: {marked.mean():.3%} of this frame" if marked.any() else "No dirt was found in this frame"
    return Overlay(_tint(_MAGENTA, opacity, info), label)


def spared_by(mask: Mask, number: int) -> NDArray[Any]:
    """In one frame: 1 where it is black, and 0 where it is white."""
    black, white = black_and_white(mask.layout)
    with contextlib.closing(mask.frames(number)) as frames:
        return np.asarray(1 - np.clip((np.nan_to_num(next(frames)[0]) - black) / (white - black), 0, 1))


def mask_overlay(spared: NDArray[Any], info: VideoInfo) -> Overlay:
    return Overlay(_tint(_BLUE, 0.6 * spared, info), f"The mask spares {spared.mean():.0%} of this frame")


def _dilated(marked: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    for _ in range(2):
        padded = np.pad(marked, ((radius, radius), (0, 0)))
        marked = np.logical_or.reduce([padded[at : at + len(marked)] for at in range(2 * radius + 1)]).T
    return marked


def _tint(colour: tuple[int, int, int], opacity: NDArray[Any], info: VideoInfo) -> bytes:
    picture = np.empty((*opacity.shape, 4), np.uint8)
    picture[..., :3], picture[..., 3] = colour, np.rint(255 * opacity)
    return png(upright(picture, info))
