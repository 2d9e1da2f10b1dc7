"""A first look at a container: whether it holds a video that can be read, and how that begins."""

from __future__ import annotations

import contextlib
import itertools
import re
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from ungrain._errors import UngrainError
from ungrain.video.containers.damage import is_cut_short
from ungrain.video.containers.index import shows
from ungrain.video.containers.streams import is_cover, main_video
from ungrain.video.containers.timeline import is_live
from ungrain.video.ffmpeg import av, reason
from ungrain.video.info import check_size

_PACKETS, _BYTES = 120, 64 << 20  # from which the rate is judged: a few seconds, if quick to read
_MIN_FRAME_BYTES = 16  # in any container, with its headers
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw a text file as a video

_Log = list[tuple[int, str, str]]


class Sample(NamedTuple):
    stream: Any
    frame: Any  # the first that decodes
    packet: bytes  # the first
    times: list[int]  # of the first packets
    before_zero: int  # frames of Matroska, for which FFmpeg gives no times
    is_cut_short: bool

    @property
    def skipped(self) -> int:
        """The packets that are due before the first frame. Later ones with such times belong to another recording."""
        first = self.frame.pts
        leading = itertools.takewhile(lambda time: first is not None and time <= first, self.times)
        return sum(time < first for time in leading)

    def first_due(self, duration: int) -> int:
        """When the first frame is shown, if it does not say."""
        return min(self.times, default=0) - self.before_zero * duration if self.before_zero else 0


def unreadable(path: Path, name: str, cause: str) -> UngrainError:
    with path.open("rb") as file:
        begins_as_mp4 = file.read(8)[4:] in (b"ftyp", b"mdat", b"wide")
    if begins_as_mp4 and "moov atom" in cause:
        return UngrainError(f"{name} is cut short before frame 0 or was never finished: its index is missing")
    return UngrainError(f"{name} is not a video that can be read: {cause}")


def take_sample(path: Path, name: str, container: Any, log: _Log) -> Sample:
    stream = _readable_video(path, name, container, log)
    cut_short, is_matroska = is_cut_short(path, container), "matroska" in container.format.name
    frame, first, times, before_zero, size, count = None, b"", [], 0, 0, 0
    with contextlib.suppress(av.FFmpegError):
        for packet in container.demux(stream):
            if frame is None:
                first = first or bytes(packet)
                with contextlib.suppress(av.FFmpegError):
                    frame = next(iter(packet.decode()), None)
            if packet.size and packet.pts is None and is_matroska:
                before_zero += 1
                continue
            if shows(packet, stream.codec_context.name) and packet.pts is not None:
                times.append(packet.pts)
            size, count = size + packet.size, count + 1
            if not packet.buffer_ptr or (frame is not None and (count >= _PACKETS or size > _BYTES)):
                break
    if frame is None:
        if cut_short:
            raise UngrainError(f"{name} is cut short at frame 0")
        raise unreadable(path, name, reason(ValueError("no frame of it decodes"), log))
    return Sample(stream, frame, first, times, before_zero, cut_short)


def estimate_frames(container: Any, first: Any, rate: Fraction) -> int | None:
    seconds = (container.duration or 0) / 1e6 - (first.time or 0) * ("matroska" in container.format.name)
    # Across a jump, the first and last timestamps say nothing of the length.
    is_false = is_live(container) and seconds * rate * _MIN_FRAME_BYTES > container.size
    return round(seconds * rate) if seconds > 0 and not is_false else None


def _readable_video(path: Path, name: str, container: Any, log: _Log) -> Any:
    stream = main_video(container)
    if stream is None or container.format.name in _TEXT_FORMATS:
        raise UngrainError(f"{name} holds no video" + ", only cover art" * any(map(is_cover, container.streams)))
    context = stream.codec_context
    if context is None:
        raise unreadable(path, name, "there is no decoder for its codec")
    refused = (re.search(r"size ([0-9]+)x([0-9]+) is invalid", text) for _, _, text in log)
    for width, height in [(context.width, context.height), *(map(int, match.groups()) for match in refused if match)]:
        if width and height:
            check_size(name, width, height)
    return stream
