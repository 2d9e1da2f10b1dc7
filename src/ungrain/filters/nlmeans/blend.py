"""The kernel that every kind of NL-means shares, and the bilateral prefilter too.

A unit keeps one tile's sums in registers and visits each offset in turn. It adds up squared differences down the
columns, transposes, adds them along the rows, and transposes the weights back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ungrain import lanes
from ungrain.filters.analysis.matching import Point
from ungrain.filters.analysis.noise_model import CURVE_START, MODEL_FLOATS, local_sigma
from ungrain.filters.analysis.tracks import MAX_RADIUS, group_index, members_of
from ungrain.filters.core.bands import total
from ungrain.filters.core.rings import PATCH, Frames, locate, to_stored
from ungrain.lanes import LANES, Float, Int, Memory, Value, Variable

# A frame's row of the table: a noise model whose spectrum is unused, the number of frames that it draws on, and
# their distances from it, in order, then its own place among them.
COUNT, DISTANCES = MODEL_FLOATS, MODEL_FLOATS + 1
PLACE = DISTANCES + 2 * MAX_RADIUS + 1
ROW = PLACE + 1

# A weight is the float whose bits are (127 + its log2) * 2**23. That is within 3% of the true power, which no
# picture shows, costs one instruction, and is the same on every device.
_BITS_A_NEPER = 2**23 / math.log(2)
_BITS_OF_ONE = (127 - 0.043) * 2**23
_MIN_BITS = _BITS_OF_ONE - math.log(255) * _BITS_A_NEPER  # weights under 1/255 count for nothing, as in FFmpeg
_NEVER = 3e38

Term = TypeVar("Term")


class Weights(NamedTuple):
    """A candidate weighs exp(-cost). Distances are mean squared differences, in units of the noise's variance.

    The cost is `sharpness` times the patch's distance beyond `floor`, the same for the whole tile's (which is the
    confidence in the match), and `falloff` times the squared offset, or `moved_falloff` in other frames.
    A guide that lacks the picture's noise has no floors, and sharpnesses `boost` times as great.
    """

    sharpness: float
    boost: float = 1.0
    falloff: float = 0.0
    moved_falloff: float = 0.0
    floor: float = 0.0
    tile_sharpness: float = 0.0
    tile_floor: float = 0.0


def _window_sums(terms: Sequence[Term], size: int, add: Callable[[Term, Value | None], Value]) -> list[Value]:
    """The sum of each run of `size` terms, with no subtraction, so that one huge term cannot spoil the runs after it.

    Each run is the tail of one block of `size` terms plus the head of the next.
    """
    count, sums = len(terms) - size + 1, []
    for start in range(0, count, size):
        tails = [add(terms[start + size - 1], None)]
        for term in reversed(terms[start : start + size - 1]):
            tails.append(add(term, tails[-1]))
        sums.append(tails.pop())
        head = None
        for term in terms[start + size : start + 2 * size - 1]:
            head = add(term, head)
            sums.append(tails.pop() + head)
    return sums


def _add(term: Value, rest: Value | None) -> Value:
    return term if rest is None else term + rest


def _add_square(term: Value, rest: Value | None) -> Value:
    return term * term if rest is None else lanes.fma(term, term, rest)


def _strips(frames: Frames, at: Value, strips: int, rows: int) -> list[list[Value]]:
    starts = [at + frames.stride * row for row in range(rows)]
    return [[frames.memory.row(start + strip * LANES) for start in starts] for strip in range(strips)]


def _distances(own: list[list[Value]], other: list[list[Value]], size: int, width: int) -> list[Value]:
    """The summed squared difference of each of a tile's patches: a value for each column, a lane for each row."""
    columns: list[Value] = []
    for ours, theirs in zip(own, other, strict=True):
        differences = [a - b for a, b in zip(ours, theirs, strict=True)]
        columns += lanes.transpose(_window_sums(differences, size, _add_square))
    return _window_sums(columns[: width + size - 1], size, _add)


def _share_removed(noisy: list[list[Value]], guide: list[list[Value]], variance: Value) -> Value:
    """How much of the noise a guide lacks in this tile, from 0 for the picture itself to 1."""
    differences = [a - b for strips in zip(noisy, guide, strict=True) for a, b in zip(*strips, strict=True)]
    energy = lanes.sum_across(total([each * each for each in differences]))
    return lanes.minimum(energy / (variance * (len(differences) * LANES)), 1.0)


