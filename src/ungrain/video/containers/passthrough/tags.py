"""The source's tags and chapters, as far as each container holds them."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Any

from ungrain.video.containers.passthrough.base import Window
from ungrain.video.ffmpeg import fraction

# Tags that describe the old file, or the old encode of a stream. The muxer states the timecode and the reel itself.
_STALE = re.compile(
    "(major_brand|minor_version|compatible_brands|vendor_id|encoder|duration|timecode|reel_name)(-.*)?", re.IGNORECASE
)
_STALE_IN_MXF = re.compile(
    r"(.*_)?(umid|uid|ul)|company_name|product_.*|toolkit_version.*|application_platform|modification_date"
)
_STATISTICS = re.compile("(bps|number_of_frames|number_of_bytes|_statistics_.*)(-.*)?", re.IGNORECASE)
_MOV_TAGS = {"title", "artist", "album", "date", "comment", "genre", "copyright", "creation_time", "location"}
_MP4_TAGS = _MOV_TAGS | {"album_artist", "composer", "grouping", "lyrics", "description", "synopsis", "show", "track"}
_MXF_TAGS = re.compile("comment_.*|material_package_name|creation_time")


def _fresh(tags: dict[str, str], source: Any, *, unchanged: bool = False) -> dict[str, str]:
    stale = [_STALE, *[_STATISTICS] * (not unchanged), *[_STALE_IN_MXF] * (source.format.name == "mxf")]
    return {key: value for key, value in tags.items() if not any(pattern.fullmatch(key) for pattern in stale)}


def copy_stream_tags(source: Any, stream: Any, *, unchanged: bool) -> list[str]:
    """Returns what is lost, in words."""
    kind, tags = stream.container.format.name, _fresh(source.metadata, source.container, unchanged=unchanged)
    stream.disposition = source.disposition
    if kind in ("mp4", "mov") and "title" in tags:  # where most players look for a track's name
        tags["handler_name"] = tags["title"]
    stream.metadata.update(tags)
    is_named = "title" in tags or tags.get("language", "und") != "und"
    return ["the tracks' titles and languages"] * (kind == "mxf" and is_named)


def copy_file_tags(source: Any, output: Any, *, has_cover: bool) -> list[str]:
    """Returns what is lost, in words."""
    kind, tags = output.format.name, _fresh(source.metadata, source)
    output.metadata.update(tags)
    if kind == "mxf":
        unusual = [key for key in tags if not _MXF_TAGS.fullmatch(key)]
    else:
        known = {"mp4": _MP4_TAGS, "mov": _MOV_TAGS}.get(kind)
        unusual = [key for key in tags if known and key.lower().removesuffix("-eng") not in known]
        if unusual and not has_cover and not any(key.lower() == "title" for key in tags):
            # Free-form tags take the place of the iTunes kind, which is where players find titles and covers.
            output.container_options["movflags"] += "+use_metadata_tags"
            return []
    return [f"the tag{'s' * (len(unusual) > 1)} {', '.join(unusual)}"] if unusual else []


def copy_chapters(source: Any, output: Any, window: Window) -> None:
    kept = []
    for chapter in source.chapters():
        tick = fraction(chapter["time_base"]) or Fraction(1, 1000)
        start = max(chapter["start"] * tick, window.origin)
        end = chapter["end"] * tick if window.end is None else min(chapter["end"] * tick, window.end)
        if end > start or (end == start and chapter["start"] == chapter["end"]):
            times = {"start": round((start - window.origin) / tick), "end": round((end - window.origin) / tick)}
            kept.append({**chapter, **times, "time_base": tick})
    if kept:
        output.set_chapters(kept)
