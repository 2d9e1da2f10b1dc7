"""Finding a frame by its number without decoding those before it."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from ungrain.video.containers.timeline import MAX_GAP, is_live
from ungrain.video.ffmpeg import av, time_base_of

_REORDERING = 64  # packets: no codec delays a frame by more
_ONE_FRAME_A_PACKET = {"h264", "hevc", "av1", "vp8", "vp9", "mpeg2video", "mpeg1video", "ffv1"}
# Elsewhere (AVI, raw streams, MPEG program streams) FFmpeg guesses timestamps, and guesses anew after a seek.
_TIMED_FORMATS = {"matroska", "mov", "mpegts", "nut", "flv", "ivf"}


def packets_are_frames(container: Any, stream: Any, *, interlaced: bool) -> bool:
    """Whether each packet that `shows` decodes to one frame with the packet's timestamp."""
    codec, kind = stream.codec_context.codec, container.format.name.split(",")[0]
    if codec.intra_only or codec.name == "ffv1":
        return kind in _TIMED_FORMATS | {"avi", "mxf", "dv"}
    one_each = codec.canonical_name in _ONE_FRAME_A_PACKET and not interlaced  # each field may have its own packet
    return one_each and kind in _TIMED_FORMATS


def shows(packet: Any, codec: str) -> bool:
    hidden = codec == "vp8" and packet.size and not memoryview(packet)[0] & 0x10
    return bool(packet.size and not packet.is_discard and not hidden)


class Keyframe(NamedTuple):
    pts: int
    dts: int
    position: int | None


class SeekPoint(NamedTuple):
    """How to reach a frame: its timestamp, and the keyframes to try in turn."""

    time: int
    keyframes: list[Keyframe]


class PacketIndex:
    """The timestamps of a stream's frames in the order shown, and its keyframes. It reads only as far as is asked.

    It ends early at timestamps that are missing, repeat or jump, since frames there have no certain number or time.
    """

    def __init__(self, container: Any, stream: Any) -> None:
        self._container = container
        self._codec = stream.codec_context.codec.canonical_name
        self._packets: Iterator[Any] | None = container.demux(stream)
        self._max_step = MAX_GAP / time_base_of(stream) if is_live(container) else math.inf
        self._times: list[int] = []
        self._keyframes: list[Keyframe] = []
        self._is_whole = False

    def count(self) -> int | None:
        """The number of frames, if all are indexed. Reads the whole file."""
        while self._packets:
            self._take()
        return len(self._times) if self._is_whole else None

    def time_of(self, number: int) -> int | None:
        while self._packets and len(self._times) <= number + _REORDERING:
            self._take()
        return self._times[number] if number < len(self._times) - (0 if self._is_whole else _REORDERING) else None

    def number_after(self, time: Fraction) -> int | None:
        """Of the first frame that is shown later than that. None if there is none, or the index ends too soon."""
        while self._packets and (len(self._times) <= _REORDERING or self._times[-_REORDERING - 1] <= time):
            self._take()
        number = bisect.bisect_right(self._times, time)
        return None if self.time_of(number) is None else number

    def keyframes_before(self, time: int) -> list[Keyframe]:
        """Nearest first. In an open GOP, frames shown before a keyframe need the keyframe before that."""
        return self._keyframes[: bisect.bisect_right(self._keyframes, time, key=lambda key: key.pts)][::-1]

    def close(self) -> None:
        self._packets = None
        self._container.close()

    def _take(self) -> None:
        assert self._packets is not None
        try:
            packet = next(self._packets)
        except (StopIteration, av.FFmpegError) as end:
            self._packets, self._is_whole = None, isinstance(end, StopIteration)
            return
        if not packet.buffer_ptr:  # PyAV's mark of the end
            self._packets, self._is_whole = None, True
        elif packet.size and not self._add(packet):
            self._packets = None

    def _add(self, packet: Any) -> bool:
        pts = packet.pts
        if pts is None or (self._times and pts - self._times[-1] > self._max_step):
            return False
        if packet.is_keyframe:
            if self._times and pts <= self._times[-1]:
                return False
            self._keyframes.append(Keyframe(pts, pts if packet.dts is None else min(pts, packet.dts), packet.pos))
        if not self._keyframes or not shows(packet, self._codec):
            return True
        if pts < self._keyframes[0].pts:  # such frames refer to some from before the file began
            return len(self._keyframes) == 1
        place = bisect.bisect_left(self._times, pts)
        if self._times[place : place + 1] == [pts] or len(self._times) - place > _REORDERING:
            return False
        self._times.insert(place, pts)
        return True
