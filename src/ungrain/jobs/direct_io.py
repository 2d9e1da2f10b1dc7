"""Takes y4m and raw files straight to and from device buffers.

A pipeline never looks at the planes that it carries, so here a buffer travels in their place.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ungrain._errors import UngrainError
from ungrain.jobs.transcode import Transcode, queue_length
from ungrain.runtime import Backend, Buffer
from ungrain.runtime.storage import CuFileError, DeviceFile, Route
from ungrain.runtime.storage.internal import has_nvidia_fs
from ungrain.video.handles import wrap_os_errors
from ungrain.video.info import Frame, PackedOutput, Sink, Source

if TYPE_CHECKING:
    from ungrain._format import Planes
    from ungrain.filters.engine import Engine

_BYTES_IN_FLIGHT = 24 << 20  # enough pieces to keep several threads copying
_MAX_IN_FLIGHT = 8


@contextlib.contextmanager
def stored_pipeline(
    source: Source, engine: Engine, sink: Sink, start: int, stop: int | None, storage: str, note: Callable[[str], None]
) -> Iterator[Transcode]:
    """A pipeline whose ends go through `DeviceFile` wherever they are files that hold packed frames."""
    if storage == "cufile" and not (source.packed_in or sink.packed_as):
        raise UngrainError("--storage cufile needs a y4m or raw YUV file, given by name, as the input or the output")
    if storage == "auto" and not has_nvidia_fs():
        storage = "plain"  # cuFile would go through the host too, after opening its driver
    backend, queued = engine.backend, queue_length(source.info.layout.nbytes)
    with contextlib.ExitStack() as files:

        def open_file(path: Path, name: str, mode: str) -> DeviceFile:
            try:
                with wrap_os_errors("read" if mode == "r" else "write", name):
                    file = files.enter_context(DeviceFile(path, mode, storage=storage, backend=backend))
            except CuFileError as error:
                raise UngrainError(f"--storage cufile cannot be used for {name}: {error}") from None
            if file.route is not Route.PLAIN:
                note(f"the storage path of {name} is: {file.route}")
            return file

        run = None
        if path := source.packed_in:
            ring = _BufferRing(backend, source.info.layout.nbytes, queued)
            source = _DeviceSource(source, open_file(path, source.name, "r"), ring)
        if output := sink.packed_as:
            ring = _BufferRing(backend, engine.output_layout.nbytes, queued)
            sink = _DeviceSink(sink, output, open_file(output.path, output.name, "w"), ring.in_flight)
            run = _keeping_on_device(engine, ring)
        yield Transcode(source, engine, sink, start, stop, run=run)


class _BufferRing:
    """Buffers that are used in turn. There are enough that none comes round while a stage of the pipeline holds it."""

    def __init__(self, backend: Backend, nbytes: int, queued: int) -> None:
        self.in_flight = max(2, min(_MAX_IN_FLIGHT, _BYTES_IN_FLIGHT // nbytes))
        count = self.in_flight + queued + 2  # and one in the hands of the thread at each end of the queue
        self._buffers = itertools.cycle(backend.buffer(nbytes, staging=True) for _ in range(count))

    def take(self) -> Buffer:
        return next(self._buffers)


def _keeping_on_device(engine: Engine, ring: _BufferRing) -> Callable[..., Generator[Planes, None, None]]:
    def run(frames: Iterable[Planes], *arguments: Any, **options: Any) -> Generator[Planes, None, None]:
        with contextlib.closing(engine.run_on_device(frames, *arguments, **options)) as results:
            for result in results:
                kept = ring.take()  # the engine's own is valid only until the next is asked for
                engine.backend.copy(kept, result)
                yield cast("Planes", kept)

    return run


class _DeviceSource(Source):
    def __init__(self, source: Source, file: DeviceFile, ring: _BufferRing) -> None:
        super().__init__(source.name, source.options)
        self.info, self.count = source.info, source.count
        self._source, self._file, self._ring = source, file, ring

    def frames(
        self, start: int = 0, stop: int | None = None, blank: Callable[[], Planes] | None = None
    ) -> Generator[Frame, None, None]:
        pending: deque[tuple[int, Buffer, Future[int]]] = deque()
        with wrap_os_errors("read", self.name):
            for number in range(self.count or 0)[start:stop]:
                buffer = self._ring.take()
                pending.append((number, buffer, self._file.read_async(buffer, self._source.locate(number))))
                if len(pending) > self._ring.in_flight:
                    yield self._arrived(*pending.popleft())
            while pending:
                yield self._arrived(*pending.popleft())
            self._source.check(stop)

    def _arrived(self, number: int, buffer: Buffer, read: Future[int]) -> Frame:
        if read.result() < buffer.nbytes:
            raise UngrainError(f"{self.name} shrank while frame {number} was being read")
        return Frame(cast("Planes", buffer), number, 1)


class _DeviceSink(Sink):
    def __init__(self, sink: Sink, output: PackedOutput, file: DeviceFile, in_flight: int) -> None:
        self._sink, self._output, self._file, self._in_flight = sink, output, file, in_flight
        self._pending: deque[Future[int]] = deque()
        self._offset = 0

    def write(self, frame: Frame) -> None:
        buffer, output = cast(Buffer, frame.planes), self._output
        with wrap_os_errors("write", output.name):
            if before := output.marker if self._offset else output.header + output.marker:
                self._offset += self._file.write(before, self._offset)
            self._pending.append(self._file.write_async(buffer, self._offset))
            self._offset += buffer.nbytes
            if len(self._pending) > self._in_flight:
                self._pending.popleft().result()

    def finish(self) -> None:
        with wrap_os_errors("write", self._output.name):
            while self._pending:
                self._pending.popleft().result()
            self._file.close()
        self._sink.finish()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        self._sink.close()
