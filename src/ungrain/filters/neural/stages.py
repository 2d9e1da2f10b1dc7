"""The stages that give a network its inputs, and that refine the collaborative filter's estimate with its answer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.noise_model import MODEL_FLOATS, overall_sigma, spectral_shape
from ungrain.filters.analysis.tracks import (
    GRID_BYTES,
    SEARCH_MARGIN,
    Matching,
    PatchGrid,
    Tracker,
    grid_table,
    group_bytes,
)
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.rings import BORDER, PATCH, Rows, tiles
from ungrain.filters.core.stage import Read, Stage, Step, widened
from ungrain.filters.neural import inputs, tensors, unet
from ungrain.filters.neural.alignment import TABLE_WORDS, refine_motion, smooth_motion, table_row
from ungrain.filters.neural.bands import Band, bands_of
from ungrain.filters.neural.correction import add_correction
from ungrain.filters.neural.lines import LineSums
from ungrain.filters.neural.temporal import TemporalFilter
from ungrain.filters.neural.weights import Weights
from ungrain.lanes import LANES
from ungrain.runtime import Accelerator, Backend, Buffer

# A second refinement does as well as the alternatives, for less.
_MATCHING = Matching(window=8, alternatives=False, refinements=2, penalty=5)
_THOROUGH_MATCHING = _MATCHING._replace(alternatives=True, refinements=3)  # up to 0.03 dB better
_MOST_RUNS = 4  # of the network in a batch, set by hand: a batch is made long in order to spread the launches' cost
# Below this sigma the correction fades out, since the network takes some of a clean still's finest texture for noise.
# Set by hand, on generated stills, to keep those above 45 dB.
_FAINT_SIGMA = 1.7


class NetworkInputs(Stage):
    """Fills `tensor` for a few frames, or one band, of one field at a time, and has `consume` use it."""

    def __init__(
        self,
        noisy: Sequence[Picture],
        estimates: Sequence[Picture],
        analysis: Analysis,
        radius: int = tensors.RADIUS,
        writes: Sequence[Picture] = (),
        thorough: bool = False,
    ) -> None:
        self._matching = _THOROUGH_MATCHING if thorough else _MATCHING
        self._noisy, self._estimates, self._analysis, self._radius = noisy, estimates, analysis, radius
        luma = noisy[0].plane
        self._fields, self.size = luma.row_step, (tensors.half_size(luma.width), tensors.half_size(luma.height))
        pictures = (*noisy, *estimates, *(each.bytes for each in estimates[: self._fields]))
        reads = [Read(each, radius, radius) for each in pictures]
        super().__init__([*reads, *analysis.tracking(radius, radius), Read(analysis.noise)], writes)

    def margin(self, plane: Plane) -> int:
        return (self._analysis.motion.max_dy + inputs.MARGIN) >> plane.shift[1]

    def pictures_at_once(self, backend: Backend, batch: int) -> int:
        return 1

    def cut(self, backend: Backend) -> list[Band]:
        return [Band(range(self.size[1]), range(self.size[1]))]

    def tensor_size(self, backend: Backend, batch: int) -> tuple[int, int, int]:
        """The width, height and count of the pictures in `tensor`."""
        return self.size[0], len(self.cut(backend)[0].rows), self.pictures_at_once(backend, batch)

    def buffer_bytes(self, backend: Backend, batch: int) -> int:
        return 2 * group_bytes(self._noisy[0].plane, batch) + unet.buffer_bytes(*self.tensor_size(backend, batch))[0]

    def prepare(self, launcher: Launcher, batch: int) -> None:
        backend, motion, lumas = launcher.backend, self._analysis.motion, self._estimates[: self._fields]
        self._backend, self.pictures, self._cut = backend, self.pictures_at_once(backend, batch), self.cut(backend)
        self._trackers = [Tracker(launcher, each.plane, motion, motion.max_dy, self._matching) for each in lumas]
        self._refine = launcher.prepare(refine_motion, element=lumas[0].samples.element)
        self._smooth = launcher.prepare(smooth_motion)
        self._gathers = [
            launcher.prepare(
                inputs.gather_inputs,
                noisy_element=noisy.samples.element,
                estimate_element=estimate.samples.element,
                shift=noisy.plane.shift,
                luma=not noisy.plane.chroma,
                gray=len(self._noisy) == self._fields,
            )
            for noisy, estimate in zip(self._noisy, self._estimates, strict=True)
        ]
        self._grids, self._table = backend.buffer(batch * GRID_BYTES), backend.buffer(batch * TABLE_WORDS * 4)
        self._models = backend.buffer(batch * len(self._noisy) * (MODEL_FLOATS + tensors.SHAPES) * 4)
        self._lines = [LineSums(launcher, *pair, batch) for pair in zip(self._noisy, self._estimates, strict=True)]
        self._groups, self._refined = (backend.buffer(group_bytes(lumas[0].plane, batch)) for _ in range(2))
        self._vectors = self._groups  # the tracks have served by then
        self.tensor = backend.buffer(unet.buffer_bytes(*self.tensor_size(backend, batch))[0])

    def run(self, frames: range, step: Step) -> None:
        scenes, grids, table = self._analysis.scenes, [], []
        for frame in frames:
            shot = scenes.shot(frame, widened(range(frame, frame + 1), self._radius))
            members, row = table_row(tuple(each - frame for each in scenes.distinct(frame, shot)))
            grids.append(PatchGrid(frame, (0, 0), [frame + each for each in members]))
            table.append(row)
        models = np.stack([self._analysis.noise.model(frame) for frame in frames])
        self._backend.upload(self._grids, grid_table(grids, frames.start))
        self._backend.upload(self._table, np.array(table, np.int32))
        described = np.concatenate([models, spectral_shape(models)], axis=None, dtype=np.float32)
        self._backend.upload(self._models, described)
        for each in self._lines:
            each.measure(frames)
        self.begin(models)
        for field in range(self._fields):
            self._align(field, frames)
            for skipped, band in itertools.product(range(0, len(frames), self.pictures), self._cut):
                some = frames[skipped : skipped + self.pictures]
                for place in range(field, len(self._noisy), self._fields):
                    self._gather(place, frames, some, band.rows)
                self.consume(field, frames, some, band)

    def begin(self, models: NDArray[np.float32]) -> None:
        """Hears the noise models of a batch, before any of it is consumed."""

    def consume(self, field: int, batch: range, frames: range, band: Band) -> None:
        """Use the pictures in `tensor`, which are this band of these frames of the batch."""
        raise NotImplementedError

    def _align(self, field: int, frames: range) -> None:
        luma, tracker = self._estimates[field], self._trackers[field]
        columns, rows = tiles(luma.width), tiles(luma.height)
        tracker.follow(self._grids, len(frames), luma.bytes, frames.start, self._groups)
        self._refine(
            Grid(columns, rows, len(frames), self.margin(luma.plane)),
            self._table,
            self._groups,
            tracker.launch_grid(1).columns,
            *luma.at(frames.start),
            luma.samples.scale,
            luma.width,
            luma.height,
            self._refined,
        )
        self._smooth(Grid(columns, rows, len(frames)), rows, self._refined, self._vectors)

    def _gather(self, place: int, batch: range, frames: range, band: range) -> None:
        noisy, estimate, luma = self._noisy[place], self._estimates[place], self._noisy[place % self._fields]
        margin, rows = self.margin(noisy.plane), PATCH >> noisy.plane.shift[1]
        self._gathers[place](
            Grid(
                self.size[0] // LANES,
                len(band) // inputs.ROWS,
                len(frames),
                margin,
                rows,
                top=band.start // inputs.ROWS,
            ),
            self._table,
            self._vectors,
            tiles(luma.width),
            tiles(luma.height),
            len(batch),
            frames.start - batch.start,
            self._models,
            place,
            len(self._noisy),
            self._lines[place].sums,
            *self._analysis.motion.brightness.whole(batch.start),
            *noisy.at(batch.start),
            noisy.samples.scale,
            *estimate.at(batch.start),
            estimate.samples.scale,
            estimate.samples.offset,
            noisy.width,
            noisy.height,
            _rows_of(self.tensor, band, noisy.plane, margin),
            self.pictures,
            tensors.CHANNELS[noisy.plane.channel].first,
            band.start,
        )


def _rows_of(tensor: Buffer, band: range, plane: Plane, unused_margin: int = 0) -> Rows:
    """A tensor by the plane's rows. Its rows are long, so a margin that is only for the rings is taken off."""
    line = tensor.nbytes // len(band)
    row_bytes = (line << plane.shift[1]) // 2
    return Rows(tensor, unused_margin * row_bytes - band.start * line, row_bytes, -2 * unused_margin * row_bytes)


