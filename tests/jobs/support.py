"""Running split jobs in this process and in others."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

from tests.video.clips import packets_of, pixels_of, times_of
from ungrain.filters.options import Options
from ungrain.jobs.batch.run import BatchListener
from ungrain.jobs.spec import Job
from ungrain.jobs.workers.context import WorkerContext
from ungrain.jobs.workers.pool import TaskHandle, WorkerPool, attempt
from ungrain.video.options import EncoderOptions

QUICK, COPY, LOSSLESS = Options(preset="veryfast"), Options(strength=0), EncoderOptions(lossless=True)
KILLED = int(signal.SIGTERM) if sys.platform == "win32" else -signal.SIGKILL  # the status after DIE_AT
FLAGS = ["--preset", "veryfast", "--lossless"]
# The command, with a part for every frame.
EAGER = (
    "import ungrain.jobs.segments.run as r; r.PART_SECONDS = 0; from ungrain.cli import main; raise SystemExit(main())"
)


class Recorder(BatchListener):
    def __init__(self):
        self.warnings, self.notes, self.totals, self.counts, self.outcomes = [], [], [], [], []

    def finished(self, job, outcome):
        self.outcomes.append(outcome)

    def warn(self, message):
        self.warnings.append(message)

    def note(self, message):
        self.notes.append(message)

    def begin(self, backend, total):
        self.totals.append(total)

    def advance(self, done):
        self.counts.append(done)


class InTurn(WorkerPool):
    """Several workers who take turns in this thread."""

    def __init__(self, backend, count=3):
        self.names, self.context, self.tasks = [f"w{n}" for n in range(count)], WorkerContext(lambda: backend), []

    def workers(self):
        return self.names

    def submit(self, worker, task, on_event):
        self.tasks.append(task)
        self.context.name, outcome = worker, Future()
        outcome.set_result(attempt(task, self.context, on_event))
        return TaskHandle(outcome, outcome.cancel)


def part_every(monkeypatch, frames):
    """Make the clock that times parts tick once a frame."""
    ticks = iter(range(10**9))

    def monotonic():
        return next(ticks) if threading.current_thread() is threading.main_thread() else time.monotonic()

    clock = SimpleNamespace(monotonic=monotonic, perf_counter=time.perf_counter)
    monkeypatch.setattr("ungrain.jobs.segments.task.time", clock)
    monkeypatch.setattr("ungrain.jobs.segments.run.PART_SECONDS", frames)


def lossless(source, target, **changes):
    return Job(source, target, **{"options": QUICK, "encoding": LOSSLESS, **changes})


def content(path):
    """The frames, their times, and the audio."""
    return pixels_of(path), times_of(path), packets_of(path, 1)


def environment(**variables):
    paths = [str(Path(__file__).parent / "hooks"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "UNGRAIN_ACCELERATORS": "cpu", **variables}


def start(*words, launch="", **variables):
    command = [sys.executable, "-c", launch + EAGER, *map(str, words)]
    return subprocess.Popen(command, env=environment(**variables), stderr=subprocess.PIPE, text=True)


def ungrain(*words, **variables):
    """The status and the messages. Workers share the pipe, so this returns only when they too have ended."""
    with start(*words, **variables) as process:
        try:
            _, messages = process.communicate(timeout=120)
        finally:
            process.kill()
    return process.returncode, messages


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def saved_parts(folder):
    return sorted(folder.glob(".ungrain-*/*.part"))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
