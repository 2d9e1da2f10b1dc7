"""Tells flicker from real changes at each node.

The picture's true level is taken for a random walk with a trend and rare jumps, and flicker for white noise on top of
it. A Kalman smoother then gives the flicker of the middle frame of a window.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from ungrain import lanes
from ungrain.filters.core.bands import total
from ungrain.filters.core.rings import Frames, locate
from ungrain.filters.restoration.flicker.measure import NODE_FIELDS, TERMS, UNKNOWN
from ungrain.filters.restoration.shots import MAX_HOLD
from ungrain.lanes import LANES, Int, Memory, Value

_RADIUS = 12  # frames each way: half a second
_SIZE = 2 * _RADIUS
BEHIND, AHEAD = _RADIUS + MAX_HOLD - 1, _RADIUS  # pairs, with a bit each in one word

# Chosen on generated flicker over the training clips. Levels are in 8-bit units.
_MEMORY = 15.0  # frames in which the true level may drift as far as the flicker's sigma
_STEADY = 0.3  # the sigma of flicker that is left alone
_JUMP = 6.0  # sigmas of flicker, from which a change between two frames is real
_MAX_CORRECTION = 3.0  # sigmas of flicker, so that a fade among faint flicker keeps its shape
_MAX_FLICKER = 0.6  # a change, over the level halfway
_STILL = 0.3  # the change of a repeat that a codec has coded again
_MAX_DOUBT = 50.0  # the variance of a second difference that says something of the flicker
_MIN_BENDS = 5  # second differences: among fewer, the three of a flash could be the median
_TRENDS = (6, 2)  # changes each way that a slow fade, and then a quick one, is averaged over
_SIGNIFICANT = 10.0  # a trend's square over its variance, from which it is believed
_OUTLIER = 50.0  # a squared second difference, over their median


class _Changes:
    """A kernel's view of one row of `fit_nodes`, a node in each lane. Pair t is the change from frame t - 1 to t."""

    def __init__(self, nodes: Frames, row: Value, rows: Value, columns: Value, first: Value, stop: Value) -> None:
        self._nodes, self._row, self._rows, self._columns = nodes, row, rows, columns
        self._first, self._stop = first, stop

    def exists(self, pair: Value) -> Value:
        return (pair >= self._first) & (pair < self._stop)

    def fields(self, pair: Value) -> list[Value]:
        start = self._nodes.index(pair, self._row & 0, self._row)
        return [
            lanes.where(self.exists(pair), self._nodes.memory.row(start + at * LANES), UNKNOWN if at == TERMS else 0.0)
            for at in range(NODE_FIELDS - 1)
        ]

    def is_still(self, pair: Value) -> Value:
        """At every node of every plane."""
        largest, start = lanes.Variable(0.0, varying=True), self._nodes.start(pair) + (NODE_FIELDS - 1) * LANES
        for row in lanes.loop(self._rows):
            largest.value = lanes.maximum(largest.value, self._nodes.memory.row(start + row * self._nodes.stride))
        used = lanes.where(lanes.lane() < self._columns, largest.value, 0.0)
        return self.exists(pair) & (lanes.max_across(used) < _STILL**2)


