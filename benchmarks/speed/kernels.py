"""Each kernel's time, beside the least that the card's rates would allow."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest.mock import patch

from benchmarks.speed import clip, library
from benchmarks.speed.counting import Counting
from benchmarks.speed.trial import FULL_HD, Figures, Measure, Setting, skip
from ungrain.lanes import Trace
from ungrain.runtime import Accelerator, Backend, Program, open_backend

_LANES_A_MULTIPROCESSOR = 128  # four schedulers, each issuing one instruction a cycle to 32 lanes


def peak_rates(backend: Backend) -> tuple[float, float] | None:
    """Operations and bytes a second at full clocks. Only CUDA tells them."""
    if backend.accelerator is not Accelerator.CUDA:
        return None
    from cuda.bindings import driver

    def attribute(name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        status, value = driver.cuDeviceGetAttribute(which, driver.CUdevice(backend.ordinal))
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"the driver would not tell {name}: {status!r}")
        return value

    operations = attribute("MULTIPROCESSOR_COUNT") * _LANES_A_MULTIPROCESSOR * attribute("CLOCK_RATE") * 1e3
    return operations, 2 * attribute("MEMORY_CLOCK_RATE") * 1e3 * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8


@contextlib.contextmanager
def _noting_traces(backend: Backend) -> Iterator[dict[Program, Trace]]:
    traces, compile_ = {}, backend.compile

    def noting(kernel: Any, **options: Any) -> Program:
        program = compile_(kernel, **options)
        traces[program] = kernel if isinstance(kernel, Trace) else kernel.trace()
        return program

    with patch.object(backend, "compile", noting):
        yield traces


def profile(setting: Setting, accelerator: str) -> Measure:
    backend = open_backend(setting.accelerator(accelerator))
    rates = peak_rates(backend)
    with _noting_traces(backend) as traces:
        frames = library.device_frames(setting, backend, FULL_HD)
    with ThreadPoolExecutor() as pool:
        counters = dict(zip(traces, pool.map(lambda trace: Counting(backend, trace), traces.values()), strict=True))
    kernels: dict[str, Counter[str]] = defaultdict(Counter)
    launch = Program.__call__

    def counted(program: Program, units: int, *arguments: Any) -> dict[str, float]:
        operations, nbytes = counters[program](units, arguments)
        floor = {"floor_seconds": max(operations / rates[0], nbytes / rates[1])} if rates else {}
        return {"operations": operations, "bytes": nbytes, **floor}

    def timed(program: Program, units: int, *arguments: Any) -> dict[str, float]:
        return {"seconds": backend.time(lambda: launch(program, units, *arguments))}

    def add_for_each_frame(launcher: Callable[..., dict[str, float]], count: int) -> None:
        def call(program: Program, units: int, *arguments: Any) -> None:
            if units:
                found = launcher(program, units, *arguments)
                kernels[program.name].update({name: value / count for name, value in found.items()})

        with patch.object(Program, "__call__", call):
            skip(frames, count)

    def measure() -> Figures:
        skip(frames, 2 * clip.PERIOD)  # wakes the card's clocks
        add_for_each_frame(timed, 3 * clip.PERIOD)
        return {"kernels": kernels, "rates": rates}

    add_for_each_frame(counted, clip.PERIOD)
    return measure
