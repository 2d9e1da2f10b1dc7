"""YUV4MPEG2 in files and pipes."""

from __future__ import annotations

from pathlib import Path

from ungrain._errors import UngrainError
from ungrain.video.changes import ChangeWatch
from ungrain.video.convert import Conversion, nearest_layout
from ungrain.video.formats.packed import LARGE_FRAME, PackedSource, in_file_order
from ungrain.video.formats.y4m_header import MAGIC, MAX_HEADER, WRITABLE, format_header, parse_header
from ungrain.video.handles import STANDARD_STREAM, Handle, wrap_os_errors
from ungrain.video.info import Frame, HandleSink, PackedOutput, VideoInfo, Warn
from ungrain.video.options import InputOptions

MARKER = b"FRAME\n"


def _read_line(handle: Handle, start: bytes) -> bytes:
    """The rest of a line, byte by byte, so that no sample has to be copied out of a buffer."""
    line, byte = bytearray(start), memoryview(bytearray(1))
    while not line.endswith(b"\n") and len(line) < MAX_HEADER and handle.read(byte):
        line += byte
    return bytes(line)


class Y4mSource(PackedSource):
    """Takes over `handle`, from which MAGIC has been read."""

    def __init__(self, handle: Handle, path: Path, name: str, options: InputOptions) -> None:
        line = _read_line(handle, MAGIC)
        if not line.endswith(b"\n"):
            problem = f"is longer than {MAX_HEADER} bytes" if len(line) >= MAX_HEADER else "is cut short"
            raise UngrainError(f"{name} has a y4m header that {problem}")
        super().__init__(handle, path, name, options, parse_header(line, name, options.frame_rate))
        self._offsets: range | list[int] = []
        if handle.is_regular:
            self._offsets = self._find_frames(handle.position(), handle.size())
            self.count = self.estimate = len(self._offsets)

    def locate(self, number: int) -> int:
        self._read_at(number, [])
        return self._offsets[number]

    def _read_at(self, number: int, views: list[memoryview]) -> int:
        if not isinstance(self._offsets, range):  # every FRAME line has been seen
            return self._handle.read_at(views, self._offsets[number])
        marker = bytearray(MARKER)
        count = self._handle.read_at([memoryview(marker), *views], self._offsets[number] - len(MARKER))
        if marker != MARKER:
            self._damaged(number, "its FRAME line is missing")
        return count - len(MARKER)

    def _read_next(self, number: int, views: list[memoryview]) -> bool:
        marker = memoryview(bytearray(len(MARKER)))
        line = _read_line(self._handle, bytes(marker[: self._handle.read(marker)]))
        return self._accept_marker(line) and self._accept_samples(sum(map(self._handle.read, views)))

    def _accept_marker(self, line: bytes) -> bool:
        """Whether a frame follows this line. If not, and the stream has not simply ended, note why."""
        if line.endswith(b"\n") and line.startswith((MARKER, b"FRAME ")):
            return True
        if line.startswith(MAGIC):
            self._fault = "damaged", "a second y4m header follows, so the rest is not read"
        elif len(line) < MAX_HEADER and b"FRAME ".startswith(line[: len(MARKER)]):
            self._fault = ("cut short", "it ends inside the FRAME line") if line else None
        else:
            self._fault = "damaged", "no FRAME line stands where one is due, so the rest cannot be read"
        return False

    def _accept_samples(self, count: int) -> bool:
        if count < self._nbytes:
            self._fault = "cut short", f"it ends after {count} of the frame's {self._nbytes} bytes"
        return count >= self._nbytes

    def _line_at(self, offset: int) -> bytes:
        chunk = bytearray(MAX_HEADER)
        head, newline, _ = bytes(chunk[: self._handle.read_at([memoryview(chunk)], offset)]).partition(b"\n")
        return head + newline

    def _find_frames(self, offset: int, size: int) -> range | list[int]:
        stride = len(MARKER) + self._nbytes
        markers = range(offset, size, stride)
        # Nearly every file has bare FRAME lines, so a film need not be walked. Each line is checked as it is read.
        evenly_spaced = self._nbytes >= LARGE_FRAME and (size - offset) % stride == 0
        if evenly_spaced and all(self._line_at(at) == MARKER for at in markers[:: len(markers) // 8 + 1]):
            return range(offset + len(MARKER), size, stride)
        offsets = []
        while self._accept_marker(line := self._line_at(offset)) and self._accept_samples(size - offset - len(line)):
            offsets.append(offset + len(line))
            offset = offsets[-1] + self._nbytes
        return offsets


class Y4mSink(HandleSink):
    def __init__(self, path: Path, name: str, info: VideoInfo, warn: Warn) -> None:
        self._conversion = Conversion(info, nearest_layout(info.layout, WRITABLE))
        self._conversion.announce("y4m", warn)
        self._header = format_header(self._conversion.info, warn)
        self._watch = ChangeWatch("y4m output", info, warn)
        super().__init__(path, name)
        if self._handle.is_regular and path != STANDARD_STREAM and self._conversion.info.layout == info.layout:
            self.packed_as = PackedOutput(path, name, self._header, MARKER)

    def observe(self, frame: Frame) -> None:
        self._watch.see(frame.pts, frame.properties)

    def write(self, frame: Frame) -> None:
        self.observe(frame)
        views = in_file_order(self._conversion(frame.planes), self._conversion.info.layout)
        with wrap_os_errors("write", self._name):
            self._handle.write([memoryview(self._header + MARKER), *views])
        self._header = b""
