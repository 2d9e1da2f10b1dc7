"""`--mask FILE`: an image for every frame, or a video with a frame for each."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Layout, Planes
from ungrain.filters.masks import Mask
from ungrain.filters.options import Options
from ungrain.video.info import Source
from ungrain.video.opening import is_stream, open_source

_LUMA_WEIGHTS = (0.2126, 0.7152, 0.0722)  # BT.709's
_RGB_LEVELS = 65535  # rounding to these makes white exactly white


class MaskFile(Mask):
    """Its brightness counts, over black where it is transparent."""

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, f"the mask {path}"
        if is_stream(path):
            raise OptionError(f"the mask is read more than once, so it must be a file and not {path}")
        with open_source(path) as source:
            self.files, self._stored = source.files(), source.info.layout
            with contextlib.closing(source.frames(0, 2)) as frames:
                first = [frame.planes for frame in frames]
        if not first:
            raise OptionError(f"{self.name} has no frames")
        stored = self._stored
        self._is_plain = stored.color != "rgb" and not stored.alpha
        gray = Layout(stored.width, stored.height, "gray", stored.bits, full_range=stored.full_range)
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
        if self._is_plain:
            return planes[:1]
        stored = self._stored
        peak = np.float32(1 if stored.bits == FLOAT_BITS else 2**stored.bits - 1)
        if stored.color == "rgb":
            level = np.tensordot(np.array(_LUMA_WEIGHTS, np.float32), planes[:3], 1) / peak
        elif stored.full_range or stored.bits == FLOAT_BITS:
            level = planes[0] / peak
        else:
            level = (planes[0] / np.float32(2 ** (stored.bits - 8)) - 16) / 219
        level = np.nan_to_num(level * (planes[-1] / peak if stored.alpha else 1)).clip(0, 1)
        return (np.rint(level * _RGB_LEVELS).astype(np.uint16),)


def mask_of(options: Options) -> MaskFile | None:
    return None if options.mask is None else MaskFile(Path(options.mask))
