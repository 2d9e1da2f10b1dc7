"""Describing a video stream from its header, its first packets and its first frame."""

from __future__ import annotations

import contextlib
import re
import struct
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from ungrain._format import Layout
from ungrain.video import dpx
from ungrain.video.containers.frame_tags import UNKEPT_IN_FRAMES, FrameTags
from ungrain.video.containers.timeline import is_live
from ungrain.video.ffmpeg import av, capture_log, filter_chain, fraction, open_input, time_base_of
from ungrain.video.image_tags import exif_of, png_profile, unkept_tags
from ungrain.video.info import (
    DEFAULT_RATE,
    FULL_RANGE,
    SITINGS,
    UNSPECIFIED,
    Mastering,
    SourceCodec,
    VideoInfo,
)
from ungrain.video.timecode import Timecode

# FFmpeg's TT, BB, TB and BT. Whatever its documentation says, the first letter is the field shown first.
_FIELD_ORDERS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
PNG = ("png", "apng")  # whose "interlacing" is an order of storage
_PULLDOWN_CODECS = ("mpeg2video", "h264", "vc1")
_PULLDOWN_RATES = (Fraction(30000, 1001), Fraction(60000, 1001))
_UPRIGHT = (1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_EXIF_SIDE_DATA = ("EXIF", "UNKNOWN_31")  # PyAV 18 has no name for it
_UNKEPT_IN_HEADERS = {
    r"DOVI configuration": "the Dolby Vision metadata",
    r"Frame Cropping: [0/]*[1-9]": "the container's crop (the whole frame is written)",
    r"alpha_mode *: 1": "the alpha layer of WebM",
}


def describe_frame(info: VideoInfo, frame: Any, layout: Layout) -> VideoInfo:
    """`info`, with the size, format and side data of a later frame."""
    _, extras = _side_data(frame, is_png=bool(info.codec and info.codec.name in PNG))
    unkept = [words for name, words in UNKEPT_IN_FRAMES.items() if name in extras]
    return replace(
        info,
        layout=replace(layout, interlaced=info.layout.interlaced, full_range=info.layout.full_range),
        codec=info.codec and info.codec._replace(bits=layout.bits),
        mastering=_mastering(extras.get("MASTERING_DISPLAY_METADATA")) or info.mastering,
        light_levels=_light_levels(extras.get("CONTENT_LIGHT_LEVEL")) or info.light_levels,
        unkept=tuple(dict.fromkeys([*info.unkept, *unkept])),
    )


def _side_data(frame: Any, *, is_png: bool = False) -> tuple[str, dict[str, bytes]]:
    """The chroma siting, which PyAV 18 does not tell, and the side data by name."""
    with capture_log(av.logging.INFO) as log:
        # That version also crashes on the side data of a PNG with a profile, so it is taken off first.
        drop_profile = [("sidedata", "mode=delete:type=ICC_PROFILE")] if is_png else []
        graph = filter_chain(frame, ("showinfo", "checksum=0"), *drop_profile)
        graph.push(frame)
        side_data = graph.pull().side_data
    siting = re.search(r"\bcl:(\w+)", "".join(text for _, _, text in log))
    extras = {kind.name: bytes(side_data[kind]) for kind in side_data}
    return siting[1] if siting and siting[1] in SITINGS else "unspecified", extras


def describe_video(
    container: Any, stream: Any, frame: Any, tags: FrameTags, layout: Layout, packet: bytes, *, is_single: bool
) -> VideoInfo:
    """From the first frame and the first packet. The rate is the header's."""
    context = stream.codec_context
    siting, extras = _side_data(frame, is_png=context.name in PNG)
    with capture_log(av.logging.INFO):
        summary = container.dumps_format()
    exif = exif_of(packet) if is_single else None
    # A format with no header of its own has FFmpeg's notes on some later frame in place of one.
    has_header = not (is_live(container) or has_no_timestamps(container))

    unkept = [words for name, words in UNKEPT_IN_FRAMES.items() if name in extras]
    unkept += [words for pattern, words in _UNKEPT_IN_HEADERS.items() if re.search(pattern, summary, re.IGNORECASE)]
    if not exif and context.name != "tiff" and extras.keys() & _EXIF_SIDE_DATA:
        unkept.append("the EXIF data")
    if is_single:
        unkept += unkept_tags(packet)
    if dpx_header := dpx.header_of(packet):
        unkept += dpx.unkept_fields(dpx_header)
    matrix = struct.unpack_from("9i", extras["DISPLAYMATRIX"]) if "DISPLAYMATRIX" in extras else _UPRIGHT
    levels = frame.color_range or context.color_range
    if frame.format.name.startswith("yuvj") or (layout.color == "rgb" and not levels):
        levels = FULL_RANGE
    aspects = [fraction(stream.sample_aspect_ratio), fraction(context.sample_aspect_ratio)]
    return VideoInfo(
        layout=replace(layout, full_range=levels == FULL_RANGE),
        rate=claimed_rates(stream)[0],
        time_base=time_base_of(stream),
        aspect=next(filter(None, aspects if has_header else [tags.aspect, *aspects]), None),
        primaries=_tag(frame.color_primaries, context.color_primaries),
        transfer=_tag(frame.color_trc, context.color_trc),
        matrix=0 if layout.color == "rgb" else _tag(frame.colorspace, context.colorspace),
        range=int(levels),
        siting=siting,
        mastering=_mastering(extras.get("MASTERING_DISPLAY_METADATA")),
        light_levels=_light_levels(extras.get("CONTENT_LIGHT_LEVEL")),
        display_matrix=None if matrix == _UPRIGHT else matrix,
        icc_profile=extras.get("ICC_PROFILE") or png_profile(packet),
        exif=exif,
        dpx_header=dpx_header,
        codec=codec_of_source(context, layout.bits, packet),
        unkept=tuple(dict.fromkeys(unkept)),
    ).with_fields(_fields(tags.fields, context, has_header=has_header))


def _fields(flagged: str, context: Any, *, has_header: bool) -> str:
    if context.name in PNG:
        return "progressive"
    if flagged != "progressive" or context.name == "mpeg2video" or (context.name == "h264" and not has_header):
        return flagged
    return _FIELD_ORDERS.get(context.field_order, "progressive")


def _tag(of_frame: int, of_stream: int) -> int:
    """0 and 3 are reserved, or RGB's matrix on frames that are not RGB."""
    return next((int(code) for code in (of_frame, of_stream) if code not in (0, UNSPECIFIED, 3)), UNSPECIFIED)


def _light_levels(data: bytes | None) -> tuple[int, int] | None:
    return None if data is None else struct.unpack_from("2I", data)


def _mastering(data: bytes | None) -> Mastering | None:
    if data is None:
        return None
    *terms, has_primaries, has_luminance = struct.unpack_from("22i", data)  # AVMasteringDisplayMetadata
    values = [top / (bottom or 1) for top, bottom in zip(terms[::2], terms[1::2], strict=True)]
    return Mastering(tuple(values[:8]), *values[8:]) if has_primaries or has_luminance else None


def has_no_timestamps(container: Any) -> bool:
    """True of raw streams, such as .h264 and .m2v, and of images."""
    return bool(container.format.flags & av.format.Flags.no_timestamps.value)


def claimed_rates(stream: Any) -> list[Fraction]:
    stated = (fraction(getattr(stream, name)) for name in ("guessed_rate", "average_rate", "base_rate"))
    return [rate for rate in stated if rate] or [DEFAULT_RATE]


def may_pull_down(context: Any) -> bool:
    """Whether the codec can ask for a field to be repeated, and has NTSC's rate."""
    return context.name in _PULLDOWN_CODECS and fraction(context.framerate) in _PULLDOWN_RATES


def labels_of(container: Any, video: Any, rate: Fraction) -> tuple[Timecode | None, str | None]:
    """The timecode and the reel name, which may be tags of the video, of a timecode track or of the file."""
    holders = [video, *container.streams.data, container]
    tags = {key.lower(): value for holder in reversed(holders) for key, value in holder.metadata.items()}
    return Timecode.parse(tags.get("timecode", ""), rate), tags.get("reel_name") or None


def has_timecode_break(path: Path, container: Any, rate: Fraction) -> bool:
    """Each sample of MOV's timecode track counts frames since midnight. FFmpeg tells only of the first."""
    for track in container.streams.data:
        if "timecode" in track.metadata and track.frames > 1:
            with contextlib.suppress(av.FFmpegError), open_input(path) as again:
                for stream in again.streams:
                    if stream.index != track.index:
                        stream.discard = av.stream.Discard.all
                samples = (each for each in again.demux(track.index) if each.size >= 4 and each.pts is not None)
                zero = Timecode.parse(track.metadata["timecode"], rate)
                counts = (int.from_bytes(bytes(each)[:4]) - round(each.pts * each.time_base * rate) for each in samples)
                if zero and len({(zero + count).frames for count in counts}) > 1:
                    return True
    return False


def codec_of_source(context: Any, bits: int, packet: bytes) -> SourceCodec:
    name = context.codec.canonical_name
    return SourceCodec(name, context.profile or "", bits, int.from_bytes(packet[40:44]) if name == "dnxhd" else 0)
