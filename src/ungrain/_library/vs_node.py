"""Drives an engine from VapourSynth's graph.

No callback here ever waits for a frame, so no number of threads or of chained filters can deadlock, and nothing is in
flight once the last request is answered. Instead, each says which frames it needs and is called again with them.
Going forwards, a frame passes three stages that run side by side:

1. `_prefetch` copies the input that lies a fixed distance ahead into pinned memory.
2. `_attempt` gets the output from the engine. Only after a jump does it find input missing, and ask for it.
3. `_deliver` copies the output into a new frame.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import vapoursynth as vs

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Color, Layout, Planes, output_layout
from ungrain._library.random_access import Seeker
from ungrain.filters.engine import Engine, batch_size, plan
from ungrain.filters.fallback import first_that_compiles
from ungrain.filters.masks import Mask
from ungrain.filters.options import Options
from ungrain.runtime import Backend

Properties: TypeAlias = dict[str, Any]

_LARGEST_BATCH = 8  # larger ones would make each seek read more frames


def layout_of(clip: vs.VideoNode) -> Layout:
    form = clip.format
    if form.sample_type == vs.INTEGER and form.bits_per_sample > 16:
        raise OptionError(f"{form.name} has more than 16 bits: convert it to 16 bits or to float")
    colors: dict[object, Color] = {vs.GRAY: "gray", vs.YUV: "yuv", vs.RGB: "rgb"}
    bits = FLOAT_BITS if form.sample_type == vs.FLOAT else form.bits_per_sample
    return Layout(clip.width, clip.height, colors[form.color_family], bits, (form.subsampling_w, form.subsampling_h))


def _as_list(frames: vs.VideoFrame | list[vs.VideoFrame]) -> list[vs.VideoFrame]:
    """Callbacks are given a bare frame when there is one clip."""
    return frames if isinstance(frames, list) else [frames]


class _FetchedFrame(NamedTuple):
    planes: Planes
    reference: Planes
    mask: Planes
    properties: Properties


class _GatheredFrames(dict[int, _FetchedFrame]):
    """What one request has gathered. Other requests cannot take it away, so each request finishes."""

    def __init__(self, cuts: set[int]) -> None:
        self._cuts = cuts

    def frame(self, number: int) -> Planes:
        return self[number].planes

    def reference(self, number: int) -> Planes:
        return self[number].reference

    def is_cut(self, number: int) -> bool:
        return number in self._cuts


class _ClipMask(Mask):
    """A gray clip as long as the source. The engine takes each of its frames right after the source's."""

    is_still = False
    inputs: _GatheredFrames  # of the request that is being served

    def __init__(self, clip: vs.VideoNode) -> None:
        self.layout, self.length = replace(layout_of(clip), full_range=True), len(clip)

    def frames(self, first: int) -> Generator[Planes, None, None]:
        for number in range(first, self.length or 0):
            yield self.inputs[number].mask


