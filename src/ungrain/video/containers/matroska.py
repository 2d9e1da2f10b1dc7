"""Editing the tracks in a Matroska header, for what PyAV has no setter for."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

from ungrain.video.ffmpeg import av
from ungrain.video.info import VideoInfo

_EBML, _SEGMENT, _TRACKS, _TRACK, _VOID, _CRC = 0x1A45DFA3, 0x18538067, 0x1654AE6B, 0xAE, 0xEC, 0xBF
_NAME, _CODEC_DELAY, _VIDEO, _COLOUR = 0x536E, 0x56AA, 0xE0, 0x55B0
_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT, _UNIT_IS_RATIO = 0x54B0, 0x54BA, 0x54B2, 3
_MAX_CLL, _MAX_FALL, _MASTERING, _FIRST_CHROMATICITY = 0x55BC, 0x55BD, 0x55D0, 0x55D1  # then brightest and darkest
_UNKNOWN_SIZE = (1 << 56) - 1

ROOM = "~" * 40  # a display size takes 22 bytes at most, and the padding after it 9 at least

_Elements = dict[int, bytes]


def _read_head(file: BinaryIO) -> tuple[int, int]:
    """The ID and the size of the element that begins here."""

    def number() -> tuple[int, int]:
        first = file.read(1)
        if not first or not first[0]:
            raise EOFError
        length = 9 - first[0].bit_length()
        return int.from_bytes(first + file.read(length - 1)), length

    (kind, _), (size, length) = number(), number()
    size -= 1 << (7 * length)
    return kind, _UNKNOWN_SIZE if size == (1 << (7 * length)) - 1 else size


def _children(body: bytes) -> list[tuple[int, bytes]]:
    """Without padding, or the checksum that an edit would break."""
    file, found = io.BytesIO(body), []
    while file.tell() < len(body):
        kind, size = _read_head(file)
        found.append((kind, file.read(size)))
    return [child for child in found if child[0] not in (_VOID, _CRC)]


def _uint(value: int) -> bytes:
    return value.to_bytes(max(1, -(-value.bit_length() // 8)))


def _element(kind: int, body: bytes, *, size_length: int = 0) -> bytes:
    length = size_length or -(-(len(body) + 1).bit_length() // 7)
    return _uint(kind) + (len(body) | (1 << (7 * length))).to_bytes(length) + body


def _edited(body: bytes, path: tuple[int, ...], changes: _Elements) -> bytes:
    """`body` with `changes` made in the first element at `path`. An empty value removes."""
    children = _children(body)
    if path:
        place = next((n for n, child in enumerate(children) if child[0] == path[0]), len(children))
        inner = children[place][1] if place < len(children) else b""
        children[place : place + 1] = [(path[0], _edited(inner, path[1:], changes))]
    else:
        children = [child for child in children if child[0] not in changes]
        children += [change for change in changes.items() if change[1]]
    return b"".join(_element(*child) for child in children)


def _find_tracks(file: BinaryIO) -> tuple[int, int, bytes]:
    """Where the Tracks element begins and ends, and its body."""
    while True:
        start = file.tell()
        kind, size = _read_head(file)
        if kind == _TRACKS:
            return start, file.tell() + size, file.read(size)
        if kind != _SEGMENT:
            file.seek(size, io.SEEK_CUR)


def promised_size(path: Path) -> int | None:
    """The length that the header gives the file. A live recording gives none."""
    with path.open("rb") as file, contextlib.suppress(EOFError):
        kind, size = _read_head(file)
        if kind == _EBML:
            file.seek(size, io.SEEK_CUR)
            kind, size = _read_head(file)
        if kind == _SEGMENT and size != _UNKNOWN_SIZE:
            return file.tell() + size
    return None


def set_pixel_aspect(path: Path, width: int, height: int, aspect: Fraction) -> None:
    """Give the first track of a finished file a display size, in place of the ROOM that ends its title."""
    shown: _Elements = {_DISPLAY_WIDTH: _uint(int(width * aspect)), _DISPLAY_HEIGHT: _uint(height), _DISPLAY_UNIT: b""}
    if (width * aspect).denominator > 1:
        terms = (*(aspect * width / height).as_integer_ratio(), _UNIT_IS_RATIO)
        shown = dict(zip(shown, map(_uint, terms), strict=True))
    with path.open("r+b") as file:
        start, end, body = _find_tracks(file)
        title = dict(_children(_children(body)[0][1]))[_NAME].removesuffix(ROOM.encode())
        tracks = _element(_TRACKS, _edited(_edited(body, (_TRACK,), {_NAME: title}), (_TRACK, _VIDEO), shown))
        file.seek(start)
        file.write(tracks + _element(_VOID, bytes(end - start - len(tracks) - 9), size_length=8))


@contextlib.contextmanager
def _amended(stream: Any, edit: Callable[[bytes], bytes]) -> Iterator[Any]:
    """The stream as FFmpeg reads it back from an edited header. As a template, it carries the edit to any muxer."""
    written = io.BytesIO()
    with av.open(written, "w", "matroska") as scratch:
        scratch.add_stream_from_template(stream, opaque=True)
        scratch.start_encoding()
    written.seek(0)
    _, size = _read_head(written)
    head = written.getvalue()[: written.tell() + size]
    written.seek(len(head))
    timing = _element(0x1549A966, _element(0x2AD7B1, _uint(1_000_000)))
    empty_cluster = _element(0x1F43B675, _element(0xE7, _uint(0)))
    segment = timing + _element(_TRACKS, edit(_find_tracks(written)[2])) + empty_cluster
    with av.open(io.BytesIO(head + _element(_SEGMENT, segment)), "r", "matroska") as container:
        yield container.streams[0]


def with_hdr(stream: Any, info: VideoInfo) -> contextlib.AbstractContextManager[Any]:
    changes: _Elements = {}
    if info.light_levels:
        changes |= {_MAX_CLL: _uint(info.light_levels[0]), _MAX_FALL: _uint(info.light_levels[1])}
    if display := info.mastering:
        values = enumerate((*display.chromaticities, display.brightest, display.darkest), _FIRST_CHROMATICITY)
        changes[_MASTERING] = b"".join(_element(kind, struct.pack(">d", value)) for kind, value in values)
    return _amended(stream, lambda tracks: _edited(tracks, (_TRACK, _VIDEO, _COLOUR), changes))


def with_codec_delay(stream: Any, seconds: Fraction) -> contextlib.AbstractContextManager[Any]:
    return _amended(stream, lambda tracks: _edited(tracks, (_TRACK,), {_CODEC_DELAY: _uint(round(seconds * 10**9))}))
