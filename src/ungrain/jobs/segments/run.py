"""A job carried out as parts: planning the ranges, sharing them out, and joining what comes back."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ungrain._errors import OptionError, UngrainError
from ungrain.filters.analysis.scene_stats import joined
from ungrain.filters.engine import reach
from ungrain.jobs.checks import check_space, expected_size
from ungrain.jobs.file import Job, Listener, Run, RunOutput
from ungrain.jobs.segments.parts import DamagedPart, Part, read_units
from ungrain.jobs.segments.scheduler import Plan
from ungrain.jobs.segments.store import FileFingerprint, PartFolder, input_digest, manifest_of
from ungrain.jobs.segments.task import RangeDone, RangeTask
from ungrain.jobs.span import Span
from ungrain.jobs.transcode import Timings
from ungrain.jobs.workers.pool import InProcessPool, TaskSource, WorkerPool, dispatch
from ungrain.video.containers.decoder import ContainerSource
from ungrain.video.containers.splice import Coding, Packet, splice
from ungrain.video.formats.images import SequenceSource
from ungrain.video.handles import wrap_os_errors
from ungrain.video.info import Sink, Source, VideoInfo, join_words
from ungrain.video.opening import is_stream

PART_SECONDS = 20.0  # with the frames that wait in the encoder, a crash loses under half a minute
_SECONDS_TO_JUDGE = 0.5  # a worker's speed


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
    first_news: tuple[float, int] | None = None  # when, and of how many frames


class _Ranges(TaskSource[RangeTask]):
    def __init__(
        self, plan: Plan, parts: list[Part], task_for: Callable[[Span], RangeTask], crew: WorkerPool, listener: Listener
    ) -> None:
        self._plan, self._task_for, self._alone, self._listener = plan, task_for, crew.is_solo, listener
        self._under_way: dict[RangeTask, _UnderWay] = {}
        self._speeds: dict[str, float] = {}
        self._lock = threading.Lock()
        self._done = _frames_in(parts)
        self.parts, self.tally = list(parts), Timings()

    def is_left(self) -> bool:
        return bool(self._plan)

    def assign(self, worker: str, workers: Sequence[str]) -> RangeTask | None:
        with self._lock:
            owed = [max(0, self._plan.length(task.span) - state.frames) for task, state in self._under_way.items()]
            speeds = {each: self._speeds.get(each) for each in workers}
        span = self._plan.take_all() if self._alone else self._plan.take(worker, speeds, owed)
        if span is None:
            return None
        task = self._task_for(span)
        with self._lock:
            self._under_way[task] = _UnderWay(worker)
        return task

    def hear(self, task: RangeTask, kind: str, value: Any) -> None:
        with self._lock:
            if (state := self._under_way.get(task)) is None:
                return
            now, state.frames = time.monotonic(), value
            if not value:  # a start or a retry: the clock begins only with the first frame, after any compiling
                state.first_news = None
            elif state.first_news is None:
                state.first_news = now, value
            elif now - state.first_news[0] >= _SECONDS_TO_JUDGE:
                self._speeds[state.worker] = (value - state.first_news[1]) / (now - state.first_news[0])
            self._show()

    def finish(self, task: RangeTask, outcome: RangeDone | UngrainError) -> None:
        if isinstance(outcome, UngrainError):
            raise outcome
        parts, tally = outcome
        with self._lock:
            worker = self._under_way.pop(task).worker
            if tally.frames:
                self._speeds.setdefault(worker, tally.frames / tally.seconds)
            self._done += _frames_in(parts)
            self._show()
        self.parts += parts
        self.tally.seconds += tally.seconds
        self.tally.awaiting_input += tally.awaiting_input
        self.tally.awaiting_output += tally.awaiting_output
        if not parts or parts[-1].is_last:
            self._plan.end_at(parts[-1].stop if parts else task.span.start)

    def take_back(self, task: RangeTask) -> None:
        with self._lock:
            del self._under_way[task]
        self._plan.give_back(task.span)

    def _show(self) -> None:
        self._listener.advance(self._done + sum(state.frames for state in self._under_way.values()))


def _frames_in(parts: Sequence[Part]) -> int:
    return sum(part.stop - part.start for part in parts)


class SplitRun(Run):
    """Checks, opens and commits the output as a plain run does. The lock on its draft guards the parts too."""

    def __init__(self, job: Job, listener: Listener, crew: WorkerPool, *, resume: bool) -> None:
        check_can_split(job)
        super().__init__(job, listener)
        self._crew, self._resume = crew, resume

    def _carry(self, source: Source, sink: Sink, info: VideoInfo, total: int | None) -> RunOutput:
        job = self._job
        if isinstance(source, SequenceSource) and job.reading.keep_going:
            raise OptionError("--keep-going renumbers the images after a bad one, so their job cannot be split")
        with contextlib.closing(sink):
            coding = Coding.taken_from(sink)
            with wrap_os_errors("read", source.name):
                manifest = manifest_of(job, source.files(), coding.headers)
            folder = PartFolder.of(job.target, manifest, lasting=self._resume)
            self._stack.push(lambda kind, *_: self._clear_up(folder, failed=kind is not None))
            with wrap_os_errors("write", str(folder.path)):
                kept = folder.prepare(manifest, self._span, self._warn)
            self._check_space(folder, info, total, kept, is_packed=coding.arguments is None)
            if kept:
                self._listener.note(f"resuming: {_frames_in(kept)} frames are done")

            ranges = self._ranges(source, folder, coding, kept)
            dispatch(ranges, self._crew, self._listener)
            parts = self._in_order(ranges.parts, source)
            with wrap_os_errors("read", source.name):
                if input_digest(source.files()) != manifest["input"]:
                    raise UngrainError(f"{source.name} changed while it was being read")
            began = time.perf_counter()
            if parts:
                splice(sink, info, _units(folder, parts), parts[0].first_time, max(part.delay for part in parts))

        source.losses = list(dict.fromkeys(loss for part in parts for loss in part.losses))
        makers = list(dict.fromkeys(part.maker for part in parts))
        if makers[1:]:
            names = join_words([str(maker) for maker in makers])
            self._listener.note(f"the parts were made on {names}, so a few pixels may differ from a run on just one")
        return RunOutput(
            tally=replace(ranges.tally, frames=_frames_in(parts)),
            scenes=joined(scene for part in parts for scene in part.scenes),
            evidence=[rows for part in parts for rows in part.evidence],
            makers=makers,
            parts=parts,
            reused=_frames_in(kept),
            joining_seconds=time.perf_counter() - began,
        )

    def _ranges(self, source: Source, folder: PartFolder, coding: Coding, kept: list[Part]) -> _Ranges:
        job, crew, margin = self._job, self._crew, reach(self._job.options)
        end, seekable = source.estimate, True
        if isinstance(source, ContainerSource) and not crew.is_solo:
            end, seekable = source.survey(self._span.stop and self._span.stop + margin)
            if not seekable:
                self._listener.note(f"{source.name} cannot be sought by frame, so each worker decodes from its start")
        plan = Plan(self._span, (Span(part.start, part.stop) for part in kept), end, margin, seekable=seekable)
        if kept and kept[-1].is_last:
            plan.end_at(kept[-1].stop)
        total = self._span.length(end)
        self._listener.begin(crew.workshop.backend() if plan and isinstance(crew, InProcessPool) else None, total)
        self._listener.advance(_frames_in(kept))
        with wrap_os_errors("read", source.name):
            sighting = FileFingerprint.of(source.files()[0])

        def task_for(span: Span) -> RangeTask:
            first = max(0, span.start - margin)
            landmark = source.landmark(first) if first and isinstance(source, ContainerSource) else None
            return RangeTask(
                job=job if crew.is_solo else replace(job, source=job.source.absolute()),
                span=span,
                folder=folder,
                coding=coding,
                sighting=sighting,
                landmarks={first: landmark} if landmark else {},
                expected_frames=total,
                part_seconds=PART_SECONDS,
            )

        return _Ranges(plan, kept, task_for, crew, self._listener)

    def _in_order(self, parts: list[Part], source: Source) -> list[Part]:
        parts = sorted(parts, key=lambda part: part.start)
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


def _units(folder: PartFolder, parts: Sequence[Part]) -> Iterator[Packet]:
    for part in parts:
        path = folder.path / part.name
        with wrap_os_errors("read", str(path)):
            try:
                yield from read_units(path, folder.key)
            except DamagedPart:
                raise UngrainError(f"the part {path} was damaged during the job: run the command again") from None
            if not folder.lasting:  # to make room for the output
                path.unlink()
