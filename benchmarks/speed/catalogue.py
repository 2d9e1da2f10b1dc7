"""Every trial, and the rows that are made of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from benchmarks.speed import clip, command, kernels, library, peers
from benchmarks.speed.trial import Trial
from ungrain.filters.options import PRESETS

SIZES = {"480p": (854, 480), "720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160), "8K": (7680, 4320)}

_NLM_CUDA = {"temporal_radius": 1, "search_radius": 2, "patch_radius": 4}  # its defaults
_FFMPEG = {"search_radius": 7, "patch_radius": 3}  # likewise
_NLMEANS = {"algorithm": "nlmeans", "strength": clip.SIGMA}
_UHD = {"size": SIZES["4K"], "bits": 10}
_FLOATS = "converted to float and back by `resize.Point`"


def _ours(
    prepare: Any, accelerator: str, *, after: str | None = None, cores: int | None = None, **options: Any
) -> Trial:
    return Trial(prepare, "", {"accelerator": accelerator, **options}, accelerator, cores, after=after)


def _vszipcu(radius: int, *steps: int) -> Trial:
    options = {"radius": radius, "steps": steps, "fast_fused": True, "num_streams": peers.STREAMS}
    how = (
        f"vszipcu 1.2.0 `BM3Dv2`, radius {radius}, block step {' then '.join(map(str, steps))}, `fast_fused`, "
        f"{peers.STREAMS} streams a pass, {_FLOATS}"
    )
    return Trial(peers.bm3d, how, {"plugin": "vszipcu", **options}, "cuda", plugins="81", peer=True)


def _av_denoise(name: str) -> Trial:
    how = f"av-denoise 0.5.0 `vsavd.{name}` on CUDA, default options, one instance, 8 bits in and out"
    return Trial(peers.av_denoise, how, {"accelerator": "cuda", "name": name}, "cuda", plugins="81", peer=True)


# They are timed in this order, so a run that is cut short has the figures that matter most.
TRIALS = {
    "base": _ours(library.in_memory, "cuda"),
    "vszipcu, two passes": _vszipcu(2, 4, 4),
    "NL4D": _av_denoise("Nl4d"),
    "restoring": _ours(library.in_memory, "cuda", after="base", dirt=True, deflicker=True),
    "VapourSynth": Trial(peers.ungrain_filter, "", {"accelerator": "cuda"}, "cuda", plugins="81", after="base"),
    **{preset: _ours(library.in_memory, "cuda", preset=preset) for preset in PRESETS if preset != "base"},
    "from an iterator": _ours(library.in_memory, "cuda", after="base", iterator=True),
    "command": _ours(command.whole, "cuda"),
    "4K": _ours(library.in_memory, "cuda", **_UHD),
    "4K memory": _ours(library.peak_memory, "cuda", after="4K", **_UHD),
    "Vulkan": _ours(library.in_memory, "vulkan"),
    "base on the device": _ours(library.on_device, "cuda", after="base"),
    "veryfast on the device": _ours(library.on_device, "cuda", after="veryfast", preset="veryfast"),
    "Vulkan on the device": _ours(library.on_device, "vulkan", after="Vulkan"),
    "kernels": _ours(kernels.profile, "cuda", after="base"),
    "nlmeans": _ours(library.in_memory, "cuda", **_NLMEANS, **_NLM_CUDA),
    "nlm_cuda": Trial(
        peers.nlm_cuda,
        f"nlm_cuda 5, `d=1, a=2, s=4`, {peers.STREAMS} streams, a call for Y and one for UV, 8 bits in and out",
        _NLM_CUDA,
        "cuda",
        plugins="77",
        peer=True,
    ),
    "from H.264": _ours(command.from_h264, "cuda", after="decoding alone"),
    "decoding alone": Trial(command.decoding_alone, "PyAV with frame threads; the frames are dropped", peer=True),
    "into a pipe": _ours(command.into_pipe, "cuda", after="command"),
    "the pipe alone": Trial(command.pipe_alone, "frames from memory into a 1 MiB pipe, to the same reader", peer=True),
    "CPU": _ours(library.in_memory, "cpu"),
    "bm3dcpu": Trial(
        peers.bm3d,
        f"bm3dcpu 2.17 `BM3Dv2`, one pass, radius 1, block step 8, {_FLOATS}",
        {"plugin": "bm3dcpu", "radius": 1, "steps": (8,)},
        plugins="77",
        peer=True,
    ),
    "8 cores": _ours(library.in_memory, "cpu", after="CPU", cores=8),
    "one core": _ours(library.in_memory, "cpu", after="CPU", cores=1),
    "nlmeans on the CPU": _ours(library.in_memory, "cpu", **_NLMEANS, **_FFMPEG),
    "FFmpeg": Trial(
        peers.ffmpeg_nlmeans,
        "the `nlmeans` filter inside PyAV, at its default `p=7:r=15`, with its own choice of slice threads",
        _FFMPEG,
        peer=True,
    ),
    "vszipcu, best quality": _vszipcu(3, 4, 3),
    "vszipcu, one pass": _vszipcu(1, 8),
    "NL-means HQ": _av_denoise("NlmHQ"),
    "first frame on CUDA": _ours(command.first_frame, "cuda"),
    "first frame on the CPU": _ours(command.first_frame, "cpu"),
    "help": Trial(command.help_text, ""),
    **{f"at {name}": _ours(library.on_device, "cuda", size=size) for name, size in SIZES.items()},
}


@dataclass(frozen=True)
class Comparison:
    """A line of the main table: a trial's figure, and with `versus` its ratio to another's."""

    row: str  # for --only
    work: str
    trial: str
    versus: str | None = None
    figure: str = "fps"


COMPARISONS = (
    Comparison("base", "base, memory to memory, CUDA", "base"),
    Comparison("base", "the same from an iterator, whose frames are copied one by one", "from an iterator"),
    Comparison("restoration", "base with `dirt` and `deflicker`, memory to memory", "restoring", "base"),
    Comparison("vapoursynth", "base through VapourSynth, in order", "VapourSynth", "vszipcu, two passes"),
    Comparison("vapoursynth", "", "VapourSynth", "NL4D"),
    Comparison("command", "base, the whole command, 3,000 frames of cached y4m to /dev/null", "command"),
    Comparison("h264", "base, from H.264", "from H.264", "decoding alone"),
    Comparison("pipe", "base, into a pipe", "into a pipe", "the pipe alone"),
    Comparison("4k", "base, 4K 10-bit", "4K"),
    Comparison("4k", "its peak device memory", "4K memory", figure="gigabytes"),
    Comparison("vulkan", "base on Vulkan, memory to memory", "Vulkan"),
    Comparison("vulkan", "base on Vulkan, frames already on the device", "Vulkan on the device", "base on the device"),
    Comparison("veryfast", "veryfast, frames already on the device", "veryfast on the device", "base on the device"),
    Comparison("veryslow", "veryslow, memory to memory", "veryslow", "vszipcu, two passes"),
    Comparison("nlmeans", "nlmeans, radius 1, memory to memory", "nlmeans", "nlm_cuda"),
    Comparison("cpu", "base on the CPU, memory to memory", "CPU", "bm3dcpu"),
    Comparison("cores", "base on 8 cores", "8 cores", "one core"),
    Comparison("cpu-nlmeans", "nlmeans on the CPU", "nlmeans on the CPU", "FFmpeg"),
    Comparison("start", "first frame out on CUDA, empty cache", "first frame on CUDA", figure="cold_seconds"),
    Comparison("start", "after that", "first frame on CUDA", figure="warm_seconds"),
    Comparison("cpu-start", "first frame out on the CPU, empty cache", "first frame on the CPU", figure="cold_seconds"),
    Comparison("cpu-start", "after that", "first frame on the CPU", figure="warm_seconds"),
    Comparison("help", "`ungrain --help`", "help", figure="seconds"),
)

# The chart's peers: the column of benchmarks/speed/peer_scores.json, its label, and the trial with those settings.
SCORED_PEERS = {
    "nl4d-tuned": ("NL4D, tuned for each clip", "NL4D"),
    "nl4d": ("NL4D, defaults", "NL4D"),
    "vbm3d-tuned": ("V-BM3D, two passes, tuned for each clip", "vszipcu, best quality"),
    "vbm3d-quick": ("V-BM3D, one pass, tuned for each clip", "vszipcu, one pass"),
    "nlmhq": ("NL-means HQ, defaults", "NL-means HQ"),
}


def _rows() -> dict[str, set[str]]:
    rows: dict[str, set[str]] = {}
    for line in COMPARISONS:
        rows.setdefault(line.row, set()).update(filter(None, (line.trial, line.versus)))
    return rows | {
        "presets": {*PRESETS, *(trial for _, trial in SCORED_PEERS.values())},
        "kernels": {"kernels"},
        "sizes": {f"at {name}" for name in SIZES},
    }


ROWS = _rows()
