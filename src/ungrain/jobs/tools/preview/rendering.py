"""What a page shows of one place in the film: a still and a loop, before and after each variant."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ungrain._format import Layout, Planes
from ungrain.filters.engine import Engine, Request
from ungrain.filters.fallback import first_that_compiles
from ungrain.filters.options import Options
from ungrain.jobs.mask_file import mask_of
from ungrain.jobs.tools.preview.pictures import Window, jpeg, picture_of, png
from ungrain.runtime import Backend
from ungrain.video.containers.excerpts import Excerpt
from ungrain.video.info import VideoInfo

LOOP_RADIUS = 5  # frames each way: about half a second in all, in which flicker and shimmer are plain
_LOOP_SIZE = 640, 480  # at most. Whole frames of HD would make a page of several hundred megabytes.
_WINDOWS = 5  # tried each way
_ALIGN = 8  # a window starts on a whole sample of any chroma, and of both fields


class Rendered(NamedTuple):
    """Each list of pictures has the original, and then each variant."""

    still: list[bytes]  # PNG
    loop: list[list[bytes]]  # JPEG, by frame
    window: Window  # that the loop shows


def filtered(
    excerpt: Excerpt, numbers: range, info: VideoInfo, options: Options, get_backend: Callable[[], Backend]
) -> Iterator[tuple[Planes, Layout]]:
    mask = mask_of(options, info)
    engine = first_that_compiles(
        get_backend,
        lambda each: Engine(each, info.layout, options, frames=len(numbers), mask=mask.layout if mask else None),
    )
    for planes in engine.run(excerpt.frames, Request(excerpt.first, numbers.start, numbers.stop, mask=mask)):
        yield planes, engine.output_layout


def render(
    excerpt: Excerpt, info: VideoInfo, variants: Sequence[Options], get_backend: Callable[[], Backend]
) -> Rendered:
    number, first, frames = excerpt
    numbers = range(max(first, number - LOOP_RADIUS), min(first + len(frames), number + LOOP_RADIUS + 1))
    originals = frames[numbers.start - first : numbers.stop - first]
    window = _busiest_window(originals[0], originals[-1])
    rendered = Rendered([], [[] for _ in numbers if len(numbers) > 1], window)

    def add(clip: Iterable[tuple[Planes, Layout]]) -> None:
        for at, (planes, layout) in enumerate(clip):
            if numbers[at] == number:
                rendered.still.append(png(picture_of(planes, info, layout)))
            if rendered.loop:
                rendered.loop[at].append(jpeg(picture_of(planes, info, layout, window)))

    add((planes, info.layout) for planes in originals)
    for options in variants:  # in turn, so that only one engine need fit on the device
        add(filtered(excerpt, numbers, info, options, get_backend))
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
