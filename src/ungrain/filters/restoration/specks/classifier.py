"""Decides which spikes are dirt: by a small perceptron, which `fitting.dirt` fits, and by rules that overrule it."""

from __future__ import annotations

import json
from functools import cache
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from ungrain import lanes
from ungrain.filters.analysis.matching import RING, Point, by_lane
from ungrain.filters.core.bands import total
from ungrain.filters.core.rings import PATCH, Frames, locate
from ungrain.filters.restoration.shots import Shot
from ungrain.filters.restoration.specks.features import CROWD, FEATURE_ROWS, FEATURES, STANDING
from ungrain.filters.restoration.specks.spikes import Blob, Cells, Spike, reference_frames, reference_places
from ungrain.lanes import LANES, Float, Int, Memory, Value

HIDDEN = 24
WEIGHTS_FILE = "classifier.json"

# For what the training clips have too little of. Chosen on generated balls, blinks and sparks.
_MIN_STANDING = 4 * 31  # four rays of eight
_MAX_CROWD = 150  # three cells in ten
_UNLIKE = 2.0  # how much a flying thing's height or area may grow as its background changes, over the boldness
_OFF_COURSE = 3  # pixels by which a thing in flight may miss a straight line, beside a sixth of its speed
_WARM = 10  # chroma, in 8-bit units, by which a spark is more orange than gray, and than what it hides
_ODDS = 3  # the odds that a spike needs go with this power of the boldness


@cache
def classifier_weights() -> NDArray[np.float32]:
    """A row for each hidden unit: its weights on the features' bytes, its bias and its weight. Last, the bias."""
    layers = json.loads(resources.files(__package__).joinpath(WEIGHTS_FILE).read_text())
    return np.append(layers["hidden"], layers["bias"]).astype(np.float32)


def _logit(features: list[Value], weights: Memory) -> Value:
    logit, inputs = lanes.Variable(weights[HIDDEN * (FEATURES + 2)]), [each.to_float() for each in features]
    for unit in lanes.loop(HIDDEN):
        start = unit * (FEATURES + 2)
        products = total([each * weights.row(start + at * LANES) for at, each in enumerate(inputs)])
        activation = lanes.maximum(lanes.sum_across(products) + weights[start + FEATURES], 0.0)
        logit.value += activation * weights[start + FEATURES + 1]
    return logit.value


