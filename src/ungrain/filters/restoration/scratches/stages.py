"""The stages that remove scratches. Each takes the planes of one field, of which luma is first."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.rings import BORDER, tiles
from ungrain.filters.core.stage import Read, RingStream, Stage, Step
from ungrain.filters.restoration.common import FLOATS, WORDS, size_of, with_border
from ungrain.filters.restoration.scratches.judge import TRACK_RADIUS, judge_lines
from ungrain.filters.restoration.scratches.lines import LINE_FIELDS, STRIPS, column_means, find_lines
from ungrain.filters.restoration.scratches.repair import ROWS_AROUND, remove_scratches
from ungrain.filters.restoration.shots import ShotTable


class LineFinder(Stage):
    def __init__(self, luma: Picture, analysis: Analysis) -> None:
        self._luma, self._motion = luma.bytes, analysis.motion
        self.reach = max(3, 2 * size_of(luma))  # columns from a scratch's middle to clean ones, at most
        self.strips, self.lines = (RingStream(luma.width, rows, FLOATS) for rows in (STRIPS, LINE_FIELDS))
        super().__init__([Read(self._luma), Read(self._motion.field)], [self.strips, self.lines])

    def margin(self, plane: Plane) -> int:
        return STRIPS + plane.height // STRIPS  # a strip's rows are a whole number in the grid, and so fall behind

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._means, self._find = launcher.prepare(column_means), launcher.prepare(find_lines)

    def run(self, frames: range, step: Step) -> None:
        first, luma, strips, field = frames.start, self._luma, self.strips, self._motion.field
        grid = Grid(tiles(luma.width), STRIPS, len(frames), STRIPS, max(luma.height // STRIPS, 1))
        self._means(grid, *luma.at(first), luma.height, *strips.whole(first))
        self._find(
            grid._replace(rows=1),
            *strips.whole(first),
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
        self._pictures, self._largest, radius = pictures, 2.0**bits - 1, TRACK_RADIUS
        self.finder, self._shots = LineFinder(pictures[0], analysis), ShotTable(analysis.scenes, radius)
        self._boldness = boldness
        self.spans = RingStream(pictures[0].width, 1, WORDS)
        self.output = [Picture(each.plane, each.samples) for each in pictures]
        reads = [*map(Read, pictures), Read(self.finder.lines, radius, radius), self._shots.read]
        super().__init__(reads, [self.spans, *self.output])

    def margin(self, plane: Plane) -> int:
        return 4 * BORDER + ROWS_AROUND  # as for any grid that fills a border by mirroring

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._shots.prepare(launcher.backend, batch)
        self._judge = launcher.prepare(judge_lines)
        self._remove = launcher.prepare(remove_scratches, element=self._pictures[0].samples.element)

    def run(self, frames: range, step: Step) -> None:
        first, width = frames.start, self.spans.width
        self._judge(
            Grid(tiles(width), 1, len(frames)),
            *self.finder.lines.whole(first),
            width,
            self.finder.reach,
            self._boldness,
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
