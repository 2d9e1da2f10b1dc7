"""One pass of the filter in PyTorch, from coefficients to the aggregated picture, so that it can be differentiated."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fitting.gains.samples import WINDOW_2D, Sample, inverse
from ungrain.filters.collaborative.gain import ENERGY_FLOOR, LEVELS, MEAN_ENERGY, PLAIN_INPUTS, WEIGHT_OCTAVES

_ONLY_AC = {"dc", "dc_near", "slower", "band"}
_MIRRORED = torch.eye(8)[[1, 0, 1, 2, 3, 4, 5, 6]] + torch.eye(8)[[1, 2, 3, 4, 5, 6, 7, 6]]
_NEAR = (torch.kron(_MIRRORED, torch.eye(8)) + torch.kron(torch.eye(8), _MIRRORED)).T
_FREQUENCY = (torch.arange(8)[:, None] + torch.arange(8)).flatten().float()


class Shape(NamedTuple):
    inputs: tuple[str, ...]
    dc: tuple[int, ...]  # hidden layers
    ac: tuple[int, ...]
    outputs: int = 1


def _rough_log(energy: Tensor) -> Tensor:
    mantissa, exponent = torch.frexp(energy)
    return exponent + 2 * mantissa - 2


def inputs_of(sample: Sample, names: tuple[str, ...]) -> dict[str, Tensor]:
    near = _NEAR.to(sample.noisy.device)
    found = {"residual": (sample.noisy - sample.guide) ** 2 + ENERGY_FLOOR}
    for prefix, values in (("", sample.noisy), ("guide_", sample.guide)):
        own = values**2 + ENERGY_FLOOR
        own[:, 0, 0] = MEAN_ENERGY
        found |= {f"{prefix}own": own, f"{prefix}near": own @ near, f"{prefix or 'band_'}total": own.sum(2, True)}
        found[f"{prefix}wide"] = found[f"{prefix}near"] @ near
    ac = found["guide_own"][:, 1:].sum(1, True)
    found |= {"ac": ac, "ac_near": ac @ near, "ac_total": ac.sum(2, True)}
    found |= {"dc": found["guide_own"][:, :1], "dc_near": found["guide_near"][:, :1]}
    found |= {"slower": found["guide_near"].roll(1, 1), "chroma": sample.chroma, "members": sample.members}
    found |= {"frequency": _FREQUENCY.to(near.device), "band": torch.arange(8.0, device=near.device)[:, None]}
    found["level"] = (sample.sigma**2).mean(2, True).sqrt().clamp(*LEVELS)
    return {name: (found[name] if name in PLAIN_INPUTS else _rough_log(found[name])).expand_as(own) for name in names}


class _Network(nn.Module):
    def __init__(self, names: list[str], hidden: tuple[int, ...], outputs: int, bands: slice, seen: dict[str, Tensor]):
        super().__init__()
        self.names, self.bands = names, bands
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise((len(names), *hidden, outputs)))
        self.layers[-1].weight.data *= 0.2
        self.layers[-1].bias.data.fill_(0.4)
        stacked = self._stacked(seen)
        self.register_buffer("centre", stacked.mean(1))
        self.register_buffer("spread", stacked.std(1) + 0.1)

    def _stacked(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.stack([inputs[name][:, self.bands] for name in self.names]).flatten(1)

    def _plain_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Weights and biases, with the inputs' normalisation folded into the first."""
        first = self.layers[0].weight / self.spread
        return [(first, self.layers[0].bias - first @ self.centre)] + [(x.weight, x.bias) for x in self.layers[1:]]

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        # Many small products, since one long thin one would leave a GPU idle on the way back.
        values = torch.stack([inputs[name][:, self.bands].flatten(1) for name in self.names], 1)
        for number, (weight, bias) in enumerate(self._plain_layers()):
            values = torch.baddbmm(
                bias[:, None], weight.expand(len(values), -1, -1), values.relu() if number else values
            )
        return values.clamp(0, 1).unflatten(2, (-1, 64))

    def load(self, data: dict[str, Any]) -> None:
        for layer, rows in zip(self.layers, map(torch.tensor, data["layers"]), strict=True):
            layer.weight.data, layer.bias.data = rows[:, :-1].to(self.centre), rows[:, -1].to(self.centre)
        self.layers[0].bias.data = self.layers[0].bias.data + self.layers[0].weight.data @ self.centre
        self.layers[0].weight.data = self.layers[0].weight.data * self.spread

    def as_json(self) -> dict[str, Any]:
        layers = [torch.cat([weight, bias[:, None]], 1).tolist() for weight, bias in self._plain_layers()]
        return {"inputs": self.names, "layers": [[[round(x, 5) for x in row] for row in layer] for layer in layers]}


class Pass(nn.Module):
    def __init__(self, shape: Shape, typical: Sample) -> None:
        super().__init__()
        self.shape, seen = shape, inputs_of(typical, shape.inputs)
        dc = [name for name in shape.inputs if name not in _ONLY_AC]
        self.dc = _Network(dc, shape.dc, shape.outputs, slice(0, 1), seen)
        self.ac = _Network(list(shape.inputs), shape.ac, shape.outputs, slice(1, 8), seen)
        self.slopes = nn.Parameter(torch.tensor([-0.6, 0.0]))

    def _weighting(self) -> Tensor:
        """A constant that gives a quiet group, which keeps about 2 and loses about 64, nearly the most weight."""
        return torch.cat([(WEIGHT_OCTAVES[1] - 0.5 - self.slopes[0] - 6 * self.slopes[1])[None], self.slopes])

    def forward(self, sample: Sample) -> Tensor:
        """The change to each of the sample's pixels."""
        inputs = inputs_of(sample, self.shape.inputs)
        outputs = torch.cat([self.dc(inputs), self.ac(inputs)], 2)
        is_mean = torch.arange(512, device=outputs.device).view(8, 64) == 0
        gain = outputs[:, 0].masked_fill(is_mean, 1)
        change = (gain - 1) * (sample.noisy if self.shape.outputs == 1 else sample.noisy - outputs[:, 1] * sample.guide)
        removed = (inverse(change) ** 2).sum(2, True) + 1
        weighting = self._weighting()
        octaves = weighting[0] + weighting[1] * (gain**2).sum((1, 2), True).log2() + weighting[2] * removed.log2()
        weight = octaves.clamp(*WEIGHT_OCTAVES).exp2() * WINDOW_2D.to(gain.device)
        sums = [
            torch.zeros_like(sample.wanted).index_add(0, sample.pixel.flatten(), each.flatten())
            for each in (weight * inverse(change * sample.sigma), weight)
        ]
        return sums[0] / sums[1]

    def load(self, data: dict[str, Any]) -> None:
        self.dc.load(data["dc"])
        self.ac.load(data["ac"])
        self.slopes.data = torch.tensor(data["weighting"][1:]).to(self.slopes)

    def as_json(self) -> dict[str, Any]:
        return {
            "guided": any(name.startswith("guide_") for name in self.shape.inputs),
            "weighting": [round(each, 5) for each in self._weighting().tolist()],
            "dc": self.dc.as_json(),
            "ac": self.ac.as_json(),
        }
