"""Describing a video stream from its header, its first packets and its first frame."""

from __future__ import annotations

import itertools
import re
import statistics
import struct
from dataclasses import replace
from fractions import Fraction
from typing import Any

from ungrain._format import Layout
from ungrain.video.ffmpeg import av, capture_log, filter_chain, fraction, time_base_of
from ungrain.video.image_tags import exif_of, png_profile, unkept_tags
from ungrain.video.info import DEFAULT_RATE, FULL_RANGE, SITINGS, UNSPECIFIED, Mastering, VideoInfo

# FFmpeg's TT, BB, TB and BT. Whatever its documentation says, the first letter is the field shown first.
_FIELD_ORDERS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
_UPRIGHT = (1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_EXIF_SIDE_DATA = ("EXIF", "UNKNOWN_31")  # PyAV 18 has no name for it
_UNKEPT_IN_FRAMES = {
    "DYNAMIC_HDR_PLUS": "the HDR10+ metadata",
    "DOVI_RPU_BUFFER": "the Dolby Vision metadata",
    "DOVI_METADATA": "the Dolby Vision metadata",
    "DYNAMIC_HDR_VIVID": "the HDR Vivid metadata",
    "AMBIENT_VIEWING_ENVIRONMENT": "the HDR viewing environment",
    "A53_CC": "the closed captions",
    "STEREO3D": "the stereo 3D layout",
    "SPHERICAL": "the 360-degree projection",
    "AFD": "the active format description",
}
_UNKEPT_IN_HEADERS = {
    r"DOVI configuration": "the Dolby Vision metadata",
    r"Frame Cropping: [0/]*[1-9]": "the container's crop (the whole frame is written)",
    r"alpha_mode *: 1": "the alpha layer of WebM",
}


def describe_video(
    container: Any, stream: Any, frame: Any, layout: Layout, packet: bytes, times: list[int]
) -> VideoInfo:
    """`packet` is the first, and `times` are those of the first few dozen."""
    context = stream.codec_context
    with capture_log(av.logging.INFO) as log:
        # showinfo tells the siting and the field order, which PyAV 18 does not. That version also crashes on the
        # side data of a PNG with a profile, so it is taken off first.
        drop_profile = [("sidedata", "mode=delete:type=ICC_PROFILE")] if context.name in ("png", "apng") else []
        graph = filter_chain(frame, ("showinfo", "checksum=0"), *drop_profile)
        graph.push(frame)
        side_data = graph.pull().side_data
        summary = container.dumps_format()
    shown = dict(re.findall(r"\b(cl|i):(\w+)", "".join(text for _, _, text in log)))
    extras = {kind.name: bytes(side_data[kind]) for kind in side_data}
    exif = exif_of(packet) if len(times) <= 1 else None

    unkept = [words for name, words in _UNKEPT_IN_FRAMES.items() if name in extras]
    unkept += [words for pattern, words in _UNKEPT_IN_HEADERS.items() if re.search(pattern, summary, re.IGNORECASE)]
    if not exif and context.name != "tiff" and extras.keys() & _EXIF_SIDE_DATA:
        unkept.append("the EXIF data")
    if len(times) <= 1:
        unkept += unkept_tags(packet)
    matrix = struct.unpack_from("9i", extras["DISPLAYMATRIX"]) if "DISPLAYMATRIX" in extras else _UPRIGHT
    levels = frame.color_range or context.color_range
    if frame.format.name.startswith("yuvj") or (layout.color == "rgb" and not levels):
        levels = FULL_RANGE
    rate, variable = _rate(stream, times)
    return VideoInfo(
        layout=replace(layout, full_range=levels == FULL_RANGE),
        rate=rate,
        time_base=time_base_of(stream),
        variable_rate=variable,
        aspect=fraction(stream.sample_aspect_ratio) or fraction(context.sample_aspect_ratio),
        primaries=_tag(frame.color_primaries, context.color_primaries),
        transfer=_tag(frame.color_trc, context.color_trc),
        matrix=0 if layout.color == "rgb" else _tag(frame.colorspace, context.colorspace),
        range=int(levels),
        siting=shown["cl"] if shown.get("cl") in SITINGS else "unspecified",
        mastering=_mastering(extras.get("MASTERING_DISPLAY_METADATA")),
        light_levels=struct.unpack_from("2I", extras["CONTENT_LIGHT_LEVEL"])
        if "CONTENT_LIGHT_LEVEL" in extras
        else None,
        display_matrix=None if matrix == _UPRIGHT else matrix,
        icc_profile=extras.get("ICC_PROFILE") or png_profile(packet),
        exif=exif,
        unkept=tuple(dict.fromkeys(unkept)),
    ).with_fields(_fields(shown.get("i", "P"), context))


def _fields(flag: str, context: Any) -> str:
    if context.name in ("png", "apng"):  # whose "interlacing" is an order of storage
        return "progressive"
    return {"T": "tff", "B": "bff"}.get(flag) or _FIELD_ORDERS.get(context.field_order, "progressive")


def _tag(of_frame: int, of_stream: int) -> int:
    """0 and 3 are reserved, or RGB's matrix on frames that are not RGB."""
    return next((int(code) for code in (of_frame, of_stream) if code not in (0, UNSPECIFIED, 3)), UNSPECIFIED)


def _mastering(data: bytes | None) -> Mastering | None:
    if data is None:
        return None
    *terms, has_primaries, has_luminance = struct.unpack_from("22i", data)  # AVMasteringDisplayMetadata
    values = [top / (bottom or 1) for top, bottom in zip(terms[::2], terms[1::2], strict=True)]
    return Mastering(tuple(values[:8]), *values[8:]) if has_primaries or has_luminance else None


def _rate(stream: Any, times: list[int]) -> tuple[Fraction, bool]:
    """The nominal rate, and whether frames stray from it. A header's rate counts only if the timestamps agree."""
    claims = [
        rate for name in ("guessed_rate", "average_rate", "base_rate") if (rate := fraction(getattr(stream, name)))
    ]
    ordered = sorted(set(times))
    ordered = ordered[:-16] if len(ordered) > 48 else ordered  # reordering leaves late gaps
    if len(ordered) < 3:
        return next(iter(claims), DEFAULT_RATE), False
    tick = time_base_of(stream)
    steps = [after - before for before, after in itertools.pairwise(ordered)]
    typical = statistics.median_low(steps)
    regular = [step for step in steps if abs(step - typical) <= max(typical // 20, typical > 4)]
    measured = len(regular) / (sum(regular) * tick)
    agreeing = (rate for rate in claims if abs(rate / measured - 1) < Fraction(1, 50))
    return next(agreeing, measured.limit_denominator(1001) or measured), len(regular) < len(steps)
