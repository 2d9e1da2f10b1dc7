"""Masks, as the engine takes them. `jobs` reads them from files, and the library from arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Layout, Planes


def black_and_white(mask: Layout) -> tuple[float, float]:
    if mask.bits == FLOAT_BITS:
        return 0.0, 1.0
    step = 2.0 ** (mask.bits - 8)
    return (0.0, 2.0**mask.bits - 1) if mask.full_range else (16 * step, 235 * step)


class Mask(ABC):
    """Gray frames, in which white is filtered and black is left. Both are 16 and 235 unless `layout` is full range."""

    layout: Layout
    name = "the mask"
    length: int | None = None  # if it is known; a still has none

    @abstractmethod
    def frames(self, first: int) -> Generator[Planes, None, None]:
        """From this frame on. A still repeats for ever."""

    @property
    @abstractmethod
    def is_still(self) -> bool: ...

    def check(self, layout: Layout, length: int | None) -> None:
        """Raise unless it suits a clip of this layout and length."""
        ours, theirs = (f"{each.width}x{each.height}" for each in (self.layout, layout))
        if ours != theirs:
            raise OptionError(f"{self.name} is {ours}, but the frames are {theirs}")
        if None not in (self.length, length) and self.length != length:
            raise self.wrong_length(str(self.length), str(length))

    def wrong_length(self, ours: str, theirs: str) -> OptionError:
        return OptionError(
            f"{self.name} has {ours} frames, but the clip has {theirs}: give it one for each, or just one for all"
        )
