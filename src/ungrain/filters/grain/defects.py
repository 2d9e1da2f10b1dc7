"""Telling grain from the dirt and flicker that were removed with it, so that a decoder does not imitate those."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

# In 8-bit units, where they have any. Set by hand, and checked on generated film and two real ones.
_OUTLIER = 5 * 1.4826  # median deviations: five sigma, which grain does not reach
_FAINTEST_DIRT = 6.0
_RIDGE = 20.0**2  # in a block with less contrast a change of gain is an offset, and a fit would take grain for it


def without_defects(removed: NDArray[Any], picture: NDArray[Any], block: tuple[int, int]) -> NDArray[Any]:
    """In each block, dirt is the outliers, and flicker a change of the picture's gain and offset."""
    (height, width), inside = removed.shape, (1, 3)
    padding = (0, -height % block[0]), (0, -width % block[1])
    rows, columns = -(-height // block[0]), -(-width // block[1])
    removed, picture = (
        np.pad(each, padding, "symmetric").reshape(rows, block[0], columns, block[1]) for each in (removed, picture)
    )
    distance = abs(removed - np.median(removed, inside, keepdims=True))
    is_grain = distance <= np.maximum(_OUTLIER * np.median(distance, inside, keepdims=True), _FAINTEST_DIRT)

    def mean(values: NDArray[Any]) -> Any:
        return values.mean(inside, keepdims=True, where=is_grain)

    removed, picture = removed - mean(removed), picture - mean(picture)
    gain = mean(removed * picture) / (mean(picture * picture) + _RIDGE)
    grain: NDArray[Any] = ((removed - gain * picture) * is_grain).reshape(rows * block[0], -1)
    return grain[:height, :width]
