"""Muon (Jordan et al., 2024): momentum whose matrix is orthogonalised by a Newton-Schulz iteration.

PyTorch's own takes only matrices, one at a time. This one takes convolutions, in a few batches, and a learning rate
that lives on the device, so that it can be part of a CUDA graph.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.7750, 2.0315)  # the authors' coefficients
_ITERATIONS = 5
_MOMENTUM = 0.95
_NARROW = 64  # rows: such matrices are batched apart, since padding them to the widest would be wasteful


def _orthogonalised(matrices: Tensor) -> Tensor:
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if x.is_cuda else x
    linear, cubic, quintic = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def _corner(padded: Tensor, weight: Tensor) -> Tensor:
    """The part of a padded matrix that belongs to this weight, in its shape. Zero padding changes nothing."""
    rows, depth, height, width = weight.shape
    return padded[:rows, : depth * height * width].unflatten(1, (height, width, depth)).permute(0, 3, 1, 2)


class Muon:
    def __init__(self, weights: Sequence[Tensor], decay: float) -> None:
        groups = [[each for each in weights if (len(each) <= _NARROW) == narrow] for narrow in (True, False)]
        self._groups, self._decay = [group for group in groups if group], decay
        self.momenta = [
            group[0].new_zeros(len(group), max(map(len, group)), max(each[0].numel() for each in group))
            for group in self._groups
        ]

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        for group, momentum in zip(self._groups, self.momenta, strict=True):
            gradients = torch.zeros_like(momentum)
            for padded, weight in zip(gradients, group, strict=True):
                assert weight.grad is not None
                _corner(padded, weight).copy_(weight.grad)
            momentum.lerp_(gradients.nan_to_num_(0, 0, 0), 1 - _MOMENTUM)
            updates = _orthogonalised(gradients.lerp_(momentum, _MOMENTUM)).float() * rate
            torch._foreach_mul_(group, 1 - rate * self._decay)
            for padded, weight in zip(updates, group, strict=True):
                weight.sub_(_corner(padded, weight))
