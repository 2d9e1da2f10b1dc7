"""A job carried out as parts: planning the ranges, sharing them out, and joining what comes back."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ungrain._errors import OptionError, UngrainError
from ungrain.filters.analysis.scene_stats import joined
from ungrain.filters.engine import reach
from ungrain.jobs.checks import check_space, expected_size
from ungrain.jobs.result import PartSummary, RunOutput, Timings
from ungrain.jobs.run import Run, picture_of
from ungrain.jobs.segments.parts import DamagedPart, Part, read_packets
from ungrain.jobs.segments.scheduler import Scheduler
from ungrain.jobs.segments.store import FileFingerprint, PartFolder, manifest_of
from ungrain.jobs.segments.task import RangeDone, RangeTask
from ungrain.jobs.span import Span
from ungrain.jobs.spec import Job, Listener
from ungrain.jobs.workers.pool import InProcessPool, TaskSource, WorkerPool, dispatch
from ungrain.video.containers.source import ContainerSource
from ungrain.video.containers.splice import EncoderSpec, Packet, splice
from ungrain.video.formats.images import SequenceSource
from ungrain.video.handles import wrap_os_errors
from ungrain.video.info import Sink, Source, VideoInfo, join_words
from ungrain.video.opening import is_stream

PART_SECONDS = 20.0  # with the frames that wait in the encoder, a crash loses under half a minute
_SECONDS_TO_JUDGE = 0.5  # a worker's speed: long enough for two reports of progress


def check_can_split(job: Job) -> None:
    ways = "--resume, --cluster and several devices"
    if is_stream(job.source):
        raise OptionError(f"{ways} need an input that can be read again, which a pipe cannot: name a file")
    if is_stream(job.target):
        raise OptionError(f"{ways} keep parts beside the output, so it must be a file and not a pipe or a device")
    if job.storage == "cufile":
        raise OptionError(f"{ways} write their parts from the host, so they cannot go with --storage cufile")


@dataclass
class _UnderWay:
    worker: str
    frames: int = 0
    first_progress: tuple[float, int] | None = None  # when, and of how many frames


class _Ranges(TaskSource[RangeTask]):
    def __init__(
        self,
        scheduler: Scheduler,
        parts: list[Part],
        task_for: Callable[[Span], RangeTask],
        pool: WorkerPool,
        listener: Listener,
    ) -> None:
        self._scheduler, self._task_for, self._is_lone_worker, self._listener = (
            scheduler,
            task_for,
            pool.is_in_process,
            listener,
        )
        self._under_way: dict[RangeTask, _UnderWay] = {}
        self._speeds: dict[str, float] = {}
        self._failures: dict[int, UngrainError] = {}  # by the first frame of their range
        self._lock = threading.Lock()
        self._done = _frames_in(parts)
        self.parts, self.timings = list(parts), Timings()

    def is_left(self) -> bool:
        return bool(self._scheduler) and not self._failures

    def assign(self, worker: str, workers: Sequence[str]) -> RangeTask | None:
        with self._lock:
            owed = [max(0, self._scheduler.length(task.span) - state.frames) for task, state in self._under_way.items()]
            speeds = {each: self._speeds.get(each) for each in workers}
        span = self._scheduler.take_all() if self._is_lone_worker else self._scheduler.take(worker, speeds, owed)
        if span is None:
            return None
        task = self._task_for(span)
        with self._lock:
            self._under_way[task] = _UnderWay(worker)
        return task

    def on_event(self, task: RangeTask, kind: str, value: Any) -> None:
        with self._lock:
            if (state := self._under_way.get(task)) is None:
                return
            now, state.frames = time.monotonic(), value
            if not value:  # a start or a retry: the clock begins only with the first frame, after any compiling
                state.first_progress = None
            elif state.first_progress is None:
                state.first_progress = now, value
            elif now - state.first_progress[0] >= _SECONDS_TO_JUDGE:
                self._speeds[state.worker] = (value - state.first_progress[1]) / (now - state.first_progress[0])
            self._show()

    def finish(self, task: RangeTask, outcome: RangeDone | UngrainError) -> None:
        if isinstance(outcome, UngrainError):
            with self._lock:
                del self._under_way[task]
            self._failures[task.span.start] = outcome
        else:
            self._add(task, outcome)
        # An earlier range may yet meet the fault where it begins, which is what a plain run would report.
        if self._failures and all(other.span.start > min(self._failures) for other in self._under_way):
            raise self._failures[min(self._failures)]

    def _add(self, task: RangeTask, outcome: RangeDone) -> None:
        parts, timings = outcome
        with self._lock:
            worker = self._under_way.pop(task).worker
            if timings.frames:
                self._speeds.setdefault(worker, timings.frames / timings.seconds)
            self._done += _frames_in(parts)
            self._show()
        self.parts += parts
        self.timings.seconds += timings.seconds
        self.timings.awaiting_input += timings.awaiting_input
        self.timings.awaiting_output += timings.awaiting_output
        if not parts or parts[-1].is_last:
            self._scheduler.end_at(parts[-1].stop if parts else task.span.start)

    def take_back(self, task: RangeTask) -> None:
        with self._lock:
            del self._under_way[task]
        self._scheduler.give_back(task.span)
        if self._failures:
            raise self._failures[min(self._failures)]

    def _show(self) -> None:
        self._listener.advance(self._done + sum(state.frames for state in self._under_way.values()))


def _frames_in(parts: Sequence[Part]) -> int:
    return sum(part.stop - part.start for part in parts)


class SplitRun(Run):
    """Checks, opens and commits the output as a plain run does. The lock on its temporary file guards the parts too."""

    def __init__(self, job: Job, listener: Listener, pool: WorkerPool, *, resume: bool) -> None:
        check_can_split(job)
        super().__init__(job, listener)
        self._pool, self._resume = pool, resume

    def _process(self, source: Source, sink: Sink, info: VideoInfo, total: int | None) -> RunOutput:
        job = self._job
        if isinstance(source, SequenceSource) and job.reading.keep_going:
            raise OptionError("--keep-going renumbers the images after a bad one, so their job cannot be split")
        with contextlib.closing(sink):
            coding = EncoderSpec.taken_from(sink)
            with wrap_os_errors("read", source.name):
                manifest = manifest_of(job, source.files(), coding.headers)
            if self._is_unlike_first_frame:  # parts note only how their frames depart from the range's first
                manifest["picture"] = picture_of(source.info)
            folder = PartFolder.of(job.target, manifest, lasting=self._resume)
            self._stack.push(lambda kind, *_: self._clear_up(folder, failed=kind is not None))
            with wrap_os_errors("write", str(folder.path)):
                kept = folder.prepare(manifest, self._span, self._warn)
            self._check_space(folder, info, total, kept, is_packed=coding.arguments is None)
            if kept:
                self._listener.note(f"resuming: {_frames_in(kept)} frames are done")

            ranges = self._ranges(source, folder, coding, kept)
            dispatch(ranges, self._pool, self._listener)
            parts = self._in_order(ranges.parts, source)
            self._input.check()
            source.losses = list(dict.fromkeys(loss for part in parts for loss in part.losses))
            if source.has_stopped_at_change:
                sink.cut_at_last_frame()
            began = time.perf_counter()
            if parts:
                splice(sink, info, _packets(folder, parts), parts[0].first_time, max(part.delay for part in parts))

        provenances = list(dict.fromkeys(part.maker for part in parts))
        if provenances[1:]:
            names = join_words([str(each) for each in provenances])
            self._listener.note(f"the parts were made on {names}, so a few pixels may differ from a run on just one")
        return RunOutput(
            timings=replace(ranges.timings, frames=_frames_in(parts)),
            scenes=joined(scene for part in parts for scene in part.scenes),
            evidence=[rows for part in parts for rows in part.evidence],
            provenances=provenances,
            replaced=sum(part.replaced for part in parts),
            parts=[PartSummary(part.start, part.stop, part.worker, part.maker, part.seconds) for part in parts],
            reused=_frames_in(kept),
            joining_seconds=time.perf_counter() - began,
        )

    def _ranges(self, source: Source, folder: PartFolder, coding: EncoderSpec, kept: list[Part]) -> _Ranges:
        job, pool, margin = self._job, self._pool, reach(self._job.options)
        end, seekable = source.estimate, True
        if isinstance(source, ContainerSource) and not pool.is_in_process:
            end, seekable = source.extent(self._span.stop and self._span.stop + margin)
            if not seekable:
                self._listener.note(f"{source.name} cannot be sought by frame, so each worker decodes from its start")
        scheduler = Scheduler(
            self._span, (Span(part.start, part.stop) for part in kept), end, margin, seekable=seekable
        )
        if kept and kept[-1].is_last:
            scheduler.end_at(kept[-1].stop)
        total = self._span.length(end)
        self._listener.begin(pool.context.backend() if scheduler and isinstance(pool, InProcessPool) else None, total)
        self._listener.advance(_frames_in(kept))
        with wrap_os_errors("read", source.name):
            fingerprint = FileFingerprint.of(source.files()[0])
        self._input.check()  # so that this and the manifest are of one file

        def task_for(span: Span) -> RangeTask:
            # Where the worker reads to learn the job's format, and where it begins its range.
            firsts = {max(0, self._span.start - margin), max(source.first_usable, span.start - margin)} - {0}
            points = {n: source.seek_point(n) for n in firsts} if isinstance(source, ContainerSource) else {}
            return RangeTask(
                job=job if pool.is_in_process else replace(job, source=job.source.absolute()),
                span=span,
                folder=folder,
                coding=coding,
                fingerprint=fingerprint,
                seek_points={number: point for number, point in points.items() if point},
                expected_frames=total,
                part_seconds=PART_SECONDS,
            )

        return _Ranges(scheduler, kept, task_for, pool, self._listener)

    def _in_order(self, parts: list[Part], source: Source) -> list[Part]:
        # --keep-going ends at a change of size, though later ranges may be of the first size again.
        end = min((part.stop for part in parts if part.is_last), default=math.inf)
        parts = sorted((part for part in parts if part.start < end), key=lambda part: part.start)
        for due, part in zip([self._span.start, *(part.stop for part in parts)], parts, strict=False):
            if part.start != due:
                raise UngrainError(f"{source.name} is damaged at frame {due}: it decodes differently after a seek")
        return parts

    def _check_space(
        self, folder: PartFolder, info: VideoInfo, total: int | None, kept: list[Part], *, is_packed: bool
    ) -> None:
        """Parts that are kept for --resume are all still there when the output is whole."""
        if total and folder.lasting and (is_packed or self._job.encoding.lossless):
            size = expected_size(info.layout, 2 * total - _frames_in(kept), lossless=not is_packed)
            check_space(folder.path, f"{self._job.target} with its parts", size)

    def _clear_up(self, folder: PartFolder, *, failed: bool) -> None:
        with contextlib.suppress(OSError):
            if failed and folder.lasting and folder.holds_parts():
                self._listener.note(f"the finished parts stay in {folder.path}: run the same command to go on")
            else:
                folder.remove()


def _packets(folder: PartFolder, parts: Sequence[Part]) -> Iterator[Packet]:
    for part in parts:
        path = folder.path / part.name
        with wrap_os_errors("read", str(path)):
            try:
                yield from read_packets(path, folder.key)
            except DamagedPart:
                raise UngrainError(f"the part {path} was damaged during the job: run the command again") from None
            if not folder.lasting:  # to make room for the output
                path.unlink()
