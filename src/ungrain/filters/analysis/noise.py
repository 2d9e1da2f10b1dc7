"""Measures the noise on fixed blocks of frame numbers, so that a frame's model depends only on frames near it."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis import noise_kernels as survey
from ungrain.filters.analysis import noise_model
from ungrain.filters.analysis.motion import Motion
from ungrain.filters.analysis.scenes import Scenes
from ungrain.filters.analysis.tracks import JOB_BYTES, MEMBERS, Job, Matching, Tracker, job_table, track_margin
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.readback import Readback
from ungrain.filters.core.rings import PATCH
from ungrain.filters.core.stage import HostStream, Read, Stage, Step, overlap, widened
from ungrain.lanes import LANES
from ungrain.runtime import Buffer

BLOCK = 4
_MARGIN = 4  # frames beyond its block that a site's tracks may use
_POOLED = 2  # earlier blocks of the same scene that steady a block's model

_MATCHING = Matching(window=16, alternatives=True, refinements=1, penalty=5)


class _Site(NamedTuple):
    """The part of a block that lies in one scene."""

    frames: range
    job: Job


def _spacing(plane: Plane) -> int:
    """The densest grid that a sheet has room for."""
    spacing = max(3, math.isqrt(plane.width * plane.height // survey.MAX_GROUPS))
    while spacing == PATCH or -(-plane.width // spacing) * -(-plane.height // spacing) > survey.MAX_GROUPS:
        spacing += 1
    return spacing


class _Surveyor:
    """Runs the survey's kernels on a few sites at a time."""

    def __init__(self, launcher: Launcher, noisy: Sequence[Picture], motion: Motion, sites: int) -> None:
        backend = self._backend = launcher.backend
        planes = [picture.plane for picture in noisy]
        trackers = [Tracker(launcher, plane, motion, motion.max_dy, _MATCHING, _spacing(plane)) for plane in planes]
        self._planes = list(zip(planes, trackers, noisy, strict=True))
        self._brightness = motion.brightness
        sheets = sites * len(planes) * survey.VIEWS
        self._jobs = backend.buffer(sites * JOB_BYTES)
        self._groups = backend.buffer(sites * survey.MAX_GROUPS * MEMBERS * 4)
        self._records = backend.buffer(sheets * survey.MAX_GROUPS * survey.RECORD * 4)
        self._counts = backend.buffer(sheets * survey.HISTOGRAM * 4)
        self._quiet = backend.buffer(sheets * survey.BRIGHTNESS_BINS * 4)
        self._partial = backend.buffer(sheets * survey.CHUNKS * survey.SUMS * 4)
        self._transforms = backend.to_device(survey.temporal_transforms())
        self._sizes = backend.to_device(np.array([tracker.groups_a_job for tracker in trackers], np.int32))
        self._survey = launcher.prepare(survey.survey, element=planes[0].samples.element)
        self._quiet_doubt, self._weigh, self._join = map(
            launcher.prepare, (survey.quiet_doubt, survey.weigh, survey.join_chunks)
        )

    def clear(self) -> None:
        self._backend.zero(self._counts)

    def run(self, jobs: list[Job], results: Buffer, first_sheet: int) -> None:
        first, planes = jobs[0].frame, len(self._planes)
        jobs = [job._replace(model=number * planes) for number, job in enumerate(jobs)]
        self._backend.upload(self._jobs, job_table(jobs, first))
        for number, (plane, tracker, noisy) in enumerate(self._planes):
            tracker.follow(self._jobs, len(jobs), noisy.bytes, first, self._groups)
            self._survey(
                tracker.grid(len(jobs)),
                self._jobs,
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
        sheets = len(jobs) * planes * survey.VIEWS
        self._quiet_doubt(Grid(survey.BRIGHTNESS_BINS, sheets, 1), self._counts, self._quiet, results, first_sheet)
        self._weigh(Grid(8, sheets, survey.CHUNKS), self._records, self._quiet, self._sizes, planes, self._partial)
        self._join(Grid(survey.SUMS // LANES, sheets, 1), self._partial, results, first_sheet)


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
        self._shape = (len(noisy), survey.VIEWS, survey.RESULT)
        given = None if sigma is None else noise_model.white([sigma * each.plane.noise_gain for each in noisy])
        self.output = Noise(given)
        around = (_MARGIN, BLOCK - 1 + _MARGIN)
        pictures = [*noisy, *(each.bytes for each in noisy if given is None)]
        reads = [*(Read(each, *around) for each in pictures), *motion.between(*around), scenes.between(*around)]
        super().__init__(reads, [self.output])

    def margin(self, plane: Plane) -> int:
        return track_margin(plane, self._motion.max_dy)

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._sites_a_launch = -(-batch // BLOCK)
        self._surveyor = None
        if self.output.given is None:
            self._surveyor = _Surveyor(launcher, self._noisy, self._motion, self._sites_a_launch)
        self._site_bytes = math.prod(self._shape) * 4
        self._results: Readback[list[_Site]] = Readback(launcher.backend, (batch + BLOCK) * self._site_bytes)

    def reset(self, cuts: Container[int]) -> None:
        self._results.discard()
        self._recent: list[NDArray[np.float32]] = []
        if self._surveyor:
            self._surveyor.clear()

    def step(self, step: Step) -> None:
        self._collect()
        super().step(step)

    def run(self, frames: range, step: Step) -> None:
        starts = [frame for frame in frames if frame % BLOCK == 0 or frame == step.clip.start]
        if not (self._surveyor and starts):
            return
        sites = [site for frame in starts for site in self._sites(frame // BLOCK, step.clip)]
        for at in range(0, len(sites), self._sites_a_launch):
            jobs = [site.job for site in sites[at : at + self._sites_a_launch]]
            self._surveyor.run(jobs, self._results.buffer, at * self._shape[0] * survey.VIEWS)
        self._results.send(sites, len(sites) * self._site_bytes)

    def _sites(self, number: int, clip: range) -> list[_Site]:
        block = range(number * BLOCK, (number + 1) * BLOCK)
        sites, remaining = [], overlap(block, clip)
        while remaining:
            frames = self._scenes.shot(remaining.start, remaining)
            reference = frames[len(frames) // 2]
            candidates = self._scenes.distinct(reference, self._scenes.shot(reference, widened(block, _MARGIN)))
            members = sorted(sorted(candidates, key=lambda frame: abs(frame - reference + 0.25))[:MEMBERS])
            sites.append(_Site(frames, Job(reference, (number % 3, number // 3 % 3), members)))
            remaining = range(frames.stop, remaining.stop)
        return sites

    def _collect(self) -> None:
        """Fit the sites of the last `run`, waiting for them if need be."""
        for sites, data in self._results.receive():
            pooled = data.view(np.float32).reshape(-1, *self._shape).copy()
            for site, result in zip(sites, pooled, strict=True):
                earlier = [] if self._scenes.starts_scene(site.frames.start) else self._recent[-_POOLED:]
                self._recent = [*earlier, result.copy()]
                for each in earlier:
                    result += each
            models = noise_model.fit(pooled.reshape(-1, *self._shape[1:]))  # all at once, since NumPy's calls are dear
            for site, model in zip(sites, models.reshape(len(sites), self._shape[0], -1), strict=True):
                self.output.items.update(dict.fromkeys(site.frames, model))
