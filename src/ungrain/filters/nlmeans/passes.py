"""Launches NL-means: stretch each frame onto a canvas, make its guide, follow its tiles, and blend."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.motion import BRIGHTNESS_LEVEL
from ungrain.filters.analysis.noise_model import CURVE_START, overall_sigma
from ungrain.filters.analysis.tracks import JOB_BYTES, MEMBERS, Job, Matching, Tracker, job_table
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.rings import PATCH, Ring, tiles
from ungrain.filters.core.schedule import Step, overlap, widened
from ungrain.filters.nlmeans import blend
from ungrain.filters.nlmeans.blend import Weights
from ungrain.filters.nlmeans.canvas import MAX_STRIPS, PaddedPlane
from ungrain.filters.nlmeans.settings import Settings
from ungrain.filters.prefilters import Bilateral, Pilot
from ungrain.runtime import Buffer

_MATCHING = Matching(window=16, alternatives=True, refinements=1, penalty=5)
_MIN_DEVIATION = 1e-3  # keeps the kernel's slopes finite


class Inputs(NamedTuple):
    """The pipeline's planes, and a ring for each that holds it until the analysis has caught up."""

    planes: list[Plane]
    noisy: list[Ring]
    references: dict[int, Ring]  # by the plane's place; empty if there is no reference clip
    analysis: Analysis | None  # None if neither cuts nor noise are needed
    batch: int


class Tracks(NamedTuple):
    """What a tracked blend reads besides the pictures."""

    groups: Buffer
    columns: int
    drift: int
    brightness: Ring


def frame_table(deviations: NDArray[np.float32], distances: Sequence[Sequence[int]]) -> NDArray[np.float32]:
    """The kernel's table, from a row of deviations (one, or one a knot) and a list of distances for each frame."""
    table = np.zeros((len(distances), blend.ROW), np.float32)
    table[:, : blend.KNOTS] = np.maximum(deviations, _MIN_DEVIATION)
    for row, each in zip(table, distances, strict=True):
        row[blend.COUNT], row[blend.PLACE] = len(each), each.index(0)
        row[blend.DISTANCES : blend.DISTANCES + len(each)] = each
    return table