@lanes.kernel
def blend(
    top: Int,
    columns: Int,
    count: Int,
    table: Memory,
    noisy: Memory,
    guide: Memory,
    descriptor: Int,
    margin: Int,
    width: Int,
    height: Int,
    search: Int,
    sharpness: Float,
    boost: Float,
    falloff: Float,
    moved_falloff: Float,
    floor: Float,
    tile_sharpness: Float,
    tile_floor: Float,
    estimates: Memory,
    estimate_descriptor: Int,
    gain: Float,
    tracks: Memory,
    track_columns: Int,
    brightness: Memory,
    brightness_descriptor: Int,
    shift_x: Int,
    shift_y: Int,
    *,
    patch: int,
    strips: int,
    guided: bool,
    tracked: bool,
    element: str,
) -> None:
    """Filter a tile 8 high and 8 * `strips` wide. `noisy` and `guide` are padded alike; see `Weights`.

    Only a `tracked` kernel follows motion, reads the noise at the tile's brightness and place, and uses the floors and
    the tile's distance. Its tile is one strip. Candidates outside the picture get no weight.
    """
    column, row, frame = locate(top, columns, count)
    here, size, lane = Point(column * (strips * LANES), row * PATCH), 2 * patch + 1, lanes.lane()
    values = Frames(noisy, descriptor, "float32")
    matched = Frames(guide, descriptor, "float32") if guided else values
    stride, entry = values.stride, frame * ROW
    corner = (stride + 1) * patch
    window = (strips + -(-2 * patch // LANES), PATCH + 2 * patch)
    home = values.index(frame, here.x + margin, here.y + margin)
    own = _strips(matched, home - corner, *window)

    sigma = table[entry + CURVE_START]
    if tracked:
        levels = Frames(brightness, brightness_descriptor)
        x, y = lanes.minimum(here.x + 3, width - 1) << shift_x, lanes.minimum(here.y + 3, height - 1) << shift_y
        shares = (
            (at.to_float() + PATCH / 2) / length.to_float() for at, length in zip(here, (width, height), strict=True)
        )
        sigma = local_sigma(table, entry, levels.memory[levels.index(frame, x >> 3, y >> 3)].to_float(), *shares)
    variance = sigma * sigma
    unit = variance * size**2
    slope = -_BITS_A_NEPER / unit
    if guided:
        removed = _share_removed(_strips(values, home, strips, PATCH), _strips(matched, home, strips, PATCH), variance)
        slope *= lanes.fma(boost - 1.0, removed, 1.0)
        unit *= 1.0 - removed
    patch_slope, patch_floor = slope * sharpness, floor * unit

    sums, weights = ([[Variable(0.0, varying=True) for _ in range(PATCH)] for _ in range(strips)] for _ in range(2))
    for member in lanes.loop(table[entry + COUNT].truncate()):
        distance, centre = table[entry + DISTANCES + member].truncate(), here
        if tracked:
            centre = _followed(tracks, here, table[entry + PLACE].truncate(), member, frame, count, track_columns)
        start = values.index(frame + distance, margin, margin)
        fall = lanes.where(distance == 0, falloff, moved_falloff) * -_BITS_A_NEPER
        for dy in lanes.loop(-search, search + 1):
            y = centre.y + dy
            peak = lanes.where((y + lane >= 0) & (y + lane < height), _BITS_OF_ONE, 0.0)
            for dx in lanes.loop(-search, search + 1):
                x = centre.x + dx
                at = start + y * stride + x
                distances = _distances(own, _strips(matched, at - corner, *window), size, strips * LANES)
                base = lanes.fma((dx * dx + dy * dy).to_float(), fall, peak)
                if tracked:
                    mean = lanes.sum_across(total(distances)) * (1 / 64)
                    base = lanes.fma(lanes.maximum(mean - tile_floor * unit, 0.0), slope * tile_sharpness, base)
                    distances = [lanes.maximum(each - patch_floor, 0.0) for each in distances]
                for strip, candidates in enumerate(_strips(values, at, strips, PATCH)):
                    some = distances[strip * LANES : (strip + 1) * LANES]
                    place = x + strip * LANES + lane
                    least = lanes.where((place >= 0) & (place < width), _MIN_BITS, _NEVER)
                    for line, bits in enumerate(lanes.transpose([lanes.fma(each, patch_slope, base) for each in some])):
                        # Bits too far below zero to round are also too small to be chosen.
                        weight = lanes.where(bits > least, bits.truncate().from_bits(), 0.0)
                        sums[strip][line].value = lanes.fma(weight, candidates[line], sums[strip][line].value)
                        weights[strip][line].value += weight

    output = Frames(estimates, estimate_descriptor, element)
    for strip in range(strips):
        with lanes.when(here.x + strip * LANES < width):
            # Only lanes outside the picture have no weight at all.
            means = [a.value / lanes.maximum(b.value, 0.5) for a, b in zip(sums[strip], weights[strip], strict=True)]
            at = output.index(frame, here.x + strip * LANES, here.y)
            output.store_patch(at, [to_stored(mean * gain, element) for mean in means])


def _followed(
    tracks: Memory, here: Point, place: Value, member: Value, frame: Value, count: Value, columns: Value
) -> Point:
    """Where the tile is in one of its frames. Each frame has two tracks: one ends at it, and one starts."""
    words, forward = tracks.view("int32"), lanes.where(member > place, 1, 0)
    group = group_index(here.x >> 3, here.y >> 3, 2 * frame + forward, columns, 2 * count)
    origin, found = (members_of(words[group + each - forward * place])[0] for each in (place, member))
    return here.plus(found.minus(origin))
