"""Choosing the nearest layout that an output can hold, and converting frames to it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain._format import FLOAT_BITS, Layout, Planes
from ungrain.video.info import FULL_RANGE, LIMITED_RANGE, UNSPECIFIED, VideoInfo, Warn

_SUBSAMPLING_NAMES = {(0, 0): "4:4:4", (1, 0): "4:2:2", (1, 1): "4:2:0", (2, 0): "4:1:1", (2, 2): "4:1:0"}
_RGB_MATRIX, _BT709, _BT601 = 0, 1, 5
# The shares of red and blue in luma, by H.273's code for the matrix.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601_WEIGHTS = (0.299, 0.114)


def describe(layout: Layout) -> str:
    depth = "float" if layout.bits == FLOAT_BITS else f"{layout.bits}-bit"
    color = {"gray": "gray", "rgb": "RGB"}.get(layout.color) or _SUBSAMPLING_NAMES.get(layout.subsampling, "4:4:0")
    return f"{depth} {color}{' with alpha' if layout.alpha else ''}"


def _losses(have: Layout, offer: Layout) -> tuple[int, ...]:
    """What the change would cost, gravest first. All zeros if the offer is as rich."""
    colored = have.color != "gray"
    coarser = sum(max(0, new - old) for old, new in zip(have.subsampling, offer.subsampling, strict=True))
    return (
        colored and offer.color == "gray",
        colored and offer.color != have.color,
        max(0, have.bits - offer.bits),
        coarser if colored else 0,
        have.alpha and not offer.alpha,
    )


def nearest_layout(have: Layout, offers: Iterable[Layout]) -> Layout:
    """The offer that loses least, and among those the one that adds least. The offers' sizes are ignored."""

    def cost(offer: Layout) -> tuple[int, ...]:
        added = (offer.alpha, offer.color != have.color, offer.bits, -sum(offer.subsampling))
        return (*_losses(have, offer), *added)

    best = min(offers, key=cost)
    return replace(have, color=best.color, bits=best.bits, subsampling=best.subsampling, alpha=best.alpha)


class Conversion:
    """From a video's frames to `layout`. Levels and the matrix stay, unless YUV must become RGB or the reverse.

    Towards a richer layout, samples are only repeated and scaled, so the original can be had back exactly.
    """

    def __init__(self, info: VideoInfo, layout: Layout, *, jpeg: bool = False) -> None:
        self._old, self._matrix = info.layout, info.matrix
        if self._matrix == UNSPECIFIED and info.layout.height > 576:
            self._matrix = _BT709  # as players guess
        if self._old.color == "gray" and not info.range and (jpeg or layout.color == "rgb"):
            self._old = replace(self._old, full_range=True)  # untagged gray keeps its values
        if layout.color == "rgb" and self._old.color != "rgb":
            info = replace(info, matrix=_RGB_MATRIX, range=FULL_RANGE)
        elif jpeg:
            info = replace(info, matrix=_BT601, range=FULL_RANGE)
        elif layout.color == "yuv" and self._old.color == "rgb":
            info = replace(info, matrix=_BT709, range=LIMITED_RANGE)
        if layout.subsampling == (0, 0) != self._old.subsampling:
            info = replace(info, siting="unspecified")
        elif self._old.color == "rgb" and any(layout.subsampling):
            info = replace(info, siting="center" if jpeg else "left")  # what players assume of each
        self.info = replace(info, layout=replace(layout, full_range=info.range == FULL_RANGE))
        self._new = self.info.layout
        changes_family = layout.color != self._old.color and "rgb" in (layout.color, self._old.color)
        self._recolors = (changes_family and self._old.color != "gray") or (
            jpeg and self._old.color == "yuv" and _weights(self._matrix) != _BT601_WEIGHTS
        )
        self.is_lossy = any(_losses(self._old, layout)) or self._recolors

    def announce(self, holder: str, warn: Warn, hint: str = "") -> None:
        old, new = describe(self._old), describe(self._new)
        if old != new:
            size = f"{self._old.width}x{self._old.height}"
            outcome = f"which loses some of it{hint}" if self.is_lossy else "which holds all of it"
            warn(f"{holder} cannot take {old} at {size}: writing {new}, {outcome}")

    def __call__(self, planes: Planes) -> Planes:
        old, new = self._old, self._new
        if old == new and not self._recolors:
            return planes
        colors = planes[: len(planes) - old.alpha]
        result = self._recolor(colors) if self._recolors else self._resample(colors)
        if new.alpha:
            opaque = np.full(new.shapes[0], _peak(new.bits), new.dtype)
            result += (_rescale(planes[-1], old, new, "alpha") if old.alpha else opaque,)
        return result

    def _resample(self, planes: Planes) -> Planes:
        old, new = self._old, self._new
        if old.color == "rgb":
            return tuple(_rescale(plane, old, new, "luma") for plane in planes)
        luma = _rescale(planes[0], old, new, "luma")
        if new.color == "gray":
            return (luma,)
        if old.color == "gray":
            other = luma if new.color == "rgb" else _from_unit(np.zeros(new.shapes[1], np.float32), new, "chroma")
            return luma, other, other
        if any(after > before for before, after in zip(old.subsampling, new.subsampling, strict=True)):
            full = (_enlarge(_to_unit(plane, old, "chroma"), old, (0, 0)) for plane in planes[1:])
            return luma, *(_from_unit(_shrink(plane, new), new, "chroma") for plane in full)
        return luma, *(_enlarge(_rescale(plane, old, new, "chroma"), old, new.subsampling) for plane in planes[1:])

    def _recolor(self, planes: Planes) -> Planes:
        old, new = self._old, self._new
        if old.color == "rgb":
            red, green, blue = (_to_unit(plane, old, "luma") for plane in planes)
        else:
            luma = _to_unit(planes[0], old, "luma")
            u, v = (_enlarge(_to_unit(plane, old, "chroma"), old, (0, 0)) for plane in planes[1:])
            of_red, of_blue = _weights(self._matrix)
            red, blue = luma + 2 * (1 - of_red) * v, luma + 2 * (1 - of_blue) * u
            green = (luma - of_red * red - of_blue * blue) / (1 - of_red - of_blue)
        if new.color == "rgb":
            return tuple(_from_unit(plane, new, "luma") for plane in (red, green, blue))
        of_red, of_blue = _weights(self.info.matrix)
        luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
        chroma = ((blue - luma) / (2 * (1 - of_blue)), (red - luma) / (2 * (1 - of_red)))
        is_left = old.color == "rgb" and self.info.siting == "left"
        colors = (
            _from_unit(_shrink(plane, new, left=is_left), new, "chroma") for plane in chroma if new.color == "yuv"
        )
        return _from_unit(luma, new, "luma"), *colors


