"""The shape of a frame as the filters see it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError

Planes: TypeAlias = tuple[NDArray[Any], ...]
Color: TypeAlias = Literal["gray", "yuv", "rgb"]

LARGEST_SIDE = 16384
FLOAT_BITS = 32


@dataclass(frozen=True)
class Layout:
    """Planar frames: Y, or Y U V, or R G B, then alpha if there is one.

    Samples are uint8, uint16 holding 9 to 16 bits in its low end, or float32 (``bits`` 32) that runs from 0 to 1,
    with chroma from -0.5 to 0.5. A *packed* frame is its planes one after another, with no padding.
    """

    width: int
    height: int
    color: Color = "gray"
    bits: int = 8
    subsampling: tuple[int, int] = (0, 0)  # log2 across, log2 down: 4:2:0 is (1, 1) and 4:1:1 is (2, 0)
    alpha: bool = False
    interlaced: bool = False
    full_range: bool = False  # decides only how samples scale to a greater depth
    linear: bool = False  # gray or RGB floats that are in proportion to light, and may go far above 1

    def __post_init__(self) -> None:
        if not (0 < self.width <= LARGEST_SIDE and 0 < self.height <= LARGEST_SIDE):
            raise OptionError(f"frames must be 1 to {LARGEST_SIDE} pixels a side, not {self.width}x{self.height}")
        if self.color not in ("gray", "yuv", "rgb"):
            raise OptionError(f"color must be gray, yuv or rgb, not {self.color!r}")
        if not (8 <= self.bits <= 16 or self.bits == FLOAT_BITS):
            raise OptionError(f"samples must have 8 to 16 bits or be float32, not {self.bits} bits")
        if any(not 0 <= shift <= (2 if self.color == "yuv" else 0) for shift in self.subsampling):
            raise OptionError(f"{self.color} frames cannot be subsampled by {self.subsampling}")

    @property
    def may_be_linear(self) -> bool:
        return self.bits == FLOAT_BITS and self.color != "yuv"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.bits == 8 else np.float32 if self.bits == FLOAT_BITS else np.uint16)

    @cached_property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """(rows, columns) of each plane. Subsampled sizes round up."""
        full = (self.height, self.width)
        across, down = self.subsampling
        chroma = (-(-self.height >> down), -(-self.width >> across))
        return (full,) + (chroma,) * (0 if self.color == "gray" else 2) + (full,) * self.alpha

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """The first sample of each plane in a packed frame, and last the number of samples."""
        starts = [0]
        for rows, columns in self.shapes:
            starts.append(starts[-1] + rows * columns)
        return tuple(starts)

    @cached_property
    def nbytes(self) -> int:
        return self.starts[-1] * self.dtype.itemsize

    def split(self, packed: NDArray[Any]) -> Planes:
        """View the bytes of a packed frame as its planes."""
        samples = packed.view(self.dtype)
        spans = zip(self.starts, self.starts[1:], self.shapes, strict=False)
        return tuple(samples[start:end].reshape(shape) for start, end, shape in spans)


def output_layout(layout: Layout, depth: int | None) -> Layout:
    """The depth and range of the frames that the filter makes of these. Float's 0 to 1 spreads over all the codes."""
    if depth is None:
        return layout
    if layout.bits == FLOAT_BITS:
        return replace(layout, bits=depth, full_range=True, linear=False)
    if depth < layout.bits:
        raise OptionError(f"a depth of {depth} would lose some of the input's {layout.bits} bits")
    return replace(layout, bits=depth)
