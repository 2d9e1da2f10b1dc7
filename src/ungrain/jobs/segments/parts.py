"""A part: the encoded frames of a stretch of the job, and what is known about them, in one file.

The file holds packets, each after a header, then a description in JSON, then a footer. It gets its name only when
it is whole.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import struct
import uuid
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.scene_stats import Scene
from ungrain.jobs.output import flush_to_disk, replace_file
from ungrain.jobs.result import Provenance
from ungrain.video.containers.splice import Packet, reordering
from ungrain.video.info import Properties

FORMAT = 1  # of parts and of their manifest
SUFFIX, UNFINISHED_SUFFIX = ".part", ".unfinished"

_MAGIC = b"ungrain part"
_HEADER = struct.Struct("<qq?QQ")  # time, duration, whether a keyframe, bytes of data, bytes of alpha
_FOOTER = struct.Struct("<QII12sI")  # bytes of packets, their CRC-32, the description's CRC-32, the magic, the format
_BLOCK = 1 << 22


class DamagedPart(Exception):
    """The file is not as it was written."""


@dataclass(frozen=True, kw_only=True)
class Part:
    key: str  # of the job that it belongs to
    start: int
    stop: int  # excluded
    is_last: bool  # whether the input ends with it
    maker: Provenance  # the fields' names are stored in the file
    worker: str
    seconds: float
    losses: tuple[str, ...]  # what keep_going passed over
    scenes: tuple[Scene, ...]
    evidence: list[NDArray[np.float64]]  # for a grain table
    replaced: int = 0  # pixels that were taken for dirt
    first_time: int = 0
    delay: int = 0  # by which its encoder reordered frames
    changes: Sequence[tuple[int, list[Any] | None]] = ()  # from which packet on the frames have which properties

    @property
    def name(self) -> str:
        return f"{self.start:09}-{self.stop:09}{SUFFIX}"


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}
    if isinstance(value, np.generic):
        return value.item()
    assert isinstance(value, Part | Scene)
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _restored(fields: dict[str, Any]) -> object:
    if "dtype" in fields:
        return np.array(fields["values"], fields["dtype"]).reshape(fields["shape"])
    if "maker" not in fields:
        return Scene(**fields)
    tuples: dict[str, Any] = {
        "maker": Provenance(*fields["maker"]),
        "losses": tuple(fields["losses"]),
        "scenes": tuple(fields["scenes"]),
        "changes": tuple(map(tuple, fields.get("changes", ()))),
    }
    return Part(**fields | tuples)


class PartWriter:
    """Raises OSError."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{uuid.uuid4().hex}{UNFINISHED_SUFFIX}"
        self._file = self._path.open("xb")
        self._times: list[int] = []
        self._checksum = 0
        self._properties: Properties | None = None
        self._changes: list[tuple[int, list[Any] | None]] = []

    def write(self, packet: Packet) -> None:
        header = _HEADER.pack(
            packet.pts, packet.duration, packet.is_keyframe, sum(map(len, packet.chunks)), len(packet.alpha)
        )
        for chunk in (memoryview(header), *packet.chunks, memoryview(packet.alpha)):
            self._checksum = zlib.crc32(chunk, self._checksum)
            self._file.write(chunk)
        if packet.properties != self._properties:
            self._properties = packet.properties
            self._changes.append((len(self._times), packet.properties and packet.properties.to_json()))
        self._times.append(packet.pts)

    def finish(self, part: Part, *, durable: bool) -> Part:
        """`durable` parts outlast a power cut."""
        part = dataclasses.replace(
            part, first_time=min(self._times), delay=reordering(self._times), changes=tuple(self._changes)
        )
        text = json.dumps(part, default=_plain).encode()
        self._file.write(text + _FOOTER.pack(self._file.tell(), self._checksum, zlib.crc32(text), _MAGIC, FORMAT))
        self._file.flush()
        if durable:
            flush_to_disk(self._file.fileno())
        self._file.close()
        replace_file(self._path, self._path.with_name(part.name))
        return part

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            self._path.unlink()


def _description(file: BinaryIO) -> tuple[Part, int, int]:
    """The part, and the length and checksum of its packets. Leaves the file at their start."""
    end = file.seek(0, os.SEEK_END) - _FOOTER.size
    if end < 0:
        raise DamagedPart
    file.seek(end)
    length, checksum, text_checksum, *signature = _FOOTER.unpack(file.read(_FOOTER.size))
    if signature != [_MAGIC, FORMAT] or length > end:
        raise DamagedPart
    file.seek(length)
    text = file.read(end - length)
    if zlib.crc32(text) != text_checksum:
        raise DamagedPart
    file.seek(0)
    try:
        return json.loads(text, object_hook=_restored), length, checksum
    except (ValueError, TypeError, KeyError):
        raise DamagedPart from None


def read_part(path: Path, *, verify: bool) -> Part:
    """With `verify`, reads the whole file."""
    with path.open("rb") as file:
        part, length, expected = _description(file)
        checksum = 0
        for offset in range(0, length if verify else 0, _BLOCK):
            checksum = zlib.crc32(file.read(min(_BLOCK, length - offset)), checksum)
    if part.name != path.name or (verify and checksum != expected):
        raise DamagedPart
    return part


def read_packets(path: Path, key: str) -> Iterator[Packet]:
    """Damage may show only after the last packet."""
    with path.open("rb") as file:
        part, length, expected = _description(file)
        checksum, count, changes, properties = 0, 0, dict(part.changes), None
        while part.key == key and file.tell() + _HEADER.size <= length:
            header = file.read(_HEADER.size)
            pts, duration, is_keyframe, size, alpha_size = _HEADER.unpack(header)
            if file.tell() + size + alpha_size > length:
                raise DamagedPart
            data, alpha = file.read(size), file.read(alpha_size)
            checksum = zlib.crc32(alpha, zlib.crc32(data, zlib.crc32(header, checksum)))
            if count in changes:
                properties = Properties.from_json(values) if (values := changes[count]) else None
            count += 1
            yield Packet(pts, duration, is_keyframe, [memoryview(data)], alpha, properties)
        if file.tell() != length or checksum != expected:
            raise DamagedPart
