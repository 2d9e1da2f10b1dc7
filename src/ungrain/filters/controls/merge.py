"""Gives back the input's own samples where a mask is black, and in frames that are to be left alone."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain._format import Layout
from ungrain.filters.controls.subsampling import LUMA_MARGIN, luma_rows, mean_beneath
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import FROM_OPPONENT, Plane
from ungrain.filters.core.rings import PATCH, Frames, locate, tiles, to_stored
from ungrain.filters.core.stage import Read, Stage, Step
from ungrain.filters.masks import black_and_white
from ungrain.filters.per_frame import PerFrame
from ungrain.lanes import Float, Int, Memory


@lanes.kernel
def merge(
    top: Int,
    columns: Int,
    count: Int,
    amount: Float,
    original: Memory,
    original_descriptor: Int,
    original_gain: Float,
    first: Memory,
    first_descriptor: Int,
    first_gain: Float,
    second: Memory,
    second_descriptor: Int,
    second_gain: Float,
    third: Memory,
    third_descriptor: Int,
    third_gain: Float,
    mask: Memory,
    mask_descriptor: Int,
    black: Float,
    white: Float,
    mask_width: Int,
    mask_height: Int,
    output: Memory,
    output_descriptor: Int,
    *,
    original_element: str,
    source_element: str,
    sources: int,
    mask_element: str | None,
    shift: tuple[int, int],
    element: str,
) -> None:
    """Move a tile of one channel from the original toward the sum of its sources, by `amount` times the mask."""
    column, row, frame = locate(top, columns, count)
    x, y = column * PATCH, row * PATCH
    inputs = [(first, first_descriptor, first_gain), (second, second_descriptor, second_gain)]
    inputs = [*inputs, (third, third_descriptor, third_gain)][:sources]
    rings = [(Frames(memory, descriptor, source_element), gain) for memory, descriptor, gain in inputs]
    patches = [(frames.patch(frames.index(frame, x, y)), gain) for frames, gain in rings]
    originals, rows = Frames(original, original_descriptor, original_element), []
    for dy, stored in enumerate(originals.patch(originals.index(frame, x, y))):
        before = stored if original_element == "float32" else stored.to_float() * original_gain
        after = patches[0][0][dy].to_float() * first_gain
        for patch, gain in patches[1:]:  # in the order of `pack`, so that a frame has the same bits without this stage
            after = lanes.fma(patch[dy].to_float(), gain, after)
        share = amount
        if mask_element:
            masks = Frames(mask, mask_descriptor, mask_element)
            level = mean_beneath(masks, frame, x, y + dy, shift, mask_width, mask_height)
            share = amount * lanes.where(level >= white, 1.0, (level - black) / (white - black))
        between = lanes.where(share >= 1.0, after, lanes.fma(share, after - before, before))
        rows.append(to_stored(lanes.where(share > 0.0, between, before), element))
    target = Frames(output, output_descriptor, element)
    target.store_patch(target.index(frame, x, y), rows)


class Merge(Stage):
    """It works in the input's own channels, since RGB's opponent planes do not turn back into the same bits.

    `originals` are those channels, unpacked exactly. `masks` has a picture for each field, in the layout `mask`.
    """

    def __init__(
        self,
        originals: Sequence[Picture],
        results: Sequence[Picture],
        changes: PerFrame[bool],
        masks: Sequence[Picture] = (),
        mask: Layout | None = None,
    ) -> None:
        self._originals, self._results, self._changes, self._masks = originals, results, changes, masks
        self._levels = black_and_white(mask) if mask else (0.0, 1.0)
        self.output = [
            Picture(original.plane, result.plane.estimates._replace(offset=0.0))
            if result.plane.opponent
            else Picture(original.plane, original.plane.estimates)
            for original, result in zip(originals, results, strict=True)
        ]
        super().__init__(map(Read, (*originals, *results, *masks)), self.output)

    def margin(self, plane: Plane) -> int:
        return LUMA_MARGIN

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._planes = []
        for original, result, output in zip(self._originals, self._results, self.output, strict=True):
            plane, sources = result.plane, [(result, result.samples.scale / output.samples.scale)]
            if plane.opponent:
                mixed = self._results[plane.first_row :: plane.row_step]
                sources = list(zip(mixed, FROM_OPPONENT[plane.channel], strict=True))
            mask = self._masks[plane.first_row] if self._masks else None
            launch = launcher.prepare(
                merge,
                original_element=original.samples.element,
                source_element=result.samples.element,
                sources=len(sources),
                mask_element=mask and mask.samples.element,
                shift=plane.shift if mask else (0, 0),
                element=output.samples.element,
            )
            self._planes.append((launch, original, (sources * 3)[:3], mask or original, output))

    def run(self, frames: range, step: Step) -> None:
        for some, changes in self._changes.runs(frames):
            for launch, original, sources, mask, output in self._planes:
                launch(
                    Grid(tiles(output.width), tiles(output.height), len(some), LUMA_MARGIN),
                    float(changes),
                    *original.at(some.start),
                    original.samples.scale / output.samples.scale,
                    *(argument for ring, gain in sources for argument in (*ring.at(some.start), gain)),
                    *luma_rows(mask, some.start, output.plane),
                    *self._levels,
                    mask.width,
                    mask.height,
                    *output.at(some.start),
                )
