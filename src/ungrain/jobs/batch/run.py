"""Running the jobs of a batch."""

from __future__ import annotations

import os
import threading
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from ungrain._errors import UngrainError
from ungrain.jobs.api import dispatch_job
from ungrain.jobs.output import AtomicOutput
from ungrain.jobs.result import JobResult
from ungrain.jobs.segments.store import FileFingerprint, unseen
from ungrain.jobs.segments.task import ProgressEmitter
from ungrain.jobs.span import frames_of
from ungrain.jobs.spec import Job, Listener
from ungrain.jobs.workers.context import WorkerContext
from ungrain.jobs.workers.pool import Emit, InProcessPool, TaskSource, WorkerPool, WorkerUnusable, dispatch
from ungrain.runtime import Backend, NoDeviceError
from ungrain.video.handles import wrap_os_errors
from ungrain.video.numbering import Numbering
from ungrain.video.opening import open_source

FileOutcome: TypeAlias = JobResult | UngrainError | None  # None for a file that was done before


def _is_done(job: Job) -> bool:
    """An output gets its name only when it is whole."""
    if job.overwrite:
        return False
    images, outputs = Numbering.of(job.source), Numbering.of(job.target)
    if images and outputs and not os.path.lexists(job.source):
        try:
            with open_source(job.source, job.reading) as source:
                wanted = images.existing()[slice(*frames_of(job.span, source))]
            return bool(wanted) and set(wanted) <= set(outputs.existing())
        except (OSError, UngrainError):
            return False
    return os.path.isfile(job.target)


class BatchListener(Listener):
    """Is told of each file too. Warnings and notes about a file begin with its name."""

    def progress(self, job: Job, share: float) -> None:
        """Called from any thread."""

    def finished(self, job: Job, outcome: FileOutcome) -> None:
        """The batch keeps no outcome, since the scenes of thousands of films would fill the memory."""


class _Relay(Listener):
    """Turns what one job says into events."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._total: int | None = None
        self._progress = ProgressEmitter(
            lambda _, done: emit("share", min(1, done / self._total) if self._total else 0)
        )

    def warn(self, message: str) -> None:
        self._emit("warn", message)

    def note(self, message: str) -> None:
        self._emit("note", message)

    def begin(self, backend: Backend | None, total: int | None) -> None:
        self._total = total

    def advance(self, done: int) -> None:
        self._progress(done)


@dataclass(frozen=True, eq=False)
class _FileTask:
    job: Job
    resume: bool
    fingerprint: FileFingerprint | None  # a sequence's name is not a file's
    token: Path  # a file that the batch made in its folder

    def __call__(self, context: WorkerContext, emit: Emit) -> JobResult:
        if self.fingerprint:
            self.fingerprint.confirm()
        if not self.token.exists():
            raise unseen(self.token.parent)
        return dispatch_job(self.job, InProcessPool(context), _Relay(emit), resume=self.resume)


class Batch(TaskSource[_FileTask]):
    """Workers take whole files. Where there are fewer files than workers, each file is split among them instead."""

    def __init__(
        self, jobs: Sequence[Job], folder: Path, pool: WorkerPool, listener: BatchListener, *, resume: bool
    ) -> None:
        self._jobs, self._folder, self._pool, self._listener, self._resume = jobs, folder, pool, listener, resume
        self._waiting: deque[Job] = deque()
        self._under_way: dict[_FileTask, Job] = {}
        self._warned: dict[Path, set[str]] = {}
        self._lock = threading.RLock()

    def run(self) -> None:
        """Raises only for what would stop every file: no device, a lost cluster, a folder that cannot be written."""
        for job in self._jobs:
            if _is_done(job):
                self._listener.finished(job, None)
            else:
                self._waiting.append(job)
        if not self._waiting:
            return
        if isinstance(self._pool, InProcessPool):
            self._pool.context.backend()  # a wrong device is no fault of each file's
        with AtomicOutput(self._folder / uuid.uuid4().hex, overwrite=False, name=str(self._folder)) as token:
            self._token = token.path
            if not self._pool.is_in_process and len(self._waiting) >= len(self._pool.workers()):
                dispatch(self, self._pool, self._listener)
            while self._waiting:
                job = self._waiting.popleft()
                self._listener.finished(job, self._one_by_one(job))

    def is_left(self) -> bool:
        return bool(self._waiting)

    def assign(self, worker: str, workers: Sequence[str]) -> _FileTask | None:
        while self._waiting:
            job = self._waiting.popleft()
            try:
                _make_room(job)
                with wrap_os_errors("read", str(job.source)):
                    is_sequence = not os.path.lexists(job.source) and Numbering.of(job.source)
                    fingerprint = None if is_sequence else FileFingerprint.of(job.source)
            except UngrainError as error:
                self._listener.finished(job, error)
                continue
            anywhere = replace(job, source=job.source.absolute(), target=job.target.absolute())
            task = _FileTask(anywhere, self._resume, fingerprint, self._token)
            self._under_way[task] = job
            return task
        return None

    def on_event(self, task: _FileTask, kind: str, value: Any) -> None:
        with self._lock:
            if job := self._under_way.get(task):
                self._pass_on(job, kind, value)

    def finish(self, task: _FileTask, outcome: JobResult | UngrainError) -> None:
        with self._lock:
            job = self._under_way.pop(task)
            for warning in (
                outcome.warnings if isinstance(outcome, JobResult) else ()
            ):  # events may lag behind the result
                self._pass_on(job, "warn", warning)
            self._listener.finished(job, outcome)

    def take_back(self, task: _FileTask) -> None:
        self._waiting.appendleft(self._under_way.pop(task))

    def _one_by_one(self, job: Job) -> FileOutcome:
        relay = _Relay(lambda kind, value: self._pass_on(job, kind, value))
        try:
            _make_room(job)
            return dispatch_job(job, self._pool, relay, resume=self._resume)
        except (WorkerUnusable, NoDeviceError):
            raise
        except UngrainError as error:
            return UngrainError(str(error))  # without the frames of its traceback, which hold the job's memory
        except Exception as error:
            return UngrainError(f"{type(error).__name__}: {error}")

    def _pass_on(self, job: Job, kind: str, value: Any) -> None:
        if kind == "share":
            self._listener.progress(job, value)
        elif kind == "note":
            self._listener.note(f"{job.source}: {value}")
        elif value not in (warned := self._warned.setdefault(job.target, set())):
            warned.add(value)
            self._listener.warn(f"{job.source}: {value}")


def _make_room(job: Job) -> None:
    with wrap_os_errors("write", str(job.target)):
        job.target.parent.mkdir(parents=True, exist_ok=True)
