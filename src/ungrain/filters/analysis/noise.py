"""Measures the noise on fixed blocks of frame numbers, so that a frame's model depends only on frames near it."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis import noise_kernels as kernels
from ungrain.filters.analysis import noise_model
from ungrain.filters.analysis.motion import Motion
from ungrain.filters.analysis.regions import Mapper, texture_slopes
from ungrain.filters.analysis.scenes import Scenes
from ungrain.filters.analysis.tracks import GRID_BYTES, MEMBERS, Matching, PatchGrid, Tracker, grid_table, track_margin
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.readback import Readback
from ungrain.filters.core.rings import PATCH
from ungrain.filters.core.stage import HostStream, Read, Stage, Step, overlap, widened
from ungrain.lanes import LANES
from ungrain.runtime import Backend, Buffer

# These and the matching were tuned by hand on the clips of docs/quality.md.
BLOCK = 4
_MARGIN = 4  # frames beyond its block that a measurement's tracks may use
_POOLED = 2  # earlier blocks of the same scene that steady a block's model

_MATCHING = Matching(window=16, alternatives=True, refinements=1, penalty=5)


class _Measurement(NamedTuple):
    """The part of a block that lies in one scene."""

    frames: range
    grid: PatchGrid


class _Evidence(NamedTuple):
    """What one measurement found in each plane."""

    results: NDArray[np.float32]
    regions: NDArray[np.float32]
    slopes: NDArray[np.float32]


def _spacing(plane: Plane) -> int:
    """The densest grid that a histogram slot has room for."""
    spacing = max(3, math.isqrt(plane.width * plane.height // kernels.MAX_GROUPS))
    while spacing == PATCH or -(-plane.width // spacing) * -(-plane.height // spacing) > kernels.MAX_GROUPS:
        spacing += 1
    return spacing


class _Sampler:
    """Runs the kernels on a few measurements at a time."""

    def __init__(self, launcher: Launcher, noisy: Sequence[Picture], motion: Motion, measurements: int) -> None:
        backend = self._backend = launcher.backend
        planes = [picture.plane for picture in noisy]
        trackers = [Tracker(launcher, plane, motion, motion.max_dy, _MATCHING, _spacing(plane)) for plane in planes]
        self._planes = list(zip(planes, trackers, noisy, strict=True))
        self._brightness = motion.brightness
        slots = measurements * len(planes) * kernels.ESTIMATORS
        self._grids = backend.buffer(measurements * GRID_BYTES)
        self._groups = backend.buffer(measurements * kernels.MAX_GROUPS * MEMBERS * 4)
        self._records = backend.buffer(slots * kernels.MAX_GROUPS * kernels.RECORD * 4)
        self._counts = backend.buffer(slots * kernels.HISTOGRAM * 4)
        self._thresholds = backend.buffer(slots * kernels.BRIGHTNESS_BINS * 4)
        self._partial = backend.buffer(slots * kernels.CHUNKS * kernels.SUMS * 4)
        self._transforms = backend.to_device(kernels.temporal_transforms())
        self._sizes = backend.to_device(np.array([tracker.launch_grid(1)[:2] for tracker in trackers], np.int32))
        quantiles = [kernels.TEXTURE_QUANTILES[plane.chroma] for plane in planes] * measurements
        self._quantiles = backend.to_device(np.array(quantiles, np.float32))
        self._sample = launcher.prepare(kernels.sample_noise, element=planes[0].samples.element)
        self._texture_threshold, self._weigh, self._join, self._weigh_regions = map(
            launcher.prepare, (kernels.texture_threshold, kernels.weigh, kernels.join_chunks, kernels.weigh_regions)
        )

    def clear(self) -> None:
        self._backend.zero(self._counts)

    def run(self, grids: list[PatchGrid], results: Buffer, regions: Buffer, first_plane: int) -> None:
        first, planes = grids[0].frame, len(self._planes)
        grids = [grid._replace(model=number * planes) for number, grid in enumerate(grids)]
        self._backend.upload(self._grids, grid_table(grids, first))
        for number, (plane, tracker, noisy) in enumerate(self._planes):
            tracker.follow(self._grids, len(grids), noisy.bytes, first, self._groups)
            self._sample(
                tracker.launch_grid(len(grids)),
                self._grids,
                self._groups,
                self._transforms,
                *noisy.at(first),
                plane.samples.scale,
                *self._brightness.whole(first),
                *plane.shift,
                int(plane.chroma),
                number,
                self._records,
                self._counts,
            )
        slots, first_slot = len(grids) * planes * kernels.ESTIMATORS, first_plane * kernels.ESTIMATORS
        self._texture_threshold(
            Grid(kernels.BRIGHTNESS_BINS, slots, 1),
            self._counts,
            self._quantiles,
            self._thresholds,
            results,
            first_slot,
        )
        self._weigh(Grid(8, slots, kernels.CHUNKS), self._records, self._thresholds, self._sizes, planes, self._partial)
        self._join(Grid(kernels.SUMS // LANES, slots, 1), self._partial, results, first_slot)
        self._weigh_regions(
            Grid(kernels.REGIONS**2, len(grids) * planes, 1),
            self._records,
            self._thresholds,
            self._sizes,
            planes,
            regions,
            first_plane,
        )


class Noise(HostStream[NDArray[np.float32]]):
    """Each frame's noise models."""

    def __init__(self, given: NDArray[np.float32] | None) -> None:
        super().__init__()
        self.given = given

    def model(self, frame: int) -> NDArray[np.float32]:
        """A row for each plane."""
        return self.items[frame] if self.given is None else self.given


