"""From packed frames into rings."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain._format import Layout
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import TO_OPPONENT, Plane
from ungrain.filters.core.rings import BORDER, PATCH, Frames, Ring, Rows, locate, mirrored, tiles
from ungrain.filters.core.stage import Stage, Step
from ungrain.filters.transfer.linear import encoded
from ungrain.lanes import Int, Memory, Value
from ungrain.runtime import Buffer

FRAMES, REFERENCE, MASK = "frames", "reference", "mask"  # the engine's inputs

_MARGIN = 4 * BORDER  # the grid starts a border above the picture, and the last tiles mirror two tiles back
_UNUSABLE_BITS = (127 + 20) << 23  # 2**20 as a float: from there on, squared coefficients could overflow


def packed_rows(packed: Buffer, layout: Layout, plane: Plane, channel: int, frames: int) -> Rows:
    """The rows of one channel (in the plane's field) in the first `frames` packed frames of a buffer."""
    size = layout.dtype.itemsize
    origin = (layout.starts[channel] + plane.first_row * plane.width) * size
    return Rows(packed, origin, plane.width * plane.row_step * size, (frames - 1) * layout.nbytes)


@lanes.kernel
def unpack(
    top: Int,
    columns: Int,
    count: Int,
    first: Memory,
    second: Memory,
    third: Memory,
    start: Int,
    channel_step: Int,
    frame_step: Int,
    row_step: Int,
    width: Int,
    height: Int,
    ring: Memory,
    descriptor: Int,
    *,
    source: str,
    target: str,
    mix: tuple[float, ...],
    repair: bool,
    linear: bool,
) -> None:
    """Copy a tile of a plane, or of a `mix` of three, into a ring, mirroring the picture to fill the border.

    With `repair`, a float that is not a usable number takes the value above it, or failing that below it, so that
    it cannot spread. With `linear`, each channel then goes through the curve for linear light.
    """
    column, row, frame = locate(top, columns, count)
    x, y = column * PATCH - BORDER, row * PATCH - BORDER
    frames = Frames(ring, descriptor, target)
    sources = [memory.view(source) for memory in (first, second, third)[: len(mix)]]
    starts = [start + frame * frame_step + mirrored(y + dy, height) * row_step for dy in range(PATCH)]

    def store(channels: list[list[Value]]) -> None:
        if repair:
            channels = [_repaired(each) for each in channels]
        if linear:
            channels = [[encoded(value) for value in each] for each in channels]
        rows = channels[0]
        if len(mix) > 1:
            rows = [
                lanes.fma(r.to_float(), mix[0], lanes.fma(g.to_float(), mix[1], b.to_float() * mix[2]))
                for r, g, b in zip(*channels, strict=True)
            ]
        frames.store_patch(frames.index(frame, x, y), rows)

    inside = (x >= 0) & (x + PATCH <= width)
    with lanes.when(inside):
        store([[each.row(at + x + channel_step * n) for at in starts] for n, each in enumerate(sources)])
    with lanes.when(~inside):
        folded = mirrored(x + lanes.lane(), width)
        store([[each[at + folded + channel_step * n] for at in starts] for n, each in enumerate(sources)])


def _repaired(rows: list[Value]) -> list[Value]:
    def usable(value: Value) -> Value:
        # On the bits, because shader compilers may assume that no float is NaN.
        return (value.bits() & 0x7FFFFFFF) < _UNUSABLE_BITS

    repaired = [lanes.where(usable(rows[1]), rows[1], 0.0)]
    for row in rows:
        repaired.append(lanes.where(usable(row), row, repaired[-1]))
    return repaired[1:]


class Unpacker:
    """Fills one ring from packed frames. `exact` keeps every bit, for a plane that is only passed through."""

    def __init__(self, launcher: Launcher, layout: Layout, plane: Plane, ring: Ring, *, exact: bool = False) -> None:
        self._layout, self._plane, self._ring = layout, plane, ring
        self._launch = launcher.prepare(
            unpack,
            source=layout.dtype.name,
            target=ring.samples.element,
            mix=TO_OPPONENT[plane.channel] if plane.opponent else (1.0,),
            repair=layout.dtype.kind == "f" and not exact,
            linear=layout.linear and not exact,
        )

    def run(self, packed: Buffer, frames: range) -> None:
        layout, plane = self._layout, self._plane
        channels = (0, 1, 2) if plane.opponent else (plane.channel,) * 3
        self._launch(
            Grid(tiles(plane.width) + 2, tiles(plane.height) + 2, len(frames), _MARGIN),
            *(packed_rows(packed, layout, plane, channel, len(frames)) for channel in channels),
            layout.starts[channels[0]] + plane.first_row * plane.width,
            layout.starts[1],
            layout.starts[-1],
            plane.width * plane.row_step,
            plane.width,
            plane.height,
            *self._ring.at(frames.start),
        )


class Unpack(Stage):
    """The start of every chain: some planes of one of the engine's inputs."""

    def __init__(self, layout: Layout, planes: Sequence[Plane], *, source: str = FRAMES, exact: bool = False) -> None:
        self._layout, self._source, self._exact = layout, source, exact
        self.output = [Picture(plane) for plane in planes]
        super().__init__((), self.output)

    def margin(self, plane: Plane) -> int:
        return _MARGIN

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._unpackers = [
            Unpacker(launcher, self._layout, each.plane, each, exact=self._exact) for each in self.output
        ]

    def step(self, step: Step) -> None:
        if self.due(step):  # all of the batch, since the packed buffer starts with its first frame
            for unpacker in self._unpackers:
                unpacker.run(step.sources[self._source], step.frames(0))
