"""Helpers for kernels that hold a patch's 64 bands as eight values: u by position, v by lane."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain import lanes
from ungrain.lanes import Value

_BEFORE, _AFTER = (1, 0, 1, 2, 3, 4, 5, 6), (1, 2, 3, 4, 5, 6, 7, 6)


def total(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])


def near(energies: Sequence[Value]) -> list[Value]:
    """The sum over each band's four neighbours, mirrored at the edges."""
    return [
        (energies[before] + energies[after]) + (lanes.permute(own, _BEFORE) + lanes.permute(own, _AFTER))
        for own, before, after in zip(energies, _BEFORE, _AFTER, strict=True)
    ]
