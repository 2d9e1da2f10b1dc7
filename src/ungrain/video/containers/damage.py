"""Noticing damage that FFmpeg passes over without raising."""

from __future__ import annotations

import itertools
import logging
import re
import struct
from collections import deque
from collections.abc import Iterator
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
_TRANSPORT_PACKETS, _SYNC_BYTE = (188, 192, 204), 0x47
_FLV_HEADER = re.compile(b"FLV\1[\1\4\5]\0\0\0\x09\0\0\0\0")
_FLV_HEADER_AS_TAG = 0x4C5601 + 15  # bytes that FFmpeg then skips. If the file goes on after them, it reports damage.
_MARK_LEAD = 4  # packets from a marked one to past the break: the demuxer and the parser each hold one back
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


def has_second_file(path: Path, container: Any) -> bool:
    """Whether a whole file is joined to its end, where FFmpeg would stop without a word."""
    kind, size = container.format.name.split(",")[0], path.stat().st_size
    with path.open("rb") as file:
        if kind == "flv":
            file.seek(max(1, size - _FLV_HEADER_AS_TAG))
            return bool(_FLV_HEADER.search(file.read()))
        at = indexes = 0
        while kind == "mov" and len(head := file.read(16)) == 16:
            length, name, long_length = struct.unpack(">I4sQ", head)
            length = long_length if length == 1 else length
            at, indexes = at + length, indexes + (name == b"moov")
            file.seek(min(at, size) if length >= 8 else size)
    return indexes > 1


def without_restarts(items: Iterator[Any], path: Path, stream: Any) -> Iterator[Any]:
    """A transport stream's video packets and faults, with FFmpeg's mark of corruption taken off where it is false.

    FFmpeg marks a packet near any break in the continuity counters, but they also restart where files are joined.
    """
    ahead = deque(itertools.islice(items, _MARK_LEAD))
    while ahead:
        item = ahead[0]
        if not isinstance(item, str) and item.is_corrupt:
            packets = [each for each in ahead if not isinstance(each, str) and each.pos is not None]
            item.is_corrupt = not _only_restarts(path, stream, packets)
        yield ahead.popleft()
        ahead.extend(itertools.islice(items, 1))


def _only_restarts(path: Path, stream: Any, packets: list[Any]) -> bool:
    """Whether the counters break among these packets, and only between frames, with no frame missing there."""
    if not packets[1:]:
        return False
    with path.open("rb") as file:
        file.seek(packets[0].pos)
        data = file.read(packets[-1].pos - packets[0].pos + max(_TRANSPORT_PACKETS))
    layouts = ((size, first) for size in _TRANSPORT_PACKETS for first in (0, 4))
    size, first = next((each for each in layouts if set(data[each[1] :: each[0]]) == {_SYNC_BYTE}), (0, 0))
    breaks, last = [], None
    for at in range(first, len(data) - 3, size) if size else ():
        flags, control = struct.unpack_from(">HB", data, at + 1)
        if (flags & 0x1FFF) == stream.id and control & 0x10:  # the video's, with a payload
            is_break = last is not None and (control - last) % 16 != 1
            if flags & 0x8000 or (is_break and not flags & 0x4000):  # an error in transmission, or inside a frame
                return False
            breaks += [packets[0].pos + at - first] * is_break
            last = control
    notices_loss = stream.codec_context.name != "hevc"  # of a frame's tail

    def is_harmless(position: int) -> bool:
        before, after = next(pair for pair in itertools.pairwise(packets) if pair[1].pos >= position)
        follows = None not in (before.dts, after.dts) and after.dts - before.dts <= 1.5 * (before.duration or 0)
        return bool(after.is_keyframe or (follows and notices_loss))

    return bool(breaks) and all(map(is_harmless, breaks))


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
