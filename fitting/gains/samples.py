"""Cuts what the filter saw into training samples: the groups of one small region, through the whole clip."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from fitting.data.colour import Clip
from fitting.gains.capture import Seen
from ungrain.filters.analysis.noise_kernels import REGIONS
from ungrain.filters.analysis.noise_model import CURVE, CURVE_START, CURVE_STEP, KNOTS, MAP
from ungrain.filters.collaborative.aggregate import WINDOW

_DCT = np.cos(np.outer(np.arange(8), np.arange(0.5, 8)) * np.pi / 8)
DCT = torch.tensor(_DCT / np.linalg.norm(_DCT, axis=1, keepdims=True), dtype=torch.float32)
DCT_2D = torch.kron(DCT, DCT)
WINDOW_2D = torch.tensor(np.outer(WINDOW, WINDOW).ravel(), dtype=torch.float32)


class Sample(NamedTuple):
    """Coefficients are (groups, temporal band, down * 8 + across), in deviations of the noise."""

    noisy: torch.Tensor
    guide: torch.Tensor
    sigma: torch.Tensor  # (groups, 1, 64)
    chroma: torch.Tensor  # (groups, 1, 1)
    members: torch.Tensor  # (groups, 1, 1)
    pixel: torch.Tensor  # (groups, 8, 64): where each member's samples lie in the two arrays below
    wanted: torch.Tensor  # the change that would make each pixel clean
    share_of_loss: (
        torch.Tensor
    )  # each pixel's share in the loss: little, where groups from outside the region are missed


def transform(groups: torch.Tensor) -> torch.Tensor:
    return DCT.to(groups.device) @ (groups @ DCT_2D.to(groups.device).T)


def inverse(coefficients: torch.Tensor) -> torch.Tensor:
    return DCT.to(coefficients.device).T @ (coefficients @ DCT_2D.to(coefficients.device))


def cut(seen: Seen, clean: Clip, noisy: Clip, plane: int, size: int, random: np.random.Generator) -> Sample:
    members, facts = np.concatenate(seen.members), np.concatenate(seen.facts)
    frames, rows, columns = noisy[plane].shape
    reference = members[np.arange(len(members)), facts[:, 1]]
    chosen = np.argsort(np.abs(reference[:, 1:] - random.integers(16, rows - 24, 2)).max(1), kind="stable")[:size]
    corners = (members[..., 0] * rows + members[..., 1]) * columns + members[..., 2]
    patch = (np.arange(8)[:, None] * columns + np.arange(8)).ravel()
    places, facts, reference = corners[chosen, :, None] + patch, facts[chosen], reference[chosen]

    def coverage(some: np.ndarray) -> np.ndarray:
        counts = np.bincount(some.ravel(), minlength=noisy[plane].size).astype(np.float32)
        for step in (1, columns):
            counts = np.sum([weight * np.roll(counts, tap * step) for tap, weight in enumerate(WINDOW)], 0)
        return counts

    share = coverage(corners[chosen]) / np.maximum(coverage(corners), 1e-6)
    pixels, pixel = np.unique(places, return_inverse=True)
    values = noisy[plane].ravel()[places].astype(np.float32)
    guide = np.stack([seen.guide[frame] for frame in range(frames)]).ravel()[places]
    models = np.stack([seen.models[frame] for frame in range(frames)])[facts[:, 0]]
    brightness = values.mean((1, 2))
    if plane:
        means = noisy[0].reshape(frames, rows // 4, 8, columns // 4, 8).mean((2, 4))
        brightness = means[reference[:, 0], (reference[:, 1] + 3) >> 2, (reference[:, 2] + 3) >> 2]
    knots = np.maximum(1 - np.abs(brightness[:, None] / CURVE_STEP - np.arange(KNOTS)), 0)
    level = (models[:, CURVE] * knots).sum(1)
    by_row, by_column = (
        np.maximum(1 - np.abs((at[:, None] * REGIONS / size - 0.5).clip(0, REGIONS - 1) - np.arange(REGIONS)), 0)
        for at, size in ((reference[:, 1] + 4, rows), (reference[:, 2] + 4, columns))
    )
    level *= np.einsum("gy,gyx,gx->g", by_row, models[:, MAP].reshape(-1, REGIONS, REGIONS), by_column)
    bands = models[:, :CURVE_START].reshape(-1, 8, 8).swapaxes(1, 2).reshape(-1, 1, 64)
    sigma = torch.tensor(bands * level[:, None, None], dtype=torch.float32)
    share_of_loss = share[pixels] ** 4
    return Sample(
        transform(torch.tensor(values)) / sigma,
        transform(torch.tensor(guide)) / sigma,
        sigma,
        torch.full((len(chosen), 1, 1), float(plane > 0)),
        torch.tensor(facts[:, 2, None, None], dtype=torch.float32),
        torch.tensor(pixel.reshape(places.shape), dtype=torch.int32),
        torch.tensor(clean[plane].ravel()[pixels].astype(np.float32) - noisy[plane].ravel()[pixels]),
        torch.tensor(share_of_loss / share_of_loss.sum(), dtype=torch.float32),
    )