class NodeBuilder:
    """It refers only to the clips upstream, so it and its device memory go when its node does."""

    def __init__(
        self,
        clip: vs.VideoNode,
        reference: vs.VideoNode | None,
        layout: Layout,
        open_backend: Callable[[], Backend],
        options: Options,
        fields: str,
        mask: vs.VideoNode | Mask | None = None,
    ) -> None:
        self._clips = [each for each in (clip, reference, mask) if isinstance(each, vs.VideoNode)]
        self._has_reference, self._mask = (
            reference is not None,
            _ClipMask(mask) if isinstance(mask, vs.VideoNode) else mask,
        )
        self._mask_layout = self._mask.layout if self._mask else None
        self._layout, self._options, self._fields = layout, options, fields
        self._open_backend, backend = open_backend, open_backend()
        form = clip.format
        self._output = output_layout(layout, options.depth)
        if self._output != layout:
            form = form.replace(sample_type=vs.INTEGER, bits_per_sample=options.depth)
        self._template = clip.std.BlankClip(format=form.id, keep=True)
        self._threads: int = vs.core.num_threads
        self._batch = min(batch_size(backend, layout), _LARGEST_BATCH)
        needs = plan(backend, layout, options, batch=self._batch, reference=self._has_reference, mask=self._mask_layout)
        self._reach, self._distance = needs.reach, max(needs.lookahead, 1)

        self._engine_lock = threading.Lock()
        self._seekers: dict[Layout, Seeker] = {}  # more than one only if the frames' flags differ
        self._last_seeker: Seeker | None = None
        self._store_lock = threading.Lock()
        self._waiting: OrderedDict[int, _FetchedFrame] = OrderedDict()  # fetched, and not yet given to an engine
        self._properties: OrderedDict[int, Properties] = OrderedDict()
        self._cuts: set[int] = set()  # frames that their properties, or the previous frame's, say start a scene

    def node(self) -> vs.VideoNode:
        prefetched = self._template
        if len(prefetched) > self._distance:
            ahead = [clip[self._distance :] for clip in self._clips]
            prefetched = ahead[0].std.ModifyFrame(ahead, self._prefetch)
            prefetched += prefetched.std.BlankClip(length=self._distance, keep=True)
            prefetched.std.SetVideoCache(mode=0)
        node = self._template.std.FrameEval(self._begin, prop_src=prefetched)
        if self._output.full_range != self._layout.full_range:
            node = node.std.SetFrameProps(_Range=1)
        return node

    def _prefetch(self, n: int, f: Any) -> vs.VideoFrame:
        frames = _as_list(f)
        self._store(n + self._distance, frames)
        return frames[0]

    def _begin(self, n: int, f: Any) -> vs.VideoNode:
        return self._attempt(n, _GatheredFrames(self._cuts))

    def _resume(self, inputs: _GatheredFrames, numbers: list[int], n: int, f: Any) -> vs.VideoNode:
        frames, count = _as_list(f), len(self._clips)
        for place, number in enumerate(numbers):
            inputs[number] = self._store(number, frames[place * count : (place + 1) * count])
        return self._attempt(n, inputs)

    def _attempt(self, number: int, inputs: _GatheredFrames) -> vs.VideoNode:
        """A clip whose frame of this number is the output."""
        with self._engine_lock:
            properties = inputs[number].properties if number in inputs else self._properties.get(number)
            if properties is None:
                # Its properties choose the engine. Any run that makes it reads these, so they are asked for in order.
                around = range(max(number - self._reach, 0), number + 1)
                return self._request(inputs, [each for each in around if each not in inputs])
            seeker = self._seeker_for(properties)
            if not (missing := self._gather(inputs, seeker.needs(number))):
                if isinstance(self._mask, _ClipMask):
                    self._mask.inputs = inputs
                planes = seeker.get(number, inputs)
                self._discard([each for each in inputs if each in seeker.taken])
                inputs.clear()
                return self._template.std.ModifyFrame(self._template, partial(_deliver, planes, properties))
        return self._request(inputs, missing)

    def _request(self, inputs: _GatheredFrames, numbers: list[int]) -> vs.VideoNode:
        singles = [clip[number] for number in numbers for clip in self._clips]
        return self._template.std.FrameEval(partial(self._resume, inputs, numbers), prop_src=singles)

    def _seeker_for(self, properties: Properties) -> Seeker:
        interlaced = (
            properties.get("_FieldBased") in (1, 2) if self._fields == "auto" else self._fields != "progressive"
        )
        full_range = self._options.depth is not None and properties.get("_Range") == 1
        linear = self._layout.may_be_linear and properties.get("_Transfer") == vs.TRANSFER_LINEAR
        layout = replace(self._layout, interlaced=interlaced, full_range=full_range, linear=linear)
        if layout not in self._seekers:
            length, reference = len(self._template), self._has_reference
            engine = first_that_compiles(
                self._open_backend,
                lambda each: Engine(
                    each, layout, self._options, length, batch=self._batch, reference=reference, mask=self._mask_layout
                ),
            )
            self._seekers[layout] = Seeker(engine, length, reference=reference, mask=self._mask, disorder=self._threads)
        self._last_seeker = self._seekers[layout]
        return self._last_seeker

    def _gather(self, inputs: _GatheredFrames, numbers: range) -> list[int]:
        """Add those that are at hand, and return the rest."""
        with self._store_lock:
            inputs.update({each: self._waiting[each] for each in numbers if each in self._waiting})
        return [each for each in numbers if each not in inputs]

    def _discard(self, numbers: list[int]) -> None:
        with self._store_lock:
            for number in numbers:
                self._waiting.pop(number, None)

    def _store(self, number: int, frames: list[vs.VideoFrame]) -> _FetchedFrame:
        seeker = self._last_seeker
        found = self._waiting.get(number)
        if found is None:
            # A frame that the engine has passed is unlikely to be read again, so it is not worth a copy.
            wanted_by = seeker if seeker and number not in seeker.taken else None
            planes, *reference = (self._planes(frame, wanted_by) for frame in frames[: 1 + self._has_reference])
            mask: Planes = ()
            if isinstance(self._mask, _ClipMask):
                mask = (np.asarray(frames[-1][0]).astype(self._mask.layout.dtype, copy=False),)
            found = _FetchedFrame(planes, reference[0] if reference else (), mask, dict(frames[0].props))
        if found.properties.get("_SceneChangePrev"):
            self._cuts.add(number)
        if found.properties.get("_SceneChangeNext"):
            self._cuts.add(number + 1)
        window = 2 * (self._distance + self._threads)
        with self._store_lock:
            _remember(self._waiting, number, found, window)
            _remember(self._properties, number, found.properties, 2 * window)
        return found

    def _planes(self, frame: vs.VideoFrame, seeker: Seeker | None) -> Planes:
        """Pinned copies if an engine is about to take them, which spares its thread the work."""
        views = [np.asarray(frame[index]) for index in range(frame.format.num_planes)]
        if seeker is None:
            return tuple(view.astype(self._layout.dtype, copy=False) for view in views)
        planes = seeker.engine.blank_frame()
        for plane, view in zip(planes, views, strict=True):
            np.copyto(plane, view)
        return planes


def _remember(recent: OrderedDict[int, Any], number: int, value: object, most: int) -> None:
    recent[number] = value
    recent.move_to_end(number)
    while len(recent) > most:
        recent.popitem(last=False)


def _deliver(planes: Planes, properties: Properties, n: int, f: vs.VideoFrame) -> vs.VideoFrame:
    frame = vs.core.create_video_frame(f.format, f.width, f.height)
    for index, plane in enumerate(planes):
        np.copyto(np.asarray(frame[index]), plane)
    frame.props.update(properties)
    return frame
