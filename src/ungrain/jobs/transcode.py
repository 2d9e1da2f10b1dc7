"""Reading, filtering and writing side by side, joined by short queues so that memory stays flat."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from queue import SimpleQueue
from typing import TYPE_CHECKING

from ungrain.jobs.result import Timings
from ungrain.video.info import Frame, Sink, Source

if TYPE_CHECKING:
    from ungrain._format import Planes
    from ungrain.filters.engine import Engine

_QUEUE_BYTES = 104 << 20  # a full queue of 1080p
_LONGEST_QUEUE = 32  # frames: two of the engine's longest batches, in which it takes and gives them
_JOIN_SECONDS = 1.0  # less than the grace that Ctrl-C gives


def queue_length(frame_bytes: int) -> int:
    return max(2, min(_LONGEST_QUEUE, _QUEUE_BYTES // frame_bytes))


class _Stopped(Exception):
    """Another stage failed."""


class _Channel:
    """A bounded queue from one thread to another, which any thread can break. None ends the frames."""

    def __init__(self, length: int) -> None:
        self._frames: SimpleQueue[Frame | None] = SimpleQueue()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._broken = False
        for _ in range(length):
            self._room.put(None)

    def put(self, frame: Frame | None) -> None:
        self._room.get()
        if self._broken:
            raise _Stopped
        self._frames.put(frame)

    def get(self) -> Frame | None:
        frame = self._frames.get()
        if self._broken:
            raise _Stopped
        self._room.put(None)
        return frame

    def abort(self) -> None:
        self._broken = True
        self._frames.put(None)
        self._room.put(None)


class Transcode:
    """Carries frames start..stop-1 of a source through an engine into a sink, once. It finishes and closes the sink.

    The engine runs in the calling thread. The first failure of any stage stops the others, and is raised by `run`.
    """

    def __init__(
        self,
        source: Source,
        engine: Engine,
        sink: Sink,
        start: int = 0,
        stop: int | None = None,
        *,
        run: Callable[..., Generator[Planes, None, None]] | None = None,  # in place of the engine's
    ) -> None:
        self._run = run or engine.run
        self._source, self._engine, self._sink = source, engine, sink
        self._start, self._stop = start, stop
        self._first = max(0, start - engine.reach)
        length = queue_length(source.info.layout.nbytes)
        self._incoming, self._outgoing = _Channel(length), _Channel(length)
        self._times: deque[tuple[int, int]] = deque()
        self._errors: list[BaseException] = []
        self._timings = Timings()

    def run(self, progress: Callable[[int], None] | None = None) -> Timings:
        """`progress` is called from the writing thread with the number of frames written."""
        began = time.perf_counter()
        reader = self._spawn("read", self._read)
        writer = self._spawn("write", lambda: self._write(progress))
        try:
            self._filter()
            filtered = time.perf_counter()
            writer.join()
            self._timings.awaiting_output += time.perf_counter() - filtered
        except _Stopped:
            pass
        except BaseException as error:
            self._errors.insert(0, error)
        finally:
            self._abort()
            deadline = time.monotonic() + _JOIN_SECONDS
            for thread in (reader, writer):
                thread.join(max(0, deadline - time.monotonic()))
        if self._errors:
            raise self._errors[0]
        self._timings.seconds = time.perf_counter() - began
        return self._timings

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except _Stopped:
                pass
            except BaseException as error:
                self._errors.append(error)
                self._abort()

        # Daemons, since a thread inside an encoder or a write to standard output cannot be stopped.
        thread = threading.Thread(target=guarded, name=f"ungrain-{name}", daemon=True)
        thread.start()
        return thread

    def _abort(self) -> None:
        self._incoming.abort()
        self._outgoing.abort()
        self._source.cancel()
        self._sink.cancel()

    def _read(self) -> None:
        end = None if self._stop is None else self._stop + self._engine.reach
        with contextlib.closing(self._source.frames(self._first, end, self._engine.blank_frame)) as frames:
            for frame in frames:
                self._incoming.put(frame)
        self._incoming.put(None)

    def _arrivals(self) -> Iterator[Planes]:
        number = self._first
        while True:
            began = time.perf_counter()
            frame = self._incoming.get()
            self._timings.awaiting_input += time.perf_counter() - began
            if frame is None:
                return
            if number >= self._start:
                self._times.append((frame.pts, frame.duration))
            number += 1
            yield frame.planes

    def _filter(self) -> None:
        from ungrain.filters.engine import Request  # here for start-up time

        arrivals = self._arrivals()
        with contextlib.closing(self._run(arrivals, Request(self._first, self._start, self._stop))) as results:
            for planes in results:
                began = time.perf_counter()
                self._outgoing.put(Frame(planes, *self._times.popleft()))
                self._timings.awaiting_output += time.perf_counter() - began
        deque(arrivals, maxlen=0)  # the reader ends by itself, so that a fault near the end is seen on every run
        self._outgoing.put(None)

    def _write(self, progress: Callable[[int], None] | None) -> None:
        with contextlib.closing(self._sink):
            while (frame := self._outgoing.get()) is not None:
                self._sink.write(frame)
                self._timings.frames += 1
                if progress:
                    progress(self._timings.frames)
            if self._timings.frames:
                self._sink.finish()