def _is_in_flight(blobs: Cells, frame: Value, cell: Point, radius: Value, shot: Shot, factor: Value) -> Value:
    """Whether like blobs in two nearby frames lie on a line with this one, as a ball's or a spark's do.

    Their heights and areas are within `factor` of its own.
    """
    own = Blob.unpacked(blobs.at(frame, *cell))

    def sighting(number: Value, x: Value, y: Value) -> tuple[Value, Point]:
        other = Blob.unpacked(blobs.at(number, x, y))
        ratio = other.height.to_float() / own.height.to_float()
        as_high = (ratio * factor > 1.0) & (ratio < factor)
        larger, smaller = (pick(other.area, own.area).to_float() for pick in (lanes.maximum, lanes.minimum))
        as_large = larger < (smaller + 3.0) * factor
        corner = Point((x - cell.x) * PATCH, (y - cell.y) * PATCH)
        return as_high & as_large, corner.plus(other.centre).minus(own.centre)

    found, (left, top, right, bottom) = lanes.Variable(0, varying=True), blobs.around(*cell, radius)
    for forward in lanes.loop(2):
        direction = 2 * forward - 1
        onward, back = (lanes.where(forward == at, shot.ahead, shot.behind) for at in (1, 0))
        for y in lanes.loop(top, lanes.where(onward > 0, bottom, top)):
            for step in lanes.loop((right - left + LANES - 1) // LANES):
                x = left + step * LANES + lanes.lane()
                alike, velocity = sighting(shot.neighbour(direction), x, y)
                with lanes.when(lanes.max_across(lanes.where(alike, 1, 0)) > 0):
                    tolerance = _OFF_COURSE + lanes.minimum(lanes.maximum(abs(velocity.x), abs(velocity.y)) // 6, 4)
                    # Nine cells around where it would be a frame earlier, then nine a frame later.
                    for turn in lanes.loop(lanes.where(back > 0, 0, 9), lanes.where(onward > 1, 18, 9)):
                        times = lanes.where(turn < 9, -1, 2)
                        due = Point(velocity.x * times, velocity.y * times)
                        dx, dy = (each >> 3 for each in own.centre.plus(due))
                        third = cell.plus(Point(dx + turn % 3 - 1, dy + turn % 9 // 3 - 1))
                        also, place = sighting(shot.neighbour(direction * times), *third)
                        on_course = lanes.maximum(*map(abs, place.minus(due))) <= tolerance
                        found.value |= lanes.where(alike & also & on_course & (x < right), 1, 0)
    return lanes.max_across(found.value) > 0


@lanes.kernel
def classify_spikes(
    top: Int,
    columns: Int,
    count: Int,
    rows: Int,
    size: Int,
    boldness: Float,
    shots: Memory,
    blobs: Memory,
    blob_descriptor: Int,
    features: Memory,
    feature_descriptor: Int,
    weights: Memory,
    chroma: Memory,
    chroma_descriptor: Int,
    shift_x: Int,
    shift_y: Int,
    warmth: Int,
    references: Memory,
    reference_descriptor: Int,
    spikes: Memory,
    spike_descriptor: Int,
    verdicts: Memory,
    verdict_descriptor: Int,
) -> None:
    """Write 0 for a cell without a blob. Else write twice its height, and 1 more if it is real.

    `chroma` times `warmth` rises from blue to orange. Without colour, `warmth` is 0.
    """
    column, row, frame = locate(top, columns, count)
    cells, cell, shot = Cells(blobs, blob_descriptor, columns, rows), Point(column, row), Shot(shots, frame)
    height, verdict = Blob.unpacked(cells.nearest(frame, *cell)).height, lanes.Variable(0)
    with lanes.when(height != 0):
        described, colours = Frames(features, feature_descriptor), Frames(chroma, chroma_descriptor)
        start = described.index(frame, column * LANES, row * FEATURE_ROWS)
        logit = _logit([described.memory.row(start + at * described.stride) for at in range(FEATURE_ROWS)], weights)
        odds = lanes.exp2(lanes.clamp(logit, -60.0, 60.0))
        for _ in range(_ODDS):
            odds *= boldness
        crowded = described.memory[start + CROWD].to_float() > _MAX_CROWD * lanes.sqrt(boldness)

        peak = Spike.unpacked(Cells(spikes, spike_descriptor, columns, rows).nearest(2 * frame, *cell)).peak

        def orange(number: Value, corner: Point) -> Value:
            x, y = corner.plus(peak)
            index = colours.index(number, *Point(x >> shift_x, y >> shift_y).plus(by_lane(RING)))
            return lanes.sum_across(colours.memory[index] - 128) * warmth

        near, far = reference_places(references, reference_descriptor, frame, cell)
        hidden = lanes.maximum(orange(reference_frames(shot)[0], near), 0)
        glows = (height > 0) & (orange(frame, Point(column * PATCH, row * PATCH)) > hidden + _WARM * LANES)
        # At the end of a shot, what has just come into the picture is in neither reference.
        rest = Point((columns - 1) * PATCH, (rows - 1) * PATCH).minus(far)
        to_edge = lanes.minimum(lanes.minimum(*far), lanes.minimum(*rest))
        may_be_new = (shot.behind * shot.ahead == 0) & (to_edge == 0)
        spared = crowded | (described.memory[start + STANDING] < _MIN_STANDING) | glows | may_be_new
        verdict.value = 2 * height + 1
        with lanes.when((odds > 1.0) & ~spared):
            radius, factor = lanes.minimum(size, 3) * 8, 1.001 + _UNLIKE / boldness  # off a ratio that could tie
            verdict.value -= lanes.where(_is_in_flight(cells, frame, cell, radius, shot, factor), 0, 1)
    output = Frames(verdicts, verdict_descriptor, "int32")
    output.memory[output.index(frame, column, row)] = verdict.value
