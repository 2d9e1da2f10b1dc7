"""Whether a job fits in memory and on the disk, asked before it starts."""

from __future__ import annotations

import contextlib
import re
import shutil
from pathlib import Path

from ungrain._errors import UngrainError
from ungrain._format import Layout
from ungrain.jobs.transcode import queue_length

# FFV1 makes about 40% of the raw size from camera footage (110 GB an hour at 1080p), and less once it is denoised.
_FFV1_SHARE = 0.4


def size_in_words(count: float) -> str:
    if 0 < count < 1e5:
        return f"{max(1, round(count / 1e3))} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def available_memory(root: Path = Path("/")) -> int | None:
    """Bytes that the process could still have, where the system tells."""
    limits = []
    with contextlib.suppress(OSError):
        free = re.findall(r"(?:MemAvailable|SwapFree): *([0-9]+) kB", (root / "proc/meminfo").read_text())
        limits += [sum(map(int, free)) * 1024] if free else []
    with contextlib.suppress(OSError, ValueError):
        limit, used, details = (
            (root / f"sys/fs/cgroup/memory.{name}").read_text() for name in ("max", "current", "stat")
        )
        page_cache = re.findall(r"^(?:in)?active_file ([0-9]+)$", details, re.MULTILINE)  # which gives way
        limits.append(max(0, int(limit) - int(used) + sum(map(int, page_cache))))
    return min(limits, default=None)


def check_memory(layout: Layout, frames: int | None) -> None:
    """Refuse frames so large that the queues alone cannot hold them. The engine answers for its own memory."""
    held = 2 * queue_length(layout.nbytes) + 8
    needed = layout.nbytes * min(held, 2 * (frames or held))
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
