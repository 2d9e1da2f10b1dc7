"""The lock-step schedule: at each step, every stage works on one batch of frames, a fixed lag behind the newest."""

from __future__ import annotations

from dataclasses import dataclass


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def widened(frames: range, by: int) -> range:
    return range(frames.start - by, frames.stop + by)


@dataclass(frozen=True, slots=True)
class Step:
    front: int  # the first frame of the newest batch
    batch: int
    clip: range  # the frames taken in so far
    wanted: range  # the frames that the caller will be given

    def frames(self, lag: int) -> range:
        """The frames that a stage with this lag works on now."""
        return overlap(range(self.front - lag, self.front - lag + self.batch), self.clip)
