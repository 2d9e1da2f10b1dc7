"""What a page shows of one place in the film: a still and a loop, before and after each variant."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ungrain._format import Layout, Planes, output_layout
from ungrain.filters.analysis.noise_model import region_sigmas
from ungrain.filters.core.planes import planes_of
from ungrain.filters.engine import Engine, FrameInfo, Observer, Request
from ungrain.filters.fallback import first_that_compiles
from ungrain.filters.graph import denoising_chain
from ungrain.filters.options import Options
from ungrain.filters.transfer.download import Download, Snapshot
from ungrain.jobs.mask_file import mask_of
from ungrain.jobs.tools.preview.overlays import Overlay, dirt_overlay, mask_overlay, noise_overlay, spared_by
from ungrain.jobs.tools.preview.pictures import Window, jpeg, picture_of, png
from ungrain.runtime import Backend
from ungrain.video.containers.excerpts import Excerpt
from ungrain.video.info import VideoInfo

LOOP_RADIUS = 5  # frames each way: about half a second in all, in which flicker and shimmer are plain
_LOOP_SIZE = 640, 480  # at most. Whole frames of HD would make a page of several hundred megabytes.
_WINDOWS = 5  # tried each way
_ALIGN = 8  # a window starts on a whole sample of any chroma, and of both fields
_MARKS = "marks"  # the name of a report


class Rendered(NamedTuple):
    """Each list of pictures has the original, and then each variant."""

    still: list[bytes]  # PNG
    loop: list[list[bytes]]  # JPEG, by frame
    window: Window  # that the loop shows
    overlays: dict[str, Overlay]  # by the view that lays each over the original still


class Filtered(NamedTuple):
    variant: int
    number: int
    planes: Planes
    marks: Any  # in the excerpt's own frame, if dirt is removed from it: an array, not 0 where a pixel was replaced
    noise: Any  # the frame's noise models, if the variant uses any


class _Latest(Observer):
    info: FrameInfo

    def on_output(self, info: FrameInfo, frame: object) -> None:
        self.info = info


def filtered(
    excerpt: Excerpt, numbers: range, info: VideoInfo, variants: Sequence[Options], get_backend: Callable[[], Backend]
) -> Iterator[Filtered]:
    """Variants that differ only after the filter share a run. Runs take turns, so only one need fit on the device."""
    waiting, mask = dict(enumerate(variants)), mask_of(variants[0], info)

    def engine_on(backend: Backend) -> Engine:
        """For the first that is waiting. It has a report for each of the others that it can make too."""
        (_, options), *others = waiting.items()
        chain = denoising_chain(info.layout, options, mask=mask.layout if mask else None)
        reports: dict[str, Any] = {
            str(at): Download(pack).output for at, each in others if (pack := chain.alternative(each))
        }
        if dirt := chain.dirt.at(excerpt.number):
            reports[_MARKS] = Snapshot(dirt.marks, excerpt.number).output
        return Engine(backend, info.layout, options, len(numbers), chain=replace(chain, reports=reports))

    while waiting:
        engine, own, latest = first_that_compiles(get_backend, engine_on), min(waiting), _Latest()
        shared = [at for at in waiting if str(at) in engine.chain.reports]
        request = Request(excerpt.first, numbers.start, numbers.stop, observers=[latest], mask=mask)
        for planes in engine.run(excerpt.frames, request):
            found = latest.info.reports
            for at, each in ({own: planes} | {at: found[str(at)] for at in shared}).items():
                yield Filtered(at, latest.info.number, each, found.get(_MARKS), latest.info.noise)
        for at in (own, *shared):
            del waiting[at]
        del engine  # or two would be held while the next is made


def render(
    excerpt: Excerpt, info: VideoInfo, variants: Sequence[Options], get_backend: Callable[[], Backend]
) -> Rendered:
    number, first, frames = excerpt
    numbers = range(max(first, number - LOOP_RADIUS), min(first + len(frames), number + LOOP_RADIUS + 1))
    originals = frames[numbers.start - first : numbers.stop - first]
    window, blank = _busiest_window(originals[0], originals[-1]), [b""] * (1 + len(variants))
    rendered = Rendered(blank.copy(), [blank.copy() for _ in numbers if len(numbers) > 1], window, {})

    def add(place: int, at: int, planes: Planes, layout: Layout) -> None:
        if at == number:
            rendered.still[place] = png(picture_of(planes, info, layout))
        if rendered.loop:
            rendered.loop[at - numbers.start][place] = jpeg(picture_of(planes, info, layout, window))

    for at, planes in zip(numbers, originals, strict=True):
        add(0, at, planes, info.layout)
    marks, spared = None, None
    for each in filtered(excerpt, numbers, info, variants, get_backend):
        add(1 + each.variant, each.number, each.planes, output_layout(info.layout, variants[each.variant].depth))
        if each.number == number and each.noise is not None and "heatmap" not in rendered.overlays:
            sigmas = region_sigmas(each.noise[0]) / planes_of(info.layout)[0].noise_gain
            rendered.overlays["heatmap"] = noise_overlay(sigmas, info)
        marks = each.marks if marks is None else marks
    if mask := mask_of(variants[0], info):
        spared = spared_by(mask, number)
        rendered.overlays["mask"] = mask_overlay(spared, info)
    if marks is not None:
        rendered.overlays["dirt"] = dirt_overlay(marks if spared is None else marks * (spared < 1), info)
    return rendered


def _busiest_window(first: Planes, last: Planes) -> Window:
    """Where the picture changes most, since that is where trails would show."""
    change = abs(np.nan_to_num(first[0].astype(np.float32)) - np.nan_to_num(last[0].astype(np.float32)))
    spans = []
    for length, limit in zip(change.shape, _LOOP_SIZE[::-1], strict=True):
        size = min(length, limit)
        starts = sorted({(length - size) * at // (_WINDOWS - 1) // _ALIGN * _ALIGN for at in range(_WINDOWS)})
        spans.append([slice(start, start + size) for start in starts])
    return max(itertools.starmap(Window, itertools.product(*spans)), key=lambda window: change[window].sum())
