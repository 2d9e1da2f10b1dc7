"""Decides, for each frame, where its grids of reference patches lie and which frames their groups draw from."""

from __future__ import annotations

from functools import lru_cache

from ungrain.filters.analysis.scenes import Scenes
from ungrain.filters.analysis.tracks import MEMBERS, PatchGrid
from ungrain.filters.core.stage import widened

# Where each of a frame's grids lies against the first's. Any first few are spread evenly.
_GRID_SHIFTS = ((0, 0), (4, 2), (2, 4), (6, 6), (4, 6), (0, 4), (2, 0), (6, 2))


def _shift(frame: int, number: int) -> tuple[int, int]:
    """Eight frames running use every row and column offset once."""
    dx, dy = _GRID_SHIFTS[number % 8]
    lap = number // 8
    return (frame + dx + lap) % 8, (3 * frame + dy + lap) % 8


@lru_cache(maxsize=1024)
def _members(candidates: tuple[int, ...], turn: int, lean_back: bool) -> list[int]:
    """Choose among frames, given by their distances from the reference.

    Grids take turns: the nearest frames; every other one, which spans more time; and, for chaotic motion, only
    the adjacent ones, which leaves room for matches within them.
    """
    if turn % 4 == 2:
        return [each for each in candidates if abs(each) <= 1]

    def rank(each: int) -> tuple[bool, float]:
        return turn % 2 == 1 and each % 2 == 0 and each != 0, abs(each + (0.25 if lean_back else -0.25))

    return sorted(sorted(candidates, key=rank)[:MEMBERS])


def plan(scenes: Scenes, frames: range, radius: int, numbers: range, planes: int) -> list[PatchGrid]:
    grids = []
    for frame in frames:
        shot = scenes.shot(frame, widened(range(frame, frame + 1), radius))
        candidates = tuple(each - frame for each in scenes.distinct(frame, shot))
        # Few frames, or few that differ, send few patches to each pixel, and so get more grids.
        # The limits were tuned by hand on the clips of docs/quality.md.
        repeats = 4 if len(shot) < 3 else 2 if len(shot) < 5 or 1 < len(candidates) <= 0.7 * len(shot) else 1
        for number in range(numbers.start, numbers.start + len(numbers) * repeats):
            turn = (number - numbers.start) % len(numbers)
            members = [frame + each for each in _members(candidates, turn, (frame + turn) % 2 == 1)]
            grids.append(PatchGrid(frame, _shift(frame, number), members, (frame - frames.start) * planes))
    return grids
