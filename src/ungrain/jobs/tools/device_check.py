"""Runs every kernel on a device, and compares the frames with the CPU's."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ungrain._device_spec import DeviceSpec
from ungrain._errors import UngrainError
from ungrain._format import FLOAT_BITS, Layout, Planes
from ungrain.filters.engine import Engine, Request, StableFrames
from ungrain.filters.masks import Mask
from ungrain.filters.options import PRESETS, Options
from ungrain.jobs.tools.tuning import panning_clip
from ungrain.jobs.workers.context import WorkerContext
from ungrain.jobs.workers.pool import Emit
from ungrain.jobs.workers.processes import Processes
from ungrain.runtime import Accelerator, Backend, DeviceInfo

# Devices round differently, which moves a few samples by one level: a sound H200 scores 60 to 61. This allows that
# in one sample of 8.
MIN_PSNR = 57.0
_FRAMES = 10
_SPEED_SIZES = ((120, 68), (240, 136), (480, 270), (960, 540), (1920, 1080))
_SPEED_FRAMES = 64
_SPEED_SECONDS = 1.0  # a run that takes longer is not repeated at the next size

Outputs: TypeAlias = dict[str, NDArray[np.float32]]  # by case: all its samples, from 0 to 1


class Case(NamedTuple):
    layout: Layout
    options: Options
    masked: bool = False

    def engine(self, backend: Backend) -> Engine:
        mask = _Ramp(self.layout).layout if self.masked else None
        return Engine(backend, self.layout, replace(self.options, tune="cached"), _FRAMES, mask=mask)


_YUV = Layout(96, 64, "yuv", 8, (1, 1))
_SWITCHES = [each.name for each in fields(Options) if isinstance(each.default, bool)]
_ON: dict[str, Any] = dict.fromkeys(_SWITCHES, True)
_OFF: dict[str, Any] = dict.fromkeys(_SWITCHES, False)
_EVERY_STAGE = Options(strength=1.5, shadow_strength=2, keep_noise=0.1, depth=12, **_ON)

# A test fails if these leave out a kernel.
CASES = {
    **{f"the preset {preset}": Case(_YUV, Options(preset=preset)) for preset in PRESETS},
    "every stage on 10 bits": Case(Layout(93, 61, "yuv", 10, (1, 0)), _EVERY_STAGE, masked=True),
    "no optional stage": Case(_YUV, Options(**_OFF)),
    "float RGB": Case(Layout(96, 64, "rgb", FLOAT_BITS, alpha=True), Options(preset=PRESETS[0])),
    "linear light": Case(Layout(96, 64, "rgb", FLOAT_BITS, linear=True), Options(preset=PRESETS[0])),
    "nlmeans": Case(_YUV, Options(algorithm="nlmeans", strength=8, prefilter="bilateral:1,10")),
    "nlmeans-hq": Case(Layout(96, 64, bits=FLOAT_BITS), Options(algorithm="nlmeans-hq")),
}


class Verdict(NamedTuple):
    device: DeviceInfo
    fault: str | None = None
    psnr: float | None = None  # the lowest of the cases, against the CPU; None for the CPU itself
    fps: float | None = None  # with no flags, from memory to memory
    size: tuple[int, int] | None = None  # of the frames that were timed


class _Ramp(Mask):
    is_still = True

    def __init__(self, frames: Layout) -> None:
        self.layout = Layout(frames.width, frames.height, full_range=True)

    def frames(self, first: int) -> Generator[Planes, None, None]:
        ramp = np.linspace(0, 1020, self.layout.width).clip(0, 255).astype(np.uint8)
        yield from itertools.repeat((np.tile(ramp, (self.layout.height, 1)),))


def _worn_clip(layout: Layout) -> Iterator[Planes]:
    """Noise, flicker, specks and a scratch, so that each stage has something to remove."""
    random = np.random.default_rng(0)
    for first, *others in panning_clip(replace(layout, bits=8), _FRAMES):
        worn = first * random.uniform(0.94, 1.06)
        worn[:, layout.width // 2] += 40
        for y, x in random.integers(0, worn.shape, (2, 2)):
            worn[y : y + 3, x : x + 3] = 0
        scale = 1 / 255 if layout.bits == FLOAT_BITS else 2.0 ** (layout.bits - 8)
        yield tuple((plane.clip(0, 255) * scale).astype(layout.dtype) for plane in (worn, *others))


def _output(backend: Backend, case: Case) -> NDArray[np.float32]:
    engine = case.engine(backend)
    frames = engine.run(_worn_clip(case.layout), Request(mask=_Ramp(case.layout) if case.masked else None))
    samples = np.concatenate([plane.astype(np.float32).ravel() for frame in frames for plane in frame])
    bits = engine.output_layout.bits
    return samples if bits == FLOAT_BITS else samples / np.float32(2**bits - 1)


def _speed(backend: Backend) -> tuple[float, tuple[int, int]]:
    for size in _SPEED_SIZES:
        layout = Layout(*size, "yuv", 8, (1, 1))
        engine, there = Engine(backend, layout, Options(tune="cached")), list(panning_clip(layout, _FRAMES))
        for count in _FRAMES, _SPEED_FRAMES:  # the first run warms up
            frames = itertools.islice(itertools.cycle(there + there[-2:0:-1]), count)
            started = time.perf_counter()
            fps = sum(1 for _ in engine.run(StableFrames(frames))) / (time.perf_counter() - started)
        del engine  # its memory may be needed for the next
        if _SPEED_FRAMES / fps > _SPEED_SECONDS:
            break
    return fps, size


def _run_all(context: WorkerContext, emit: Emit) -> tuple[Outputs, float, tuple[int, int]]:
    backend = context.backend()
    return {name: _output(backend, case) for name, case in CASES.items()}, *_speed(backend)


def _psnr(ours: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    error = float(np.square(np.nan_to_num(ours - reference, nan=1, posinf=1, neginf=1).clip(-1, 1)).mean())
    return -10 * math.log10(error) if error else math.inf


def compare(outputs: Outputs, reference: Outputs) -> tuple[str | None, float]:
    """The fault, if there is one, and the lowest PSNR."""
    scores = {name: _psnr(outputs[name], reference[name]) for name in reference}
    wrong = ", ".join(f"{name} ({score:.0f} dB)" for name, score in scores.items() if score < MIN_PSNR)
    return f"its frames differ from the CPU's with {wrong}" if wrong else None, min(scores.values())


def check_devices(devices: Iterable[DeviceInfo], on_event: Emit) -> Iterator[Verdict]:
    """The CPU must be among them, and goes first. Each runs in a process of its own, which its driver may crash."""
    reference: Outputs | None = None
    for info in sorted(
        devices, key=lambda each: (each.accelerator is not Accelerator.CPU, each.selector.kind == "cpu")
    ):
        on_event("note", f"checking {info.name} ({info.accelerator})")
        with Processes([DeviceSpec.of(str(info.accelerator), info.selector)]) as pool:
            outcome = pool.submit(pool.workers()[0], _run_all, on_event).outcome.result()
        if isinstance(outcome, UngrainError):
            yield Verdict(info, str(outcome))
        elif info.accelerator is Accelerator.CPU:
            reference = outcome[0]
            yield Verdict(info, None, None, *outcome[1:])
        elif reference is None:
            yield Verdict(info, "it ran, but the CPU gave nothing to compare it with", None, *outcome[1:])
        else:
            yield Verdict(info, *compare(outcome[0], reference), *outcome[1:])
