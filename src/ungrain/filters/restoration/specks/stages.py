"""The stages that remove specks and hairs. Each takes the planes of one field, of which luma is first."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.controls.subsampling import luma_rows
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import BYTES, Plane
from ungrain.filters.core.readback import Readback
from ungrain.filters.core.rings import BORDER, PATCH, tiles
from ungrain.filters.core.stage import HostStream, Read, RingStream, Stage, Step
from ungrain.filters.restoration.common import WORDS, size_of, with_border
from ungrain.filters.restoration.scratches.stages import ScratchRemover
from ungrain.filters.restoration.shots import ShotTable
from ungrain.filters.restoration.specks.classifier import classifier_weights, classify_spikes
from ungrain.filters.restoration.specks.features import FEATURE_ROWS, RAY, describe_spikes
from ungrain.filters.restoration.specks.repair import count_marks, fill_specks, mark_specks
from ungrain.filters.restoration.specks.spikes import MAX_DY, RADIUS, find_spikes, join_spikes


class SpikeFinder(Stage):
    def __init__(self, luma: Picture, analysis: Analysis) -> None:
        self.luma, self.size, self._motion = luma.bytes, size_of(luma), analysis.motion
        self._shots = ShotTable(analysis.scenes, RADIUS)
        self.columns, self.rows = tiles(luma.width), tiles(luma.height)
        self.references = RingStream(self.columns, self.rows, WORDS, slots_a_frame=2)
        self.spikes = RingStream(self.columns, self.rows, WORDS, slots_a_frame=2)
        self.blobs = RingStream(self.columns, self.rows, WORDS)
        reads = [Read(self.luma, RADIUS, RADIUS), Read(self._motion.field, RADIUS - 1, RADIUS), self._shots.read]
        super().__init__(reads, [self.references, self.spikes, self.blobs])

    def margin(self, plane: Plane) -> int:
        return MAX_DY + BORDER

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._shots.prepare(launcher.backend, batch)
        self._find, self._join = launcher.prepare(find_spikes), launcher.prepare(join_spikes)

    def run(self, frames: range, step: Step) -> None:
        first, spikes = frames.start, self.spikes.whole(2 * frames.start)
        self._find(
            Grid(self.columns, self.rows, len(frames), self.margin(self.luma.plane)),
            *self.luma.at(first),
            self.rows,
            self.size,
            *self._motion.field.whole(2 * first),
            self._motion.level,
            self._shots.upload(frames),
            *self.references.whole(2 * first),
            *spikes,
        )
        grid = Grid(tiles(self.columns), self.rows, len(frames))
        self._join(grid, *spikes, self.columns, self.rows, *self.blobs.whole(first))


class SpikeDescriber(Stage):
    def __init__(self, luma: Picture, analysis: Analysis) -> None:
        self.finder = finder = SpikeFinder(luma, analysis)
        self._shots, self.features = (
            ShotTable(analysis.scenes, RADIUS),
            RingStream(finder.columns * PATCH, finder.rows * FEATURE_ROWS),
        )
        reads = [Read(each, RADIUS, RADIUS) for each in (finder.luma, finder.spikes)]
        super().__init__([*reads, Read(finder.references), Read(finder.blobs), self._shots.read], [self.features])

    def margin(self, plane: Plane) -> int:
        return MAX_DY + RAY * self.finder.size + 4 * BORDER

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._shots.prepare(launcher.backend, batch)
        self._describe = launcher.prepare(describe_spikes)

    def run(self, frames: range, step: Step) -> None:
        first, finder = frames.start, self.finder
        self._describe(
            Grid(finder.columns, finder.rows, len(frames), self.margin(finder.luma.plane)),
            *finder.luma.at(first),
            finder.rows,
            finder.size,
            self._shots.upload(frames),
            *finder.references.whole(2 * first),
            *finder.spikes.whole(2 * first),
            *finder.blobs.whole(first),
            *self.features.whole(first),
        )


class SpeckRemover(Stage):
    """`marks` is a picture of what was replaced in luma, here or as a scratch."""

    def __init__(self, scratched: ScratchRemover, analysis: Analysis, boldness: float) -> None:
        self._pictures, self._spans, luma = scratched.output, scratched.spans, scratched.output[0]
        self.describer, self._shots = SpikeDescriber(luma, analysis), ShotTable(analysis.scenes, RADIUS)
        self._boldness = boldness
        self.finder = finder = self.describer.finder
        self._chroma = self._pictures[:2][-1].bytes  # U, or red less blue, or else luma
        self.verdicts, self.weights = (RingStream(finder.columns, finder.rows, WORDS) for _ in range(2))
        self.marks, self.output = (
            Picture(luma.plane, BYTES),
            [Picture(each.plane, each.samples) for each in self._pictures],
        )
        around = (*self._pictures, finder.luma, self._chroma, finder.blobs)
        at_once = (finder.references, finder.spikes, self.describer.features, self._spans)
        super().__init__(
            [*(Read(each, RADIUS, RADIUS) for each in around), *map(Read, at_once), self._shots.read],
            [self.verdicts, self.weights, self.marks, *self.output],
        )

    def margin(self, plane: Plane) -> int:
        return (MAX_DY >> plane.shift[1]) + 4 * BORDER

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._shots.prepare(launcher.backend, batch)
        self._classifier = launcher.backend.to_device(classifier_weights())
        self._classify, self._mark = launcher.prepare(classify_spikes), launcher.prepare(mark_specks)
        self._fill = launcher.prepare(fill_specks, element=self._pictures[0].samples.element)

    def run(self, frames: range, step: Step) -> None:
        first, finder, shots = frames.start, self.finder, self._shots.upload(frames)
        luma, chroma, references = finder.luma, self._chroma.plane, finder.references.whole(2 * first)
        grid = Grid(finder.columns, finder.rows, len(frames), self.margin(luma.plane))
        self._classify(
            grid._replace(margin=self.margin(chroma), row_height=PATCH >> chroma.shift[1]),
            finder.rows,
            finder.size,
            self._boldness,
            shots,
            *finder.blobs.whole(first),
            *self.describer.features.whole(first),
            self._classifier,
            *self._chroma.at(first),
            *chroma.shift,
            chroma.chroma * (1 if chroma.opponent else -1),
            *references,
            *finder.spikes.whole(2 * first),
            *self.verdicts.whole(first),
        )
        self._mark(
            grid,
            *luma.at(first),
            luma.width,
            luma.height,
            shots,
            *references,
            *self.verdicts.whole(first),
            *self._spans.whole(first),
            *self.marks.at(first),
            *self.weights.whole(first),
        )
        for picture, output in zip(self._pictures, self.output, strict=True):
            self._fill(
                with_border(picture, frames, self.margin(picture.plane)),
                *picture.at(first),
                picture.width,
                picture.height,
                *picture.plane.shift,
                (RAY * finder.size) >> picture.plane.shift[1],
                shots,
                *references,
                *luma_rows(self.marks, first, picture.plane),
                *self.weights.whole(first),
                *output.at(first),
            )


class MarkCounter(Stage):
    """`output` has the number of marked samples in each frame."""

    late = True

    def __init__(self, marks: Sequence[Picture]) -> None:
        self._marks, self.output = marks, HostStream[int]()
        super().__init__(map(Read, marks), [self.output])

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._count = launcher.prepare(count_marks)
        self._totals: Readback[range] = Readback(launcher.backend, batch * 4)

    def reset(self, cuts: Container[int]) -> None:
        self._totals.discard()

    def step(self, step: Step) -> None:
        for frames, data in self._totals.receive():
            self.output.items.update(zip(frames, data.view(np.int32).tolist(), strict=True))
        super().step(step)

    def run(self, frames: range, step: Step) -> None:
        totals = self._totals.buffer
        totals.backend.zero(totals)
        for marks in self._marks:
            self._count(Grid(1, tiles(marks.height), len(frames)), *marks.at(frames.start), tiles(marks.width), totals)
        self._totals.send(frames, len(frames) * 4)
