"""Trials of the peers, and of ungrain's VapourSynth filter, which is timed as they are."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.speed import clip
from benchmarks.speed.trial import Figures, Measure, Setting, rate, skip
from ungrain._host import usable_cores

if TYPE_CHECKING:
    from vapoursynth import VideoNode

STREAMS = 4  # vszipcu's default, of which its manual says that more rarely helps
_CACHE_MEGABYTES = 16_000  # a ceiling high enough that no intermediate frame is made twice


def _source(setting: Setting) -> VideoNode:
    """The loop, which VapourSynth's own cache serves with no Python."""
    import vapoursynth as vs

    vs.core.num_threads, vs.core.max_cache_size = usable_cores(), _CACHE_MEGABYTES
    (width, height), frames = setting.size(), clip.frames(setting)
    blank = vs.core.std.BlankClip(format=vs.YUV420P8, width=width, height=height, length=len(frames))

    def fill(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame = f.copy()
        for index, plane in enumerate(frames[n]):
            np.asarray(frame[index])[:] = plane
        return frame

    period = blank.std.ModifyFrame(blank, fill)
    period.std.SetVideoCache(mode=1, fixedsize=1, maxsize=len(frames))
    skip(period.frames(), len(frames))
    return period * 100_000


def _in_order(setting: Setting, build: Callable[[VideoNode], VideoNode], *, ahead: int = 0) -> Measure:
    """One request for each thread, as vspipe makes them. The filter may have made `ahead` more while it waited."""
    node, threads = build(_source(setting)), usable_cores()
    warm = 2 * threads + ahead
    requests = {"prefetch": threads, "backlog": 2 * threads, "close": True}
    skip(node[:warm].frames(**requests), warm + 1)

    def measure() -> Figures:
        frames = node[warm:].frames(**requests)
        return rate(frames, setting.seconds, lead=threads + ahead, step=threads) | {"threads": threads}

    return measure


def ungrain_filter(setting: Setting, accelerator: str) -> Measure:
    from ungrain.vapoursynth import denoise

    accelerators = [setting.accelerator(accelerator)]
    return _in_order(setting, lambda source: denoise(source, accelerators=accelerators, tune="cached"), ahead=96)


def av_denoise(setting: Setting, accelerator: str, name: str) -> Measure:
    import vsavd

    return _in_order(setting, lambda source: getattr(vsavd, name)(source, accelerators=[accelerator]))


def bm3d(setting: Setting, plugin: str, radius: int, steps: Sequence[int], **options: Any) -> Measure:
    """A pass for each block step, each guided by the one before."""
    import vapoursynth as vs

    def build(source: VideoNode) -> VideoNode:
        floats, estimate = source.resize.Point(format=vs.YUV420PS), None
        for step in steps:
            arguments = {"ref": estimate, "sigma": clip.SIGMA, "radius": radius, "block_step": step, **options}
            estimate = getattr(vs.core, plugin).BM3Dv2(floats, **arguments)
        return estimate.resize.Point(format=vs.YUV420P8)

    return _in_order(setting, build)


def nlm_cuda(setting: Setting, temporal_radius: int, search_radius: int, patch_radius: int) -> Measure:
    def build(node: VideoNode) -> VideoNode:
        for channels in ("Y", "UV"):
            radii = {"d": temporal_radius, "a": search_radius, "s": patch_radius}
            node = node.nlm_cuda.NLMeans(channels=channels, num_streams=STREAMS, **radii)
        return node

    return _in_order(setting, build)


def ffmpeg_nlmeans(setting: Setting, search_radius: int, patch_radius: int) -> Measure:
    import av

    width, height = setting.size()
    pictures = [av.VideoFrame.from_ndarray(each.reshape(-1, width), "yuv420p") for each in clip.packed_frames(setting)]
    graph = av.filter.Graph()
    source = graph.add_buffer(width=width, height=height, format="yuv420p", time_base=Fraction(1, clip.FRAME_RATE))
    nlmeans = graph.add("nlmeans", f"s={clip.SIGMA}:p={2 * patch_radius + 1}:r={2 * search_radius + 1}")
    graph.link_nodes(source, nlmeans, graph.add("buffersink")).configure()

    def filtered() -> Iterator[object]:
        for picture in itertools.cycle(pictures):
            graph.push(picture)
            yield graph.pull()

    frames = filtered()
    skip(frames, 1)
    return lambda: rate(frames, setting.seconds, lead=0, step=1)
