"""The planes that are filtered, each on its own: colour channels, and their two fields if interlaced."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ungrain._format import FLOAT_BITS, Layout

# Rows give brightness, red against blue, and green against magenta.
TO_OPPONENT = ((1 / 3, 1 / 3, 1 / 3), (1 / 2, 0.0, -1 / 2), (1 / 4, -1 / 2, 1 / 4))
FROM_OPPONENT = ((1.0, 1.0, 2 / 3), (1.0, 0.0, -4 / 3), (1.0, -1.0, 2 / 3))


class Samples(NamedTuple):
    """How values are stored: a stored number times `scale`, plus `offset`, is the value in 8-bit units."""

    element: str
    scale: float = 1.0
    offset: float = 0.0

    @property
    def size(self) -> int:
        return {"uint8": 1, "uint16": 2}.get(self.element, 4)


BYTES = Samples("uint8")


@dataclass(frozen=True)
class Plane:
    channel: int  # which plane of the layout
    width: int
    height: int
    shift: tuple[int, int]  # log2 of its subsampling, in x and y
    first_row: int
    row_step: int  # 2 for a field
    samples: Samples
    chroma: bool
    alpha: bool
    opponent: bool

    @property
    def estimates(self) -> Samples:
        """How a filtered version is stored. Integers get 16 bits, to keep precision for the next pass or `depth`."""
        return self.samples if self.samples.element == "float32" else Samples("uint16", 1 / 256)

    @property
    def noise_gain(self) -> float:
        """This plane's sigma when each input channel has independent noise of sigma 1."""
        return sum(weight**2 for weight in TO_OPPONENT[self.channel]) ** 0.5 if self.opponent else 1.0


def planes_of(layout: Layout, *, opponent: bool = True) -> list[Plane]:
    """The first is the one that motion and cuts are found on."""
    fields = 2 if layout.interlaced and min(rows for rows, _ in layout.shapes) > 1 else 1
    scale = 255.0 if layout.bits == FLOAT_BITS else 2.0 ** (8 - layout.bits)
    planes = []
    for channel, (rows, columns) in enumerate(layout.shapes):
        alpha = layout.alpha and channel == len(layout.shapes) - 1
        chroma = channel > 0 and not alpha
        mixed = opponent and layout.color == "rgb" and not alpha
        element = "float32" if mixed else layout.dtype.name
        samples = Samples(element, scale, 128.0 if chroma and element == "float32" else 0.0)
        shift = layout.subsampling if chroma else (0, 0)
        for field in range(fields):
            height = len(range(field, rows, fields))
            planes.append(Plane(channel, columns, height, shift, field, fields, samples, chroma, alpha, mixed))
    return planes
