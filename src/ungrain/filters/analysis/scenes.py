"""Finds cuts and repeated frames from how each frame differs from the one before it.

The thresholds were tuned by hand on the clips of docs/quality.md and on the cuts in tests/filters.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from ungrain import lanes
from ungrain.filters.analysis.matching import Matcher, Point
from ungrain.filters.analysis.motion import Motion
from ungrain.filters.core.bands import total
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.readback import Readback
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, tiles
from ungrain.filters.core.stage import HostStream, Read, Stage, Step
from ungrain.lanes import LANES, Int, Memory, Value

CUT_REACH = 3  # differences each way that a cut is judged against

_LEVEL = 2  # of the pyramid: coarse enough that noise hides little
_CELL = PATCH << _LEVEL
_WINDOW = 16
# In old film that x264 coded with repeats, a repeat changes up to 0.3 of the cells, by 1/50 of a step or less.
_MAX_RECODED = 0.7
_MIN_STEP = 6


def _activity(rows: list[Value]) -> Value:
    """The summed absolute deviation of a patch from its mean, times 64."""
    whole = lanes.sum_across(total(rows))
    offsets = [abs(row * 64 - whole) for row in rows]
    return lanes.sum_across(total(offsets))


@lanes.kernel
def compare(
    top: Int,
    columns: Int,
    count: Int,
    coarse: Memory,
    coarse_descriptor: Int,
    coarse_field: Memory,
    coarse_field_descriptor: Int,
    fine: Memory,
    fine_descriptor: Int,
    last_x: Int,
    last_y: Int,
    totals: Memory,
) -> None:
    """Add one 32x32 cell to the totals of its frame and row, which are the fields of `Difference` in order."""
    column, row, frame = locate(top, columns, count)
    small, vectors = Frames(coarse, coarse_descriptor), Frames(coarse_field, coarse_field_descriptor, "int32")
    here = Point(column * PATCH, row * PATCH)
    there = here.plus(Point.unpacked(vectors.memory[vectors.index(2 * frame, column, row)]))
    now = small.patch(small.index(frame, *here))
    moved, unmoved = (small.patch(small.index(frame - 1, *place)) for place in (there, here))
    gaps = [[a - b for a, b in zip(now, before, strict=True)] for before in (moved, unmoved)]
    residuals = [_activity(gap) for gap in gaps]
    brightening = (lanes.sum_across(total(gaps[1])) + 2) >> 2  # in sixteenths of a step
    contrast = _activity(now) + _activity(unmoved)

    large = Frames(fine, fine_descriptor)
    centre = Point(lanes.minimum(column * _CELL + 12, last_x), lanes.minimum(row * _CELL + 12, last_y))
    lane = lanes.lane()
    beside = centre.plus(Point(lanes.where(lane == 1, 1, 0), lanes.where(lane == 2, 1, 0)))
    start = large.start(lanes.where(lane == 0, frame - 1, frame))
    differences = Matcher(large, frame, centre, _WINDOW, 0).difference(start, beside)
    change = lanes.from_lane(differences, 0)
    detail = lanes.minimum(lanes.from_lane(differences, 1), lanes.from_lane(differences, 2))
    changed = (change * 4 > detail) | (change > _WINDOW**2)

    fields = [
        lanes.where((detail > 0) | changed, 1, 0),
        lanes.where(changed, 1, 0),
        lanes.minimum(*residuals) >> 6,
        contrast >> 6,
        change,
        brightening,
        (brightening * brightening + 8) >> 4,  # 2**20 at most, and a row has 2**9 cells
        (lane & 0) + 1,
    ]
    sums = lane & 0
    for position, field in enumerate(fields):
        sums = lanes.where(lane == position, field, sums)
    totals.view("int32").add_row((row * count + frame) * LANES, sums)


class Difference(NamedTuple):
    """Sums over cells of how a frame differs from the one before it."""

    cells: int  # that are not flat
    changed: int  # cells that changed by more than a codec's copy of a frame would
    residual: int  # what motion and a change of brightness leave unexplained, at quarter size
    contrast: int  # of both frames, at quarter size
    change: int  # with no motion, at full size, on four times as many pixels as the two above
    brightening: int  # of each cell as a whole
    squared_brightening: int  # over 16
    all_cells: int

    @property
    def unevenness(self) -> float:
        """The variance of the cells' change in brightness, which shows a cut through the heaviest noise."""
        return 16 * self.squared_brightening / self.all_cells - (self.brightening / self.all_cells) ** 2 + 4

    @property
    def is_repeat(self) -> bool:
        return self.changed * 10 <= self.cells

    @property
    def may_be_cut(self) -> bool:
        """Unrelated pictures leave about 0.6 of their contrast. So does bare noise, but it does so in every frame."""
        return self.residual >= 0.3 * self.contrast and not self.is_repeat


def is_cut(this: Difference, before: list[Difference], after: list[Difference]) -> bool:
    """`before` and `after` are the nearby differences that are not repeats, nearest first."""
    if not this.may_be_cut:
        return False
    sides = [[each.residual for each in side[:2]] for side in (before, after) if side]
    if not sides:
        return this.residual * 4 > 0.4 * this.change  # white noise alone gives 0.25
    # The least of each side, so that the other end of a one-frame shot does not hide this one.
    if this.residual > 1.3 * max(min(side) for side in sides):
        return True
    usual = max(min(each.unevenness for each in side[:2]) for side in (before, after) if side)
    if this.residual > 0.42 * this.contrast and this.unevenness > usual * (5 + 200 / this.all_cells):
        return True
    if len(sides) == 1:
        return False
    lower, higher = sorted(sides, key=min)
    return min(higher) > 1.8 * max(lower) and this.residual > 1.4 * max(lower)  # the noise level jumps here


