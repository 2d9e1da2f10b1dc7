"""`--mask FILE`: an image for every frame, or a video with a frame for each."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Layout, Planes
from ungrain.filters.masks import Mask
from ungrain.filters.options import Options
from ungrain.video.info import Source, VideoInfo
from ungrain.video.opening import is_stream, open_source
from ungrain.video.orientation import as_stored, swaps_sides, upright

_LUMA_WEIGHTS = (0.2126, 0.7152, 0.0722)  # BT.709's
_RGB_LEVELS = 65535  # rounding to these makes white exactly white


class MaskFile(Mask):
    """Its brightness counts, over black where it is transparent. It lies over the `clip` as players show both."""

    def __init__(self, path: Path, clip: VideoInfo) -> None:
        self._path, self._clip, self.name = path, clip, f"the mask {path}"
        if is_stream(path):
            raise OptionError(f"the mask is read more than once, so it must be a file and not {path}")
        with open_source(path) as source:
            self.files, self._info = source.files(), source.info
            with contextlib.closing(source.frames(0, 2)) as frames:
                first = [frame.planes for frame in frames]
        if not first:
            raise OptionError(f"{self.name} has no frames")
        stored = self._info.layout
        self._is_plain = stored.color != "rgb" and not stored.alpha
        size = (stored.width, stored.height)[:: -1 if swaps_sides(self._info) != swaps_sides(clip) else 1]
        # One that fits only as it is stored comes from a program that did not turn the clip.
        self._turns = size == (clip.layout.width, clip.layout.height)
        width, height = size if self._turns else (stored.width, stored.height)
        gray = Layout(width, height, "gray", stored.bits, full_range=stored.full_range)
        self.layout = gray if self._is_plain else replace(gray, bits=16, full_range=True)
        self._still = None if first[1:] else self._gray(first[0])

    @property
    def is_still(self) -> bool:
        return self._still is not None

    def check_against(self, source: Source) -> None:
        """For a video, this reads both files through, without decoding them."""
        if not self.is_still:
            with open_source(self._path) as own:
                self.length = own.exact_count()
        self.check(source.info.layout, self.length and source.exact_count())

    def frames(self, first: int) -> Generator[Planes, None, None]:
        if self._still:
            yield from itertools.repeat(self._still)
        with open_source(self._path) as source, contextlib.closing(source.frames(first)) as frames:
            for frame in frames:
                yield self._gray(frame.planes)

    def _gray(self, planes: Planes) -> Planes:
        gray = planes[0] if self._is_plain else self._brightness(planes)
        return (as_stored(upright(gray, self._info), self._clip) if self._turns else gray,)

    def _brightness(self, planes: Planes) -> NDArray[np.uint16]:
        stored = self._info.layout
        peak = np.float32(1 if stored.bits == FLOAT_BITS else 2**stored.bits - 1)
        if stored.color == "rgb":
            level = np.tensordot(np.array(_LUMA_WEIGHTS, np.float32), planes[:3], 1) / peak
        elif stored.full_range or stored.bits == FLOAT_BITS:
            level = planes[0] / peak
        else:
            level = (planes[0] / np.float32(2 ** (stored.bits - 8)) - 16) / 219
        level = np.nan_to_num(level * (planes[-1] / peak if stored.alpha else 1)).clip(0, 1)
        return np.asarray(np.rint(level * _RGB_LEVELS), np.uint16)


def mask_of(options: Options, clip: VideoInfo) -> MaskFile | None:
    return None if options.mask is None else MaskFile(Path(options.mask), clip)
