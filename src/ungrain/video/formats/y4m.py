"""YUV4MPEG2 in files and pipes. Samples go straight between the file and the caller's memory."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ungrain._errors import UngrainError
from ungrain._format import Planes
from ungrain._host import usable_cores
from ungrain.video.convert import Conversion, nearest_layout
from ungrain.video.formats.y4m_header import LONGEST_HEADER, MAGIC, WRITABLE, format_header, parse_header
from ungrain.video.handles import STANDARD_STREAM, Handle, wrap_os_errors
from ungrain.video.info import Frame, HandleSink, PackedOutput, Source, VideoInfo, Warn
from ungrain.video.options import InputOptions

MARKER = b"FRAME\n"
_READERS = 4  # one thread copies about 1,000 frames of 1080p a second out of the page cache, which is not enough
_LARGE_FRAME = 1 << 16  # bytes. Smaller frames are not worth a thread, and their files are quick to walk.


def _bytes_of(plane: np.ndarray) -> memoryview:
    return np.ascontiguousarray(plane).data.cast("B")


class Y4mSource(Source):
    """Takes over `handle`, from which MAGIC has been read."""

    def __init__(self, handle: Handle, path: Path, name: str, reading: InputOptions) -> None:
        super().__init__(name, reading)
        self._handle, self._path = handle, path
        line = self._read_line(MAGIC)
        if not line.endswith(b"\n"):
            problem = f"is longer than {LONGEST_HEADER} bytes" if len(line) >= LONGEST_HEADER else "is cut short"
            raise UngrainError(f"{name} has a y4m header that {problem}")
        self.info = parse_header(line, name).with_fields(reading.fields)
        self._nbytes = self.info.layout.nbytes
        self._next = 0  # in a pipe
        self._fault: tuple[str, str] | None = None  # what ends the frames early: a state and its cause
        self._offsets: range | list[int] = []
        if handle.is_regular:
            self._offsets = self._find_frames(handle.position(), handle.size())
            self.count = self.estimate = len(self._offsets)
            self.packed_in = None if path == STANDARD_STREAM else path

    def offset_of(self, number: int) -> int:
        """Where the samples of a frame begin in a regular file. They lie there packed, `layout.nbytes` long."""
        return self._offsets[number]

    def locate(self, number: int) -> int:
        offset, marker = self._offsets[number], bytearray(MARKER)
        if isinstance(self._offsets, range):
            self._handle.read_at([memoryview(marker)], offset - len(MARKER))
        if marker != MARKER:
            self._damaged(number, "its FRAME line is missing")
        return offset

    def check(self, stop: int | None = None) -> None:
        if self.count is not None and (stop is None or stop > self.count):
            self._report_fault(self.count)

    def frames(
        self, start: int = 0, stop: int | None = None, blank: Callable[[], Planes] | None = None
    ) -> Generator[Frame, None, None]:
        with wrap_os_errors("read", self.name):
            read = self._from_file if self._handle.is_regular else self._from_pipe
            yield from read(start, stop, blank or self._blank)

    def files(self) -> list[Path]:
        return [Path("/dev/stdin") if self._path == STANDARD_STREAM else self._path]

    def cancel(self) -> None:
        self._handle.cancel()

    def close(self) -> None:
        self._handle.close()

    def _blank(self) -> Planes:
        return self.info.layout.split(np.empty(self._nbytes, np.uint8))

    def _report_fault(self, number: int) -> None:
        if self._fault:
            self._damaged(number, self._fault[1], state=self._fault[0])

    def _accept_marker(self, line: bytes) -> bool:
        """Whether a frame follows this line. If not, and the stream has not simply ended, note why."""
        if line.endswith(b"\n") and line.startswith((MARKER, b"FRAME ")):
            return True
        if line.startswith(MAGIC):
            self._fault = "damaged", "a second y4m header follows, so the rest is not read"
        elif len(line) < LONGEST_HEADER and b"FRAME ".startswith(line[: len(MARKER)]):
            self._fault = ("cut short", "it ends inside the FRAME line") if line else None
        else:
            self._fault = "damaged", "no FRAME line stands where one is due, so the rest cannot be read"
        return False

    def _accept_samples(self, count: int) -> bool:
        if count < self._nbytes:
            self._fault = "cut short", f"it ends after {count} of the frame's {self._nbytes} bytes"
        return count >= self._nbytes

    def _read_line(self, start: bytes) -> bytes:
        """The rest of a line, byte by byte, so that no sample has to be copied out of a buffer."""
        line, byte = bytearray(start), memoryview(bytearray(1))
        while not line.endswith(b"\n") and len(line) < LONGEST_HEADER and self._handle.read(byte):
            line += byte
        return bytes(line)

    def _from_pipe(self, start: int, stop: int | None, blank: Callable[[], Planes]) -> Generator[Frame, None, None]:
        if start < self._next:
            raise UngrainError(f"{self.name} is a pipe, which cannot go back to frame {start}")
        marker = memoryview(bytearray(len(MARKER)))
        for number in itertools.count(self._next) if stop is None else range(self._next, stop):
            if not self._accept_marker(self._read_line(bytes(marker[: self._handle.read(marker)]))):
                return self._report_fault(number)
            planes = blank()
            if not self._accept_samples(sum(self._handle.read(_bytes_of(plane)) for plane in planes)):
                return self._report_fault(number)
            self._next = number + 1
            if number >= start:
                yield Frame(planes, number, 1)
        return None

    def _line_at(self, offset: int) -> bytes:
        chunk = bytearray(LONGEST_HEADER)
        head, newline, _ = bytes(chunk[: self._handle.read_at([memoryview(chunk)], offset)]).partition(b"\n")
        return head + newline

    def _find_frames(self, offset: int, size: int) -> range | list[int]:
        stride = len(MARKER) + self._nbytes
        markers = range(offset, size, stride)
        # Nearly every file has bare FRAME lines, so a film need not be walked. Each line is checked as it is read.
        evenly_spaced = self._nbytes >= _LARGE_FRAME and (size - offset) % stride == 0
        if evenly_spaced and all(self._line_at(at) == MARKER for at in markers[:: len(markers) // 8 + 1]):
            return range(offset + len(MARKER), size, stride)
        offsets = []
        while self._accept_marker(line := self._line_at(offset)) and self._accept_samples(size - offset - len(line)):
            offsets.append(offset + len(line))
            offset = offsets[-1] + self._nbytes
        return offsets

    def _from_file(self, start: int, stop: int | None, blank: Callable[[], Planes]) -> Generator[Frame, None, None]:
        numbers = range(len(self._offsets))[start:stop]
        if self._nbytes < _LARGE_FRAME:
            yield from (self._read_frame(number, blank) for number in numbers)
        else:
            readers = min(_READERS, usable_cores())
            with ThreadPoolExecutor(readers, "ungrain-y4m") as pool:
                pending: deque[Future[Frame]] = deque()
                for number in numbers:
                    pending.append(pool.submit(self._read_frame, number, blank))
                    if len(pending) > readers:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
        self.check(stop)

    def _read_frame(self, number: int, blank: Callable[[], Planes]) -> Frame:
        planes, offset = blank(), self._offsets[number]
        views = [_bytes_of(plane) for plane in planes]
        marker = bytearray(MARKER)
        if isinstance(self._offsets, range):
            views.insert(0, memoryview(marker))
            offset -= len(MARKER)
        if self._handle.read_at(views, offset) < sum(map(len, views)):
            raise UngrainError(f"{self.name} shrank while frame {number} was being read")
        if marker != MARKER:
            self._damaged(number, "its FRAME line is missing")
        return Frame(planes, number, 1)


class Y4mSink(HandleSink):
    def __init__(self, path: Path, name: str, info: VideoInfo, warn: Warn) -> None:
        self._conversion = Conversion(info, nearest_layout(info.layout, WRITABLE))
        self._conversion.announce("y4m", warn)
        self._header = format_header(self._conversion.info)
        super().__init__(path, name)
        if self._handle.is_regular and path != STANDARD_STREAM and self._conversion.info.layout == info.layout:
            self.packed_as = PackedOutput(path, name, self._header, MARKER)

    def write(self, frame: Frame) -> None:
        with wrap_os_errors("write", self._name):
            self._handle.write([memoryview(self._header + MARKER), *map(_bytes_of, self._conversion(frame.planes))])
        self._header = b""
