"""The chains of stages that options ask for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from ungrain._errors import OptionError
from ungrain._format import Layout, output_layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.collaborative.passes import collaborative_passes
from ungrain.filters.collaborative.presets import Preset, preset_for
from ungrain.filters.controls.chain import at_strength, masked
from ungrain.filters.controls.strengths import Strengths, is_filtered
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import planes_of
from ungrain.filters.core.stage import HostStream, Stage
from ungrain.filters.neural.stages import refined
from ungrain.filters.neural.weights import shipped
from ungrain.filters.nlmeans.passes import NonLocalMeans
from ungrain.filters.nlmeans.settings import settings_for
from ungrain.filters.options import STRENGTHS, Options
from ungrain.filters.per_frame import PerFrame
from ungrain.filters.restoration.chain import Cleaned
from ungrain.filters.restoration.switches import Restoration
from ungrain.filters.transfer.linear import ToLight
from ungrain.filters.transfer.pack import Pack
from ungrain.filters.transfer.unpack import MASK, REFERENCE, Unpack


@dataclass(frozen=True)
class Chain:
    """The last stages of a chain. Every stage whose output they depend on belongs to it. It serves one engine."""

    sinks: Sequence[Stage]  # a `Pack`, if frames are to come back, and any stages that read rings for themselves
    analysis: Analysis | None = None  # whose scenes and noise are reported
    reports: Mapping[str, HostStream[Any]] = field(default_factory=dict)  # for `FrameInfo.reports`
    extra_inputs: Mapping[str, Layout] = field(default_factory=dict)  # by the name that `Unpack` takes
    dirt: PerFrame[Cleaned | None] = field(default_factory=lambda: PerFrame(None))
    # The end of a chain for other options, if those would give the filter just what these do.
    alternative: Callable[[Options], Pack | None] = lambda options: None

    @property
    def packed_as(self) -> Layout | None:
        """The layout of the frames that come back, if any do."""
        return next((sink.target for sink in self.sinks if isinstance(sink, Pack)), None)


# A stage after the passes that takes no strength. From the noisy pictures and the estimates, it makes its own.
BlindStage: TypeAlias = Callable[[Sequence[Picture], Sequence[Picture], Analysis], Sequence[Picture]]


def denoising_chain(
    layout: Layout,
    options: Options,
    *,
    reference: bool = False,
    mask: Layout | None = None,
    preset: Preset | None = None,
    network: BlindStage | None = None,
) -> Chain:
    """With `reference`, NL-means compares patches on a second clip. `mask` is the layout of a mask's frames.

    A `preset` replaces the one in `options`. With a `network`, the passes run at strength 1 on the measured noise.
    """
    if reference:
        options.check_reference()
    active, target = changes_picture(layout, options), output_layout(layout, options.depth)
    if layout.color == "rgb" and not _mixes_rgb(options) and any(map(_mixes_rgb, options.by_frame().values)):
        raise OptionError(
            "nlmeans filters red, green and blue apart here, so a zone can set only strength and keep noise"
        )
    planes = planes_of(layout, opponent=active and _mixes_rgb(options))
    colours = [plane for plane in planes if active and not plane.alpha]
    untouched = Unpack(layout, planes[len(colours) :], exact=True).output
    inputs = {name: each for name, each in ((REFERENCE, layout if reference else None), (MASK, mask)) if each}
    if not active:
        return Chain([Pack(untouched, layout, target, dither=options.dither)], extra_inputs=inputs)

    preset = preset or preset_for(options)
    nlmeans = None if options.algorithm == "collaborative" else settings_for(options)
    if preset.network and not (network or nlmeans):
        network = partial(refined, shipped(preset.network), preset.radius, thorough=preset.thorough_alignment)
    strengths = Strengths(options, colours, blind=network is not None)

    source = _as_filtered(layout, options)
    unpacked, rounds = Unpack(source, colours).output, (nlmeans or preset).motion_rounds
    restored = Restoration(unpacked, layout.bits, options, lambda each: Analysis(each, rounds, strengths.sigma))
    noisy, analysis = restored.pictures.default, restored.analysis
    clean: Sequence[Picture]
    if not strengths.filtered:
        clean = noisy
    elif nlmeans:
        guides = Unpack(source, colours, source=REFERENCE).output if reference else None
        clean = NonLocalMeans(noisy, guides, analysis, nlmeans, strengths.filtered).output
    else:
        factors = {place: each or 1.0 for place, each in strengths.filtered.items()}
        clean = collaborative_passes(noisy, analysis, preset, factors)
    if network and strengths.filtered:
        clean = network(noisy, clean, analysis)

    def packed(each: Options, own: Strengths) -> Pack:
        results = at_strength(restored.pictures, noisy, clean, own, analysis, each)
        results = masked(unpacked, ToLight(results).output if source.linear else results, layout, each, mask)
        return Pack([*results, *untouched], layout, target, dither=options.dither)

    def alternative(other: Options) -> Pack | None:
        own = Strengths(other, colours, blind=network is not None)
        is_same = _given_to_filter(other, own) == _given_to_filter(options, strengths)
        return packed(other, own) if is_same and _as_filtered(layout, other) == source else None

    measured = analysis if options.uses_noise and strengths.filtered else None
    return Chain([packed(options, strengths)], measured, restored.reports, inputs, restored.dirt, alternative)


def measuring_chain(layout: Layout) -> Chain:
    """Finds the scenes and noise that the default filter would, and returns no frames."""
    noisy = Unpack(layout, [plane for plane in planes_of(layout) if not plane.alpha]).output
    return Chain([], Analysis(noisy, preset_for(Options()).motion_rounds))


def changes_picture(layout: Layout, options: Options) -> bool:
    return any(options.per_frame("restores").values) or any(is_filtered(options, plane) for plane in planes_of(layout))


def _given_to_filter(options: Options, strengths: Strengths) -> tuple[object, ...]:
    """All that decides the stages before `at_strength`."""
    unset: dict[str, Any] = dict.fromkeys((*STRENGTHS, "keep_noise", "sigma"))
    rest = replace(options, zones=(), **unset)
    return rest, options.zones, strengths.filtered, strengths.sigma, _mixes_rgb(options)


def _as_filtered(layout: Layout, options: Options) -> Layout:
    """A sigma or a classic strength is in the input's own units, so linear light is then filtered as it is."""
    return replace(layout, linear=layout.linear and options.sigma is None and options.uses_noise)


def _mixes_rgb(options: Options) -> bool:
    """Given one strength, the classic NL-means filters red, green and blue as they are, like FFmpeg's."""
    by_tone = options.shadow_strength is not None or options.highlight_strength is not None
    differ = options.strength_of(chroma=False) != options.strength_of(chroma=True)
    return options.uses_noise or options.restores or by_tone or differ
