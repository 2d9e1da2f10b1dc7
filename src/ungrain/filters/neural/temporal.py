"""A motion-adaptive temporal filter. The network sees each frame afresh, so alone it makes still areas shimmer."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from ungrain import lanes
from ungrain.filters.analysis.scenes import Scenes
from ungrain.filters.core.bands import total
from ungrain.filters.core.launcher import TILE_REGISTERS, Grid, Launcher
from ungrain.filters.core.means import MeanChange, count_change, subtract_mean
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.rings import PATCH, Frames, in_picture, locate, scale_ratio, tiles, to_stored
from ungrain.filters.core.stage import Read, Stage, Step, widened
from ungrain.lanes import Float, Int, Memory, Value
from ungrain.lanes.internal import limit_registers

# Fitted on generated clips, for PSNR and against shimmer. A neighbour's weight falls to 0 where its tile, or its
# pixel, differs by this share of the noise that was removed there.
RADIUS = 5
TILE_LIMIT, PIXEL_LIMIT = 0.23, 1.0
# The network's own shimmer does not shrink with the noise. So faint noise counts this many times more, up to a variance
# in 8-bit units.
_FAINT_GAIN, _FAINT_VARIANCE = 4.0, 16.0
# Slow motion passes for stillness between near frames, and averaging them would dim stars. So the whole move fades out
# between these differences, at the stiller end of the window: an object that comes or goes shows at only one.
_STILL, _MOVING = 0.15, 0.26
_TINY = 1e-12


@lanes.kernel
def average_over_time(
    top: Int,
    columns: Int,
    count: Int,
    spans: Memory,
    width: Int,
    height: Int,
    noisy: Memory,
    noisy_descriptor: Int,
    noisy_scale: Float,
    refined: Memory,
    refined_descriptor: Int,
    scale: Float,
    output: Memory,
    output_descriptor: Int,
    totals: Memory,
    *,
    noisy_element: str,
    element: str,
    frames_first: bool = False,
) -> None:
    """Store a tile's weighted mean over time. `spans` has each frame's first neighbour, and their count with itself."""
    limit_registers(TILE_REGISTERS)
    column, row, frame = locate(top, columns, count, frames_first=frames_first)
    x, y, words = column * PATCH, row * PATCH, spans.view("int32")
    source, clean = Frames(noisy, noisy_descriptor, noisy_element), Frames(refined, refined_descriptor, element)
    inside = in_picture(x, y, width, height)
    first, neighbours, tile = frame + words[2 * frame], words[2 * frame + 1], source.patch(source.index(frame, x, y))
    own, gain = [each.to_float() for each in clean.patch(clean.index(frame, x, y))], scale_ratio(noisy_scale, scale)
    removed = [
        lanes.where(counts, after - before.to_float() * gain, 0.0)
        for counts, after, before in zip(inside, own, tile, strict=True)
    ]
    energy = lanes.sum_across(total([each * each for each in removed]))
    energy += lanes.minimum(energy * _FAINT_GAIN, (_FAINT_VARIANCE * PATCH**2) / (scale * scale))
    per_energy, changed = 1.0 / (energy + _TINY), [each != 0.0 for each in removed]  # bars and titles stay as they were

    def compared(step: Value | int) -> tuple[list[Value], list[Value], Value]:
        other = clean.patch(clean.index(first + step, x, y))
        changes = [lanes.where(a, b.to_float() - c, 0.0) for a, b, c in zip(inside, other, own, strict=True)]
        squares = [each * each * per_energy for each in changes]
        return changes, squares, lanes.sum_across(total(squares))

    motion = lanes.minimum(compared(0)[2], compared(neighbours - 1)[2])
    fade = lanes.clamp((_MOVING**2 - motion) * (1 / (_MOVING**2 - _STILL**2)), 0.0, 1.0)
    sums, weights = ([lanes.Variable(0.0, varying=True) for _ in own] for _ in range(2))
    with lanes.when(fade > 0.0):
        for step in lanes.loop(neighbours):
            changes, squares, difference = compared(step)
            stillness = lanes.maximum(1.0 - difference * TILE_LIMIT**-2, 0.0)
            for change, square, moved, weight in zip(changes, squares, sums, weights, strict=True):
                share = stillness * lanes.clamp(lanes.fma(square, -((PATCH / PIXEL_LIMIT) ** 2), 1.0), 0.0, 1.0)
                moved.value += share * change
                weight.value += share
        for is_changed, moved, weight in zip(changed, sums, weights, strict=True):
            wanted = is_changed & (moved.value != 0.0)  # CUDA divides 0 by a slow path
            moved.value = lanes.where(wanted, lanes.where(wanted, moved.value, 1.0) / weight.value * fade, 0.0)
    moves = [each.value for each in sums]
    target = Frames(output, output_descriptor, element)
    target.store_patch(target.index(frame, x, y), [to_stored(a + b, element) for a, b in zip(own, moves, strict=True)])
    count_change(totals, frame, row, height, changed, *([each * scale for each in rows] for rows in (moves, removed)))


@lanes.kernel
def restore_mean(
    top: Int,
    columns: Int,
    count: Int,
    means: Memory,
    noisy: Memory,
    noisy_descriptor: Int,
    noisy_scale: Float,
    output: Memory,
    output_descriptor: Int,
    scale: Float,
    *,
    noisy_element: str,
    element: str,
) -> None:
    column, row, frame = locate(top, columns, count)
    source, target = Frames(noisy, noisy_descriptor, noisy_element), Frames(output, output_descriptor, element)
    subtract_mean(means, frame, column * PATCH, row * PATCH, source, noisy_scale, target, scale)


class TemporalFilter(Stage):
    """`output` is `refined`, averaged with the frames of its shot wherever they show the same."""

    def __init__(self, noisy: Sequence[Picture], refined: Sequence[Picture], scenes: Scenes, radius: int) -> None:
        self._scenes, self._radius = scenes, min(radius, RADIUS)
        self.output = [Picture(each.plane, each.samples) for each in refined]
        self._planes = list(zip(noisy, refined, self.output, strict=True))
        reads = [Read(each, self._radius, self._radius) for each in refined]
        super().__init__([*reads, *map(Read, noisy), scenes.between(self._radius, self._radius)], self.output)

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._spans = launcher.backend.buffer(batch * 2 * 4)
        self._means = [MeanChange(launcher, each.height, batch) for each in self.output]
        orders = [{"frames_first": first} for first in (launcher.on_cpu, not launcher.on_cpu)]
        self._launches = [
            [
                launcher.prepare(kernel, variants, noisy_element=noisy.samples.element, element=output.samples.element)
                for kernel, variants in ((average_over_time, orders), (restore_mean, []))
            ]
            for noisy, _, output in self._planes
        ]

    def reset(self, cuts: Container[int]) -> None:
        for each in self._means:
            each.clear()

    def run(self, frames: range, step: Step) -> None:
        shots = [self._scenes.shot(frame, widened(range(frame, frame + 1), self._radius)) for frame in frames]
        spans = [(shot.start - frame, len(shot)) for frame, shot in zip(frames, shots, strict=True)]
        self._spans.backend.upload(self._spans, np.array(spans, np.int32))
        for pictures, (average, restore), means in zip(self._planes, self._launches, self._means, strict=True):
            noisy, refined, output = ((*each.at(frames.start), each.samples.scale) for each in pictures)
            size = pictures[0].width, pictures[0].height
            grid = Grid(tiles(size[0]), tiles(size[1]), len(frames))
            average(grid, self._spans, *size, *noisy, *refined, *output[:2], means.totals)
            means.reduce(len(frames))
            restore(grid, means.means, *noisy, *output)
