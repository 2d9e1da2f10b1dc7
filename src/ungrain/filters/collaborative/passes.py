"""The collaborative filter's passes: plan the groups, find them, shrink them and put the pictures together."""

from __future__ import annotations

import numpy as np

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.motion import BRIGHTNESS_LEVEL
from ungrain.filters.analysis.noise_model import MODEL_FLOATS, strengthened
from ungrain.filters.analysis.tracks import JOB_BYTES, MEMBERS, Job, Tracker, job_table
from ungrain.filters.collaborative.aggregate import Aggregator
from ungrain.filters.collaborative.gain import load_gain
from ungrain.filters.collaborative.grouping import plan
from ungrain.filters.collaborative.presets import Preset
from ungrain.filters.collaborative.shrink import shrink
from ungrain.filters.core.launcher import Constants, Launcher
from ungrain.filters.core.rings import Ring
from ungrain.filters.core.schedule import Step, overlap, widened
from ungrain.runtime import Accelerator, Buffer


def _variants(accelerator: Accelerator) -> list[Constants]:
    """The forms of `shrink` that are worth trying, the likeliest first."""
    if accelerator is Accelerator.CPU:
        forms = ({"frames_first": True, "prefetching": True}, {"prefetching": True}, {"frames_first": True})
        return [{"skipping": True, **more} for more in (*forms, {"unrolled": True, "prefetching": True})]
    if accelerator in (Accelerator.CUDA, Accelerator.ROCM):
        return [{"unrolled": True}, {"unrolled": True, "skipping": True}, {"skipping": True}]
    return [{"unrolled": True}]  # shader compilers reorder arithmetic, so another form would round differently


class PlanePass:
    """One pass over one plane."""

    def __init__(
        self,
        launcher: Launcher,
        analysis: Analysis,
        index: int,
        recipe: Preset,
        number: int,
        earlier: Aggregator | None,
    ) -> None:
        self.index, plane, stage = index, analysis.planes[index], recipe.passes[number]
        self._plane, self._noisy = plane, analysis.noisy[index]
        self.guide = earlier.estimates if earlier else self._noisy
        self._matched = earlier.bytes if earlier and earlier.bytes else analysis.bytes[index]
        self._brightness = analysis.motion.pyramid[BRIGHTNESS_LEVEL]
        matching = stage.chroma if plane.chroma else stage.luma
        self.tracker = Tracker(launcher, plane, analysis.motion, analysis.drift, matching)
        self._spread, last = recipe.spread, number == len(recipe.passes) - 1
        self.aggregator = Aggregator(
            launcher, plane, self._noisy, analysis.batch, recipe.spread, None if last else recipe.radius
        )
        self._shrink = launcher.prepare(
            shrink,
            _variants(launcher.backend.accelerator),
            gain=load_gain(stage.gain),
            quiet=stage.quiet,
            noisy_element=self._noisy.samples.element,
            guide_element=self.guide.samples.element,
        )

    def find(self, jobs: list[Job], first: int, table: Buffer, groups: Buffer) -> None:
        self.tracker.follow(table, len(jobs), self._matched, first, groups)
        if any(len(job.members) < MEMBERS for job in jobs):
            self.tracker.complete(table, len(jobs), self._matched, first, groups)

    def run(self, jobs: list[Job], first: int, table: Buffer, models: Buffer, groups: Buffer) -> None:
        self.find(jobs, first, table, groups)
        self._shrink(
            self.tracker.grid(len(jobs)),
            table,
            groups,
            models,
            self.index,
            *self._noisy.at(first),
            self._noisy.samples.scale,
            *self.guide.at(first),
            self.guide.samples.scale,
            *self._brightness.whole(first),
            *self._plane.shift,
            int(self._plane.chroma),
            self._spread,
            self.aggregator.changes.at(first)[0],
            *self.aggregator.weights.at(first),
        )


class Collaborative:
    """Filters the planes of `analysis` that `strengths` names, by their place in it."""

    def __init__(self, launcher: Launcher, analysis: Analysis, recipe: Preset, strengths: dict[int, float]) -> None:
        backend = self._backend = launcher.backend
        self._analysis, self._recipe = analysis, recipe
        self._strengths = strengthened([strengths.get(index, 1.0) for index in range(len(analysis.planes))])
        self.passes: list[list[PlanePass]] = []
        earlier: dict[int, Aggregator] = {}
        for number in range(len(recipe.passes)):
            self.passes.append([PlanePass(launcher, analysis, at, recipe, number, earlier.get(at)) for at in strengths])
            earlier = {each.index: each.aggregator for each in self.passes[-1]}
        self.estimates: dict[int, Ring] = {index: aggregator.estimates for index, aggregator in earlier.items()}
        self.lag = analysis.lag + recipe.delay
        self._most_jobs = analysis.batch
        self._jobs = backend.buffer(self._most_jobs * JOB_BYTES)
        self._models = backend.buffer(analysis.batch * len(analysis.planes) * MODEL_FLOATS * 4)
        most_groups = max(each.tracker.groups_a_job for each in self.passes[0])
        self._groups = backend.buffer(self._most_jobs * most_groups * MEMBERS * 4)

    def clear(self) -> None:
        for planes in self.passes:
            for each in planes:
                each.aggregator.clear()

    def step(self, step: Step) -> None:
        """Afterwards `estimates` hold `step.frames(self.lag)`."""
        recipe, layers = self._recipe, range(0)
        for number, planes in enumerate(self.passes):
            lag = self._analysis.lag + recipe.lag_of(number)
            layers = range(layers.stop, layers.stop + recipe.passes[number].layers)
            useful = widened(step.wanted, self.lag - lag)
            if references := overlap(step.frames(lag), useful):
                self._filter(planes, references, layers)
            if finished := overlap(step.frames(lag + recipe.spread), widened(useful, recipe.spread)):
                for each in planes:
                    each.aggregator.run(finished)

    def _filter(self, planes: list[PlanePass], references: range, layers: range) -> None:
        analysis = self._analysis
        jobs = plan(analysis.scenes, references, self._recipe.radius, layers, len(analysis.planes))
        self._backend.upload(
            self._models, np.stack([analysis.noise.model(each) for each in references]) * self._strengths
        )
        for start in range(0, len(jobs), self._most_jobs):
            some = jobs[start : start + self._most_jobs]
            self._backend.upload(self._jobs, job_table(some, references.start))
            for each in planes:
                each.run(some, references.start, self._jobs, self._models, self._groups)
