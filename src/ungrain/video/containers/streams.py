"""Which stream of a container is the video, and what the others are."""

from __future__ import annotations

import contextlib
import io
import re
from fractions import Fraction
from typing import Any, NamedTuple

from ungrain.video.ffmpeg import av, capture_log

_NAVIGATION = "dvd_nav_packet"


class TrackSummary(NamedTuple):
    """A stream as FFmpeg knows it now. PyAV knows only those that were there on opening, as they were then."""

    number: int
    kind: str
    codec: str

    def __str__(self) -> str:
        return f"{self.kind} track {self.number} ({self.codec})"


def current_tracks(container: Any) -> list[TrackSummary]:
    with capture_log(av.logging.INFO):
        found = re.findall(r"^ *Stream #0:([0-9]+)\S*: (\w+): (\w+)", container.dumps_format(), re.MULTILINE)
    return sorted({TrackSummary(int(number), kind.lower(), codec) for number, kind, codec in found})


def late_tracks(container: Any) -> list[TrackSummary]:
    known = len(container.streams)
    return [track for track in current_tracks(container) if track.number >= known and track.codec != _NAVIGATION]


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
    """Without MP4's chapter and timecode tracks, which muxers build anew, and a DVD's map of its own sectors."""

    def is_rebuilt(stream: Any) -> bool:
        holds_chapters = stream.name == "bin_data" and container.chapters() and "mov" in container.format.name
        return bool(holds_chapters or "timecode" in stream.metadata or stream.name == _NAVIGATION)

    streams = (stream for stream in container.streams if stream.index != video.index)
    return [stream for stream in streams if not (stream.type == "data" and is_rebuilt(stream))]


def other_streams_of(container: Any, video: Any) -> list[str]:
    kinds = {"audio": "the audio", "subtitle": "the subtitles", "attachment": "the attachments"}
    words = [kinds.get(stream.type) or label(stream) for stream in others(container, video)]
    words += ["the chapters"] * bool(container.chapters())
    words += ["the title"] * any(key.lower() == "title" for key in container.metadata)
    return list(dict.fromkeys(words))


def can_copy(stream: Any, container: str) -> bool:
    """Whether FFmpeg writes a header for it, which tests more than its tables do."""
    has_header = False
    with contextlib.suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(), "w", container) as trial:
        added = trial.add_stream_from_template(stream, opaque=True)
        if container == "mxf":  # which takes only some rates, and that is another question
            added.time_base = Fraction(1, 25)
        trial.start_encoding()
        has_header = True  # MXF then fails to close, for lack of frames
    return has_header
