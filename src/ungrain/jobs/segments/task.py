"""Carrying out one range: a single run of the filter, whose output is saved as a new part every few seconds."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain._format import Planes
from ungrain.filters.engine import Engine, Scene
from ungrain.jobs.file import Job
from ungrain.jobs.segments.parts import Part, PartWriter
from ungrain.jobs.segments.store import FileFingerprint, PartFolder, unseen
from ungrain.jobs.span import Span
from ungrain.jobs.transcode import Timings, Transcode
from ungrain.jobs.workers.context import Provenance, WorkerContext
from ungrain.jobs.workers.pool import Emit, WorkerUnusable
from ungrain.video.containers.decoder import ContainerSource
from ungrain.video.containers.index import SeekPoint
from ungrain.video.containers.splice import Coding, SegmentEncoder
from ungrain.video.handles import wrap_os_errors
from ungrain.video.info import Frame, Sink, Source
from ungrain.video.opening import open_source

_NEWS_SECONDS = 0.2


class Progress:
    """Tells how many frames are done, a few times a second."""

    def __init__(self, tell: Emit, before: int = 0) -> None:
        self._tell, self._before = tell, before
        self._due = 0.0

    def __call__(self, frames: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + _NEWS_SECONDS
            self._tell("frames", self._before + frames)


class RangeDone(NamedTuple):
    parts: list[Part]  # none if the input ends before the range
    tally: Timings


@dataclass(frozen=True, eq=False, kw_only=True)
class RangeTask:
    job: Job
    span: Span
    folder: PartFolder
    coding: Coding
    sighting: FileFingerprint
    landmarks: dict[int, SeekPoint]
    expected_frames: int | None  # of the whole job
    part_seconds: float

    def __call__(self, workshop: WorkerContext, tell: Emit) -> RangeDone:
        tell("frames", 0)
        self.sighting.confirm()
        if not self.folder.is_ready():
            raise unseen(self.folder.path)
        with wrap_os_errors("read", str(self.folder.path)):
            parts = self.folder.run_from(self.span)
        rest = Span(parts[-1].stop, self.span.stop) if parts else self.span
        if rest.start == rest.stop or (parts and parts[-1].is_last):
            return RangeDone(parts, Timings())
        with open_source(self.job.source, self.job.reading) as source:
            if isinstance(source, ContainerSource):
                source.landmarks = self.landmarks
            engine = workshop.engine(self.job, source.info, self.expected_frames)
            sink = _PartSink(self, rest, source, engine, workshop)
            pipeline = Transcode(source, engine, sink, *rest, run=sink.run_engine)
            tally = pipeline.run(Progress(tell, rest.start - self.span.start))
        return RangeDone(parts + sink.parts, tally)


class _Mark(NamedTuple):
    """Where a part is to end, and what the engine found in its frames."""

    stop: int
    scenes: list[Scene]
    evidence: list[NDArray[np.float64]]


class _PartSink(Sink):
    """The engine's thread decides where parts end, since only it may ask the engine. The writing thread follows."""

    def __init__(self, task: RangeTask, span: Span, source: Source, engine: Engine, workshop: WorkerContext) -> None:
        self._task, self._span, self._source, self._engine, self._workshop = task, span, source, engine, workshop
        self._marks: deque[_Mark] = deque()
        self._start = self._next = span.start
        self._open: tuple[SegmentEncoder, PartWriter] | None = None
        self._began = time.perf_counter()
        self.parts: list[Part] = []

    def run_engine(
        self, frames: Iterable[Planes], first: int, start: int, stop: int | None
    ) -> Generator[Planes, None, None]:
        end, due = start, time.monotonic() + self._task.part_seconds
        with contextlib.closing(self._engine.run(frames, first, start, stop)) as results:
            for planes in results:
                end += 1
                if time.monotonic() >= due:
                    self._mark(end)
                    due = time.monotonic() + self._task.part_seconds
                yield planes
        self._mark(end)

    def write(self, frame: Frame) -> None:
        # A part is saved when the next frame comes, since only then is it known not to be the last.
        if self._marks and self._marks[0].stop == self._next:
            self._save(is_last=False)
        with wrap_os_errors("write", str(self._task.folder.path)):
            coder, writer = self._open = self._open or self._begin()
            for unit in coder.encode(frame):
                writer.write(unit)
        self._next += 1

    def finish(self) -> None:
        self._save(is_last=self._next != self._span.stop)

    def close(self) -> None:
        if self._open:
            (coder, writer), self._open = self._open, None
            writer.discard()
            coder.close()

    def _mark(self, stop: int) -> None:
        self._marks.append(_Mark(stop, self._engine.take_scenes(stop), self._workshop.take_evidence()))

    def _begin(self) -> tuple[SegmentEncoder, PartWriter]:
        coder = SegmentEncoder(self._task.coding)
        if coder.headers != self._task.coding.headers:
            coder.close()
            raise WorkerUnusable(
                "its encoder writes other headers than the job's: install the same PyAV on every machine"
            )
        return coder, PartWriter(self._task.folder.path)

    def _save(self, *, is_last: bool) -> None:
        assert self._open is not None
        (coder, writer), mark, folder = self._open, self._marks.popleft(), self._task.folder
        with wrap_os_errors("write", str(folder.path)):
            for unit in coder.encode(None):
                writer.write(unit)
            began, self._began = self._began, time.perf_counter()
            part = Part(
                key=folder.key,
                start=self._start,
                stop=self._next,
                is_last=is_last,
                maker=Provenance.of(self._engine.backend),
                worker=self._workshop.name,
                seconds=self._began - began,
                losses=tuple(self._source.losses),
                scenes=tuple(mark.scenes),
                evidence=mark.evidence,
            )
            self.parts.append(writer.finish(part, durable=folder.lasting))
        self._start = self._next
        self.close()
