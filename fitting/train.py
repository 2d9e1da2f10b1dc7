"""Gathers samples and descends on the mean of their PSNRs."""

from __future__ import annotations

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch

from fitting import clips, samples
from fitting.capture import Recorder
from fitting.model import Pass, Shape
from fitting.samples import Sample
from ungrain.filters.collaborative.presets import Preset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_PLANES = (0, 0, 0, 0, 0, 0, 1, 2)  # the score weighs luma 6 to 1 to 1


def _gather_some(preset: Preset, footage: list[clips.Clip], seeds: range, groups: int) -> list[list[np.ndarray]]:
    torch.set_num_threads(1)
    record, found = Recorder(preset), []
    for seed in seeds:
        clean, noisy = clips.pair(footage[seed % len(footage)], seed)
        seen, random = record(noisy), np.random.default_rng(seed)
        found += [samples.cut(seen[plane], clean, noisy, plane, groups, random) for plane in _PLANES]
    return [[part.numpy() for part in sample] for sample in found]


def _stay_on_one_core(cores: multiprocessing.Queue[int]) -> None:
    os.sched_setaffinity(0, {cores.get()})


def gather(preset: Preset, footage: list[clips.Clip], seeds: range, groups: int) -> list[Sample]:
    """Samples for the recipe's last pass, eight from each seed."""
    context, workers = multiprocessing.get_context("spawn"), len(os.sched_getaffinity(0))
    cores = context.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    with ProcessPoolExecutor(workers, context, _stay_on_one_core, (cores,)) as pool:
        parts = [pool.submit(_gather_some, preset, footage, seeds[at::workers], groups) for at in range(workers)]
        return [Sample(*(torch.from_numpy(x).to(DEVICE) for x in each)) for part in parts for each in part.result()]


def _joined(batch: list[Sample]) -> Sample:
    starts = np.cumsum([0] + [len(sample.wanted) for sample in batch])
    moved = [sample._replace(pixel=sample.pixel + int(start)) for sample, start in zip(batch, starts, strict=False)]
    return Sample(*map(torch.cat, zip(*moved, strict=True)))


def _psnr(model: Pass, batch: list[Sample]) -> torch.Tensor:
    joined = _joined(batch)
    errors = ((model(joined) - joined.wanted) ** 2 * joined.share_of_loss).split(
        [len(sample.wanted) for sample in batch]
    )
    # The constant stands for rounding, and keeps a blank region from counting for more than the rest.
    return 10 * torch.log10(255**2 / (torch.stack([each.sum() for each in errors]) + 0.5)).mean()


def evaluate(model: Pass, data: list[Sample]) -> float:
    with torch.no_grad():
        return float(torch.stack([_psnr(model, data[at : at + 8]) for at in range(0, len(data), 8)]).mean())


def train(shape: Shape, data: list[Sample], steps: int, batch: int, start: dict[str, Any] | None = None) -> Pass:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    model = Pass(shape, _joined(data[:: len(data) // 23 or 1])).to(DEVICE)
    if start:
        model.load(start)
    rate = 0.007 if start else 0.02
    optimiser = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1, cycle_momentum=False)
    for _ in range(steps):
        optimiser.zero_grad()
        (-_psnr(model, [data[at] for at in random.integers(len(data), size=batch)])).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return model