class NoiseEstimator(Stage):
    """Measures each block when its first frame is due. If `sigma` is given, the noise is white and nothing is run."""

    carry = BLOCK - 1 + _POOLED * BLOCK
    late = True
    skips = False

    def __init__(self, noisy: Sequence[Picture], motion: Motion, scenes: Scenes, sigma: float | None) -> None:
        self._noisy, self._motion, self._scenes = noisy, motion, scenes
        self._shape = (len(noisy), kernels.ESTIMATORS, kernels.RESULT)
        self._regions_shape = (len(noisy), kernels.REGIONS**2, kernels.REGION)
        self._mapper = Mapper([each.plane for each in noisy], [_spacing(each.plane) for each in noisy])
        self._chroma = np.array([each.plane.chroma for each in noisy])
        given = None if sigma is None else noise_model.white([sigma * each.plane.noise_gain for each in noisy])
        self.output = Noise(given)
        around = (_MARGIN, BLOCK - 1 + _MARGIN)
        pictures = [*noisy, *(each.bytes for each in noisy if given is None)]
        reads = [*(Read(each, *around) for each in pictures), *motion.between(*around), scenes.between(*around)]
        super().__init__(reads, [self.output])

    def margin(self, plane: Plane) -> int:
        return track_margin(plane, self._motion.max_dy)

    def buffer_bytes(self, backend: Backend, batch: int) -> int:
        results = (batch + BLOCK) * (math.prod(self._shape) + math.prod(self._regions_shape))
        slot = kernels.MAX_GROUPS * (kernels.RECORD + MEMBERS) + kernels.HISTOGRAM + kernels.CHUNKS * kernels.SUMS
        return 4 * (results + -(-batch // BLOCK) * len(self._noisy) * kernels.ESTIMATORS * slot)

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._measurements_a_launch = -(-batch // BLOCK)
        self._sampler = None
        if self.output.given is None:
            self._sampler = _Sampler(launcher, self._noisy, self._motion, self._measurements_a_launch)
        self._sizes = [math.prod(shape) * 4 for shape in (self._shape, self._regions_shape)]
        self._results: list[Readback[list[_Measurement]]] = [
            Readback(launcher.backend, (batch + BLOCK) * size) for size in self._sizes
        ]

    def reset(self, cuts: Container[int]) -> None:
        for each in self._results:
            each.discard()
        self._recent: list[_Evidence] = []
        if self._sampler:
            self._sampler.clear()

    def step(self, step: Step) -> None:
        self._collect()
        super().step(step)

    def run(self, frames: range, step: Step) -> None:
        starts = [frame for frame in frames if frame % BLOCK == 0 or frame == step.clip.start]
        if not (self._sampler and starts):
            return
        measurements = [
            measurement for frame in starts for measurement in self._measurements(frame // BLOCK, step.clip)
        ]
        for at in range(0, len(measurements), self._measurements_a_launch):
            grids = [measurement.grid for measurement in measurements[at : at + self._measurements_a_launch]]
            self._sampler.run(grids, self._results[0].buffer, self._results[1].buffer, at * len(self._noisy))
        for each, size in zip(self._results, self._sizes, strict=True):
            each.send(measurements, len(measurements) * size)

    def _measurements(self, number: int, clip: range) -> list[_Measurement]:
        block = range(number * BLOCK, (number + 1) * BLOCK)
        measurements, remaining = [], overlap(block, clip)
        while remaining:
            frames = self._scenes.shot(remaining.start, remaining)
            reference = frames[len(frames) // 2]
            candidates = self._scenes.distinct(reference, self._scenes.shot(reference, widened(block, _MARGIN)))
            members = sorted(sorted(candidates, key=lambda frame: abs(frame - reference + 0.25))[:MEMBERS])
            measurements.append(_Measurement(frames, PatchGrid(reference, (number % 3, number // 3 % 3), members)))
            remaining = range(frames.stop, remaining.stop)
        return measurements

    def _collect(self) -> None:
        """Fit the measurements of the last `run`, waiting for them if need be."""
        for (measurements, data), (_, by_region) in zip(*(each.receive() for each in self._results), strict=True):
            results = data.view(np.float32).reshape(-1, *self._shape).copy()
            regions = by_region.view(np.float32).reshape(-1, *self._regions_shape).copy()
            pools = []
            for measurement, *found in zip(measurements, results, regions, texture_slopes(regions), strict=True):
                earlier = [] if self._scenes.starts_scene(measurement.frames.start) else self._recent[-_POOLED:]
                self._recent = [*earlier, _Evidence(*found)]
                pools.append(self._recent)
            # All at once, since NumPy's calls are dear.
            summed = np.concatenate([reduce(np.add, (each.results for each in pool)) for pool in pools])
            slopes = np.concatenate([sum(each.slopes for each in pool) / len(pool) for pool in pools])
            models = noise_model.fit(summed, np.tile(self._chroma, len(pools)), slopes).reshape(
                len(pools), len(self._noisy), -1
            )
            self._mapper.refine(models, [[each.regions for each in pool] for pool in pools])
            for measurement, model in zip(measurements, models, strict=True):
                self.output.items.update(dict.fromkeys(measurement.frames, model))
