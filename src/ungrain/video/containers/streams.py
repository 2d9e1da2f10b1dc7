"""The streams beside the video: what each is, and how it gets into the output."""

from __future__ import annotations

import contextlib
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ungrain.video.containers.ffmpeg import av, time_base_of
from ungrain.video.containers.timestamps import Clock

# Tags that describe the old file, or the old encode of a stream.
_STALE = re.compile("(major_brand|minor_version|compatible_brands|vendor_id|encoder|duration)(-.*)?", re.IGNORECASE)
_STATISTICS = re.compile("(bps|number_of_frames|number_of_bytes|_statistics_.*)(-.*)?", re.IGNORECASE)


def is_cover(stream: Any) -> bool:
    return bool(stream.type == "video" and stream.disposition & av.stream.Disposition.attached_pic)


def main_video(container: Any) -> Any:
    videos = [stream for stream in container.streams.video if not is_cover(stream)]
    return max(videos, key=lambda stream: bool(stream.disposition & av.stream.Disposition.default), default=None)


def codec_of(stream: Any) -> str:
    return str(stream.codec_context.codec.canonical_name) if stream.codec_context is not None else "unknown"


def label(stream: Any) -> str:
    if is_cover(stream):
        return "the cover art"
    if stream.type == "attachment":
        return f"the attachment {stream.metadata.get('filename', stream.index)}"
    detail = stream.metadata.get("handler_name") or stream.name if stream.type == "data" else codec_of(stream)
    return f"{stream.type} track {stream.index} ({(detail or 'unknown').strip()})"


def others(container: Any, video: Any) -> list[Any]:
    """Without MP4's chapter and timecode tracks, which muxers build anew from the chapters and a tag."""

    def is_rebuilt(stream: Any) -> bool:
        holds_chapters = stream.name == "bin_data" and container.chapters() and "mov" in container.format.name
        return bool(holds_chapters or "timecode" in stream.metadata)

    streams = (stream for stream in container.streams if stream.index != video.index)
    return [stream for stream in streams if not (stream.type == "data" and is_rebuilt(stream))]


def companions_of(container: Any, video: Any) -> list[str]:
    kinds = {"audio": "the audio", "subtitle": "the subtitles", "attachment": "the attachments"}
    words = [kinds.get(stream.type) or label(stream) for stream in others(container, video)]
    words += ["the chapters"] * bool(container.chapters())
    words += ["the title"] * any(key.lower() == "title" for key in container.metadata)
    return list(dict.fromkeys(words))


def fresh_tags(tags: dict[str, str], *, unchanged: bool = False) -> dict[str, str]:
    return {
        key: value
        for key, value in tags.items()
        if not _STALE.fullmatch(key) and (unchanged or not _STATISTICS.fullmatch(key))
    }


def can_copy(stream: Any, container: str) -> bool:
    """Whether FFmpeg writes a header for it, which tests more than its tables do."""
    with contextlib.suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(), "w", container) as trial:
        trial.add_stream_from_template(stream, opaque=True)
        trial.start_encoding()
        return True
    return False


@dataclass
class Window:
    """The part of the source's time that is written, in seconds. `origin` becomes the output's zero."""

    origin: Fraction = Fraction(0)
    start: Fraction | None = None
    end: Fraction | None = None
    expected_end: Fraction | None = None  # known before the end is


class Track(ABC):
    """Turns the packets of one of the source's streams into those of `stream` in the output."""

    stream: Any

    def __init__(self, source: Any, window: Window, *, strict: bool = False) -> None:
        self._window = window
        self._tick = time_base_of(source)
        self._clock = None if source.type == "subtitle" else Clock(self._tick, strict=strict)

    def place(self, packet: Any) -> Fraction:
        """Repair the packet's timestamps, and return when it is due."""
        given = packet.pts if packet.dts is None else packet.dts
        due = self._clock(given, packet.duration or 0) if self._clock else given or 0
        packet.pts = due if packet.pts is None or given is None else packet.pts + due - given
        packet.dts = due
        return Fraction(due * self._tick)

    @abstractmethod
    def convert(self, packet: Any) -> Iterator[Any]: ...

    def flush(self) -> Iterator[Any]:
        return iter(())


class CopiedTrack(Track):
    """`earliest` is the lowest time that the container can hold for it."""

    def __init__(self, source: Any, stream: Any, window: Window, earliest: Fraction | None = None) -> None:
        super().__init__(source, window, strict=stream.container.format.name in ("mp4", "mov"))
        self.stream, self._earliest = stream, earliest
        self._is_subtitle = source.type == "subtitle"

    def convert(self, packet: Any) -> Iterator[Any]:
        window, tick = self._window, self._tick
        if self._is_subtitle and packet.duration:  # a line on screen at a cut is shortened, not dropped
            begin, end = packet.pts, packet.pts + packet.duration
            begin = begin if window.start is None else max(begin, -(-window.start // tick))
            end = end if window.expected_end is None else min(end, window.expected_end // tick)
            if end <= begin:
                return
            packet.pts, packet.dts, packet.duration = begin, begin, end - begin
        time = packet.pts * tick
        if (window.start is not None and time < window.start) or (window.end is not None and time >= window.end):
            return
        if self._earliest is None or time - window.origin >= self._earliest:
            shift = round(window.origin / tick)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, self.stream
            yield packet
