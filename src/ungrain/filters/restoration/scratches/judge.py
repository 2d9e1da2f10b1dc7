"""Follows each line through the frames around it. One that persists, and does not move as things do, is a scratch."""

from __future__ import annotations

from typing import NamedTuple

from ungrain import lanes
from ungrain.filters.core.rings import Frames, locate
from ungrain.filters.restoration.scratches.lines import CONTRAST, MOTION, SHARE, TRANSPARENCY
from ungrain.filters.restoration.shots import MAX_HOLD, NEIGHBOURS, Shot
from ungrain.lanes import LANES, Float, Int, Memory, Value

TRACK_RADIUS = 2 * MAX_HOLD  # frames each way

# Chosen on generated scratches and poles over the training stills. Boldness lowers the first three.
_MIN_CONTRAST = 5.0  # in 8-bit units
_MIN_SHARE = 0.7  # of the strips, on average over the frames
_MIN_TRANSPARENCY = 0.7
_FULL_HEIGHT = 0.8  # as a share of the strips
_FOLLOWS = 0.6  # pixels a frame by which a real line may part from the vectors beside it, which are whole numbers
_UNEVEN = 0.3  # pixels by which a real line's steps may differ, beside a tenth of their length
_MIN_SPEED = 0.75  # pixels a frame, from which even steps are motion


class Span(NamedTuple):
    """A scratch, as each column that it covers holds it. Any other has the word 0."""

    middle: Value
    half: Value  # the distance to the clean columns
    contrast: Value  # without its sign

    def packed(self) -> Value:
        return self.middle | (self.half << 16) | (self.contrast << 22)

    @staticmethod
    def unpacked(word: Value) -> Span:
        return Span(word & 0xFFFF, (word >> 16) & 63, word >> 22)


class _Lines:
    """A kernel's view of what `find_lines` wrote."""

    def __init__(self, frames: Frames, width: Value, reach: Value) -> None:
        self._frames, self.width, self.reach = frames, width, reach

    def field(self, frame: Value, x: Value, number: Value | int = CONTRAST) -> Value:
        return self._frames.memory[self._frames.index(frame, lanes.clamp(x, 0, self.width - 1), (x & 0) + number)]

    def around(self, x: Value, radius: Value) -> tuple[Value, Value]:
        """How many rows of lanes cover the columns this near, and each lane's first column."""
        return radius // 4 + 1, x - radius + lanes.lane()

    def profile(self, frame: Value, x: Value, contrast: Value) -> tuple[Value, Value]:
        """Whether x is its line's strongest column, and how far from it the clean ones are."""
        rival, extent = (lanes.Variable(0, varying=True) for _ in range(2))
        steps, first = self.around(x, 2 * self.reach)
        for step in lanes.loop(steps):
            at = first + step * LANES
            other, distance = self.field(frame, at) * lanes.where(contrast > 0.0, 1.0, -1.0), abs(at - x)
            is_near = (distance > 0) & (distance < self.reach)
            beats = (other > abs(contrast)) | ((other == abs(contrast)) & (at < x))
            is_echo = (distance < 2 * self.reach) & (-other > abs(contrast))  # beside a bright line, a column is dark
            rival.value |= lanes.where((is_near & beats) | is_echo, 1, 0)
            extent.value = lanes.maximum(extent.value, lanes.where(is_near & (other > 0.0), distance, 0))
        return lanes.max_across(rival.value) == 0, lanes.minimum(lanes.max_across(extent.value) + 2, self.reach)

    def centre(self, frame: Value, x: Value, contrast: Value) -> Value:
        """Of the line at about x, to a fraction of a pixel."""
        mass, moment = lanes.Variable(1e-6, varying=True), lanes.Variable(0.0, varying=True)
        steps, first = self.around(x, self.reach)
        for step in lanes.loop(steps):
            at = first + step * LANES
            share = lanes.maximum(self.field(frame, at) / contrast - 0.25, 0.0)
            share = lanes.where(at <= x + self.reach, share, 0.0)
            mass.value += share
            moment.value += share * (at - x).to_float()
        return x.to_float() + lanes.sum_across(moment.value) / lanes.sum_across(mass.value)

    def nearest(self, frame: Value, x: Value, contrast: Value) -> tuple[Value, Value]:
        """Whether there is a like line near x, and its nearest column."""
        best = lanes.Variable(2**30, varying=True)
        steps, first = self.around(x, radius := 6 * self.reach)
        for step in lanes.loop(steps):
            at = first + step * LANES
            alike = (self.field(frame, at) / contrast > 0.4) & (abs(at - x) <= radius) & (at >= 0) & (at < self.width)
            best.value = lanes.where(alike, lanes.minimum(best.value, (abs(at - x) << 16) | at), best.value)
        key = lanes.min_across(best.value)
        return key < 2**30, key & 0xFFFF


