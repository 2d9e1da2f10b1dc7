"""Decides, for each frame, where its grids of reference patches lie and which frames their groups draw from."""

from __future__ import annotations

from ungrain.filters.clock import widened
from ungrain.filters.scenes import Scenes
from ungrain.filters.tracks import MEMBERS, Job

# Where each layer's grid lies against the first's. Any first few are spread evenly.
_LAYER_SHIFTS = ((0, 0), (4, 2), (2, 4), (6, 6), (4, 6), (0, 4), (2, 0), (6, 2))


def _shift(frame: int, layer: int) -> tuple[int, int]:
    """Eight frames running use every row and column offset once."""
    across, down = _LAYER_SHIFTS[layer % 8]
    lap = layer // 8
    return (frame + across + lap) % 8, (3 * frame + down + lap) % 8


def _members(frame: int, candidates: list[int], turn: int) -> list[int]:
    """Layers take turns: the nearest frames; every other one, which spans more time; and, for chaotic motion, only
    the adjacent ones, which leaves room for matches within them."""
    if turn % 4 == 2:
        return [each for each in candidates if abs(each - frame) <= 1]
    side = 0.25 if (frame + turn) % 2 else -0.25

    def rank(each: int) -> tuple[bool, float]:
        return turn % 2 == 1 and (each - frame) % 2 == 0 and each != frame, abs(each - frame + side)

    return sorted(sorted(candidates, key=rank)[:MEMBERS])


def plan(scenes: Scenes, frames: range, radius: int, layers: range, planes: int) -> list[Job]:
    jobs = []
    for frame in frames:
        shot = scenes.shot(frame, widened(range(frame, frame + 1), radius))
        candidates = scenes.distinct(frame, shot)
        # Few frames send few patches to each pixel, so they get more grids.
        repeats = 4 if len(shot) < 3 else 2 if len(shot) < 5 else 1
        for layer in range(layers.start, layers.start + len(layers) * repeats):
            members = _members(frame, candidates, (layer - layers.start) % len(layers))
            jobs.append(Job(frame, _shift(frame, layer), members, (frame - frames.start) * planes))
    return jobs
