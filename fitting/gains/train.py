"""Gathers samples and descends on the mean of their PSNRs."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch

from fitting.data.draws import Draws
from fitting.data.pairs import SIDE, stationary_pair
from fitting.data.pictures import Material
from fitting.gains import samples
from fitting.gains.capture import Recorder
from fitting.gains.model import Pass, Shape
from fitting.gains.samples import Sample
from fitting.parallel import in_parallel
from ungrain.filters.collaborative.presets import Preset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_PLANES = (0, 0, 0, 0, 0, 0, 1, 2)  # the score weighs luma 6 to 1 to 1


def gather(preset: Preset, material: Material, pairs: int, groups: int, seed: int) -> list[Sample]:
    """Samples for the preset's last pass, eight from each pair."""
    recorder = cache(lambda: Recorder(preset, SIDE))  # made in each worker

    def make(number: int) -> list[Sample]:
        draws = Draws(number, 2, seed)
        _, clean, noisy, _ = stationary_pair(material, SIDE, draws)
        seen = recorder()(noisy)
        return [samples.cut(seen[plane], clean, noisy, plane, groups, draws.generator) for plane in _PLANES]

    made = in_parallel(make, range(pairs))
    return [Sample(*(part.to(DEVICE, copy=True) for part in sample)) for some in made for sample in some]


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


def train(
    shape: Shape, data: list[Sample], steps: int, batch: int, start: dict[str, Any] | None = None, seed: int = 0
) -> Pass:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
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