class Blender:
    """Runs the kernel on one plane's canvases, into `output`."""

    def __init__(
        self,
        launcher: Launcher,
        plane: Plane,
        noisy: PaddedPlane,
        guide: PaddedPlane,
        output: Ring,
        patch: int,
        search: int,
        tracks: Tracks | None = None,
    ) -> None:
        self._backend, self._plane, self._noisy, self._guide = launcher.backend, plane, noisy, guide
        self._output, self._search, self._tracks = output, search, tracks
        self._strips = 1 if tracks else MAX_STRIPS
        self._table = launcher.backend.buffer(output.slots * blend.ROW * 4)
        self._blend = launcher.prepare(
            blend.blend,
            [{}],  # tuned among the group sizes
            patch=patch,
            strips=self._strips,
            guided=guide is not noisy,
            tracked=tracks is not None,
            element=output.samples.element,
        )

    def run(self, frames: range, table: NDArray[np.float32], weights: Weights) -> None:
        plane, tracks, margin = self._plane, self._tracks, self._noisy.margin
        self._backend.upload(self._table, table)
        followed = (self._table, 0, self._table, 0)  # never read
        if tracks:
            followed = (tracks.groups, tracks.columns, *tracks.brightness.whole(frames.start))
        columns = -(-tiles(plane.width) // self._strips)
        self._blend(
            Grid(columns, tiles(plane.height), len(frames), margin + (tracks.drift if tracks else 0)),
            self._table,
            self._noisy.at(frames.start)[0],
            *self._guide.at(frames.start),
            margin,
            plane.width,
            plane.height,
            self._search,
            *weights,
            *self._output.at(frames.start),
            1 / self._output.samples.scale,
            *followed,
            *plane.shift,
        )


class _Follower:
    """Follows each tile of one plane back and forth from its frame."""

    def __init__(self, launcher: Launcher, analysis: Analysis, place: int, drift: int) -> None:
        self._backend, self._pictures = launcher.backend, analysis.bytes[place]
        self._tracker = Tracker(launcher, analysis.planes[place], analysis.motion, drift, _MATCHING)
        self._jobs = launcher.backend.buffer(2 * analysis.batch * JOB_BYTES)
        groups = launcher.backend.buffer(2 * analysis.batch * self._tracker.groups_a_job * MEMBERS * 4)
        self.tracks = Tracks(groups, self._tracker.grid(1).columns, drift, analysis.motion.pyramid[BRIGHTNESS_LEVEL])

    def run(self, frames: range, distances: list[list[int]]) -> None:
        jobs = [
            Job(frame, (0, 0), [frame + each for each in nearby if each * direction >= 0])
            for frame, nearby in zip(frames, distances, strict=True)
            for direction in (-1, 1)
        ]
        self._backend.upload(self._jobs, job_table(jobs, frames.start))
        self._tracker.follow(self._jobs, len(jobs), self._pictures, frames.start, self.tracks.groups)


class _PlaneFilter:
    """`strength` is FFmpeg's for the classic filter and a factor on the noise for the tracked one."""

    def __init__(
        self, launcher: Launcher, inputs: Inputs, place: int, settings: Settings, strength: float | None
    ) -> None:
        plane, analysis, prefilter = inputs.planes[place], inputs.analysis, settings.prefilter
        self._analysis, self._place, self._settings, self._strength = analysis, place, settings, strength
        self._noise_gain = plane.noise_gain
        self._literal = strength is not None and not settings.tracked
        self.weights = Weights(1.0) if self._literal else settings.weights
        radii = first_radii = (settings.patch_radius, settings.search_radius)
        if isinstance(prefilter, Bilateral):
            first_radii = (0, math.ceil(2 * prefilter.spatial))
        # A track ends inside the picture, but a tile that hangs over the edge may do so again from there.
        reach = max(sum(radii) + PATCH * settings.tracked, sum(first_radii))
        slots = 2 * settings.temporal_radius + inputs.batch

        def new_ring() -> Ring:
            return Ring(launcher.backend, plane.width, plane.height, inputs.batch, plane.estimates)

        self.estimates = new_ring()
        noisy = self._noisy = PaddedPlane(launcher, inputs.noisy[place], slots, reach)
        guide = new_ring() if prefilter else inputs.references.get(place)
        self._guide = PaddedPlane(launcher, guide, slots, reach) if guide else noisy
        self._prefilter = None
        if prefilter:
            self._prefilter = Blender(launcher, plane, noisy, noisy, self._guide.source, *first_radii)
        self._follower = None
        if settings.tracked and analysis:
            self._follower = _Follower(launcher, analysis, place, _drift(analysis, noisy))
        tracks = self._follower.tracks if self._follower else None
        self._blender = Blender(launcher, plane, noisy, self._guide, self.estimates, *radii, tracks)

    def take(self, frames: range) -> None:
        """Put frames on the canvases."""
        self._noisy.fill(frames)
        prefilter, alone = self._settings.prefilter, [[0]] * len(frames)
        if self._prefilter and isinstance(prefilter, Bilateral):
            table = frame_table(np.array(prefilter.range * self._noise_gain, np.float32), alone)
            self._prefilter.run(frames, table, Weights(0.5, falloff=0.5 / prefilter.spatial**2))
        elif self._prefilter and isinstance(prefilter, Pilot):
            table = frame_table(self._deviations(frames, by_brightness=False) * np.float32(prefilter.scale), alone)
            self._prefilter.run(frames, table, self.weights if self._literal else self._settings.pilot)
        if self._guide is not self._noisy:
            self._guide.fill(frames)

    def finish(self, frames: range, distances: list[list[int]]) -> None:
        if self._follower:
            self._follower.run(frames, distances)
        deviations = self._deviations(frames, by_brightness=self._settings.tracked)
        self._blender.run(frames, frame_table(deviations, distances), self.weights)

    def _deviations(self, frames: range, *, by_brightness: bool) -> NDArray[np.float32]:
        strength = 1.0 if self._strength is None else self._strength
        if self._literal:
            # FFmpeg's weight is exp(-(summed squared difference) / (10 s)**2).
            return np.array(10 * strength * self._noise_gain / (2 * self._settings.patch_radius + 1), np.float32)
        assert self._analysis
        models = np.stack([self._analysis.noise.model(frame)[self._place] for frame in frames])
        found = models[:, CURVE_START : CURVE_START + blend.KNOTS] if by_brightness else overall_sigma(models)[:, None]
        return np.asarray(found * strength, np.float32)


def _drift(analysis: Analysis, canvas: PaddedPlane) -> int:
    """How many rows a tile may move, so that a band of the canvas fits the 128 MiB that any device can bind."""
    rows = (127 << 20) // ((canvas.ring.width + 256) * 4 * (canvas.ring.slots - analysis.batch + 8))
    return max(0, min(analysis.drift, (rows - PATCH) // 2 - canvas.margin))


class NonLocalMeans:
    """Filters the planes that `strengths` names, by their place in `inputs`."""

    def __init__(
        self, launcher: Launcher, inputs: Inputs, settings: Settings, strengths: dict[int, float | None]
    ) -> None:
        self._analysis, self._radius = inputs.analysis, settings.temporal_radius
        self.planes = {at: _PlaneFilter(launcher, inputs, at, settings, each) for at, each in strengths.items()}
        self.estimates = {place: plane.estimates for place, plane in self.planes.items()}
        self.lag = (inputs.analysis.lag if inputs.analysis else 0) + self._radius

    def clear(self) -> None:
        """Nothing is summed from step to step."""

    def step(self, step: Step) -> None:
        if arrived := overlap(step.frames(self.lag - self._radius), widened(step.wanted, self._radius)):
            for plane in self.planes.values():
                plane.take(arrived)
        if finished := overlap(step.frames(self.lag), step.wanted):
            distances = [self._distances(frame) for frame in finished]
            for plane in self.planes.values():
                plane.finish(finished, distances)

    def _distances(self, frame: int) -> list[int]:
        """To each frame that this one draws on: itself, and one copy of each other picture nearby in its scene."""
        if self._analysis is None:
            return [0]
        scenes = self._analysis.scenes
        shot = scenes.shot(frame, widened(range(frame, frame + 1), self._radius))
        return [each - frame for each in scenes.distinct(frame, shot)]
