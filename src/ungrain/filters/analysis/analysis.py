"""What every algorithm starts from: the frames on the device, their motion, their scenes and their noise."""

from __future__ import annotations

from collections.abc import Container

from ungrain._format import Layout
from ungrain.filters.analysis.motion import Motion
from ungrain.filters.analysis.noise import NOISE_AHEAD, NOISE_BEHIND, Noise
from ungrain.filters.analysis.scenes import CUT_REACH, Scenes
from ungrain.filters.analysis.tracks import FARTHEST, SEARCH_MARGIN
from ungrain.filters.core.launcher import Launcher
from ungrain.filters.core.planes import BYTES, Plane
from ungrain.filters.core.rings import PATCH, Ring
from ungrain.filters.core.schedule import Step, overlap
from ungrain.filters.transfer.unpack import Unpacker
from ungrain.runtime import Buffer

# Frames each way that can affect a frame's noise model, or which frames within FARTHEST share its scene.
ANALYSIS_REACH = max(NOISE_AHEAD, NOISE_BEHIND, FARTHEST) + CUT_REACH

_PORTABLE_BINDING = 128 << 20
_MAX_DRIFT = 192
_MAX_PIXELS_SEARCHED = 16_000_000  # beyond this, the motion field of the finest level is too large to bind


def analysis_lag(batch: int) -> int:
    """The lag at which a frame's scene and noise are known: each of the two comes back one step late."""
    return max(NOISE_AHEAD, FARTHEST) + CUT_REACH + 2 * batch


def _drift(luma: Plane, history: int) -> int:
    """How many rows a track may move: less in the widest frames, so that a band of rows fits any device."""
    slots = 23 + max(history, 17)  # no ring of so wide a frame holds more. The result must not follow the batch.
    row_bytes = (luma.width + 256) * max(slots * luma.samples.size, 64)
    return max(PATCH, min(_MAX_DRIFT, (_PORTABLE_BINDING // row_bytes - 4 * PATCH) // 2 - 2 * SEARCH_MARGIN))


class Analysis:
    """`noisy` and `bytes` hold a ring for each of `planes`, as it came and in eight bits to match on."""

    def __init__(
        self,
        launcher: Launcher,
        layout: Layout,
        planes: list[Plane],
        *,
        batch: int,
        history: int,
        matched_history: int,
        motion_rounds: tuple[int, ...],
        sigma: float | None,
    ) -> None:
        """Frames stay for `history` frames behind `lag`, and their 8-bit form for `matched_history`."""
        backend = launcher.backend
        self.planes, self.batch, self.lag = planes, batch, analysis_lag(batch)
        self.slots = self.lag + batch + max(history, 4)
        self.drift = _drift(planes[0], history)
        if planes[0].width * planes[0].height > _MAX_PIXELS_SEARCHED:
            motion_rounds = (0, *motion_rounds[1:])
        self.noisy = [Ring(backend, plane.width, plane.height, self.slots, plane.samples) for plane in planes]
        matched_slots = self.lag + batch + max(matched_history, 4)
        self.bytes = [
            ring if ring.samples == BYTES else Ring(backend, ring.width, ring.height, matched_slots)
            for ring in self.noisy
        ]
        self._unpackers = [
            Unpacker(launcher, layout, plane, ring)
            for plane, *rings in zip(planes, self.noisy, self.bytes, strict=True)
            for ring in dict.fromkeys(rings)
        ]
        self.motion = Motion(launcher, self.bytes[0], batch, self.slots, self.drift, motion_rounds)
        self.scenes = Scenes(launcher, self.motion, batch)
        self.noise = Noise(launcher, planes, self.noisy, self.bytes, self.motion, self.scenes, self.drift, batch, sigma)

    def reset(self, first: int, cuts: Container[int]) -> None:
        self.scenes.reset(first, cuts)
        self.noise.reset()

    def step(self, step: Step, packed: Buffer | None) -> None:
        """Take in the newest batch. Afterwards `scenes` and `noise` can answer for `step.frames(self.lag)`."""
        self.scenes.collect()
        self.noise.collect()
        frames = step.frames(0)
        if packed is not None:
            for unpacker in self._unpackers:
                unpacker.run(packed, frames)
            pairs = overlap(frames, range(step.clip.start + 1, frames.stop))
            self.motion.run(frames, pairs)
            if pairs:
                self.scenes.measure(pairs)
        self.noise.measure(step, self.lag - self.batch)
        for frame in range(step.front - step.batch, step.front):
            self.scenes.forget(frame - self.slots - ANALYSIS_REACH)
            self.noise.forget(frame - self.slots - ANALYSIS_REACH)
