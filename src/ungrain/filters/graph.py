"""Packed frames on the device in, packed frames on the device out, one batch a step."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Protocol

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Layout
from ungrain.filters.analysis.analysis import ANALYSIS_REACH, Analysis
from ungrain.filters.analysis.scenes import CUT_REACH
from ungrain.filters.collaborative import passes as collaborative
from ungrain.filters.collaborative.presets import preset_for
from ungrain.filters.core.launcher import Launcher
from ungrain.filters.core.planes import Plane, planes_of
from ungrain.filters.core.rings import Ring
from ungrain.filters.core.schedule import Step, overlap
from ungrain.filters.nlmeans.passes import Inputs, NonLocalMeans
from ungrain.filters.nlmeans.settings import settings_for
from ungrain.filters.options import Options
from ungrain.filters.prefilters import Pilot
from ungrain.filters.transfer.pack import Packer
from ungrain.filters.transfer.unpack import Unpacker
from ungrain.runtime import Buffer


class Filter(Protocol):
    lag: int
    estimates: dict[int, Ring]  # by the plane's place in the analysis

    def step(self, step: Step) -> None:
        """Afterwards `estimates` hold those of `step.frames(self.lag)` that are wanted."""

    def clear(self) -> None:
        """Drop what an abandoned run left behind."""


@dataclass(frozen=True)
class Needs:
    """What a filter asks of the analysis."""

    history: int  # frames behind the analysis's lag that the filter reads or finishes
    matched_history: int  # the same for the 8-bit rings
    motion_rounds: tuple[int, ...]


@dataclass(frozen=True)
class Algorithm:
    """What the pipeline must know of a filter before it allocates anything."""

    reach: int
    needs: Needs | None  # None if each frame is filtered as it arrives, with no analysis
    build: Callable[[Launcher, Inputs, dict[int, float | None]], Filter]  # given the strengths of planes, by place


def algorithm_for(options: Options) -> Algorithm:
    return _collaborative(options) if options.algorithm == "collaborative" else _nlmeans(options)


def _collaborative(options: Options) -> Algorithm:
    recipe = preset_for(options)

    def build(launcher: Launcher, inputs: Inputs, given: dict[int, float | None]) -> Filter:
        assert inputs.analysis
        strengths = {place: 1.0 if strength is None else strength for place, strength in given.items()}
        return collaborative.Collaborative(launcher, inputs.analysis, recipe, strengths)

    needs = Needs(recipe.delay - recipe.spread + recipe.radius, recipe.radius, recipe.motion_rounds)
    return Algorithm(recipe.delay + ANALYSIS_REACH, needs, build)


def _nlmeans(options: Options) -> Algorithm:
    settings = settings_for(options)
    radius = settings.temporal_radius

    def build(launcher: Launcher, inputs: Inputs, strengths: dict[int, float | None]) -> Filter:
        return NonLocalMeans(launcher, inputs, settings, strengths)

    if options.uses_noise:
        # The nlm prefilter reads the noise of every frame that is drawn on.
        reach = ANALYSIS_REACH + radius * isinstance(settings.prefilter, Pilot)
        return Algorithm(reach, Needs(2 * radius, 2 * radius, (1, 2) if settings.tracked else (0, 1, 2)), build)
    if radius:
        return Algorithm(radius + CUT_REACH, Needs(radius, 0, (0, 0, 2)), build)  # only to find cuts
    return Algorithm(0, None, build)


def _is_filtered(plane: Plane, options: Options) -> bool:
    strength = options.strength_of(chroma=plane.chroma)
    noise_counts = options.algorithm != "nlmeans" or strength is None
    return not plane.alpha and strength != 0 and not (noise_counts and options.sigma == 0)


def _mixes_rgb(options: Options) -> bool:
    """Given one strength, the classic NL-means filters red, green and blue as they are, like FFmpeg's."""
    return options.uses_noise or options.strength_of(chroma=False) != options.strength_of(chroma=True)


