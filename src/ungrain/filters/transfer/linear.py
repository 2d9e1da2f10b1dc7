"""Scene-linear floats are filtered through a curve, since the filter and its networks expect gamma-coded values.

The curve is a square root that flattens into an eighth root, so that one curve suits any exposure and no frame depends
on another. It is odd and unbounded, so negative values and highlights come back. 1 becomes 0.5, and 12 about 1.

The constants are the best of eight curves on generated clips with white at 1/16, 1 and 16.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ungrain import lanes
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import FROM_OPPONENT
from ungrain.filters.core.rings import PATCH, Frames, locate, tiles
from ungrain.filters.core.stage import Read, Stage, Step
from ungrain.lanes import Int, Memory, Value

# Under the square of the toe the curve is nearly straight, or noise around black would be stretched without limit.
TOE, SHOULDER, GAIN = 0.02, 0.3, 1.15


def _with_sign_of(value: Value, size: Value) -> Value:
    return lanes.where(value < 0.0, -size, size)


def encoded(light: Value) -> Value:
    root = lanes.sqrt(abs(light) + TOE**2) - TOE
    return _with_sign_of(light, GAIN * (lanes.sqrt(lanes.sqrt(lanes.fma(root, 1 / SHOULDER, 1.0))) - 1.0))


def decoded(value: Value) -> Value:
    size = abs(value) * (1 / GAIN)
    square = size * (size + 2.0)  # less 1, in a form that keeps the precision of shadows
    root = square * (square + 2.0) * SHOULDER
    return _with_sign_of(value, root * (root + 2 * TOE))


@lanes.kernel
def to_light(
    top: Int,
    columns: Int,
    count: Int,
    first: Memory,
    first_descriptor: Int,
    second: Memory,
    second_descriptor: Int,
    third: Memory,
    third_descriptor: Int,
    output: Memory,
    output_descriptor: Int,
    *,
    mix: tuple[float, ...],
) -> None:
    """Decode a tile of one channel, which is a `mix` of the first rings."""
    column, row, frame = locate(top, columns, count)
    inputs = [(first, first_descriptor), (second, second_descriptor), (third, third_descriptor)][: len(mix)]
    target, *sources = (Frames(*each, "float32") for each in ((output, output_descriptor), *inputs))
    place = frame, column * PATCH, row * PATCH
    rows = []
    for own, *others in zip(*(each.patch(each.index(*place)) for each in sources), strict=True):
        value = own * mix[0]
        for other, weight in zip(others, mix[1:], strict=True):
            value = lanes.fma(other, weight, value)
        rows.append(decoded(value))
    target.store_patch(target.index(*place), rows)


class ToLight(Stage):
    """Undoes the curve that `Unpack` applied. That was before it mixed RGB, so the output is in plain channels."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self._pictures = pictures
        self.output = [Picture(replace(each.plane, opponent=False)) for each in pictures]
        super().__init__(map(Read, pictures), self.output)

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._planes = []
        for picture, output in zip(self._pictures, self.output, strict=True):
            plane = picture.plane
            sources = list(self._pictures[plane.first_row :: plane.row_step]) if plane.opponent else [picture] * 3
            mix = FROM_OPPONENT[plane.channel] if plane.opponent else (1.0,)
            self._planes.append((launcher.prepare(to_light, mix=mix), sources, output))

    def run(self, frames: range, step: Step) -> None:
        for launch, sources, output in self._planes:
            launch(
                Grid(tiles(output.width), tiles(output.height), len(frames)),
                *(argument for ring in (*sources, output) for argument in ring.at(frames.start)),
            )
