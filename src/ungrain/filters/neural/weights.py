"""The shape of a U-Net, its layers, and the file that holds its weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import UngrainError

INPUT_CHANNELS = 48
OUTPUT_CHANNELS = 8
LEVELS = 4  # each is half the size of the one before

FOLDER = Path(__file__).with_name("networks")

_FORMAT = 1


class Shape(NamedTuple):
    """Channels and counts of residual blocks, from the finest level to the coarsest, which has no decoder."""

    widths: tuple[int, ...]
    encoder: tuple[int, ...]
    decoder: tuple[int, ...]

    def layers(self) -> Iterator[tuple[str, tuple[int, int, int, int], int]]:
        """Each layer's name, the shape of its weights as PyTorch has them, and its count of biases."""
        yield "stem", (self.widths[0], INPUT_CHANNELS, 1, 1), self.widths[0]
        for part, counts in ("encoder", self.encoder), ("decoder", self.decoder):
            for level, (width, count) in enumerate(zip(self.widths, counts, strict=False)):
                for block in range(count):
                    for half in "first", "second":
                        yield f"{part}.{level}.{block}.{half}", (width, width, 3, 3), width
        for level, (fine, coarse) in enumerate(zip(self.widths, self.widths[1:], strict=False)):
            yield f"down.{level}", (coarse, fine, 2, 2), coarse
            yield f"up.{level}", (coarse, fine, 2, 2), fine
        yield "head", (OUTPUT_CHANNELS, self.widths[0], 3, 3), OUTPUT_CHANNELS


@dataclass(frozen=True, eq=False)
class Weights:
    """Half floats, by PyTorch's names: each layer has a `.weight` and a `.bias`."""

    shape: Shape
    arrays: Mapping[str, NDArray[np.float16]]

    def __post_init__(self) -> None:
        widths = self.shape.widths
        if tuple(map(len, self.shape)) != (LEVELS, LEVELS, LEVELS - 1) or any(each % 16 for each in widths):
            raise ValueError(f"a U-Net has {LEVELS} levels, with widths that are multiples of 16, unlike {self.shape}")
        for name, kernel, biases in self.shape.layers():
            for key, wanted in (f"{name}.weight", kernel), (f"{name}.bias", (biases,)):
                found = self.arrays.get(key)
                if found is None or found.shape != wanted or found.dtype != np.float16 or not np.isfinite(found).all():
                    raise ValueError(f"{key} must be finite half floats of shape {wanted}")

    def save(self, path: Path) -> None:
        entries: dict[str, Any] = {"format": _FORMAT, **self.shape._asdict(), **self.arrays}
        with path.open("wb") as file:
            np.savez_compressed(file, **entries)

    @classmethod
    def load(cls, path: Path) -> Weights:
        with np.load(path) as file:
            arrays = dict(file)
        if (version := arrays.pop("format", None)) != _FORMAT:
            raise UngrainError(f"{path} holds weights of format {version}, and this release reads format {_FORMAT}")
        return cls(Shape(*(tuple(arrays.pop(field).tolist()) for field in Shape._fields)), arrays)


@cache
def shipped(size: str) -> Weights:
    return Weights.load(FOLDER / f"{size}.npz")