def _weights(matrix: int) -> tuple[float, float]:
    return _LUMA_WEIGHTS.get(matrix, _BT601_WEIGHTS)


def _peak(bits: int) -> int:
    return 1 if bits == FLOAT_BITS else (1 << bits) - 1


def _levels(layout: Layout, role: str) -> tuple[int, int]:
    """The code of black, or of no colour, and the number of codes that the nominal range spans."""
    if layout.bits == FLOAT_BITS:
        return 0, 1
    shift = layout.bits - 8
    full = layout.full_range or role == "alpha"
    if role == "chroma":
        return 128 << shift, _peak(layout.bits) if full else 224 << shift
    return (0, _peak(layout.bits)) if full else (16 << shift, 219 << shift)


def _to_unit(plane: NDArray[Any], layout: Layout, role: str) -> NDArray[Any]:
    zero, span = _levels(layout, role)
    return (plane.astype(np.float32) - zero) / span


def _from_unit(plane: NDArray[Any], layout: Layout, role: str) -> NDArray[Any]:
    if layout.bits == FLOAT_BITS:
        return plane
    zero, span = _levels(layout, role)
    codes: NDArray[Any] = np.rint(np.nan_to_num(plane) * span + zero).clip(0, _peak(layout.bits))
    return codes.astype(layout.dtype)


def _rescale(plane: NDArray[Any], old: Layout, new: Layout, role: str) -> NDArray[Any]:
    if _levels(old, role) == _levels(new, role):
        return plane
    return _from_unit(_to_unit(plane, old, role), new, role)


def _enlarge(plane: NDArray[Any], old: Layout, subsampling: tuple[int, int]) -> NDArray[Any]:
    """Repeat chroma samples. Interlaced rows come from their own field."""
    if subsampling == old.subsampling:
        return plane
    height, width = replace(old, subsampling=subsampling).shapes[1]
    shift_x, shift_y = (before - after for before, after in zip(old.subsampling, subsampling, strict=True))
    rows = np.arange(height)
    rows = (((rows >> (1 + shift_y)) << 1) | (rows & 1)) if old.interlaced else rows >> shift_y
    return plane.take(rows, axis=0, mode="clip").repeat(1 << shift_x, axis=1)[:, :width]


def _shrink(plane: NDArray[Any], new: Layout, *, left: bool = False) -> NDArray[Any]:
    """Average full-size chroma down to the layout's, each field on its own. It is centred, or sited `left`."""
    (height, width), (shift_x, shift_y) = new.shapes[1], new.subsampling
    rows, columns = np.arange(height), np.arange(width) << shift_x
    rows, step = ((((rows >> 1) << (shift_y + 1)) | (rows & 1)), 2) if new.interlaced else (rows << shift_y, 1)
    plane = np.mean([plane.take(rows + step * n, axis=0, mode="clip") for n in range(1 << shift_y)], axis=0)
    half = (1 << shift_x) // 2
    # Two boxes, one column apart, are together centred on a column of luma.
    taps = [start + n for start in ((-half, 1 - half) if left and half else (0,)) for n in range(1 << shift_x)]
    result: NDArray[Any] = np.mean([plane.take(columns + n, axis=1, mode="clip") for n in taps], axis=0)
    return result
