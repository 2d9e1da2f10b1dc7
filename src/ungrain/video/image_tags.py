"""Colour profiles, EXIF and orientation in PNG, JPEG and TIFF files, which PyAV cannot hand to an encoder."""

from __future__ import annotations

import contextlib
import struct
import zlib
from collections.abc import Iterator

from ungrain.video.info import VideoInfo

_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
_PNG_AFTER_HEADER = 33
_EXIF_PREFIX, _ICC_PREFIX = b"Exif\0\0", b"ICC_PROFILE\0"
_APP0, _APP1, _APP2, _APP13, _COMMENT, _START_OF_SCAN = 0xE0, 0xE1, 0xE2, 0xED, 0xFE, 0xDA
_SEGMENT_BYTES = 65000
_MAX_PROFILE = 255 * _SEGMENT_BYTES
_ORIENTATION_TAG, _ICC_TAG = 274, 34675
_SHORT, _UNDEFINED = 3, 7
# EXIF's orientation, by the signs in the display matrix's upper left corner.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
_XMP, _IPTC, _RESOLUTION = "the XMP data", "the IPTC data", "the print resolution"
_USUAL_DPI = 72  # which programs write when they know none
_TIFF_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_CMYK = "the CMYK inks (they become RGB)"
_JPEG_FRAME_HEADERS = (0xC0, 0xC1, 0xC2)
_COLOR_MODEL_TAG, _RESOLUTION_TAG, _UNIT_TAG = 262, 282, 296
_SEPARATED, _NO_UNIT = 5, 1
_UNKEPT_IN_TIFF = {
    269: "the document's name",
    270: "the description",
    271: "the camera's name",
    272: "the camera's name",
    306: "the date",
    315: "the artist",
    700: _XMP,
    33432: "the copyright",
    33723: _IPTC,
    34377: "Photoshop's resources",
    34665: "the EXIF data",
    34735: "the map coordinates",
    34853: "the GPS position",
}