def _is_scratch(lines: _Lines, x: Value, contrast: Value, shot: Shot, boldness: Value) -> Value:
    """A real line moves with the picture beside it, or else at a steady speed, as a pole before a landscape does."""
    steps, seen, lost = lanes.Local(2 * NEIGHBOURS, varying=False), lanes.Variable(0), lanes.Variable(0)
    travel, parting, carried = lanes.Variable(0.0), lanes.Variable(0.0), lanes.Variable(0.0)
    start, shares = lines.centre(shot.frame, x, contrast), lanes.Variable(lines.field(shot.frame, x, SHARE))
    for forward in lanes.loop(2):
        direction, position = 2 * forward - 1, lanes.Variable(start)
        for distance in lanes.loop(1, lanes.where(forward == 1, shot.ahead, shot.behind) + 1):
            other = shot.neighbour(distance * direction)
            move = lines.field(other + 1 - forward, position.value.round(), MOTION + forward)
            expected = position.value + move
            found, nearest = lines.nearest(other, expected.round(), contrast)
            inside = (expected >= lines.reach.to_float()) & (expected.round() < lines.width - lines.reach)
            lost.value += lanes.where(inside & ~found, 1, 0)
            last, position.value = position.value, expected
            with lanes.when(inside & found):
                position.value = lines.centre(other, lines.centre(other, nearest, contrast).round(), contrast)
                steps[seen.value] = step = (position.value - last) * direction.to_float()
                travel.value += step
                carried.value += move * direction.to_float()
                parting.value += abs(position.value - expected)
                shares.value += lines.field(other, position.value.round(), SHARE)
                seen.value += 1
    samples = lanes.maximum(seen.value, 1).to_float()
    speed, unevenness = travel.value / samples, lanes.Variable(0.0)
    for at in lanes.loop(seen.value):
        unevenness.value += abs(steps[at] - speed)
    follows = parting.value <= _FOLLOWS * samples
    steady = (abs(speed) >= _MIN_SPEED) & (unevenness.value <= (_UNEVEN + 0.1 * abs(speed)) * samples)
    # Where nothing moves, only its look can tell.
    share, transparency = shares.value / (samples + 1.0), lines.field(shot.frame, x, TRANSPARENCY)
    shows_through = (abs(carried.value) < 2.0) & (share > _FULL_HEIGHT) & (transparency * boldness > _MIN_TRANSPARENCY)
    persists = (seen.value > 2 * lost.value) & ((share - 0.5) * boldness > _MIN_SHARE - 0.5)
    return persists & ~steady & (shows_through | ~follows)


@lanes.kernel
def judge_lines(
    top: Int,
    columns: Int,
    count: Int,
    found: Memory,
    found_descriptor: Int,
    width: Int,
    reach: Int,
    boldness: Float,
    shots: Memory,
    spans: Memory,
    span_descriptor: Int,
) -> None:
    """Write the `Span` of each of eight columns."""
    column, row, frame = locate(top, columns, count)
    lines, shot = _Lines(Frames(found, found_descriptor, "float32"), width, reach), Shot(shots, frame)
    own, span = column * LANES + lanes.lane(), lanes.Variable(0, varying=True)
    for x in lanes.loop(
        lanes.maximum(column * LANES - reach, reach), lanes.minimum(column * LANES + LANES + reach, width - reach)
    ):
        contrast = lines.field(frame, x)
        with lanes.when(abs(contrast) * boldness > _MIN_CONTRAST):
            is_peak, half = lines.profile(frame, x, contrast)
            with lanes.when(is_peak):
                covered = _is_scratch(lines, x, contrast, shot, boldness) & (abs(own - x) < half)
                span.value = lanes.where(covered, Span(x, half, abs(contrast).round()).packed(), span.value)
    output = Frames(spans, span_descriptor, "int32")
    output.memory.store_row(output.index(frame, column * LANES, row), span.value)
