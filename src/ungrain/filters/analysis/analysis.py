"""What every algorithm starts from: the motion, scenes and noise of the input."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain.filters.analysis.motion import Motion
from ungrain.filters.analysis.noise import NoiseEstimator
from ungrain.filters.analysis.scenes import SceneDetector
from ungrain.filters.analysis.tracks import SEARCH_MARGIN
from ungrain.filters.core.launcher import PORTABLE_BINDING
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.rings import PATCH
from ungrain.filters.core.schedule import Schedule
from ungrain.filters.core.stage import Read, Stage

_MAX_DY = 192  # rows that a track may move: what `_max_dy` allows 8-bit frames 3840 wide
_MAX_PIXELS_SEARCHED = 16_000_000  # beyond this, the motion field of the finest level is too large to bind

# The limit on tracks must not follow the batch, so it is derived for a ring with generous dimensions.
_WIDE_BATCH = 4  # no frame that is wide enough for the limit to matter gets a larger one
_MIN_SLOTS = 40  # the input ring of `base` at that batch, and one to spare
_MIN_BYTES_A_COLUMN = 64  # a ring of sums: 4 bytes for each of 16 slots
_PADDING = 256  # columns: more than a ring's borders and alignment add


def _max_dy(luma: Plane, slots: int, beyond: int = 0) -> int:
    """How many rows a track may move: fewer in the widest frames, so that a band of rows fits any device."""
    row_bytes = (luma.width + _PADDING) * max(max(slots, _MIN_SLOTS) * luma.samples.size, _MIN_BYTES_A_COLUMN)
    return max(PATCH, min(_MAX_DY, (PORTABLE_BINDING // row_bytes - 4 * PATCH) // 2 - 2 * SEARCH_MARGIN - beyond))


class Analysis:
    """The stages that analyse `pictures`, and their streams. A stage whose stream nothing reads is never run."""

    def __init__(self, pictures: Sequence[Picture], motion_rounds: tuple[int, ...], sigma: float | None = None) -> None:
        """Motion and cuts are found on the first picture. With `sigma`, the noise is taken to be white."""
        self.planes, self._luma = [picture.plane for picture in pictures], pictures[0]
        if self._luma.width * self._luma.height > _MAX_PIXELS_SEARCHED:
            motion_rounds = (0, *motion_rounds[1:])
        self.motion = Motion(self._luma.bytes, motion_rounds, _max_dy(self._luma.plane, 0))
        self.scenes = SceneDetector(self.motion).output
        self.noise = NoiseEstimator(pictures, self.motion, self.scenes, sigma).output

    def tracking(self, behind: int, ahead: int) -> list[Read]:
        """What a stage reads in order to follow patches through the frames of their scene, this far each way."""
        return [*self.motion.between(behind, ahead), self.scenes.between(behind, ahead)]

    def limit_tracks(self, last: Stage, beyond: int = 0) -> None:
        """Shorten the tracks of very wide frames, if the chain up to this stage keeps the input for long.

        `beyond` is the rows that a stage touches past those that a search does.
        """
        slots = Schedule([last], _WIDE_BATCH).slots
        longest = max(slots[read.stream] for read in last.reads if isinstance(read.stream, Picture))
        self.motion.max_dy = _max_dy(self._luma.plane, longest + 1, beyond)
