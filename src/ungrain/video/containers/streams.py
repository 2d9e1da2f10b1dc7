"""Which stream of a container is the video, and what the others are."""

from __future__ import annotations

import contextlib
import io
import re
from typing import Any

from ungrain.video.ffmpeg import av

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


def other_streams_of(container: Any, video: Any) -> list[str]:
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
