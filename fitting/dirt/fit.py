"""Trains the perceptron by weighted cross-entropy, and writes it into the source tree."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fitting.data.pictures import Material
from fitting.dirt.samples import Samples, gather
from ungrain.filters.restoration.specks import classifier
from ungrain.filters.restoration.specks.classifier import HIDDEN, WEIGHTS_FILE

NAME = "dirt"
FOLDER = Path(classifier.__file__).parent

# Set by hand.
_CAUTION = 2.0  # an error costs this much more where it erases something real than where it leaves dirt
_POWER = 0.6  # of a spike's energy, which is its weight: under 1, so that small dirt counts
_BATCH = 2048


def train(samples: Samples, steps: int, seed: int) -> dict[str, Any]:
    """In the form of the weights' file: on the features' own bytes, and giving the odds' logarithm to base 2."""
    torch.manual_seed(seed)
    mean, sigma = samples.features.mean(0), samples.features.std(0) + 1
    costs = samples.energies**_POWER * np.where(samples.is_dirt, 1, _CAUTION)
    inputs, wanted, weights = (
        torch.tensor(each, dtype=torch.float32)
        for each in ((samples.features - mean) / sigma, samples.is_dirt, costs / costs.mean())
    )
    network = torch.nn.Sequential(torch.nn.Linear(len(mean), HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, 1))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.03)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        some = torch.randint(len(inputs), (_BATCH,))
        logits = network(inputs[some])[:, 0]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted[some], weights[some]).backward()
        optimizer.step()
        schedule.step()
    inner, bias, outer, last = (each.detach().numpy().astype(float) for each in network.parameters())
    hidden = np.column_stack([inner / sigma, bias - inner @ (mean / sigma), outer[0] / np.log(2)])
    return {"hidden": hidden.round(6).tolist(), "bias": round(last[0] / np.log(2), 6)}


def fit(material: Material, shots: int, steps: int, seed: int) -> None:
    samples = gather(material, shots, seed)
    (FOLDER / WEIGHTS_FILE).write_text(json.dumps(train(samples, steps, seed)) + "\n")
    print(
        f"{NAME}: fitted on {len(samples.is_dirt)} spikes, of which {samples.is_dirt.mean():.0%} are dirt", flush=True
    )
