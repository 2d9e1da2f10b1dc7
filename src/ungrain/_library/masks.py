"""A mask that the caller holds as arrays."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterable, Sized
from typing import Any

import numpy as np

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Layout, Planes
from ungrain._library.frameworks import to_numpy
from ungrain.filters.masks import Mask
from ungrain.filters.options import Options

_BITS = {"bool": 8, "uint8": 8, "uint16": 16, "float16": FLOAT_BITS, "float32": FLOAT_BITS, "float64": FLOAT_BITS}
_FORMS = "an array of (height, width), or one such for each frame"


class ArrayMask(Mask):
    """One picture, a sequence of them, or for a stream an iterable."""

    def __init__(self, mask: Any, *, may_iterate: bool = False) -> None:
        if getattr(mask, "ndim", None) == 2:
            mask = [mask]
        if isinstance(mask, str | bytes | os.PathLike):
            raise OptionError(f"the mask must be {_FORMS}: only denoise_file takes the name of a file")
        self._indexable = mask if isinstance(mask, Sized) and hasattr(mask, "__getitem__") else None
        if getattr(mask, "ndim", 3) != 3 or not (
            self._indexable is not None or (may_iterate and isinstance(mask, Iterable))
        ):
            raise OptionError(f"the mask must be {_FORMS}, not {getattr(mask, 'shape', type(mask).__name__)}")
        self._count = None if self._indexable is None else len(self._indexable)
        self._remaining = iter(mask) if self._indexable is None else map(mask.__getitem__, range(len(mask)))
        if (first := next(self._remaining, None)) is None:
            raise OptionError("the mask has no frames")
        self._first = to_numpy(first)
        if self._first.ndim != 2:
            raise OptionError(f"the mask must be {_FORMS}, not frames of {self._first.shape}")
        if self._first.dtype.name not in _BITS:
            raise OptionError(f"the mask must be bool, uint8, uint16 or float, not {self._first.dtype}")
        height, width = self._first.shape
        self.layout = Layout(width, height, "gray", _BITS[self._first.dtype.name], full_range=True)
        self.length = None if self.is_still else self._count

    @property
    def is_still(self) -> bool:
        return self._count == 1

    def frames(self, first: int) -> Generator[Planes, None, None]:
        if self.is_still:
            yield from itertools.repeat(self._planes(self._first, 0))
        if self._indexable is None:  # a stream, which is run once and from its start
            for number, frame in enumerate(itertools.chain([self._first], self._remaining)):
                yield self._planes(frame, number)
        else:
            for number in range(first, len(self._indexable)):
                yield self._planes(self._indexable[number], number)

    def _planes(self, frame: Any, number: int) -> Planes:
        plane, first = to_numpy(frame), self._first
        if (plane.shape, plane.dtype) != (first.shape, first.dtype):
            found, wanted = (f"{each.dtype} {each.shape}" for each in (plane, first))
            raise OptionError(f"frame {number} of the mask is {found}, but its first is {wanted}")
        if plane.dtype.kind == "f" and not plane.max() <= 2:  # more than a resampler's overshoot
            raise OptionError(f"a float mask runs from 0 to 1, but its frame {number} holds {plane.max():g}")
        return (plane * np.uint8(255) if plane.dtype == bool else plane.astype(self.layout.dtype, copy=False),)


def refuse_mask_file(options: Options) -> None:
    """Settings may name a mask's file, which only a job on files can read."""
    if options.mask is not None:
        raise OptionError(
            f"only denoise_file reads a mask's file, such as {options.mask}: give its frames as the mask of each call"
        )


def mask_from(mask: Any, options: Options, *, may_iterate: bool = False) -> ArrayMask | None:
    if mask is None:
        refuse_mask_file(options)
        return None
    return ArrayMask(mask, may_iterate=may_iterate)
