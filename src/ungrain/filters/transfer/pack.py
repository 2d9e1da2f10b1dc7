"""From rings back into packed frames, at the output's depth."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain._format import FLOAT_BITS, Layout
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import FROM_OPPONENT, Plane
from ungrain.filters.core.rings import PATCH, Frames, Ring, locate, tiles
from ungrain.filters.core.stage import Read, Stage, Step
from ungrain.filters.transfer.unpack import packed_rows
from ungrain.lanes import Float, Int, Memory, Value
from ungrain.runtime import Buffer


def _dither(x: Value, y: Value, seed: Value) -> Value:
    """Uniform noise just inside -0.5 to 0.5, so that a value which needs no rounding never moves."""
    mixed = (x + (y << 14)) * 0x2545F491 + seed * 0x3C6EF35F
    for multiplier in (0x2C1B3C6D, 0x297A2D39):
        mixed = (mixed ^ ((mixed >> 15) & 0x1FFFF)) * multiplier
    return (mixed >> 24).to_float() * (1 / 260) + 0.5 / 260


@lanes.kernel
def pack(
    top: Int,
    columns: Int,
    count: Int,
    first: Memory,
    first_descriptor: Int,
    first_gain: Float,
    second: Memory,
    second_descriptor: Int,
    second_gain: Float,
    third: Memory,
    third_descriptor: Int,
    third_gain: Float,
    offset: Float,
    largest: Float,
    seed: Int,
    packed: Memory,
    start: Int,
    frame_step: Int,
    row_step: Int,
    width: Int,
    height: Int,
    *,
    source: str,
    sources: int,
    target: str,
    copy: bool,
    dither: bool,
    aligned: bool,
) -> None:
    """Write a tile of one channel: a `copy` of the first ring, or an offset plus the rings times their gains."""
    column, row, frame = locate(top, columns, count)
    x, y = column * PATCH, row * PATCH
    inputs = [
        (first, first_descriptor, first_gain),
        (second, second_descriptor, second_gain),
        (third, third_descriptor, third_gain),
    ]
    rings = [(Frames(memory, descriptor, source), gain) for memory, descriptor, gain in inputs[:sources]]
    patches = [(frames.patch(frames.index(frame, x, y)), gain) for frames, gain in rings]
    output = packed.view(target)
    for dy in range(PATCH):
        value = patches[0][0][dy]
        if not copy:
            value = offset
            for patch, gain in patches:
                value = lanes.fma(patch[dy].to_float(), gain, value)
            if dither:
                value += _dither(x + lanes.lane(), y + dy, seed + frame * 8)
            if target != "float32":
                value = lanes.clamp(value, 0.0, largest).round()
        at = start + frame * frame_step + (y + dy) * row_step + x
        with lanes.when(y + dy < height):
            if aligned:
                output.store_row(at, value)
            else:
                output.store(at + lanes.lane(), value, x + lanes.lane() < width)


def _depth_change(source: Layout, target: Layout, plane: Plane) -> tuple[float, float]:
    """The gain and offset from input samples to output samples."""
    if source.bits == target.bits:
        return 1.0, 0.0
    centred = plane.chroma and source.color == "yuv"
    middle = 2.0 ** (target.bits - 1) * centred
    if source.bits == FLOAT_BITS:
        return 2.0**target.bits - 1, middle
    if not (source.full_range or source.color == "rgb" or plane.alpha):
        return 2.0 ** (target.bits - source.bits), 0.0
    gain = (2**target.bits - 1) / (2**source.bits - 1)
    return gain, middle - gain * 2 ** (source.bits - 1) * centred


class Packer:
    """Writes one plane's channel from its ring, or for RGB from the three opponent planes' rings."""

    def __init__(
        self, launcher: Launcher, source: Layout, target: Layout, plane: Plane, rings: Sequence[Ring], *, dither: bool
    ) -> None:
        gain, self._offset = _depth_change(source, target, plane)
        weights = FROM_OPPONENT[plane.channel] if plane.opponent else (1.0,)
        self._inputs = [
            (ring, weight * gain * ring.samples.scale / plane.samples.scale)
            for ring, weight in zip(rings, weights, strict=True)
        ]
        self._target, self._plane = target, plane
        element = rings[0].samples.element
        copy = element == target.dtype.name and self._inputs == [(rings[0], 1.0)] and rings[0].samples == plane.samples
        self._launch = launcher.prepare(
            pack,
            source=element,
            sources=len(rings),
            target=target.dtype.name,
            copy=copy,
            dither=dither and not copy and target.bits != FLOAT_BITS and not plane.alpha,
            aligned=all(columns % PATCH == 0 for _, columns in target.shapes),
        )

    def run(self, packed: Buffer, frames: range) -> None:
        layout, plane = self._target, self._plane
        self._launch(
            Grid(tiles(plane.width), tiles(plane.height), len(frames)),
            *(each for ring, gain in (self._inputs * 3)[:3] for each in (*ring.at(frames.start), gain)),
            self._offset,
            2.0**layout.bits - 1,
            _wrapped(frames.start * 8 + plane.channel * 2 + plane.first_row),
            packed_rows(packed, layout, plane, plane.channel, len(frames)),
            layout.starts[plane.channel] + plane.first_row * plane.width,
            layout.starts[-1],
            plane.width * plane.row_step,
            plane.width,
            plane.height,
        )


class Pack(Stage):
    """The end of a chain that returns frames. It takes a picture for each plane of the `source` layout."""

    def __init__(self, pictures: Sequence[Picture], source: Layout, target: Layout, *, dither: bool = False) -> None:
        self._pictures, self._source, self.target, self._dither = pictures, source, target, dither
        super().__init__(map(Read, pictures), ())

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._packers = []
        for picture in self._pictures:
            plane = picture.plane
            mixed = [each for each in self._pictures if each.plane.opponent and each.plane.first_row == plane.first_row]
            rings = mixed if plane.opponent else [picture]
            self._packers.append(Packer(launcher, self._source, self.target, plane, rings, dither=self._dither))

    def run(self, frames: range, step: Step) -> None:
        assert step.target
        for packer in self._packers:
            packer.run(step.target, frames)


def _wrapped(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31
