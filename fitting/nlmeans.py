"""Fits the weights of NL-means: python -m fitting.nlmeans PICTURES

Prints the constants for src/ungrain/filters/nlmeans/settings.py.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fitting.data.colour import Clip, to_bytes
from fitting.data.draws import Draws
from fitting.data.pairs import SIDE, stationary_pair
from fitting.data.pictures import Material
from ungrain._format import Layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.core.planes import planes_of
from ungrain.filters.engine import Engine, Request
from ungrain.filters.graph import Chain
from ungrain.filters.nlmeans.blend import Weights
from ungrain.filters.nlmeans.passes import NonLocalMeans
from ungrain.filters.nlmeans.settings import settings_for
from ungrain.filters.options import Options
from ungrain.filters.transfer.pack import Pack
from ungrain.filters.transfer.unpack import REFERENCE, Unpack
from ungrain.runtime import open_backend

Pairs = Sequence[tuple[Clip, Clip]]

_LAYOUT = Layout(SIDE, SIDE, "yuv", 8, (1, 1))
_UNGUIDED = ("sharpness", "floor", "tile_sharpness", "tile_floor", "falloff", "moved_falloff")


class Trial:
    """Scores weights with one set of options, on the middle frame of each pair."""

    def __init__(self, options: Options, pairs: Pairs, *, reference: bool = False) -> None:
        """With `reference`, patches are compared on the clean clip."""
        self._pairs, self._reference, self._settings = pairs, reference, settings_for(options)
        self.stored = self._settings.weights

    def _engine(self, weights: Weights) -> Engine:
        planes, settings = planes_of(_LAYOUT), replace(self._settings, weights=weights)
        noisy = Unpack(_LAYOUT, planes).output
        guides = Unpack(_LAYOUT, planes, source=REFERENCE).output if self._reference else None
        analysis = Analysis(noisy, settings.motion_rounds)
        clean = NonLocalMeans(noisy, guides, analysis, settings, dict.fromkeys(range(len(planes)))).output
        chain = Chain([Pack(clean, _LAYOUT, _LAYOUT)], extra_inputs={REFERENCE: _LAYOUT} if guides else {})
        return Engine(open_backend(), _LAYOUT, Options(tune="cached"), chain=chain)

    def score(self, weights: Weights) -> float:
        engine = self._engine(weights)
        scores = []
        for clean, noisy in self._pairs:
            middle = len(clean[0]) // 2
            guides = zip(*clean, strict=True) if self._reference else None
            (result,) = engine.run(zip(*noisy, strict=True), Request(0, middle, middle + 1, references=guides))
            errors = [np.mean((a.astype(np.float32) - b[middle]) ** 2) for a, b in zip(result, clean, strict=True)]
            scores.append(np.average(10 * np.log10(255**2 / np.array(errors)), weights=(6, 1, 1)))
        return float(np.mean(scores))

    def descend(self, weights: Weights, names: Sequence[str], factors: Sequence[float] = (1.6, 1.25, 1.12)) -> Weights:
        """Scale one constant at a time for as long as that helps, in ever smaller steps."""
        best = self.score(weights)
        for factor in factors:
            for name in names:
                for step in (factor, 1 / factor):
                    before = best
                    while True:
                        tried = weights._replace(**{name: float(f"{getattr(weights, name) * step:.2g}")})
                        if (score := self.score(tried)) < best + 0.003:
                            break
                        weights, best = tried, score
                    if best > before:
                        break
            print(f"# {best:.3f} dB: {weights}", flush=True)
        return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--pairs", type=int, default=15)
    arguments = parser.parse_args()
    material, _ = Material.read(arguments.pictures)
    made = (stationary_pair(material, SIDE, Draws(seed)) for seed in range(arguments.pairs))
    pairs = [([to_bytes(plane) for plane in each.clean], each.noisy) for each in made]
    for name, algorithm, names in (
        ("CLASSIC", "nlmeans", ("sharpness",)),
        ("HQ", "nlmeans-hq", _UNGUIDED),
    ):
        trial = Trial(Options(algorithm=algorithm), pairs)
        weights = trial.descend(trial.stored, names)
        print(name, "=", Trial(Options(algorithm=algorithm), pairs, reference=True).descend(weights, ["boost"]))


if __name__ == "__main__":
    main()