class _Window:
    """The changes around a frame, without those to a repeat. The last of the first half leads to its picture."""

    def __init__(self, measured: _Changes, frame: Value) -> None:
        self.changes, self.variances = [lanes.Local(_SIZE) for _ in range(TERMS)], lanes.Local(_SIZE)
        self.effects = [lanes.Local(_SIZE) for _ in range(TERMS)]  # of each change on its own frames
        for at in lanes.loop(_SIZE):
            for each in (*self.changes, *self.effects):
                each[at] = 0.0
            self.variances[at] = UNKNOWN

        # A bit for each pair. Longer runs of still pairs are a still scene, against which a flash stands out.
        still, oldest = lanes.Variable(0), frame + 1 - BEHIND
        for at in lanes.loop(BEHIND + AHEAD):
            still.value |= lanes.where(measured.is_still(oldest + at), 1, 0) << at
        long = functools.reduce(operator.and_, [still.value >> at for at in range(MAX_HOLD)])
        repeats = still.value & ~functools.reduce(operator.or_, [long << at for at in range(MAX_HOLD)])

        first_copy = lanes.Variable(BEHIND - 1)  # from which all copies look out, so that they stay copies
        for _ in range(MAX_HOLD - 1):
            first_copy.value -= (repeats >> first_copy.value) & 1
        self._shapes = [lanes.Variable(0.0, varying=True) for _ in range(TERMS + 2)]
        weights = lanes.Variable(1e-12, varying=True)
        for forward in lanes.loop(2):
            direction, taken = 2 * forward - 1, lanes.Variable(0)
            for step in lanes.loop(_RADIUS):
                bit = first_copy.value + forward + step * direction
                with lanes.when((repeats >> bit) & 1 == 0):
                    fields = measured.fields(oldest + bit)
                    at, is_still = _RADIUS - 1 + forward + taken.value * direction, (still.value >> bit) & 1 == 1
                    effect = _effect(fields[:TERMS], fields[TERMS + 1 :])
                    for each, value in zip((*self.changes, *self.effects), (*fields[:TERMS], *effect), strict=True):
                        each[at] = value
                    # Too large a change is real however often it comes, as in a strobe light.
                    level = lanes.maximum(fields[TERMS + 2], 0.2) * 100
                    excess = lanes.maximum(lanes.sqrt(_squared(effect)) - level * _MAX_FLICKER, 0.0)
                    self.variances[at] = lanes.where(is_still, 0.0, fields[TERMS] + 1e3 * excess * excess)
                    weight = lanes.where(taken.value == 0, 1.0 / (fields[TERMS] + 1e-3), 0.0)
                    weights.value += weight
                    for variable, value in zip(self._shapes, fields[TERMS + 1 :], strict=True):
                        variable.value += weight * value
                    taken.value += 1
        self._shape = [each.value / weights.value for each in self._shapes]

    def change(self, at: Value) -> list[Value]:
        return [each[at] for each in self.changes]

    def squared(self, change: Sequence[Value]) -> Value:
        """What a change would do to the frame itself, as a mean square."""
        return _squared(_effect(change, self._shape))


def _effect(change: Sequence[Value], shape: Sequence[Value]) -> list[Value]:
    """On the mean, contrast and saturation of levels whose terms have these means, and then these two sigmas."""
    return [total([a * b for a, b in zip(change, shape, strict=False)]), change[1] * shape[3], change[2] * shape[4]]


def _squared(effect: Sequence[Value]) -> Value:
    return total([each * each for each in effect])


def _flicker_variance(window: _Window) -> Value:
    """Second differences see flicker and not fades, and their median does not see a flash."""
    bends, known = lanes.Local(_SIZE), lanes.Variable(0, varying=True)
    for at in lanes.loop(_SIZE - 1):
        doubt = window.variances[at] + window.variances[at + 1]
        bend = _squared([each[at + 1] - each[at] for each in window.effects])
        bends[at] = lanes.where(doubt < _MAX_DOUBT, bend - doubt, UNKNOWN)
        known.value += lanes.where(doubt < _MAX_DOUBT, 1, 0)
    median = lanes.Variable(0.0, varying=True)  # the lower, if there are two
    for at in lanes.loop(_SIZE - 1):
        below = lanes.Variable(0, varying=True)
        for other in lanes.loop(_SIZE - 1):
            below.value += lanes.where(bends[other] < bends[at], 1, 0)
        median.value = lanes.where(below.value * 2 < known.value, lanes.maximum(median.value, bends[at]), median.value)
    # The median of so few is often far off, so it only says which to average.
    whole, used = (lanes.Variable(0.0, varying=True) for _ in range(2))
    for at in lanes.loop(_SIZE - 1):
        is_usual = bends[at] <= median.value * _OUTLIER
        whole.value += lanes.where(is_usual, bends[at], 0.0)
        used.value += lanes.where(is_usual, 1.0, 0.0)
    variance = whole.value / (6.0 * lanes.maximum(used.value, 1.0)) - _STEADY**2
    return lanes.where(known.value >= _MIN_BENDS, lanes.maximum(variance, 0.0), 0.0)


