"""The fields of a DPX header (SMPTE 268M) that FFmpeg neither tells nor writes."""

from __future__ import annotations

import contextlib
import math
import struct
from fractions import Fraction
from pathlib import Path

from ungrain.video.options import NTSC_RATES
from ungrain.video.timecode import Timecode

_BYTE_ORDERS = {b"SDPX": ">", b"XPDS": "<"}
_GENERIC_END, _HEADER_END = 1664, 2048  # the film and television headers lie between
_IMAGE_OFFSET, _FILE_SIZE, _INDUSTRY_SIZE, _ELEMENT_OFFSET = 4, 16, 28, 808
_BIT_DEPTH, _REFERENCE_LEVELS, _FILM_RATE, _TIMECODE, _VIDEO_RATE = 803, 784, 1724, 1920, 1940
# Copied from the input: the project and copyright, the transfer and colorimetric codes, and the scanner's name.
_TEXTS_AND_CODES = (slice(260, 660), slice(801, 803), slice(1556, 1620))
_USER_DATA_SIZE = slice(32, 36)
_ORIENTATION = 768
_KEY_CODE = slice(1664, 1680)
_UNSET = 0xFFFFFFFF


def header_of(image: bytes) -> bytes | None:
    if (order := _BYTE_ORDERS.get(image[:4])) is None or len(image) < _GENERIC_END:
        return None
    (start,) = struct.unpack_from(f"{order}I", image, _IMAGE_OFFSET)
    return image[: _HEADER_END if start >= _HEADER_END else _GENERIC_END].ljust(_HEADER_END, b"\xff")


def timecode_of(path: Path, rate: Fraction) -> Timecode | None:
    """None too if the file cannot be read, which decoding it will report."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        if header := header_of(file.read(_HEADER_END)):
            return stated_timecode(header, rate)
    return None


def stated_rate(header: bytes) -> Fraction | None:
    for offset in (_FILM_RATE, _VIDEO_RATE):
        (rate,) = struct.unpack_from(f"{_BYTE_ORDERS[header[:4]]}f", header, offset)
        if math.isfinite(rate) and 1 <= rate <= 1000:
            return next((ntsc for ntsc in NTSC_RATES if abs(ntsc - rate) < 0.005), Fraction(round(rate * 1000), 1000))
    return None


def stated_timecode(header: bytes, rate: Fraction) -> Timecode | None:
    """It is binary-coded decimal, with the flag for drop-frame among the frames' tens."""
    (code,) = struct.unpack_from(f"{_BYTE_ORDERS[header[:4]]}I", header, _TIMECODE)
    digits = f"{code & 0x3F7F7F3F:08x}"
    text = ":".join(digits[at : at + 2] for at in range(0, 8, 2))
    return None if code == _UNSET else Timecode.parse(text, rate, drop_frame=bool(code & 0x40))


def unkept_fields(header: bytes) -> list[str]:
    fields = {
        "the film's key code": header[_KEY_CODE].strip(b"\0\xff 0"),
        "the DPX user data": header[_USER_DATA_SIZE].strip(b"\0\xff"),
    }
    return [words for words, data in fields.items() if data]


def with_fields(image: bytes, source: bytes | None, rate: Fraction, timecode: Timecode | None) -> bytes:
    """An image from FFmpeg's encoder, with a whole header. `source` is the header of the input, if that was DPX."""
    order = _BYTE_ORDERS[image[:4]]
    (start,) = struct.unpack_from(f"{order}I", image, _IMAGE_OFFSET)
    header = bytearray(image[:_GENERIC_END].ljust(_HEADER_END, b"\xff"))

    def put(offset: int, kinds: str, *values: float) -> None:
        struct.pack_into(order + kinds, header, offset, *values)

    for first, stop in ((1664, 1712), (1732, 1920), (1972, _HEADER_END)):  # texts and reserved bytes are unset as zeros
        header[first:stop] = bytes(stop - first)
    put(_IMAGE_OFFSET, "I", _HEADER_END)
    put(_ELEMENT_OFFSET, "I", _HEADER_END)
    put(_FILE_SIZE, "I", _HEADER_END + len(image) - start)
    put(_INDUSTRY_SIZE, "I", _HEADER_END - _GENERIC_END)
    put(_FILM_RATE, "f", float(rate))
    put(_VIDEO_RATE, "f", float(rate))
    if holds(timecode):
        assert timecode is not None
        put(_TIMECODE, "I", int(str(timecode).replace(":", "").replace(";", ""), 16) | (0x40 * timecode.drop_frame))
    if source:
        theirs = _BYTE_ORDERS[source[:4]]
        for span in _TEXTS_AND_CODES:
            header[span] = source[span]
        put(_ORIENTATION, "H", *struct.unpack_from(f"{theirs}H", source, _ORIENTATION))
        if source[_BIT_DEPTH] == header[_BIT_DEPTH]:
            put(_REFERENCE_LEVELS, "4I", *struct.unpack_from(f"{theirs}4I", source, _REFERENCE_LEVELS))
    return bytes(header) + image[start:]


def holds(timecode: Timecode | None) -> bool:
    """Two bits count the frames' tens."""
    return timecode is not None and timecode.base <= 40
