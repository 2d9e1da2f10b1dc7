"""Streams that hold one plane of the picture, and the 8-bit form of each that block matching works on."""

from __future__ import annotations

from ungrain import lanes
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.planes import BYTES, Plane, Samples
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, mirrored, tiles, to_stored
from ungrain.filters.core.stage import Read, RingStream, Stage, Step
from ungrain.lanes import Float, Int, Memory, Value


class Picture(RingStream):
    """One plane of every frame, stored as `samples`, or else as the input is.

    A picture that stands for the noisy input must have its border filled by mirroring. An estimate need not.
    """

    def __init__(self, plane: Plane, samples: Samples | None = None, *, extra: int = 0) -> None:
        super().__init__(plane.width, plane.height, samples or plane.samples, extra=extra)
        self.plane = plane
        self._bytes: Picture | None = None

    @property
    def bytes(self) -> Picture:
        """The picture in 8 bits. A writer that makes that in passing assigns it, and otherwise a stage is added."""
        if self._bytes is None and self.samples != BYTES:
            self._bytes = Quantize(self).output
        return self._bytes or self

    @bytes.setter
    def bytes(self, picture: Picture) -> None:
        self._bytes = picture


@lanes.kernel
def quantize(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    source_descriptor: Int,
    scale: Float,
    offset: Float,
    width: Int,
    height: Int,
    target: Memory,
    target_descriptor: Int,
    *,
    element: str,
) -> None:
    """Round a tile to bytes, mirroring the picture to fill the border."""
    column, row, frame = locate(top, columns, count)
    x, y = column * PATCH - BORDER, row * PATCH - BORDER
    picture, output = Frames(source, source_descriptor, element), Frames(target, target_descriptor)
    starts = [picture.start(frame) + mirrored(y + dy, height) * picture.stride for dy in range(PATCH)]

    def store(rows: list[Value]) -> None:
        rounded = [to_stored(lanes.fma(each.to_float(), scale, offset), "uint8") for each in rows]
        output.store_patch(output.index(frame, x, y), rounded)

    inside = (x >= 0) & (x + PATCH <= width)
    with lanes.when(inside):
        store([picture.memory.row(start + x) for start in starts])
    with lanes.when(~inside):
        folded = mirrored(x + lanes.lane(), width)
        store([picture.memory[start + folded] for start in starts])


class Quantize(Stage):
    def __init__(self, source: Picture) -> None:
        self._source, self.output = source, Picture(source.plane, BYTES)
        super().__init__([Read(source)], [self.output])

    def margin(self, plane: Plane) -> int:
        return 4 * BORDER  # the grid starts a border above the picture, and the last tiles mirror two tiles back

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._launch = launcher.prepare(quantize, element=self._source.samples.element)

    def run(self, frames: range, step: Step) -> None:
        source = self._source
        self._launch(
            Grid(tiles(source.width) + 2, tiles(source.height) + 2, len(frames), self.margin(source.plane)),
            *source.at(frames.start),
            source.samples.scale,
            source.samples.offset,
            source.width,
            source.height,
            *self.output.at(frames.start),
        )
