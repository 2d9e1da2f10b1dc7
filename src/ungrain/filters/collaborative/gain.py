"""The MLPs that give each coefficient's shrinkage gain, in place of Wiener's. `fitting/` makes their weights.

Coefficients are in units of their own band's noise sigma. The *guide* is the previous pass's result, or in a first
pass the noisy group itself. Inputs, each the rough logarithm of an energy unless it says otherwise:

| Input | For each | What it is |
|---|---|---|
| own, near, wide | coefficient | its own energy; that of the four adjacent spatial bands; theirs in turn |
| guide_own, guide_near, guide_wide | coefficient | the same in the guide |
| residual | coefficient | the energy of its difference from the guide |
| slower | coefficient | `guide_near` in the temporal band below |
| dc, dc_near | spatial band | `guide_own` and `guide_near` in temporal band 0 (DC) |
| ac, ac_near | spatial band | the same, summed over the other temporal bands (AC) |
| frequency | spatial band | horizontal plus vertical, not a logarithm |
| band | temporal band | its number, not a logarithm |
| band_total, guide_total | temporal band | its whole energy |
| ac_total | group | the sum of `ac` |
| level | group | the noise's sigma in 8-bit units, held within `LEVELS` |
| chroma, members | group | 0 or 1; how many members are from different frames; not logarithms |
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from ungrain import lanes
from ungrain.lanes import Value

SHARED_INPUTS = frozenset({"band", "band_total", "guide_total", "ac_total", "level", "chroma", "members"})
PLAIN_INPUTS = frozenset({"frequency", "band", "chroma", "members"})
ENERGY_FLOOR = 1 / 64  # added to every energy, so that its logarithm is finite
MEAN_ENERGY = 16.0  # stands in for the group's mean, whose size says nothing about its neighbours
LEVELS = (3.0, 30.0)  # the range of noise that the networks were fitted on
WEIGHT_OCTAVES = (4, 10)  # weights run from 16 to 1024, which `aggregate` leaves room for

_ONE = 127 << 23
_OCTAVE = 1 << 23


def rough_log(energy: Value) -> Value:
    """A float's bits are its base-2 logarithm, to within 0.09, after a scale and offset that `Network` absorbs."""
    return energy.bits().to_float()


@dataclass(frozen=True)
class Network:
    """Dense layers with ReLUs between them. A layer is a row for each output: its weights, then its bias."""

    inputs: tuple[str, ...]
    layers: tuple[tuple[tuple[float, ...], ...], ...]

    @staticmethod
    def from_json(data: dict[str, Any]) -> Network:
        return Network(tuple(data["inputs"]), tuple(tuple(map(tuple, layer)) for layer in data["layers"]))

    def shared_sums(self, shared: dict[str, Value]) -> list[Value | float]:
        """The part of the first layer that is the same for a whole temporal band."""
        sums: list[Value | float] = []
        for *weights, bias in self.layers[0]:
            named = dict(zip(self.inputs, weights, strict=True))
            total: Value | float = bias - sum(w for name, w in named.items() if name not in PLAIN_INPUTS) * 127
            for name in self.inputs:
                if name in SHARED_INPUTS:
                    total = lanes.fma(shared[name], _absorbed(name, named[name]), total)
            sums.append(total)
        return sums

    def outputs(self, sums: Sequence[Value | float], own: dict[str, Value]) -> list[Value]:
        values = []
        for total, row in zip(sums, self.layers[0], strict=True):
            for name, weight in zip(self.inputs, row, strict=False):
                if name not in SHARED_INPUTS:
                    total = lanes.fma(own[name], _absorbed(name, weight), total)
            assert isinstance(total, Value)
            values.append(total)
        for layer in self.layers[1:]:
            rectified = [lanes.maximum(value, 0.0) for value in values]
            values = []
            for *weights, bias in layer:
                total = lanes.fma(rectified[0], weights[0], bias)
                for value, weight in zip(rectified[1:], weights[1:], strict=True):
                    total = lanes.fma(value, weight, total)
                values.append(total)
        return values


def _absorbed(name: str, weight: float) -> float:
    return weight if name in PLAIN_INPUTS else weight / _OCTAVE


@dataclass(frozen=True)
class Gain:
    """One pass's networks. Their first output is the gain; a second, if any, is the share of the guide to add."""

    dc: Network  # for temporal band 0
    ac: Network  # for the rest
    guided: bool
    weighting: tuple[
        float, float, float
    ]  # log2 of a member's weight: a constant, and slopes in the two logs of `weight`

    @staticmethod
    def from_json(data: dict[str, Any]) -> Gain:
        dc, ac = (Network.from_json(data[part]) for part in ("dc", "ac"))
        return Gain(dc, ac, data["guided"], tuple(data["weighting"]))

    def weight(self, kept: Value, removed: Value) -> Value:
        """A member's weight, from the group's summed squared gains and the energy taken from this member."""
        constant, by_kept, by_removed = self.weighting
        offset = _ONE + constant * _OCTAVE - (by_kept + by_removed) * _ONE
        power = lanes.fma(rough_log(kept), by_kept, lanes.fma(rough_log(removed), by_removed, offset))
        low, high = (float(_ONE + octaves * _OCTAVE) for octaves in WEIGHT_OCTAVES)
        return lanes.clamp(power, low, high).round().from_bits().round()


@cache
def load_gain(name: str) -> Gain:
    return Gain.from_json(json.loads(resources.files(__package__).joinpath("gains", f"{name}.json").read_text()))