def _output_layout(layout: Layout, depth: int | None) -> Layout:
    if depth is not None and layout.bits != FLOAT_BITS and depth < layout.bits:
        raise OptionError(f"a depth of {depth} would lose some of the input's {layout.bits} bits")
    return layout if depth is None else replace(layout, bits=depth)


class Pipeline:
    def __init__(
        self, launcher: Launcher, layout: Layout, options: Options, batch: int, *, reference: bool = False
    ) -> None:
        if reference:
            options.check_reference()
        self.output_layout = _output_layout(layout, options.depth)
        active = any(_is_filtered(plane, options) for plane in planes_of(layout))
        planes = planes_of(layout, opponent=active and _mixes_rgb(options))
        strengths = {
            place: options.strength_of(chroma=plane.chroma)
            for place, plane in enumerate(planes)
            if _is_filtered(plane, options)
        }
        algorithm = algorithm_for(options)
        self._analysis: Analysis | None = None
        if active and algorithm.needs:
            self._analysis = Analysis(
                launcher,
                layout,
                [plane for plane in planes if not plane.alpha],
                batch=batch,
                history=algorithm.needs.history,
                matched_history=algorithm.needs.matched_history,
                motion_rounds=algorithm.needs.motion_rounds,
                sigma=options.sigma if options.uses_noise else 0.0,  # any given figure spares the survey
            )
        self.analysis = self._analysis if options.uses_noise else None  # if it has noise to report
        self._unpackers: list[Unpacker] = []
        self._reference_unpackers: list[Unpacker] = []

        def unpacked(plane: Plane, lag: int, unpackers: list[Unpacker], *, exact: bool = False) -> Ring:
            ring = Ring(launcher.backend, plane.width, plane.height, lag + batch, plane.samples)
            unpackers.append(Unpacker(launcher, layout, plane, ring, exact=exact))
            return ring

        self.filter: Filter | None = None
        self.lag = 0
        rings: list[Ring] = []
        if active:
            colours = [plane for plane in planes if not plane.alpha]
            lag = self._analysis.lag if self._analysis else 0
            noisy = self._analysis.noisy if self._analysis else [unpacked(each, 0, self._unpackers) for each in colours]
            references = {at: unpacked(planes[at], lag, self._reference_unpackers) for at in strengths if reference}
            inputs = Inputs(colours, noisy, references, self._analysis, batch)
            self.filter = algorithm.build(launcher, inputs, strengths)
            self.lag = self.filter.lag
            rings = [self.filter.estimates.get(place, ring) for place, ring in enumerate(noisy)]
        rings += [unpacked(plane, self.lag, self._unpackers, exact=True) for plane in planes[len(rings) :]]
        self._packers = []
        for plane, ring in zip(planes, rings, strict=True):
            mixed = [
                each
                for other, each in zip(planes, rings, strict=True)
                if other.opponent and other.first_row == plane.first_row
            ]
            sources = mixed if plane.opponent else [ring]
            self._packers.append(Packer(launcher, layout, self.output_layout, plane, sources, dither=options.dither))
        self._used = False

    def reset(self, first: int, cuts: Container[int]) -> None:
        if self._analysis:
            self._analysis.reset(first, cuts)
        if self.filter and self._used:
            self.filter.clear()
        self._used = True

    def step(self, step: Step, source: Buffer | None, target: Buffer, reference: Buffer | None = None) -> range:
        """Take `step.frames(0)` from `source`, and return the numbers of the frames put into `target`."""
        if source is not None:
            for unpacker in self._unpackers:
                unpacker.run(source, step.frames(0))
            if reference is not None:
                for unpacker in self._reference_unpackers:
                    unpacker.run(reference, step.frames(0))
        if self._analysis:
            self._analysis.step(step, source)
        if self.filter:
            self.filter.step(step)
        finished = overlap(step.frames(self.lag), step.wanted)
        if finished:
            for packer in self._packers:
                packer.run(target, finished)
        return finished
