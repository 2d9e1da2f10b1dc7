"""Packed frames on the device in, packed frames on the device out, one batch a step."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Protocol

from ungrain._errors import OptionError
from ungrain.filters import collaborative
from ungrain.filters.analysis import ANALYSIS_REACH, Analysis
from ungrain.filters.clock import Step, overlap
from ungrain.filters.launcher import Launcher
from ungrain.filters.layout import FLOAT_BITS, Layout
from ungrain.filters.options import Options
from ungrain.filters.pack import Packer
from ungrain.filters.planes import Plane, planes_of
from ungrain.filters.recipes import recipe_for
from ungrain.filters.rings import Ring
from ungrain.filters.unpack import Unpacker
from ungrain.runtime import Buffer


class Filter(Protocol):
    lag: int
    estimates: dict[int, Ring]  # by the plane's place in the analysis

    def step(self, step: Step) -> None:
        """Afterwards `estimates` hold those of `step.frames(self.lag)` that are wanted."""

    def clear(self) -> None:
        """Drop what an abandoned run left behind."""


@dataclass(frozen=True)
class Algorithm:
    """What the pipeline must know of a filter before it allocates anything."""

    reach: int
    history: int  # frames behind the analysis's lag that the filter reads or finishes
    matched_history: int  # the same for the 8-bit rings
    motion_rounds: tuple[int, ...]
    build: Callable[[Launcher, Analysis, list[int]], Filter]  # given the places of the planes to filter


def algorithm_for(options: Options) -> Algorithm:
    recipe = recipe_for(options)
    delay = collaborative.delay(recipe)

    def build(launcher: Launcher, analysis: Analysis, places: list[int]) -> Filter:
        given = {place: options.strength_of(chroma=analysis.planes[place].chroma) for place in places}
        strengths = {place: 1.0 if strength is None else strength for place, strength in given.items()}
        return collaborative.Collaborative(launcher, analysis, recipe, strengths)

    return Algorithm(delay + ANALYSIS_REACH, max(delay, recipe.radius), recipe.radius, recipe.motion_rounds, build)


def _is_filtered(plane: Plane, options: Options) -> bool:
    return not plane.alpha and options.sigma != 0 and options.strength_of(chroma=plane.chroma) != 0


def _output_layout(layout: Layout, depth: int | None) -> Layout:
    if depth is not None and layout.bits != FLOAT_BITS and depth < layout.bits:
        raise OptionError(f"a depth of {depth} would lose some of the input's {layout.bits} bits")
    return layout if depth is None else replace(layout, bits=depth)


class Pipeline:
    def __init__(self, launcher: Launcher, layout: Layout, options: Options, batch: int) -> None:
        self.output_layout = _output_layout(layout, options.depth)
        active = any(_is_filtered(plane, options) for plane in planes_of(layout))
        planes = planes_of(layout, opponent=active)
        self.analysis: Analysis | None = None
        self.filter: Filter | None = None
        self.lag = 0
        rings: list[Ring] = []
        if active:
            algorithm = algorithm_for(options)
            analysis = self.analysis = Analysis(
                launcher,
                layout,
                [plane for plane in planes if not plane.alpha],
                batch=batch,
                history=algorithm.history,
                matched_history=algorithm.matched_history,
                motion_rounds=algorithm.motion_rounds,
                sigma=options.sigma,
            )
            places = [place for place, plane in enumerate(planes) if _is_filtered(plane, options)]
            self.filter = algorithm.build(launcher, analysis, places)
            self.lag = self.filter.lag
            rings = [self.filter.estimates.get(place, ring) for place, ring in enumerate(analysis.noisy)]
        self._unpackers = []
        for plane in planes[len(rings) :]:
            rings.append(Ring(launcher.backend, plane.width, plane.height, self.lag + batch, plane.samples))
            self._unpackers.append(Unpacker(launcher, layout, plane, rings[-1], exact=True))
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
        if self.analysis and self.filter:
            self.analysis.reset(first, cuts)
            if self._used:
                self.filter.clear()
        self._used = True

    def step(self, step: Step, source: Buffer | None, target: Buffer) -> range:
        """Take `step.frames(0)` from `source`, and return the numbers of the frames put into `target`."""
        if source is not None:
            for unpacker in self._unpackers:
                unpacker.run(source, step.frames(0))
        if self.analysis and self.filter:
            self.analysis.step(step, source)
            self.filter.step(step)
        finished = overlap(step.frames(self.lag), step.wanted)
        if finished:
            for packer in self._packers:
                packer.run(target, finished)
        return finished
