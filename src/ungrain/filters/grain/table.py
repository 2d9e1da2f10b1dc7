"""libaom's text format for film grain, which SVT-AV1 reads too."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np

from ungrain._format import Layout
from ungrain.filters.grain.evidence import SUMS, Floats
from ungrain.filters.grain.fit import Parameters, fit

# A row of evidence is about frames of one scene: the first one's number, 1 if a cut is there, 1 if it was sampled
# only because a run began there, then the sums of three planes.
START, CUT, SPARE, ALL_SUMS = 0, 1, 2, slice(3, None)
LUMA_SUMS = slice(3, 3 + SUMS)
ROW = 3 + 3 * SUMS

_TICKS = 10_000_000  # a second
_FOR_EVER = 2**63 - 1
_FOLLOW_LUMA = "128 192 256"  # chroma's curve is looked up by brightness alone
_PLANES = ("Y", "Cb", "Cr")


def table_text(parts: Sequence[Floats], layout: Layout, rate: Fraction, *, single: bool, scale: float) -> str:
    """The table for the evidence of a job's consecutive parts. Its first frame is at time zero."""
    rows = np.concatenate(parts)
    rows = np.delete(rows, np.flatnonzero(rows[1:, SPARE]) + 1, axis=0)  # a job in one piece would not have these
    firsts = [0] if single else [0, *(np.flatnonzero(rows[1:, CUT]) + 1).tolist()]
    # Half a frame early, so that no rounding of a timestamp puts a frame in the wrong scene.
    frames = (int(rows[first, START] - rows[0, START]) for first in firsts[1:])
    times = [0, *(round((frame - Fraction(1, 2)) * _TICKS / rate) for frame in frames), _FOR_EVER]
    lines = ["filmgrn1"]
    for index, sums in enumerate(np.add.reduceat(rows[:, ALL_SUMS], firsts)):
        seed = (7391 + 10007 * index) % 65535 + 1
        lines.append(f"E {times[index]} {times[index + 1]} 1 {seed} 1")
        lines += (f"\t{line}" for line in _entry(fit(sums.reshape(3, SUMS), layout, scale)))
    return "\n".join(lines) + "\n"


def _entry(grain: Parameters) -> Iterable[str]:
    shifts = f"{grain.ar_coeff_shift} {grain.grain_scale_shift} {grain.scaling_shift}"
    yield f"p 3 {shifts} 0 1 {_FOLLOW_LUMA} {_FOLLOW_LUMA}"
    for name, points in zip(_PLANES, grain.points, strict=True):
        yield " ".join([f"s{name} {len(points)}", *(f"{x} {y}" for x, y in points)])
    for name, coefficients in zip(_PLANES, grain.coefficients, strict=True):
        yield " ".join([f"c{name}", *map(str, coefficients)])
