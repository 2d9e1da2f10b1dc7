"""Reading a full-size picture from a launch over a subsampled plane."""

from __future__ import annotations

from dataclasses import replace

from ungrain import lanes
from ungrain.filters.core.bands import total
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.rings import Frames, Rows
from ungrain.lanes import Value

LUMA_MARGIN = 1  # a field's last row of chroma may lie below its last row of luma


def luma_rows(picture: Picture, frame: int, launched: Plane) -> tuple[Rows, int]:
    """Like `Ring.at`, with bands counted in the rows of the `launched` plane."""
    rows, descriptor = picture.at(frame)
    return replace(rows, row_bytes=rows.row_bytes << (launched.shift[1] - picture.plane.shift[1])), descriptor


def mean_beneath(
    frames: Frames, frame: Value, x: Value, y: Value, shift: tuple[int, int], width: Value, height: Value
) -> Value:
    """For a row of 8 samples of a subsampled plane: the mean of the full-size ones that each covers."""
    if shift == (0, 0):
        return frames.memory.row(frames.index(frame, x, y)).to_float()
    columns = [lanes.minimum(((x + lanes.lane()) << shift[0]) + dx, width - 1) for dx in range(1 << shift[0])]
    rows = [lanes.minimum((y << shift[1]) + dy, height - 1) for dy in range(1 << shift[1])]
    samples = [frames.memory[frames.index(frame, column, row)].to_float() for row in rows for column in columns]
    return total(samples) * (1 / len(samples))
