"""One network, with its loss and its optimisers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fitting.network.muon import Muon
from fitting.network.pool import TARGETS
from fitting.network.unet import UNet
from ungrain.filters.neural.tensors import CORRECTION_UNIT
from ungrain.filters.neural.weights import Shape

_MUON_RATE, _ADAM_RATE, _DECAY = 0.005, 0.001, 0.02
_FINE_TUNING_RATE = 4e-5  # of Adam. Muon takes steps of full size even from the noisy gradient of a small batch.
_ERROR_FLOOR = 0.7  # squared 8-bit steps: keeps a clean crop from outweighing all others
_MEAN_WEIGHT = 4.0  # of the error in local means, which costs little PSNR but would show as flicker or a tint
_MEAN_SIDE = 16  # samples, at half size
_LINE_WEIGHT = 4.0  # likewise in the means of its columns and rows, which would show as stripes
_LOSS_SCALE = 1024.0  # keeps half-float gradients normal. Neither optimiser's step depends on it.


def _plane_errors(errors: Tensor) -> Tensor:
    """Each picture's mean squared error in Y, Cb and Cr, in 8-bit units."""
    squares = (errors * CORRECTION_UNIT).square().mean((2, 3))
    return torch.stack([squares[:, :4].mean(1), squares[:, 4], squares[:, 5]], 1)


def _weighted(planes: Tensor) -> Tensor:
    return (6 * planes[:, 0] + planes[:, 1] + planes[:, 2]) / 8


def _line_errors(errors: Tensor) -> Tensor:
    """Like `_plane_errors`, of the means of columns plus those of rows."""
    columns, rows = errors.mean(2, keepdim=True), errors.mean(3, keepdim=True)
    # Luma's phase 2y + x shares its column with the other y, and its row with the other x.
    of_columns = torch.cat([columns[:, 2:4], columns[:, :2], columns[:, 4:]], 1)
    of_rows = torch.cat([rows[:, 1:2], rows[:, :1], rows[:, 3:4], rows[:, 2:3], rows[:, 4:]], 1)
    return _plane_errors((columns + of_columns) / 2) + _plane_errors((rows + of_rows) / 2)


def psnr(errors: Tensor) -> Tensor:
    """Of each picture, weighted 6:1:1, with the error of rounding to 8 bits."""
    return _weighted(10 * torch.log10(255**2 / (_plane_errors(errors) + 1 / 12)))


def _loss(found: Tensor, wanted: Tensor, taught: Tensor, share: Tensor) -> Tensor:
    """With a `share` of 0 its gradient is nearly that of log(MSE + floor), and so of the mean PSNR.

    Otherwise that share of the target is a larger network's answer (distillation), which lacks the part of the truth
    that no network could guess, and so gives a less noisy gradient.
    """
    weights = 1 / (_plane_errors(found - wanted).detach() + _ERROR_FLOOR)
    errors = found - torch.lerp(wanted, taught, share)
    squares = _plane_errors(errors) + _MEAN_WEIGHT * _plane_errors(avg_pool2d(errors, _MEAN_SIDE))
    squares = squares + _LINE_WEIGHT * _line_errors(errors)
    return _weighted(squares * weights).mean() * _LOSS_SCALE


def corrections(network: UNet, inputs: Tensor) -> Tensor:
    with torch.autocast(inputs.device.type, torch.float16, enabled=inputs.is_cuda, cache_enabled=False):
        outputs: Tensor = network(inputs)
    return outputs[:, :TARGETS].float()


class Learner:
    def __init__(self, shape: Shape, device: torch.device, fine_tuning: bool = False) -> None:
        self.network = UNet(shape).to(device, memory_format=torch.channels_last)
        named = dict(self.network.named_parameters())
        inner = {name for name, each in named.items() if each.ndim == 4 and not name.startswith(("stem", "head"))}
        inner, self._adam_rate = (set(), _FINE_TUNING_RATE) if fine_tuning else (inner, _ADAM_RATE)
        self._outer = [each for name, each in named.items() if name not in inner]
        self._rates = torch.zeros(2, device=device)
        self._muon = Muon([each for name, each in named.items() if name in inner], _DECAY)
        on_gpu = device.type == "cuda"
        self._adam = torch.optim.Adam(self._outer, self._rates[1], (0.9, 0.99), fused=True, capturable=on_gpu)
        self._corrections = torch.compile(corrections, dynamic=False, disable=not on_gpu)
        self._loss = torch.compile(_loss, dynamic=False, disable=not on_gpu)

    def start_from(self, path: Path) -> None:
        try:
            self.network.take_over(UNet.load(path))
        except ValueError as error:
            raise SystemExit(f"{path}: {error}") from None

    def set_rate(self, share: float) -> None:
        self._rates[0].fill_(share * _MUON_RATE)
        self._rates[1].fill_(share * self._adam_rate)

    def answer(self, inputs: Tensor) -> Tensor:
        return self._corrections(self.network, inputs)

    def learn(self, found: Tensor, wanted: Tensor, taught: Tensor, share: Tensor) -> None:
        self.network.zero_grad()
        torch.autograd.backward(self._loss(found, wanted, taught, share))
        for each in self._outer:
            assert each.grad is not None
            each.grad.nan_to_num_(0, 0, 0)  # half floats overflow now and then
        self._muon.step(self._rates[0])
        self._adam.step()

    def state(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "muon": self._muon.momenta, "adam": self._adam.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._muon.momenta = [each.to(self._rates.device) for each in state["muon"]]
        self._adam.load_state_dict(state["adam"])
        self._adam.param_groups[0]["lr"] = self._rates[1]
