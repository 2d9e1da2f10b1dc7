"""The chains of stages that options ask for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ungrain._format import Layout, output_layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.collaborative.passes import collaborative_passes
from ungrain.filters.collaborative.presets import Preset, preset_for
from ungrain.filters.core.planes import Plane, planes_of
from ungrain.filters.core.stage import HostStream, Stage
from ungrain.filters.nlmeans.passes import NonLocalMeans
from ungrain.filters.nlmeans.settings import settings_for
from ungrain.filters.options import Options
from ungrain.filters.transfer.pack import Pack
from ungrain.filters.transfer.unpack import REFERENCE, Unpack


@dataclass(frozen=True)
class Chain:
    """The last stages of a chain. Every stage whose output they depend on belongs to it. It serves one engine."""

    sinks: Sequence[Stage]  # a `Pack`, if frames are to come back, and any stages that read rings for themselves
    analysis: Analysis | None = None  # whose scenes and noise are reported
    reports: Mapping[str, HostStream[Any]] = field(default_factory=dict)  # for `FrameInfo.reports`
    extra_inputs: Mapping[str, Layout] = field(default_factory=dict)  # by the name that `Unpack` takes


def denoising_chain(
    layout: Layout, options: Options, *, reference: bool = False, preset: Preset | None = None
) -> Chain:
    """With `reference`, NL-means compares patches on a second clip. A `preset` replaces the one in `options`."""
    if reference:
        options.check_reference()
    active = changes_picture(layout, options)
    planes = planes_of(layout, opponent=active and _mixes_rgb(options))
    colours = [plane for plane in planes if active and not plane.alpha]
    strengths = {
        place: options.strength_of(chroma=plane.chroma)
        for place, plane in enumerate(planes)
        if _is_filtered(plane, options)
    }
    preset = preset or preset_for(options)
    nlmeans = None if options.algorithm == "collaborative" else settings_for(options)

    noisy = clean = Unpack(layout, colours).output
    untouched = Unpack(layout, planes[len(colours) :], exact=True).output
    analysis = None
    if strengths:
        analysis = Analysis(noisy, (nlmeans or preset).motion_rounds, options.sigma)
        if nlmeans is None:
            factors = {place: 1.0 if each is None else each for place, each in strengths.items()}
            clean = collaborative_passes(noisy, analysis, preset, factors)
        else:
            guides = Unpack(layout, colours, source=REFERENCE).output if reference else None
            clean = NonLocalMeans(noisy, guides, analysis, nlmeans, strengths).output
    pack = Pack([*clean, *untouched], layout, output_layout(layout, options.depth), dither=options.dither)
    return Chain([pack], analysis if options.uses_noise else None, {}, {REFERENCE: layout} if reference else {})


def measuring_chain(layout: Layout) -> Chain:
    """Finds the scenes and noise that the default filter would, and returns no frames."""
    noisy = Unpack(layout, [plane for plane in planes_of(layout) if not plane.alpha]).output
    return Chain([], Analysis(noisy, preset_for(Options()).motion_rounds))


def changes_picture(layout: Layout, options: Options) -> bool:
    return any(_is_filtered(plane, options) for plane in planes_of(layout))


def _is_filtered(plane: Plane, options: Options) -> bool:
    strength = options.strength_of(chroma=plane.chroma)
    noise_counts = options.algorithm != "nlmeans" or strength is None
    return not plane.alpha and strength != 0 and not (noise_counts and options.sigma == 0)


def _mixes_rgb(options: Options) -> bool:
    """Given one strength, the classic NL-means filters red, green and blue as they are, like FFmpeg's."""
    return options.uses_noise or options.strength_of(chroma=False) != options.strength_of(chroma=True)