class Refinement(NetworkInputs):
    """`output` is `estimates` with a U-Net's correction. It is blind: it finds the noise that the passes left."""

    def __init__(
        self,
        noisy: Sequence[Picture],
        estimates: Sequence[Picture],
        analysis: Analysis,
        weights: Weights,
        radius: int,
        thorough: bool,
    ) -> None:
        self._weights, self.output = weights, [Picture(each.plane, each.plane.estimates) for each in noisy]
        super().__init__(noisy, estimates, analysis, min(radius, tensors.RADIUS), self.output, thorough)

    def pictures_at_once(self, backend: Backend, batch: int) -> int:
        if self.bands:
            return 1
        share = batch // _MOST_RUNS if backend.accelerator is Accelerator.CUDA else 1
        return min(batch, max(share, unet.sensible_frames(backend, self._weights, *self.size)))

    def cut(self, backend: Backend) -> list[Band]:
        return bands_of(backend, self._weights, self.size[1], self.bands)

    def buffer_bytes(self, backend: Backend, batch: int) -> int:
        size = self.tensor_size(backend, batch)
        own = unet.buffer_bytes(*size)[1] + unet.memory_needed(backend, self._weights, *size)
        return super().buffer_bytes(backend, batch) + own

    def prepare(self, launcher: Launcher, batch: int) -> None:
        super().prepare(launcher, batch)
        size = self.tensor_size(launcher.backend, batch)
        self._unet = unet.UNet(launcher, self._weights, *size)
        self._corrections = launcher.backend.buffer(unet.buffer_bytes(*size)[1])
        self._shares = launcher.backend.buffer(batch * 4)
        self._adds = [
            launcher.prepare(
                add_correction,
                noisy_element=noisy.samples.element,
                estimate_element=estimate.samples.element,
                refined_element=refined.samples.element,
                shift=noisy.plane.shift,
                luma=not noisy.plane.chroma,
            )
            for noisy, estimate, refined in zip(self._noisy, self._estimates, self.output, strict=True)
        ]

    def begin(self, models: NDArray[np.float32]) -> None:
        sigmas = overall_sigma(models.reshape(-1, MODEL_FLOATS)).reshape(len(models), -1).max(1)
        self._backend.upload(self._shares, np.minimum(sigmas / _FAINT_SIGMA, 1, dtype=np.float32) ** 3)

    def consume(self, field: int, batch: range, frames: range, band: Band) -> None:
        self._unet.run(self.tensor, self._corrections, len(frames))
        for place in range(field, len(self._noisy), self._fields):
            noisy, estimate, refined = self._noisy[place], self._estimates[place], self.output[place]
            kept = band.kept.start, band.kept.stop
            top, bottom = (tiles(min(2 * row >> noisy.plane.shift[1], noisy.height)) for row in kept)
            self._adds[place](
                Grid(tiles(noisy.width), bottom - top, len(frames), BORDER, top=top),
                _rows_of(self._corrections, band.rows, noisy.plane),
                *self.size,
                band.rows.start,
                self.pictures,
                tensors.CORRECTIONS[noisy.plane.channel],
                self._shares,
                frames.start - batch.start,
                noisy.width,
                noisy.height,
                *noisy.at(batch.start),
                noisy.samples.scale,
                *estimate.at(batch.start),
                estimate.samples.scale,
                refined.samples.offset,
                *refined.at(batch.start),
                refined.samples.scale,
            )


def refined(
    weights: Weights,
    radius: int,
    noisy: Sequence[Picture],
    estimates: Sequence[Picture],
    analysis: Analysis,
    *,
    thorough: bool = False,
) -> Sequence[Picture]:
    """The estimates, corrected by the network and then steadied over time."""
    corrected = Refinement(noisy, estimates, analysis, weights, radius, thorough).output
    stage = TemporalFilter(noisy, corrected, analysis.scenes, radius)
    analysis.limit_tracks(
        stage, inputs.MARGIN - SEARCH_MARGIN
    )  # it keeps the noisy frames for longer than the passes do
    return stage.output
