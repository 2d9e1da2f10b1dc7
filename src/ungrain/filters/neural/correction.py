"""The kernel that adds the network's correction to one plane's estimate."""

from __future__ import annotations

from ungrain import lanes
from ungrain.filters.collaborative.aggregate import in_flat_run, may_hold_flat_run
from ungrain.filters.core.bands import total
from ungrain.filters.core.launcher import TILE_REGISTERS
from ungrain.filters.core.rings import PATCH, Frames, in_picture, locate, scale_ratio, to_stored
from ungrain.filters.neural.tensors import CORRECTION_UNIT, MIDDLE
from ungrain.filters.neural.weights import OUTPUT_CHANNELS
from ungrain.lanes import LANES, Float, Int, Memory, Value
from ungrain.lanes.internal import limit_registers

# A line of equal pixels is a bar, a title or a clipped highlight, unless a codec flattened noise there. So it stays
# as it was where it is black, white or neutral, or where the network would change it by less than this.
_BLACK, _WHITE, _SLIGHT = 17.5, 234.5, 1.0
# The most of what the passes removed from a tile that the network may put back. It takes the faint grain of a heavily
# compressed film for picture, though the noise model has seen it change. Set by hand, on generated clips and old film.
MAX_RESTORED = 0.25


def _taps(position: Value, shift: int, length: Value) -> list[tuple[Value, Value | float]]:
    """The places in the tensor, with their weights, from which a chroma sample is interpolated along one axis."""
    taps: list[tuple[Value, Value | float]] = [(position, 1.0)]
    if shift == 0:
        taps = [(position >> 1, 0.75), ((position >> 1) + (position & 1) * 2 - 1, 0.25)]
    elif shift == 2:
        taps = [(position * 2, 0.5), (position * 2 + 1, 0.5)]
    return [(lanes.clamp(place, 0, length - 1), weight) for place, weight in taps]


@lanes.kernel
def add_correction(
    top: Int,
    columns: Int,
    count: Int,
    outputs: Memory,
    tensor_width: Int,
    tensor_height: Int,
    tensor_top: Int,
    pictures: Int,
    channel: Int,
    shares: Memory,
    skipped: Int,
    width: Int,
    height: Int,
    noisy: Memory,
    noisy_descriptor: Int,
    noisy_scale: Float,
    estimates: Memory,
    estimate_descriptor: Int,
    estimate_scale: Float,
    offset: Float,
    refined: Memory,
    refined_descriptor: Int,
    refined_scale: Float,
    *,
    noisy_element: str,
    estimate_element: str,
    refined_element: str,
    shift: tuple[int, int],
    luma: bool,
) -> None:
    """Store a tile of the estimate plus its frame's share of the correction. Frames count as in `gather_inputs`."""
    limit_registers(TILE_REGISTERS)
    column, row, picture = locate(top, columns, count)
    x, y, frame, lane = column * PATCH, row * PATCH, picture + skipped, lanes.lane()

    def start(line: Value, phase: int = 0) -> Value:
        return (((line - tensor_top) * pictures + picture) * OUTPUT_CHANNELS + channel + phase) * tensor_width

    def correction(dy: int) -> Value:
        if luma:
            rows = (outputs.row(start((y + dy) >> 1, dy % 2 * 2 + odd) + (x >> 1)) for odd in (0, 1))
            return lanes.where(
                (lane & 1) == 0, *(lanes.permute(each, [at // 2 for at in range(LANES)]) for each in rows)
            )
        lines = [(start(line), weight) for line, weight in _taps(y + dy, shift[1], tensor_height)]
        if shift[0] == 1:
            return total([outputs.row(at + x) * weight for at, weight in lines])
        places = _taps(x + lane, shift[0], tensor_width)
        return total([outputs[at + place] * (weight * share) for at, weight in lines for place, share in places])

    source, guide = (
        Frames(noisy, noisy_descriptor, noisy_element),
        Frames(estimates, estimate_descriptor, estimate_element),
    )
    target, noisy_at = Frames(refined, refined_descriptor, refined_element), source.index(frame, x, y)
    # Every load comes before the first division, whose branches a GPU's compiler moves none across.
    tile, estimate = source.patch(noisy_at), guide.patch(guide.index(frame, x, y))
    share, corrections = shares[frame], [correction(dy) for dy in range(PATCH)]
    before, guessed = (
        [each.to_float() * ratio for each in rows]
        for rows, ratio in (
            (tile, scale_ratio(noisy_scale, refined_scale)),
            (estimate, scale_ratio(estimate_scale, refined_scale)),
        )
    )
    gain, at = share * CORRECTION_UNIT / refined_scale, target.index(frame, x, y)
    moves = [each * gain for each in corrections]
    removed = [
        lanes.where(inside, before[dy] - guessed[dy], 0.0) for dy, inside in enumerate(in_picture(x, y, width, height))
    ]
    along, energy = (
        lanes.sum_across(total([a * b for a, b in zip(each, removed, strict=True)])) for each in (moves, removed)
    )
    excess = lanes.maximum(along / (energy + 1e-12) - MAX_RESTORED, 0.0)
    after = [guess + move - excess * each for guess, move, each in zip(guessed, moves, removed, strict=True)]
    target.store_patch(at, [to_stored(each, refined_element) for each in after])

    # The collaborative filter has left every such line exactly as it was, so most tiles need no search for them.
    unchanged = total([lanes.where(a == b, 1, 0) for a, b in zip(before, guessed, strict=True)])
    with lanes.when((lanes.max_across(unchanged) > 0) & may_hold_flat_run(tile)):
        kept = []
        for flat, old, new in zip(in_flat_run(source, noisy_at), before, after, strict=True):
            level = lanes.fma(old, refined_scale, offset)
            plain = (level < _BLACK) | (level > _WHITE) if luma else abs(level - MIDDLE) < 0.5
            kept.append(lanes.where(flat & (plain | (abs(new - old) * refined_scale < _SLIGHT)), old, new))
        target.store_patch(at, [to_stored(each, refined_element) for each in kept])
