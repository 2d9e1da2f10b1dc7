"""Noticing damage that FFmpeg passes over without raising."""

from __future__ import annotations

import logging
import re
import struct
from pathlib import Path
from typing import Any

from ungrain.video.containers.matroska import promised_size
from ungrain.video.ffmpeg import av

# Demuxers also log errors about harmless quirks, so only these count.
_DEMUXER_FAULT = re.compile(
    "ended prematurely|partial file|first byte of an EBML|exceeds containing master|exceeds max length"
    "|unknown-sized element|Invalid length|Read error|Invalid track number|Packet mismatch",
    re.IGNORECASE,
)
_TRANSPORT_PACKETS = (188, 192, 204)
_MAX_REORDERING = 32  # frames to wait for one that was overtaken: twice H.264's and HEVC's picture buffer


def demuxer_fault(log: list[tuple[int, str, str]]) -> str | None:
    faults = (text for level, _, text in log if level <= av.logging.ERROR and _DEMUXER_FAULT.search(text))
    return " ".join(next(faults, "").split()) or None


def is_cut_short(path: Path, container: Any) -> bool:
    """Whether the file is shorter than its own structure says."""
    kind, size = container.format.name.split(",")[0], path.stat().st_size
    if kind == "matroska":
        return (promised_size(path) or 0) > size
    if kind == "mov":
        indexes = (stream.index_entries for stream in container.streams)
        return any(len(index) and (last := index[len(index) - 1]).pos + last.size > size for index in indexes)
    if kind == "avi":
        with path.open("rb") as file:
            (length,) = struct.unpack("<4xI", file.read(8))
        return bool(size < length + 8 < 0xFFFFFFFF)
    return kind == "mpegts" and all(size % length for length in _TRANSPORT_PACKETS)


class ChecksumFailures(logging.Handler):
    """Counts FFV1's failed checksums, which it conceals and only logs, from threads of its own."""

    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += "CRC mismatch" in str(record.msg)


checksum_failures = ChecksumFailures()
logging.getLogger("libav.ffv1").addHandler(checksum_failures)


class LossTracker:
    """Which packets have gone into a decoder and not come out as frames."""

    def __init__(self) -> None:
        self._awaited: set[int] = set()
        self._overtaken: dict[int, int] = {}  # by timestamp, the number that the frame should have had

    def sent(self, pts: int) -> None:
        self._awaited.add(pts)

    def received(self, pts: int, number: int) -> None:
        self._awaited.discard(pts)
        self._overtaken.pop(pts, None)
        for earlier in [time for time in self._awaited if time < pts]:
            self._awaited.remove(earlier)
            self._overtaken[earlier] = number

    def take_lost(self, number: int, *, final: bool = False, drained: bool = False) -> list[int]:
        """The numbers of frames that will not come, given that `number` is next."""
        if drained:
            self._overtaken |= dict.fromkeys(self._awaited, number)
            self._awaited.clear()
        lost = [pts for pts, due in self._overtaken.items() if final or drained or number - due > _MAX_REORDERING]
        return sorted(self._overtaken.pop(pts) for pts in lost)
