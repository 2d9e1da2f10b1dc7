"""Draws dirt on short shots, and labels the stages' own description of each spike by whether it is on dirt."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fitting.data import noise
from fitting.data.colour import to_bytes, to_ycc
from fitting.data.draws import Array, Draws
from fitting.data.pictures import Material
from fitting.data.scenes import uneventful_scene
from fitting.dirt.wear import with_dust, with_limbs, with_specks, with_spray
from ungrain._format import Layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.collaborative.presets import preset_for
from ungrain.filters.core.planes import planes_of
from ungrain.filters.core.rings import PATCH
from ungrain.filters.core.stage import Read, Stage, Step
from ungrain.filters.engine import Engine
from ungrain.filters.graph import Chain
from ungrain.filters.options import Options
from ungrain.filters.restoration.specks.features import FEATURE_ROWS, FEATURES
from ungrain.filters.restoration.specks.spikes import Spike
from ungrain.filters.restoration.specks.stages import SpikeDescriber
from ungrain.filters.transfer.unpack import Unpack
from ungrain.runtime import open_backend

_FRAMES, _SIDE = 7, 256
_FILMED = 0.35  # real motion fails in ways that generated motion does not
_ON_DIRT = 0.4  # the share of a spike's height that dirt must account for


class Samples(NamedTuple):
    features: Array
    is_dirt: Array
    energies: Array  # the squared error that a wrong verdict makes


class _Recorder(Stage):
    def __init__(self, describer: SpikeDescriber) -> None:
        self._rings = describer.finder.blobs, describer.finder.spikes, describer.features
        self.dirt = np.zeros(0)  # what was added to the shot that is running
        self.found: list[Samples] = []
        super().__init__(map(Read, self._rings), ())

    def run(self, frames: range, step: Step) -> None:
        blobs, spikes, features = self._rings
        for frame in frames:
            rows, columns = np.nonzero(blobs.to_host(frame))
            words: Any = spikes.to_host(2 * frame)[rows, columns]
            spike: Any = Spike.unpacked(words)  # its shifts and masks work on arrays as on a kernel's values
            described = features.to_host(frame).reshape(blobs.height, FEATURE_ROWS, -1, PATCH)[rows, :, columns]
            dirt = self.dirt[frame, rows * PATCH + spike.peak.y, columns * PATCH + spike.peak.x]
            energies = spike.height**2.0 * spike.area
            self.found.append(Samples(described.reshape(-1, FEATURES), dirt / spike.height > _ON_DIRT, energies))


def _shot(material: Material, size: int, draws: Draws) -> tuple[Array, Array]:
    """Its luma as bytes, and the dirt in that."""
    random, scale = draws.generator, size ** draws.uniform(0.3, 1)
    planes = to_ycc(np.clip(uneventful_scene(material, _FRAMES, _SIDE, draws, _FILMED), 0, 255))
    clean = with_spray(planes[0], random) if draws.chance(0.1) else planes[0]
    for _ in range(draws.pick((0, 1, 2), (6, 3, 1))):
        clean = with_limbs(clean, random, scale)
    dirty = with_specks(clean, random, draws.integer(1, 9) // size, draws.uniform(0.8, 2.5) * scale, scale)
    if draws.chance(0.25):
        dirty = with_dust(dirty, random, draws.integer(5, 60) // size**2, scale)
    grain = noise.grain(planes, draws)[0] * draws.pick((1.0, 0.3), (3, 1))
    return to_bytes(dirty + grain), dirty - clean


def gather(material: Material, shots: int, seed: int) -> Samples:
    layout, options = Layout(_SIDE, _SIDE), Options(tune="off")
    pictures = Unpack(layout, planes_of(layout)).output
    describer = SpikeDescriber(pictures[0], Analysis(pictures, preset_for(options).motion_rounds))
    recorder = _Recorder(describer)
    engine = Engine(open_backend("cpu"), layout, options, chain=Chain([recorder]))
    for number in range(shots):
        draws = Draws(seed, number)
        describer.finder.size = draws.pick((1, 2, 3), (4, 1, 1))  # as if it were part of a larger picture
        luma, recorder.dirt = _shot(material, describer.finder.size, draws)
        for _ in engine.run((frame,) for frame in luma):
            pass
    return Samples(*map(np.concatenate, zip(*recorder.found, strict=True)))
