"""The stages of `deflicker`, which stand before motion estimation."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain.filters.controls.subsampling import luma_rows
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.rings import BORDER, PATCH, tiles
from ungrain.filters.core.stage import Read, RingStream, Stage, Step
from ungrain.filters.restoration.common import FLOATS, with_border
from ungrain.filters.restoration.flicker.correct import correct
from ungrain.filters.restoration.flicker.measure import (
    NODE_FIELDS,
    TERMS,
    compare_cells,
    fit_nodes,
    high_pass,
    thumbnail,
)
from ungrain.filters.restoration.flicker.smooth import AHEAD, BEHIND, smooth_nodes
from ungrain.lanes import LANES

_THUMBNAIL = 256  # samples at most, along the longer side
_INTERVALS = 4  # between nodes, along the longer side: finer grids mistook motion for flicker in the training clips
_NODE_ALIGN = 4 * PATCH  # a tile of the most subsampled chroma


def _black(luma: Plane) -> float:
    """Not every route knows the range, so integer YUV is always taken for limited. At worst, darker levels stay."""
    return 0.0 if luma.samples.element == "float32" else 16.0


class FlickerMeter(Stage):
    """Measures the change from each frame to the next, in the planes of one field. Luma is first."""

    skips = False  # each step uses the thumbnails of the frame before

    def __init__(self, pictures: Sequence[Picture]) -> None:
        luma, self._pictures = pictures[0], pictures
        longer = max(luma.width, luma.height)
        self._factor = 1 << max(1, ((longer - 1) // _THUMBNAIL).bit_length(), *pictures[-1].plane.shift)
        self.spacing = max(2, -(-longer // (_INTERVALS * _NODE_ALIGN))) * _NODE_ALIGN
        self.node_columns, node_rows = ((side - 1) // self.spacing + 2 for side in (luma.width, luma.height))
        width, height = (max(PATCH, side // self._factor) for side in (luma.width, luma.height))
        self.thumbnails = [RingStream(width, height, FLOATS, extra=1) for _ in pictures]
        self.high_passed = RingStream(width, height, extra=1)
        self.cells = RingStream(tiles(width), tiles(height) * (1 + 2 * len(pictures)), FLOATS)
        self.nodes = RingStream(NODE_FIELDS * LANES, node_rows * len(pictures), FLOATS)
        super().__init__(map(Read, pictures), [*self.thumbnails, self.high_passed, self.cells, self.nodes])

    def margin(self, plane: Plane) -> int:
        return self._factor * PATCH

    def _box(self, picture: Picture) -> tuple[int, int]:
        return self._factor >> picture.plane.shift[0], self._factor >> picture.plane.shift[1]

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._shrinks = [
            launcher.prepare(thumbnail, element=each.samples.element, box=self._box(each)) for each in self._pictures
        ]
        self._high_pass, self._fit = launcher.prepare(high_pass), launcher.prepare(fit_nodes)
        self._compare = launcher.prepare(compare_cells, planes=len(self._pictures))

    def run(self, frames: range, step: Step) -> None:
        width, height, planes = self.high_passed.width, self.high_passed.height, len(self._pictures)
        for launch, picture, small in zip(self._shrinks, self._pictures, self.thumbnails, strict=True):
            launch(
                Grid(tiles(width), height, len(frames), self.margin(picture.plane), self._box(picture)[1]),
                *picture.at(frames.start),
                picture.samples.scale,
                picture.samples.offset,
                picture.width,
                picture.height,
                *small.whole(frames.start),
            )
        self._high_pass(
            Grid(tiles(width) + 2, tiles(height) * PATCH + 2 * BORDER, len(frames)),
            *self.thumbnails[0].whole(frames.start),
            width,
            height,
            *self.high_passed.whole(frames.start),
        )
        if not (pairs := step.pairs(frames)):
            return
        self._compare(
            Grid(tiles(width), tiles(height), len(pairs)),
            *self.high_passed.whole(pairs.start),
            *(each.buffer for each in (self.thumbnails * 3)[:3]),
            self.thumbnails[0].whole(pairs.start)[1],
            width - PATCH,
            height - PATCH,
            *self.cells.whole(pairs.start),
        )
        self._fit(
            Grid(self.node_columns, self.nodes.height, len(pairs)),
            *self.cells.whole(pairs.start),
            tiles(width),
            tiles(height),
            planes,
            self.spacing / (self._factor * PATCH),
            _black(self._pictures[0].plane),
            *self.nodes.whole(pairs.start),
        )


class Deflicker(Stage):
    """`output` is the planes of one field without their flicker. Their samples have `bits`."""

    def __init__(self, pictures: Sequence[Picture], bits: int) -> None:
        self._pictures, self._largest = pictures, 2.0**bits - 1
        self.meter = FlickerMeter(pictures)
        self.corrections = RingStream(TERMS * LANES, self.meter.nodes.height, FLOATS)
        self.output = [Picture(each.plane) for each in pictures]
        reads = [*map(Read, pictures), Read(self.meter.nodes, BEHIND, AHEAD)]
        super().__init__(reads, [self.corrections, *self.output])

    def margin(self, plane: Plane) -> int:
        return 4 * BORDER  # as for any grid that fills a border by mirroring

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._smooth = launcher.prepare(smooth_nodes)
        self._corrects = [
            launcher.prepare(correct, element=each.samples.element, chroma=each.plane.chroma) for each in self._pictures
        ]

    def run(self, frames: range, step: Step) -> None:
        first, luma = frames.start, self._pictures[0]
        self._smooth(
            Grid(1, self.corrections.height, len(frames)),
            *self.meter.nodes.whole(first),
            self.meter.node_columns,
            self.corrections.height,
            step.clip.start + 1 - first,
            step.clip.stop - first,
            *self.corrections.whole(first),
        )
        for at, (launch, picture) in enumerate(zip(self._corrects, self._pictures, strict=True)):
            launch(
                with_border(picture, frames, self.margin(picture.plane)),
                *picture.at(first),
                *luma_rows(luma, first, picture.plane),
                picture.samples.scale,
                picture.samples.offset,
                self._largest,
                _black(luma.plane),
                picture.width,
                picture.height,
                *picture.plane.shift,
                *self.corrections.whole(first),
                self.meter.spacing,
                at,
                len(self._pictures),
                *self.output[at].at(first),
            )
