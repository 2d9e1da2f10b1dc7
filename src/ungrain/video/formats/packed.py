"""What y4m and raw files share: packed frames that go straight between a file or a pipe and the caller's memory."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ungrain._errors import UngrainError
from ungrain._format import Layout, Planes
from ungrain._host import usable_cores
from ungrain.video.handles import STANDARD_STREAM, Handle, wrap_os_errors
from ungrain.video.info import Frame, Source, VideoInfo
from ungrain.video.options import InputOptions

LARGE_FRAME = 1 << 16  # bytes. Smaller frames are not worth a thread, and their files are quick to walk.
_READERS = 4  # one thread copies about 1,000 frames of 1080p a second out of the page cache, which is not enough


def in_file_order(planes: Planes, layout: Layout) -> list[memoryview]:
    """FFmpeg keeps RGB as green, blue, red."""
    if layout.color == "rgb":
        planes = (planes[1], planes[2], planes[0], *planes[3:])
    return [np.ascontiguousarray(plane).data.cast("B") for plane in planes]


class PackedSource(Source):
    """Takes over `handle`. A subclass says what lies between the frames, and counts those of a regular file."""

    def __init__(self, handle: Handle, path: Path, name: str, options: InputOptions, info: VideoInfo) -> None:
        super().__init__(name, options)
        self._handle, self._path = handle, path
        self.info = info.with_fields(options.fields)
        self._nbytes = info.layout.nbytes
        self._next = 0  # in a pipe
        self._fault: tuple[str, str] | None = None  # what ends the frames early: a state and its cause
        if handle.is_regular and path != STANDARD_STREAM and info.layout.color != "rgb":
            self.packed_in = path

    @abstractmethod
    def locate(self, number: int) -> int: ...

    @abstractmethod
    def _read_next(self, number: int, views: list[memoryview]) -> bool:
        """Fill the views from a pipe. False at its end, with `_fault` set if that came too soon."""

    def check(self, stop: int | None = None) -> None:
        if self.count is not None and (stop is None or stop > self.count):
            self._report_fault(self.count)

    def frames(
        self, start: int = 0, stop: int | None = None, blank: Callable[[], Planes] | None = None
    ) -> Generator[Frame, None, None]:
        with wrap_os_errors("read", self.name):
            read = self._from_file if self._handle.is_regular else self._from_pipe
            yield from read(start, stop, blank or (lambda: self.info.layout.split(np.empty(self._nbytes, np.uint8))))

    def files(self) -> list[Path]:
        return [Path("/dev/stdin") if self._path == STANDARD_STREAM else self._path]

    def cancel(self) -> None:
        self._handle.cancel()

    def close(self) -> None:
        self._handle.close()

    def _report_fault(self, number: int) -> None:
        if self._fault:
            self._damaged(number, self._fault[1], state=self._fault[0])

    def _from_pipe(self, start: int, stop: int | None, blank: Callable[[], Planes]) -> Generator[Frame, None, None]:
        if start < self._next:
            raise UngrainError(f"{self.name} is a pipe, which cannot go back to frame {start}")
        for number in itertools.count(self._next) if stop is None else range(self._next, stop):
            planes = blank()
            if not self._read_next(number, in_file_order(planes, self.info.layout)):
                self._report_fault(number)
                return
            self._next = number + 1
            if number >= start:
                yield Frame(planes, number, 1)

    def _from_file(self, start: int, stop: int | None, blank: Callable[[], Planes]) -> Generator[Frame, None, None]:
        numbers = range(self.count or 0)[start:stop]
        if self._nbytes < LARGE_FRAME:
            yield from (self._read_frame(number, blank) for number in numbers)
        else:
            readers = min(_READERS, usable_cores())
            with ThreadPoolExecutor(readers, "ungrain-packed") as pool:
                pending: deque[Future[Frame]] = deque()
                for number in numbers:
                    pending.append(pool.submit(self._read_frame, number, blank))
                    if len(pending) > readers:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
        self.check(stop)

    def _read_frame(self, number: int, blank: Callable[[], Planes]) -> Frame:
        planes = blank()
        if self._read_at(number, in_file_order(planes, self.info.layout)) < self._nbytes:
            raise UngrainError(f"{self.name} shrank while frame {number} was being read")
        return Frame(planes, number, 1)

    def _read_at(self, number: int, views: list[memoryview]) -> int:
        """Fill the views from a regular file, and return the count of bytes. For any thread."""
        return self._handle.read_at(views, self.locate(number))
