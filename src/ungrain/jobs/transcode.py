"""Reading, filtering and writing side by side, joined by short queues so that memory stays flat."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue

from ungrain.filters.engine import Observer, Request
from ungrain.jobs.checks import queue_length
from ungrain.jobs.direct_io import DirectIO
from ungrain.jobs.frame_filter import FrameFilter, TimedFrame
from ungrain.jobs.result import Timings
from ungrain.jobs.span import Span
from ungrain.runtime import Buffer
from ungrain.video.info import Sink, Source

_JOIN_SECONDS = 1.0  # less than the grace that Ctrl-C gives


class _Stopped(Exception):
    """Another stage failed."""


class _Channel:
    """A bounded queue from one thread to another, which any thread can break. None ends the frames."""

    def __init__(self, length: int) -> None:
        self._frames: SimpleQueue[TimedFrame | None] = SimpleQueue()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._broken = False
        for _ in range(length):
            self._room.put(None)

    def put(self, frame: TimedFrame | None) -> None:
        self._room.get()
        if self._broken:
            raise _Stopped
        self._frames.put(frame)

    def get(self) -> TimedFrame | None:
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
    """Takes a span of a source through a filter into a sink, once. It finishes and closes the sink.

    The filter runs in the calling thread. The first failure of any thread stops the others, and is raised by `run`.
    """

    def __init__(
        self,
        source: Source,
        frame_filter: FrameFilter,
        sink: Sink,
        span: Span,
        observers: Sequence[Observer],
        direct: DirectIO,
    ) -> None:
        self._source, self._frame_filter, self._sink, self._direct = source, frame_filter, sink, direct
        first = max(source.first_usable, span.start - frame_filter.engine.reach)
        self._request = Request(first, *span, observers=observers)
        length = queue_length(source.info.layout.nbytes)
        self._incoming, self._outgoing = _Channel(length), _Channel(length)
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
        engine, first, stop = self._frame_filter.engine, self._request.first, self._request.stop
        end = None if stop is None else stop + engine.reach
        reader = self._direct.reader
        with contextlib.closing(
            reader.frames(first, end) if reader else self._source.frames(first, end, engine.blank_frame)
        ) as frames:
            for frame in frames:
                self._incoming.put(frame if isinstance(frame, TimedFrame) else TimedFrame.of(frame))
        self._incoming.put(None)

    def _arrivals(self) -> Iterator[TimedFrame]:
        while True:
            began = time.perf_counter()
            frame = self._incoming.get()
            self._timings.awaiting_input += time.perf_counter() - began
            if frame is None:
                return
            yield frame

    def _filter(self) -> None:
        arrivals, writer = self._arrivals(), self._direct.writer
        with contextlib.closing(
            self._frame_filter.run(arrivals, self._request, writer.buffers if writer else None)
        ) as results:
            for frame in results:
                began = time.perf_counter()
                self._outgoing.put(frame)
                self._timings.awaiting_output += time.perf_counter() - began
        deque(arrivals, maxlen=0)  # the reader ends by itself, so that a fault near the end is seen on every run
        self._outgoing.put(None)

    def _write(self, progress: Callable[[int], None] | None) -> None:
        writer = self._direct.writer
        with contextlib.closing(self._sink), contextlib.closing(writer) if writer else contextlib.nullcontext():
            while (frame := self._outgoing.get()) is not None:
                if isinstance(frame.pixels, Buffer):
                    assert writer is not None
                    self._sink.observe(frame.header)
                    writer.write(frame.pixels)
                else:
                    self._sink.write(frame.header._replace(planes=frame.pixels))
                self._timings.frames += 1
                if progress:
                    progress(self._timings.frames)
            if self._timings.frames:
                if writer:
                    writer.finish()
                if self._source.has_stopped_at_change:
                    self._sink.cut_at_last_frame()
                self._sink.finish()
