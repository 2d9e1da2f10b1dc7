"""Runs the real filter on noisy clips, and keeps what the network would be given, beside the truth."""

from __future__ import annotations

from functools import cache

import numpy as np

from fitting.data.colour import resized
from fitting.data.draws import Array, Draws
from fitting.data.pairs import Pair
from ungrain._format import Layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.noise_model import strengthened
from ungrain.filters.collaborative.passes import collaborative_passes
from ungrain.filters.collaborative.presets import PRESET_TABLE
from ungrain.filters.core.planes import TO_OPPONENT, planes_of
from ungrain.filters.engine import Engine
from ungrain.filters.graph import Chain
from ungrain.filters.neural import tensors
from ungrain.filters.neural.stages import NetworkInputs
from ungrain.filters.neural.weights import INPUT_CHANNELS
from ungrain.filters.options import Options
from ungrain.filters.transfer.unpack import Unpack
from ungrain.runtime import open_backend

# Every network sees what each of these presets' passes leave: the two that precede one, and a weaker for variety.
_PRESETS = {"veryfast": 3, "fast": 80, "slow": 17}
_FRAMES_KEPT = 9
_MISREAD = 0.3  # the share of grain and camera noise whose reading is scaled
_JITTER = 0.06  # of the inputs that describe the noise, or a network would learn each simulator's exact spectrum


class _Recorder(NetworkInputs):
    kept: dict[int, Array | None]
    misreading: Array  # factors on the noise model, for the passes and the network alike

    def consume(self, field: int, batch: range, frames: range, band: object) -> None:
        if frames.start in self.kept:
            stored = self.tensor.backend.to_host(self.tensor, np.uint16)
            self.kept[frames.start] = stored.reshape(self.size[1], INPUT_CHANNELS, -1).swapaxes(1, 2)


@cache
def _recording_engine(layout: Layout, preset_name: str) -> tuple[Engine, _Recorder]:
    preset, noisy = PRESET_TABLE[preset_name], Unpack(layout, planes_of(layout)).output
    analysis = Analysis(noisy, preset.motion_rounds)
    estimates = collaborative_passes(noisy, analysis, preset, dict.fromkeys(range(len(noisy)), 1.0))
    recorder, measured = _Recorder(noisy, estimates, analysis), analysis.noise.model
    analysis.noise.model = lambda frame: measured(frame) * recorder.misreading  # type: ignore[method-assign]
    return Engine(open_backend("cpu"), layout, Options(tune="off"), chain=Chain([recorder])), recorder


def _targets(pair: Pair, frames: list[int]) -> Array:
    """The clean frames, coded as the estimate's channels are."""
    planes = [plane[frames] for plane in pair.clean]
    if pair.layout.color == "rgb":
        planes = list(np.tensordot(np.array(TO_OPPONENT, np.float32), planes, 1))
        planes[1:] = [each + tensors.MIDDLE for each in planes[1:]]
    luma = [planes[0][:, y::2, x::2] for y in (0, 1) for x in (0, 1)]
    chroma = [resized(each, luma[0].shape[1]) for each in planes[1:]] or [np.full_like(luma[0], tensors.MIDDLE)] * 2
    centred = np.stack([*luma, *chroma], -1) - tensors.MIDDLE
    targets: Array = np.rint(centred * (tensors.ONE / tensors.PICTURE_UNIT)).astype(np.int16)
    return targets


def _misreading(pair: Pair, draws: Draws) -> Array:
    """Real noise is patchier than simulated, so its flattest places can read half of it. A network must look too."""
    factors = np.ones(len(pair.noisy))
    if pair.kind.startswith(("sensor", "grain")) and draws.chance(_MISREAD):
        factors[:] = draws.log_uniform(0.4, 1.1)
        factors[1:] **= draws.uniform(0, 1.3)
    return strengthened(factors.tolist())


def samples_of(pair: Pair, draws: Draws) -> Array:
    """Some of the frames, as (frames, height, width, channels) in signed fixed point."""
    engine, recorder = _recording_engine(pair.layout, draws.pick(list(_PRESETS), list(_PRESETS.values())))
    length = len(pair.noisy[0])
    chances = 1.0 + np.minimum(np.arange(length), np.arange(length)[::-1]).clip(0, tensors.RADIUS) ** 2 / 5
    frames = draws.generator.choice(length, min(_FRAMES_KEPT, length), False, chances / chances.sum()).tolist()
    recorder.kept, recorder.misreading = dict.fromkeys(frames), _misreading(pair, draws)
    for _ in engine.run(zip(*pair.noisy, strict=True)):
        pass
    inputs = (np.array(list(recorder.kept.values())) ^ tensors.ZERO).view(np.int16)
    described = [plane.sigma + each for plane in tensors.CHANNELS for each in range(1 + plane.shapes)]
    if pair.layout.color == "gray":
        described = described[: 1 + tensors.SHAPES]
    inputs[..., described] += (_JITTER * tensors.ONE * draws.normal(len(frames), 1, 1, len(described))).astype(np.int16)
    return np.concatenate([inputs, _targets(pair, frames)], -1)
