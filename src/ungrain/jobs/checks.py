"""Whether a job fits in memory and on the disk, asked before it starts."""

from __future__ import annotations

import shutil
from pathlib import Path

from ungrain._errors import UngrainError
from ungrain._format import Layout
from ungrain._memory import available_memory, size_in_words

_QUEUE_BYTES = 104 << 20  # a full queue of 1080p
_LONGEST_QUEUE = 32  # frames: two of the engine's longest batches, in which it takes and gives them
# FFV1 makes about 40% of the raw size from camera footage (110 GB an hour at 1080p), and less once it is denoised.
_FFV1_SHARE = 0.4


def queue_length(frame_bytes: int) -> int:
    return max(2, min(_LONGEST_QUEUE, _QUEUE_BYTES // frame_bytes))


def check_memory(layout: Layout, frames: int | None) -> None:
    """Refuse frames so large that the queues alone cannot hold them. `EngineCache` checks the engine's memory."""
    length = queue_length(layout.nbytes)
    needed = 2 * layout.nbytes * min(length, frames or length)  # one queue in, and one out
    available = available_memory()
    if available is not None and needed > available:
        raise UngrainError(
            f"not enough memory: frames of {layout.width}x{layout.height} need at least {size_in_words(needed)},"
            f" and {size_in_words(available)} is free"
        )


def expected_size(layout: Layout, frames: int, *, lossless: bool) -> int:
    """Of y4m, or of FFV1."""
    if lossless:
        return round(frames * layout.starts[-1] * layout.bits / 8 * _FFV1_SHARE)
    return frames * layout.nbytes


def check_space(folder: Path, name: str, needed: int) -> None:
    usage = shutil.disk_usage(folder)
    if usage.total and needed > usage.free:  # some network file systems report no size at all
        raise UngrainError(
            f"{name} will take about {size_in_words(needed)}, and its disk has {size_in_words(usage.free)} free"
        )