def _png_chunks(image: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = len(_PNG_SIGNATURE)
    while image.startswith(_PNG_SIGNATURE) and at + 12 <= len(image):
        length, kind = struct.unpack_from(">I4s", image, at)
        yield kind, image[at + 8 : at + 8 + length]
        at += length + 12


def _jpeg_segments(image: bytes) -> Iterator[tuple[int, bytes]]:
    at = len(_JPEG_SIGNATURE)
    while image.startswith(_JPEG_SIGNATURE) and at + 4 <= len(image) and image[at + 1] != _START_OF_SCAN:
        kind, length = struct.unpack_from(">xBH", image, at)
        yield kind, image[at + 4 : at + 2 + length]
        at += length + 2


def png_profile(image: bytes) -> bytes | None:
    body = dict(_png_chunks(image)).get(b"iCCP", b"")
    try:
        return zlib.decompressobj().decompress(body.partition(b"\0")[2][1:], _MAX_PROFILE) or None
    except zlib.error:
        return None


def exif_of(image: bytes) -> bytes | None:
    for kind, body in _jpeg_segments(image):
        if kind == _APP1 and body.startswith(_EXIF_PREFIX):
            return body.removeprefix(_EXIF_PREFIX)
    return dict(_png_chunks(image)).get(b"eXIf")


def unkept_tags(image: bytes) -> list[str]:
    """What a still holds that no output keeps, in words."""
    found: list[str] = []
    with contextlib.suppress(struct.error):  # the decoder is the judge of damage
        for reader in (_unkept_in_png, _unkept_in_jpeg, _unkept_in_tiff):
            found.extend(reader(image))
    return found


def _unkept_in_png(image: bytes) -> Iterator[str]:
    for kind, body in _png_chunks(image):
        if kind in (b"tEXt", b"zTXt", b"iTXt") and not body.startswith(b"Software\0"):
            yield _XMP if body.startswith(b"XML:com.adobe.xmp") else "the text tags"
        elif kind == b"pHYs" and body[8:] == b"\1" and round(int.from_bytes(body[:4]) * 0.0254) != _USUAL_DPI:
            yield _RESOLUTION


def _unkept_in_jpeg(image: bytes) -> Iterator[str]:
    for kind, body in _jpeg_segments(image):
        if kind == _APP1 and body.startswith(b"http://ns.adobe.com/"):
            yield _XMP
        elif kind in _JPEG_FRAME_HEADERS and body[5:6] == b"\4":  # components
            yield _CMYK
        elif kind == _APP13:
            yield _IPTC
        elif kind == _COMMENT and not body.startswith((b"Lavc", b"CS=ITU601")):  # FFmpeg's own notes
            yield "the comment"
        elif body[:5] == b"JFIF\0" and any(body[7:8]) and int.from_bytes(body[8:10]) != _USUAL_DPI:
            yield _RESOLUTION


def _unkept_in_tiff(image: bytes) -> Iterator[str]:
    if (order := _TIFF_BYTE_ORDERS.get(image[:4])) is None:
        return
    (at,) = struct.unpack_from(f"{order}I", image, 4)
    (count,) = struct.unpack_from(f"{order}H", image, at)
    end = at + 2 + 12 * count
    values = dict(struct.iter_unpack(f"{order}H6x4s", image[at + 2 : end]))
    if any(image[end : end + 4]):
        yield "the pages after the first"
    if values.get(_COLOR_MODEL_TAG, b"")[:2] == struct.pack(f"{order}H", _SEPARATED):
        yield _CMYK
    yield from (words for tag, words in _UNKEPT_IN_TIFF.items() if tag in values)
    if _RESOLUTION_TAG in values and values.get(_UNIT_TAG, b"")[:2] != struct.pack(f"{order}H", _NO_UNIT):
        dots, length = struct.unpack_from(f"{order}2I", image, *struct.unpack(f"{order}I", values[_RESOLUTION_TAG]))
        if dots != _USUAL_DPI * length:
            yield _RESOLUTION


def with_tags(image: bytes, codec: str, info: VideoInfo) -> bytes:
    """An image from FFmpeg's encoder, with what `info` knows added."""
    corner = [(info.display_matrix or (0,) * 9)[index] for index in (0, 1, 3, 4)]
    a, b, c, d = (round(value / 65536) for value in corner)
    orientation = _ORIENTATIONS.get((a, b, c, d))
    profile = info.icc_profile
    if profile and profile[16:20] != (b"GRAY" if info.layout.color == "gray" else b"RGB "):
        profile = None  # it describes other channels than those written
    if codec == "tiff":
        return _tagged_tiff(image, orientation, profile)
    exif = info.exif or (_tagged_tiff(b"II*\0\x08\0\0\0\0\0", orientation, None) if orientation else None)
    if codec == "png":
        return _tagged_png(image, exif, profile)
    return _tagged_jpeg(image, exif, profile) if codec == "mjpeg" else image


def _tagged_png(image: bytes, exif: bytes | None, profile: bytes | None) -> bytes:
    bodies = [profile and b"iCCPicc\0\0" + zlib.compress(profile), exif and b"eXIf" + exif]
    chunks = (struct.pack(f">I{len(body)}sI", len(body) - 4, body, zlib.crc32(body)) for body in bodies if body)
    return b"".join([image[:_PNG_AFTER_HEADER], *chunks, image[_PNG_AFTER_HEADER:]])


def _tagged_jpeg(image: bytes, exif: bytes | None, profile: bytes | None) -> bytes:
    parts = [profile[at : at + _SEGMENT_BYTES] for at in range(0, len(profile), _SEGMENT_BYTES)] if profile else []
    bodies = [(_APP1, _EXIF_PREFIX + exif)] if exif and len(exif) <= 0xFFFF - 8 else []
    bodies += [(_APP2, _ICC_PREFIX + bytes([n, len(parts)]) + part) for n, part in enumerate(parts[:255], 1)]
    kind, first = next(_jpeg_segments(image))
    at = 2 + (4 + len(first) if kind == _APP0 else 0)
    segments = (struct.pack(">BBH", 0xFF, kind, len(body) + 2) + body for kind, body in bodies)
    return b"".join([image[:at], *segments, image[at:]])


def _tagged_tiff(image: bytes, orientation: int | None, profile: bytes | None) -> bytes:
    """Append a longer directory to a little-endian TIFF, and point the header at it."""
    if not (orientation or profile):
        return image
    (at,) = struct.unpack_from("<I", image, 4)
    (count,) = struct.unpack_from("<H", image, at)
    entries = {entry[0]: entry for entry in struct.iter_unpack("<HHII", image[at + 2 : at + 2 + 12 * count])}
    body = image + bytes(len(image) % 2)
    if orientation:
        entries[_ORIENTATION_TAG] = (_ORIENTATION_TAG, _SHORT, 1, orientation)
    if profile:
        entries[_ICC_TAG] = (_ICC_TAG, _UNDEFINED, len(profile), len(body))
        body += profile + bytes(len(profile) % 2)
    directory = b"".join(struct.pack("<HHII", *entry) for entry in sorted(entries.values()))
    return body[:4] + struct.pack("<I", len(body)) + body[8:] + struct.pack("<H", len(entries)) + directory + bytes(4)
