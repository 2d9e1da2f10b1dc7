"""Padded planes hold frames as floats in 8-bit units, with the edges repeated as far as a search can look."""

from __future__ import annotations

from dataclasses import replace

from ungrain import lanes
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.planes import Samples
from ungrain.filters.core.rings import PATCH, Frames, Ring, Rows, locate, tiles
from ungrain.filters.core.stage import RingStream
from ungrain.lanes import Float, Int, Memory

MAX_STRIPS = 2  # of 8 columns in a tile. More were no faster on a CPU, and take most of a GPU's registers.


@lanes.kernel
def stretch(
    top: Int,
    columns: Int,
    count: Int,
    ring: Memory,
    ring_descriptor: Int,
    scale: Float,
    width: Int,
    height: Int,
    padded: Memory,
    descriptor: Int,
    margin: Int,
    *,
    element: str,
) -> None:
    """Fill one tile of a padded plane, whose picture starts `margin` samples in each way."""
    column, row, frame = locate(top, columns, count)
    source, target = Frames(ring, ring_descriptor, element), Frames(padded, descriptor, "float32")
    x, y = column * PATCH - margin, row * PATCH - margin
    starts = [source.start(frame) + lanes.clamp(y + dy, 0, height - 1) * source.stride for dy in range(PATCH)]
    at = target.index(frame, column * PATCH, row * PATCH)
    inside = (x >= 0) & (x + PATCH <= width)
    with lanes.when(inside):
        target.store_patch(at, [source.memory.row(start + x).to_float() * scale for start in starts])
    with lanes.when(~inside):
        clamped = lanes.clamp(x + lanes.lane(), 0, width - 1)
        target.store_patch(at, [source.memory[start + clamped].to_float() * scale for start in starts])


class PaddedPlane:
    """Follows `source`, a ring of one plane. Every sample within `reach` of a tile of the picture can be read."""

    def __init__(self, source: Ring, radius: int, reach: int) -> None:
        """It keeps `radius` frames on each side of a batch."""
        self.source, self.margin = source, tiles(reach) * PATCH
        width, height = source.width + MAX_STRIPS * PATCH + 2 * self.margin, source.height + 2 * self.margin
        self.ring = RingStream(width, height, Samples("float32"), extra=2 * radius)

    def prepare(self, launcher: Launcher) -> None:
        self._stretch = launcher.prepare(stretch, element=self.source.samples.element)

    def fill(self, frames: range) -> None:
        ring, source = self.ring, self.source
        self._stretch(
            Grid(tiles(ring.width), tiles(ring.height), len(frames), self.margin + PATCH),
            *_shifted(source.at(frames.start), -self.margin),
            source.samples.scale,
            source.width,
            source.height,
            *ring.at(frames.start),
            self.margin,
        )

    def at(self, frame: int) -> tuple[Rows, int]:
        """Like `Ring.at`, with bands counted in rows of the picture."""
        return _shifted(self.ring.at(frame), self.margin)


def _shifted(arguments: tuple[Rows, int], by: int) -> tuple[Rows, int]:
    """A ring's arguments for a launch whose row 0 is the ring's row `by`."""
    rows, descriptor = arguments
    return replace(rows, origin=rows.origin + by * rows.row_bytes), descriptor