class Scenes(HostStream[Difference]):
    """What is known so far of a clip's cuts and repeats."""

    def __init__(self) -> None:
        super().__init__()
        self.marks: Container[int] = ()  # frames that the caller says start a scene
        self._ordinary: set[int] = set()  # known to be neither cuts nor repeats, as nearly all frames are
        self._cuts: dict[int, bool] = {}

    def between(self, behind: int, ahead: int) -> Read:
        """What a stage reads in order to ask for shots and repeats among frames t - `behind` to t + `ahead`."""
        return Read(self, max(behind - 1, 0), ahead)

    def clear(self) -> None:
        for known in (self.items, self._cuts, self._ordinary):
            known.clear()

    def forget(self, frames: range) -> None:
        for frame in frames:
            self.items.pop(frame - CUT_REACH, None)  # the frames that remain are still judged against these
            self._cuts.pop(frame, None)
            self._ordinary.discard(frame)

    def starts_scene(self, frame: int) -> bool:
        """True beyond the clip's ends too."""
        cut = self._cuts.get(frame)
        if cut is None:
            this = self.items.get(frame)
            cut = this is None or frame in self.marks
            if this and not cut:
                cut = this.may_be_cut and is_cut(this, self._nearby(frame, -1), self._nearby(frame, 1))
                if not (cut or self.repeats(frame)):
                    self._ordinary.add(frame)
            self._cuts[frame] = cut
        return cut

    def repeats(self, frame: int) -> bool:
        """Whether this frame shows the same picture as the one before, though a codec may have coded it again.

        Fresh noise changes nearly every cell. A copy changes few, and by far less than the true steps around it.
        """
        this = self.items[frame]
        if this.is_repeat or this.changed > _MAX_RECODED * this.cells:
            return this.is_repeat
        steps = [each.change for side in (-1, 1) for each in self._nearby(frame, side)]
        return sum(step > _MIN_STEP * this.change for step in steps) >= 2  # one alone could be a cut

    def _nearby(self, frame: int, direction: int) -> list[Difference]:
        found = (self.items.get(frame + direction * step) for step in range(1, CUT_REACH + 1))
        return [each for each in found if each and not each.is_repeat]

    def shot(self, frame: int, within: range) -> range:
        """The frames of `within` that no cut parts from this one."""
        if self._ordinary.issuperset(within[1:-1]) and (len(within) == 1 or not self.starts_scene(within[-1])):
            return within
        start, stop = frame, frame + 1
        while start > within.start and not self.starts_scene(start):
            start -= 1
        while stop < within.stop and not self.starts_scene(stop):
            stop += 1
        return range(start, stop)

    def distinct(self, frame: int, shot: range) -> list[int]:
        """This frame, and the nearest copy of each other picture in `shot`, in order."""
        if self._ordinary.issuperset(shot[1:]):
            return list(shot)
        before = [each for each in range(shot.start, frame) if not self.repeats(each + 1)]
        return [*before, frame, *(each for each in range(frame + 1, shot.stop) if not self.repeats(each))]


class SceneDetector(Stage):
    """Compares each frame with the one before it on the device. `Scenes` judges the sums when it is asked."""

    scatter = CUT_REACH
    late = True
    skips = False

    def __init__(self, motion: Motion) -> None:
        self._luma, self._small, self._field = motion.pyramid[0], motion.pyramid[_LEVEL], motion.fields[_LEVEL]
        self.output = Scenes()
        # The small picture of the frame before is still there, since `Motion` itself needs it.
        super().__init__([Read(self._luma, behind=1), Read(self._small), Read(self._field)], [self.output])

    def margin(self, plane: Plane) -> int:
        return 2 * _CELL

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._launch = launcher.prepare(compare)
        self._rows = tiles(self._small.height)
        self._totals: Readback[range] = Readback(launcher.backend, batch * self._rows * LANES * 4)

    def reset(self, cuts: Container[int]) -> None:
        self.output.marks = cuts
        self._totals.discard()

    def step(self, step: Step) -> None:
        for pairs, data in self._totals.receive():
            sums = data.view(np.int32).reshape(self._rows, len(pairs), LANES).sum(0, np.int64)
            self.output.items.update(zip(pairs, map(Difference._make, sums.tolist()), strict=True))
        if pairs := step.pairs(self.due(step)):
            self.run(pairs, step)

    def run(self, frames: range, step: Step) -> None:
        luma, field = self._luma, self._field
        self._totals.buffer.backend.zero(self._totals.buffer)
        self._launch(
            Grid(field.width, field.height, len(frames), 2 * _CELL, _CELL),
            *self._small.whole(frames.start),
            *field.whole(2 * frames.start),
            *luma.at(frames.start),
            max(luma.width - PATCH - BORDER // 2, 0),
            max(luma.height - PATCH - BORDER // 2, 0),
            self._totals.buffer,
        )
        self._totals.send(frames, self._rows * len(frames) * LANES * 4)
