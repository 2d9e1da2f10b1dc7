"""Frames as upright 8-bit RGB, and as PNG and JPEG."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain._format import Layout, Planes
from ungrain.video.convert import Conversion
from ungrain.video.ffmpeg import av
from ungrain.video.info import VideoInfo
from ungrain.video.orientation import swaps_sides, upright

Picture = NDArray[np.uint8]  # rows, columns, RGB

_GAP = 8
_BACKGROUND = 24


class Window(NamedTuple):
    rows: slice
    columns: slice


def pixel_aspect(info: VideoInfo) -> float:
    """Of the pictures, which may have been turned."""
    aspect = float(info.aspect or 1)
    return 1 / aspect if swaps_sides(info) else aspect


def picture_of(planes: Planes, info: VideoInfo, layout: Layout, window: Window | None = None) -> Picture:
    """`layout` is that of the planes, and may be deeper than the video's."""
    rows, columns = window or (slice(None), slice(0, layout.width))
    # Rows are cut only afterwards, because an untagged video's matrix is guessed from its height.
    layout = replace(layout, width=columns.stop - columns.start)
    starts = (columns.start >> (layout.subsampling[0] if at in (1, 2) else 0) for at in range(len(planes)))
    planes = tuple(p[:, x : x + width] for p, x, (_, width) in zip(planes, starts, layout.shapes, strict=True))
    if layout.linear:
        planes = tuple(np.nan_to_num(plane).clip(0, 1) ** (1 / 2.2) for plane in planes)
    rgb = replace(layout, color="rgb", bits=8, subsampling=(0, 0), alpha=False)
    picture: NDArray[Any] = np.stack(Conversion(replace(info, layout=layout), rgb)(planes), axis=-1)
    return upright(picture[rows], info)


def side_by_side(pairs: list[tuple[Picture, Picture]]) -> Picture:
    """A row for each pair."""
    height, width, _ = pairs[0][0].shape
    sheet = np.full((len(pairs) * (height + _GAP) - _GAP, 2 * width + _GAP, 3), _BACKGROUND, np.uint8)
    for top, (left, right) in zip(range(0, len(sheet), height + _GAP), pairs, strict=True):
        sheet[top : top + height, :width], sheet[top : top + height, -width:] = left, right
    return sheet


def png(picture: Picture) -> bytes:
    """Of RGB or RGBA."""
    frame = av.VideoFrame.from_ndarray(picture, "rgba" if picture.shape[2] == 4 else "rgb24")
    return _encoded(frame, "png", {"pred": "mixed", "compression_level": "3"})


def jpeg(picture: Picture) -> bytes:
    """With full colour resolution and a fine quantiser, so that grain survives."""
    frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format="yuvj444p")
    return _encoded(frame, "mjpeg", {"qmin": "2", "qmax": "2"})


def _encoded(frame: Any, codec: str, options: dict[str, str]) -> bytes:
    encoder: Any = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, frame.format.name
    encoder.time_base, encoder.options = Fraction(1), options
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))
