"""The header line of a YUV4MPEG2 stream, read as tools really write it."""

from __future__ import annotations

import re
from dataclasses import replace
from fractions import Fraction

from ungrain._errors import UngrainError
from ungrain._format import Layout
from ungrain.video.info import DEFAULT_RATE, FULL_RANGE, LIMITED_RANGE, VideoInfo, Warn, check_size, join_words
from ungrain.video.options import MAX_TERM

MAGIC = b"YUV4MPEG2"
MAX_HEADER = 4096
_MAX_WRITTEN = 96  # with its newline: all that FFmpeg 5 reads. x264 takes 256.

SUBSAMPLINGS = {"420": (1, 1), "422": (1, 0), "444": (0, 0), "411": (2, 0), "440": (0, 1), "410": (2, 2)}
_SITINGS = {"jpeg": "center", "mpeg2": "left", "paldv": "topleft"}
_FIELDS = {"t": "tff", "b": "bff"}
_RANGES = {"LIMITED": LIMITED_RANGE, "FULL": FULL_RANGE}

# What other tools can read, and so all that is written.
WRITABLE = (
    *(Layout(1, 1, "gray", bits) for bits in (8, 9, 10, 12, 16)),
    *(Layout(1, 1, "yuv", bits, shifts) for bits in (8, 9, 10, 12, 14, 16) for shifts in ((1, 1), (1, 0), (0, 0))),
    Layout(1, 1, "yuv", 8, (2, 0)),
    Layout(1, 1, "yuv", 8, (0, 0), alpha=True),
)


def parse_header(line: bytes, name: str, rate: Fraction | None = None) -> VideoInfo:
    """`rate` overrules the header's."""
    words = [word.decode("latin-1") for word in line.split()[1:]]
    tags = {word[0]: word[1:] for word in words if word[0] != "X"}
    extras = [word for word in words if word[0] == "X"]
    known = dict(extra[1:].partition("=")[::2] for extra in extras)

    def bad(letter: str) -> UngrainError:
        problem = f"the tag {letter + tags[letter][:40]!a} is not understood" if letter in tags else f"no {letter} tag"
        return UngrainError(f"{name} has a bad y4m header: {problem}")

    def whole(letter: str) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", tags.get(letter, "")):
            raise bad(letter)
        return int(tags[letter])

    def ratio(letter: str) -> Fraction | None:
        match = re.fullmatch(r"([0-9]{1,20})(?::([0-9]{1,20}))?", tags.get(letter, "0:0"))
        if not match:
            raise bad(letter)
        top, bottom = int(match[1]), int(match[2] or 1)
        value = Fraction(top, bottom) if top and bottom else None
        if value and max(value.numerator, value.denominator) > MAX_TERM:
            raise bad(letter)
        return value

    width, height = whole("W"), whole("H")
    check_size(name, width, height)
    color = _parse_color(tags["C"]) if "C" in tags else _parse_color(known.get("YSCSS", "")) or _parse_color("420")
    if color is None:
        raise bad("C")
    if tags.get("I", "p") not in ("p", "t", "b", "m", "?"):
        raise bad("I")
    levels = _RANGES.get(known.get("COLORRANGE", "").upper(), 0)
    rate = rate or ratio("F") or DEFAULT_RATE
    return VideoInfo(
        layout=replace(color[0], width=width, height=height, full_range=levels == FULL_RANGE),
        rate=rate,
        time_base=1 / rate,
        aspect=ratio("A"),
        range=levels,
        siting=color[1],
        y4m_tags=tuple(extra for extra in extras if not extra.startswith(("XYSCSS=", "XCOLORRANGE=", "XLENGTH="))),
        unkept=("the field order of single frames (--fields sets one for all)",) if tags.get("I") == "m" else (),
    ).with_fields(_FIELDS.get(tags.get("I", "p"), "progressive"))


def _parse_color(tag: str) -> tuple[Layout, str] | None:
    depth = "(8|9|1[0-6])"
    if match := re.fullmatch(f"mono{depth}?", tag.lower()):
        return Layout(1, 1, "gray", int(match[1] or 8)), "unspecified"
    if tag.lower() == "444alpha":
        return Layout(1, 1, "yuv", alpha=True), "unspecified"
    if match := re.fullmatch(f"({'|'.join(SUBSAMPLINGS)})(?:p{depth}?|({'|'.join(_SITINGS)}))?", tag.lower()):
        return Layout(1, 1, "yuv", int(match[2] or 8), SUBSAMPLINGS[match[1]]), _SITINGS.get(match[3], "unspecified")
    return None


def format_header(info: VideoInfo, warn: Warn) -> bytes:
    line, lost = _required_tags(info, MAX_TERM), []
    if len(line) >= _MAX_WRITTEN:
        line = _required_tags(info, 65535)
        lost.append("the last digits of the rate and the pixel aspect")
    for tag in info.y4m_tags:
        if len(line) + len(tag) + 1 < _MAX_WRITTEN and tag.isprintable():
            line += f" {tag}"
        else:
            lost.append(f"the tag {ascii(tag.partition('=')[0][:40])[1:-1]}")
    if lost:
        warn(f"y4m output leaves out {join_words(lost)}, or other programs could not read its header")
    return line.encode("latin-1") + b"\n"


def _required_tags(info: VideoInfo, max_term: int) -> str:
    def ratio(value: Fraction) -> str:
        small = max(min(value, 1 / value).limit_denominator(max_term), Fraction(1, max_term))
        return "{}:{}".format(*(small if value < 1 else 1 / small).as_integer_ratio())

    words = [
        MAGIC.decode(),
        f"W{info.layout.width}",
        f"H{info.layout.height}",
        f"F{ratio(info.rate)}",
        f"I{info.fields[0]}",
        f"A{ratio(info.aspect)}" if info.aspect else "A0:0",
        f"C{_format_color(info.layout, info.siting)}",
        *(f"XCOLORRANGE={word}" for word, levels in _RANGES.items() if levels == info.range),
    ]
    return " ".join(words)


def keeps_siting(info: VideoInfo) -> bool:
    is_stated = (info.layout.subsampling, info.layout.bits) == ((1, 1), 8) and info.siting in _SITINGS.values()
    return is_stated or not info.has_unusual_siting


def _format_color(layout: Layout, siting: str) -> str:
    if layout.color == "gray":
        return "mono" if layout.bits == 8 else f"mono{layout.bits}"
    digits = next(digits for digits, shifts in SUBSAMPLINGS.items() if shifts == layout.subsampling)
    if layout.alpha:
        return f"{digits}alpha"
    if layout.bits > 8:
        return f"{digits}p{layout.bits}"
    if digits == "420":
        return digits + next((word for word, meaning in _SITINGS.items() if meaning == siting), "jpeg")
    return digits