def _remove_trend(window: _Window, flicker: Value, radius: int) -> None:
    """Subtract from each change the mean of those around it, as far as flicker cannot explain that."""
    trends = [lanes.Local(_SIZE) for _ in range(TERMS)]
    for at in lanes.loop(_SIZE):
        *sums, used, doubts = (lanes.Variable(0.0, varying=True) for _ in range(TERMS + 2))
        for other in lanes.loop(lanes.maximum(at - radius, 0), lanes.minimum(at + radius + 1, _SIZE)):
            weight = lanes.where(window.variances[other] < flicker + 1.0, 1.0, 0.0)
            for each, change in zip(sums, window.change(other), strict=True):
                each.value += weight * change
            used.value += weight
            doubts.value += weight * window.variances[other]
        # The flicker of all but the two end frames cancels in a sum of changes.
        chance = (2.0 * flicker + doubts.value) * _SIGNIFICANT
        believed = lanes.clamp(2.0 - 2.0 * chance / (window.squared([each.value for each in sums]) + 1e-6), 0.0, 1.0)
        for trend, each in zip(trends, sums, strict=True):
            trend[at] = each.value * believed / lanes.maximum(used.value, 1.0)
    for at in lanes.loop(_SIZE):
        for changes, trend in zip(window.changes, trends, strict=True):
            changes[at] -= trend[at]


def _smoothed(window: _Window, flicker: Value) -> list[Value]:
    """The true level less the frame's own, by a Kalman filter from each end of the window to its middle."""
    noise = flicker + 1e-6
    precision, weighted = 1.0 / noise, [noise * 0.0] * TERMS
    for sign in (-1, 1):
        estimate, error = [lanes.Variable(0.0, varying=True) for _ in range(TERMS)], lanes.Variable(noise * 1e6)
        for step in lanes.loop(_RADIUS):
            at, kept = step if sign < 0 else _SIZE - 1 - step, noise / (error.value + noise)
            for each, change in zip(estimate, window.change(at), strict=True):
                each.value = each.value * kept + change * sign
            error.value = error.value * kept + window.variances[at] + noise * (1 / _MEMORY**2)
        precision += 1.0 / error.value
        weighted = [a + b.value / error.value for a, b in zip(weighted, estimate, strict=True)]
    correction = [each / precision for each in weighted]
    allowed = lanes.minimum(lanes.sqrt(flicker / (window.squared(correction) + 1e-9)) * _MAX_CORRECTION, 1.0)
    return [lanes.where(flicker > 0.0, each * allowed, 0.0) for each in correction]


@lanes.kernel
def smooth_nodes(
    top: Int,
    columns: Int,
    count: Int,
    nodes: Memory,
    node_descriptor: Int,
    node_columns: Int,
    rows: Int,
    first_pair: Int,
    stop_pair: Int,
    corrections: Memory,
    correction_descriptor: Int,
) -> None:
    """The correction of one plane in a row of nodes, a lane each. The clip has the pairs from `first_pair` on."""
    _, row, frame = locate(top, columns, count)
    measured = _Changes(Frames(nodes, node_descriptor, "float32"), row, rows, node_columns, first_pair, stop_pair)
    window = _Window(measured, frame)
    flicker = _flicker_variance(window)
    for at in lanes.loop(_SIZE):
        size = lanes.sqrt(window.squared(window.change(at)))
        excess = lanes.maximum(size - lanes.sqrt(flicker) * _JUMP - 1.0, 0.0)
        window.variances[at] += 16.0 * excess * excess
    for radius in _TRENDS:
        _remove_trend(window, flicker, radius)
    output = Frames(corrections, correction_descriptor, "float32")
    for term, correction in enumerate(_smoothed(window, flicker)):
        output.memory.store_row(output.index(frame, (row & 0) + term * LANES, row), correction)
