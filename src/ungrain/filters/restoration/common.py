"""What the restoration stages share."""

from __future__ import annotations

from ungrain import lanes
from ungrain.filters.core.launcher import Grid
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Samples
from ungrain.filters.core.rings import tiles
from ungrain.lanes import Value

WORDS, FLOATS = Samples("int32"), Samples("float32")

_STANDARD_WIDTH = 640  # sizes in pixels were chosen at about this width, and grow with the picture
_MAX_SIZE = 6  # 4K: beyond it, the rows that a kernel reaches would not fit every device


def size_of(luma: Picture) -> int:
    """In multiples of standard definition."""
    return min(max(round(luma.width / _STANDARD_WIDTH), 1), _MAX_SIZE)


def with_border(picture: Picture, frames: range, margin: int) -> Grid:
    return Grid(tiles(picture.width) + 2, tiles(picture.height) + 2, len(frames), margin)


def minmod(a: Value, b: Value) -> Value:
    """Whichever is nearer to zero, or zero if their signs differ."""
    return lanes.maximum(lanes.minimum(a, b), lanes.minimum(lanes.maximum(a, b), 0))
