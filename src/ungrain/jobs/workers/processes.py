"""A process for each device, since threads would share one interpreter among all their launches.

Workers are new interpreters: never forks, which no GPU driver survives, and they do not import the caller's script.
"""

from __future__ import annotations

import contextlib
import json
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from ungrain._device_spec import DeviceSpec
from ungrain._errors import UngrainError
from ungrain.jobs.workers.pool import MAX_DEATHS, Emit, Task, TaskHandle, WorkerPool

# The worker finds its modules where this process does, and not in the current folder.
_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from ungrain.jobs.workers.worker import main; main()"
_GRACE_SECONDS = 0.3


def names_for(specs: Sequence[DeviceSpec]) -> list[str]:
    return [f"{number} ({spec.device or 'default'})" for number, spec in enumerate(specs, 1)]


def start_worker(name: str, spec: DeviceSpec, scheduler: str | None = None) -> subprocess.Popen[bytes]:
    """It ends when its standard input does, and so with this process. Ctrl-C reaches it only through us."""
    path = json.dumps([str(entry) for entry in sys.path])
    command = [sys.executable, "-P", "-c", _START, path, json.dumps([name, spec, scheduler])]
    pipe, own_group = subprocess.PIPE, getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # Windows has no sessions
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True, creationflags=own_group)


def _end(process: subprocess.Popen[bytes]) -> None:
    """Give it a moment to clear up."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        assert process.stdin is not None
        process.stdin.close()
        process.wait(_GRACE_SECONDS)
    process.kill()
    process.wait()


def stop_worker(process: subprocess.Popen[bytes]) -> None:
    _end(process)
    assert process.stdout is not None
    process.stdout.close()


class _Worker:
    def __init__(self, name: str, spec: DeviceSpec) -> None:
        self._name, self._spec = name, spec
        self._process = start_worker(name, spec)
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._cancelled = False

    def submit(self, task: Task, on_event: Emit) -> TaskHandle:
        outcome: Future[Any] = Future()

        def serve() -> None:
            try:
                outcome.set_result(self._run(task, on_event))
            except BaseException as error:
                outcome.set_exception(error)

        self._cancelled = False
        self._thread = threading.Thread(target=serve, name="ungrain-worker", daemon=True)
        self._thread.start()
        return TaskHandle(outcome, self.stop)

    def stop(self) -> None:
        with self._lock:
            self._cancelled = True
            _end(self._process)
        if self._thread:
            self._thread.join()
        stop_worker(self._process)

    def _run(self, task: Task, on_event: Emit) -> Any:
        for _ in range(MAX_DEATHS):
            with self._lock:
                if self._cancelled:
                    break
                if self._process.poll() is not None:
                    self._process = start_worker(self._name, self._spec)
            requests, replies = self._process.stdin, self._process.stdout
            assert requests is not None
            assert replies is not None
            with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
                pickle.dump(task, requests)
                requests.flush()
                while (event := pickle.load(replies))[0] != "outcome":
                    on_event(*event)
                return event[1]
            stop_worker(self._process)
        status = self._process.returncode
        return UngrainError(f"the worker {self._name} died {MAX_DEATHS} times on the same work (status {status})")


class Processes(WorkerPool):
    def __init__(self, specs: Sequence[DeviceSpec]) -> None:
        self._specs = specs
        self._workers: dict[str, _Worker] = {}

    def workers(self) -> list[str]:
        if not self._workers:
            for name, spec in zip(names_for(self._specs), self._specs, strict=True):
                self._workers[name] = _Worker(name, spec)
        return list(self._workers)

    def submit(self, worker: str, task: Task, on_event: Emit) -> TaskHandle:
        return self._workers[worker].submit(task, on_event)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()
