"""The stages that remove scratches. Each takes the planes of one field, of which luma is first."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.rings import BORDER, tiles
from ungrain.filters.core.stage import Read, RingStream, Stage, Step
from ungrain.filters.restoration import scratch_kernels as kernels
from ungrain.filters.restoration.common import FLOATS, WORDS, ShotTable, size_of, with_border

_STRIP = 64  # rows at most that a unit sums, so that a band of rows fits any device


class LineFinder(Stage):
    def __init__(self, luma: Picture, analysis: Analysis) -> None:
        self._luma, self._motion = luma.bytes, analysis.motion
        self.reach = max(3, 2 * size_of(luma))  # columns from a scratch's middle to clean ones, at most
        self._strips = RingStream(luma.width, kernels.BANDS * -(-luma.height // (kernels.BANDS * _STRIP)), FLOATS)
        self.bands = RingStream(luma.width, kernels.BANDS, FLOATS)
        self.lines = RingStream(luma.width, kernels.LINE_FIELDS, FLOATS)
        super().__init__([Read(self._luma), Read(self._motion.field)], [self._strips, self.bands, self.lines])

    def margin(self, plane: Plane) -> int:
        return _STRIP

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._means = [launcher.prepare(kernels.column_means, element=each) for each in ("uint8", "float32")]
        self._find = launcher.prepare(kernels.find_lines)

    def run(self, frames: range, step: Step) -> None:
        first, luma, strips, field = frames.start, self._luma, self._strips, self._motion.field
        # A strip's rows are a whole number in the grid, and fall behind the picture's by under a row a strip.
        grid = Grid(tiles(luma.width), strips.height, len(frames), strips.height, luma.height // strips.height or 1)
        self._means[0](grid, *luma.at(first), luma.height, strips.height, *strips.whole(first))
        grid = grid._replace(rows=kernels.BANDS)
        self._means[1](grid, *strips.whole(first), strips.height, kernels.BANDS, *self.bands.whole(first))
        self._find(
            grid._replace(rows=1),
            *self.bands.whole(first),
            luma.width,
            self.reach,
            *field.whole(2 * first),
            field.width,
            field.height,
            self._motion.level,
            *self.lines.whole(first),
        )


class ScratchRemover(Stage):
    def __init__(self, pictures: Sequence[Picture], analysis: Analysis, bits: int, boldness: float) -> None:
        self._pictures, self._largest, radius = pictures, 2.0**bits - 1, kernels.TRACK_RADIUS
        self.finder, self._shots = LineFinder(pictures[0], analysis), ShotTable(analysis.scenes, radius, boldness)
        self.spans = RingStream(pictures[0].width, 1, WORDS)
        self.output = [Picture(each.plane, each.samples) for each in pictures]
        reads = [*map(Read, pictures), Read(self.finder.lines, radius, radius), self._shots.read]
        super().__init__(reads, [self.spans, *self.output])

    def margin(self, plane: Plane) -> int:
        return 4 * BORDER  # the grid starts a border above the picture, and a tile measures the rows around it

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._shots.prepare(launcher.backend, batch)
        self._judge = launcher.prepare(kernels.judge_lines)
        self._remove = launcher.prepare(kernels.remove_scratches, element=self._pictures[0].samples.element)

    def run(self, frames: range, step: Step) -> None:
        first, width = frames.start, self.spans.width
        self._judge(
            Grid(tiles(width), 1, len(frames)),
            *self.finder.lines.whole(first),
            width,
            self.finder.reach,
            self._shots.upload(frames),
            *self.spans.whole(first),
        )
        for picture, output in zip(self._pictures, self.output, strict=True):
            self._remove(
                with_border(picture, frames, self.margin(picture.plane)),
                *picture.at(first),
                picture.samples.scale,
                self._largest,
                picture.width,
                picture.height,
                picture.plane.shift[0],
                *self.spans.whole(first),
                *output.at(first),
            )
