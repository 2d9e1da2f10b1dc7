"""From packed frames into rings."""

from __future__ import annotations

from ungrain import lanes
from ungrain._format import Layout
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.planes import TO_OPPONENT, Plane
from ungrain.filters.core.rings import BORDER, PATCH, Frames, Ring, Rows, locate, tiles, to_stored
from ungrain.lanes import Float, Int, Memory, Value
from ungrain.runtime import Buffer

_UNUSABLE_BITS = (127 + 20) << 23  # 2**20 as a float: from there on, squared coefficients could overflow


def packed_rows(packed: Buffer, layout: Layout, plane: Plane, channel: int, frames: int) -> Rows:
    """The rows of one channel (in the plane's field) in the first `frames` packed frames of a buffer."""
    size = layout.dtype.itemsize
    origin = (layout.starts[channel] + plane.first_row * plane.width) * size
    return Rows(packed, origin, plane.width * plane.row_step * size, (frames - 1) * layout.nbytes)


def _mirrored(position: Value, length: Value) -> Value:
    inside = lanes.maximum(position, -1 - position)
    return lanes.clamp(lanes.minimum(inside, 2 * length - 1 - inside), 0, length - 1)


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
    cursor: Int,
    scale: Float,
    offset: Float,
    *,
    source: str,
    target: str,
    mix: tuple[float, ...],
    repair: bool,
) -> None:
    """Copy a tile of a plane, or of a `mix` of three, into a ring, mirroring the picture to fill the border.

    Bytes made from another type are scaled and offset. With `repair`, a float that is not a usable number takes
    the value above it, or failing that below it, so that it cannot spread.
    """
    column, row, frame = locate(top, columns, count)
    x, y = column * PATCH - BORDER, row * PATCH - BORDER
    frames = Frames(ring, cursor, target)
    sources = [memory.view(source) for memory in (first, second, third)[: len(mix)]]
    starts = [start + frame * frame_step + _mirrored(y + down, height) * row_step for down in range(PATCH)]

    def store(channels: list[list[Value]]) -> None:
        if repair:
            channels = [_repaired(each) for each in channels]
        rows = channels[0]
        if len(mix) > 1:
            rows = [
                lanes.fma(r.to_float(), mix[0], lanes.fma(g.to_float(), mix[1], b.to_float() * mix[2]))
                for r, g, b in zip(*channels, strict=True)
            ]
        if target == "uint8" and (source != target or len(mix) > 1):
            rows = [to_stored(lanes.fma(each.to_float(), scale, offset), target) for each in rows]
        frames.store_patch(frames.index(frame, x, y), rows)

    inside = (x >= 0) & (x + PATCH <= width)
    with lanes.when(inside):
        store([[each.row(at + x + channel_step * n) for at in starts] for n, each in enumerate(sources)])
    with lanes.when(~inside):
        across = _mirrored(x + lanes.lane(), width)
        store([[each[at + across + channel_step * n] for at in starts] for n, each in enumerate(sources)])


def _repaired(rows: list[Value]) -> list[Value]:
    def usable(value: Value) -> Value:
        # On the bits, because shader compilers may assume that no float is NaN.
        return value.bits() & 0x7FFFFFFF < _UNUSABLE_BITS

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
        )

    def run(self, packed: Buffer, frames: range) -> None:
        layout, plane = self._layout, self._plane
        channels = (0, 1, 2) if plane.opponent else (plane.channel,) * 3
        self._launch(
            Grid(tiles(plane.width) + 2, tiles(plane.height) + 2, len(frames), margin=4 * BORDER),
            *(packed_rows(packed, layout, plane, channel, len(frames)) for channel in channels),
            layout.starts[channels[0]] + plane.first_row * plane.width,
            layout.starts[1],
            layout.starts[-1],
            plane.width * plane.row_step,
            plane.width,
            plane.height,
            *self._ring.at(frames.start),
            plane.samples.scale,
            plane.samples.offset,
        )
