"""The controls as a chain takes them. Each adds no stage where the options do not need it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ungrain._format import FLOAT_BITS, Layout, output_layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.controls.blend import Blend
from ungrain.filters.controls.merge import Merge
from ungrain.filters.controls.strengths import Strengths, wanted_strength
from ungrain.filters.controls.stronger import stronger_pictures
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import planes_of
from ungrain.filters.options import Options
from ungrain.filters.per_frame import PerFrame
from ungrain.filters.transfer.unpack import MASK, Unpack


def at_strength(
    bases: PerFrame[Sequence[Picture]],
    noisy: Sequence[Picture],
    clean: Sequence[Picture],
    strengths: Strengths,
    analysis: Analysis,
    options: Options,
) -> Sequence[Picture]:
    """What the filter made of `noisy`, at each frame's and tone's strength. `Blend` says what `bases` are."""
    stronger = stronger_pictures(clean, analysis, strengths, options.temporal_radius)
    return Blend(bases, noisy, clean, stronger, strengths, analysis).output


def masked(
    unpacked: Sequence[Picture], results: Sequence[Picture], layout: Layout, options: Options, mask: Layout | None
) -> Sequence[Picture]:
    """The results, with the input's own bits where the mask is black and in frames that nothing is to change."""
    planes = [each.plane for each in unpacked]
    changes = options.by_frame().map(
        lambda each: (
            each.restores or (each.keep_noise != 1 and any(wanted_strength(each, plane).any() for plane in planes))
        )
    )
    # Unpacking mixes RGB and repairs floats. Any other input is still itself after a blend that adds nothing.
    is_altered = layout.color == "rgb" or layout.bits == FLOAT_BITS
    keeps_depth = output_layout(layout, options.depth).bits == layout.bits
    if not (mask or (is_altered and keeps_depth and not all(changes.values))):
        return results
    if is_altered:
        unpacked = Unpack(layout, planes_of(layout, opponent=False)[: len(planes)], exact=True).output
    masks = []
    if mask:
        fields = [
            replace(each, samples=planes_of(mask)[0].samples, opponent=False) for each in planes if not each.channel
        ]
        masks = Unpack(mask, fields, source=MASK).output
    return Merge(unpacked, results, changes, masks, mask).output
