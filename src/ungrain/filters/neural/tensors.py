"""What the network is given and gives back. It works at half size, where a picture's luma is four channels.

Inputs are 16-bit fixed point. All pictures but the first are differences from the estimate.

| Channels | Luma, in phases 2y + x | Cb, then Cr |
|---|---|---|
| the collaborative filter's estimate | 0-3 | 34, 41 |
| the noisy frame | 4-7 | 35, 42 |
| the nearest noisy frames, motion-compensated | 8-23 (four frames) | 36-37, 43-44 (two) |
| the farthest estimates in reach, likewise | 24-31 (two frames) | 38-39, 45-46 |
| the logarithm of the local sigma | 32 | 40, 47 |
| the noise's coarseness | 33 | |

Outputs are floats: the correction to the estimate, as four phases of luma, Cb and Cr, and two unused channels.
"""

from __future__ import annotations

from typing import NamedTuple

ZERO, ONE = 32768, 2048  # the inputs' fixed point
# 8-bit steps in one unit of each kind of channel. They bring typical values to about 1.
PICTURE_UNIT, DIFFERENCE_UNIT, CORRECTION_UNIT = 32.0, 16.0, 8.0
MIDDLE = 128.0

RADIUS = 4  # frames each way
NOISY_NEIGHBOURS, ESTIMATE_NEIGHBOURS = 4, 2
COARSENESS = 33
MULTIPLE = 16  # of a padded picture's sides: half size, then three more halvings


class Channels(NamedTuple):
    """One plane's place among the inputs."""

    first: int
    phases: int
    noisy_neighbours: int

    @property
    def sigma(self) -> int:
        return self.first + self.phases * (2 + self.noisy_neighbours + ESTIMATE_NEIGHBOURS)


CHANNELS = (Channels(0, 4, NOISY_NEIGHBOURS), Channels(34, 1, 2), Channels(41, 1, 2))
CORRECTIONS = (0, 4, 5)  # each plane's first output


def half_size(length: int) -> int:
    """A side of the tensors, given the picture's."""
    return -(-length // MULTIPLE) * MULTIPLE // 2
