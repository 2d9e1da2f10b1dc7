"""The 8-point DCT-II, less a scale for each band that callers fold into their own multiplications."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ungrain import lanes
from ungrain.lanes import Value, fma

_COS = [math.cos(k * math.pi / 16) for k in range(8)]
_EVEN = _COS[6] / _COS[2]
# Band 2k + 1 against the difference of samples n and 7 - n. Each row and column has one entry of size 1.
_ODD = [[math.cos((2 * n + 1) * (2 * k + 1) * math.pi / 16) / _COS[1] for n in range(4)] for k in range(4)]

# The orthonormal transform is SCALES * forward(x), and its inverse is backward(SCALES * coefficients).
SCALES = tuple(_COS[1] / 2 if k % 2 else _COS[2] / 2 if k % 4 else 8**-0.5 for k in range(8))


def scale_of(band: Value | int) -> Value | float:
    """`SCALES[band]`."""
    if isinstance(band, int):
        return SCALES[band]
    return lanes.where((band & 1) == 1, SCALES[1], lanes.where((band & 2) == 2, SCALES[2], SCALES[0]))


def patch_scales(u: Value | int) -> Value:
    """What makes item `u` of `forward_patch` orthonormal."""
    return lanes.fma(scale_of(lanes.lane()), scale_of(u), 0.0)


def _odd_part(values: Sequence[Value]) -> list[Value]:
    """Multiply by `_ODD`, which is symmetric, in three steps a row."""
    results = []
    for weights in _ODD:
        unit = max(range(4), key=lambda n: abs(weights[n]))
        total = values[unit] if weights[unit] > 0 else -values[unit]
        for n in range(4):
            if n != unit:
                total = fma(values[n], weights[n], total)
        results.append(total)
    return results


def forward(x: Sequence[Value]) -> list[Value]:
    sums = [x[n] + x[7 - n] for n in range(4)]
    odd = _odd_part([x[n] - x[7 - n] for n in range(4)])
    outer, inner = sums[0] + sums[3], sums[1] + sums[2]
    a, b = sums[0] - sums[3], sums[1] - sums[2]
    return [outer + inner, odd[0], fma(b, _EVEN, a), odd[1], outer - inner, odd[2], fma(a, _EVEN, -b), odd[3]]


def backward(bands: Sequence[Value]) -> list[Value]:
    outer, inner = bands[0] + bands[4], bands[0] - bands[4]
    a, b = fma(bands[6], _EVEN, bands[2]), fma(bands[2], _EVEN, -bands[6])
    even = [outer + a, inner + b, inner - b, outer - a]
    odd = _odd_part(bands[1::2])
    return [even[n] + odd[n] for n in range(4)] + [even[n] - odd[n] for n in reversed(range(4))]


def forward_patch(rows: Sequence[Value]) -> list[Value]:
    """From a patch's rows to its bands: horizontal frequency u by position in the list, vertical v by lane."""
    return forward(lanes.transpose(forward([row.to_float() for row in rows])))


def backward_patch(bands: Sequence[Value]) -> list[Value]:
    return backward(lanes.transpose(backward(bands)))
