"""Workers on Dask distributed, which moves the tasks and retries those whose worker dies."""

from __future__ import annotations

import contextlib
import logging
import pickle
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from ungrain._device_spec import DeviceSpec
from ungrain._errors import UngrainError
from ungrain.jobs.workers.pool import Emit, Task, TaskHandle, WorkerPool, WorkerUnusable
from ungrain.jobs.workers.processes import names_for, start_worker, stop_worker
from ungrain.jobs.workers.worker import LOOPBACK, QUIET_DASK, run_on_dask

_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 2


@contextlib.contextmanager
def _silenced(name: str) -> Iterator[None]:
    """Every failure is reported in one line of ours."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@dataclass
class _DaskTask:
    pickled: bytes
    on_event: Emit
    worker: str | None
    outcome: Future[Any]
    key: str = ""
    future: Any = None  # Dask's, which drops the task once nobody holds it


class Cluster(WorkerPool):
    """The workers of the scheduler at `address`. With no `spec`, each opens what its own environment says."""

    def __init__(self, address: str, spec: DeviceSpec | None) -> None:
        if find_spec("distributed") is None:
            raise UngrainError('--cluster needs Dask: pip install "ungrain[cluster]"')
        self._address, self._spec = address, spec
        self._stack = contextlib.ExitStack()
        self._client: Any = None
        self._topic = f"ungrain-{uuid.uuid4().hex}"
        self._running: dict[str, _DaskTask] = {}

    def workers(self) -> list[str]:
        if self._client is None:
            self._connect()
        try:
            if self._client.status != "running":
                raise OSError("the connection closed")
            workers = sorted(self._client.nthreads(callback_timeout=_CONNECT_SECONDS))
            self._free_stranded(workers)
        except Exception as error:  # Dask has no common class for these
            raise self._lost(error) from None
        return workers

    def submit(self, worker: str, task: Task, on_event: Emit) -> TaskHandle:
        remote = _DaskTask(pickle.dumps(task), on_event, worker, Future())
        self._send(remote)
        return TaskHandle(remote.outcome, lambda: self._withdraw(remote))

    def close(self) -> None:
        self._running.clear()
        self._stack.close()

    def _connect(self) -> None:
        from distributed import Client  # optional

        for logger in ("distributed", "distributed.client"):  # Dask gives the second a level of its own
            self._stack.enter_context(_silenced(logger))
        self._start_scheduler()
        # One that fails to connect must be closed too, or its finaliser hangs the interpreter's exit.
        client = Client.__new__(Client)
        self._stack.callback(_close, client)
        try:
            Client.__init__(client, self._address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise WorkerUnusable(f"cannot reach a Dask scheduler at {self._address}: {_first_line(error)}") from None
        client.subscribe_topic(self._topic, self._on_event)
        self._client = client

    def _start_scheduler(self) -> None:
        pass

    def _lost(self, error: BaseException) -> WorkerUnusable:
        return WorkerUnusable(f"lost the Dask scheduler at {self._address}: {_first_line(error)}")

    def _send(self, remote: _DaskTask) -> None:
        remote.key = key = f"ungrain-{uuid.uuid4().hex}"
        self._running[key] = remote
        # The range was cut to suit its worker, but any other may retry it.
        place = {"workers": [remote.worker], "allow_other_workers": True} if remote.worker else {}
        remote.future = self._client.submit(run_on_dask, remote.pickled, self._spec, self._topic, key=key, **place)
        remote.future.add_done_callback(lambda future: self._settle(key, future))

    def _withdraw(self, remote: _DaskTask) -> bool:
        """False if it has ended already."""
        if self._running.pop(remote.key, None):
            remote.future.release()
            return True
        return False

    def _free_stranded(self, workers: Sequence[str]) -> None:
        """If a task's worker dies when there is no other, Dask waits for that very worker, whoever joins later."""
        orphans = [each for each in list(self._running.values()) if each.worker and each.worker not in workers]
        if orphans and workers:
            placed = {key for keys in self._client.processing().values() for key in keys}
            for remote in orphans:
                if remote.key not in placed and not remote.future.done() and self._withdraw(remote):
                    remote.worker = None
                    self._send(remote)

    def _on_event(self, event: tuple[float, Sequence[Any]]) -> None:
        key, kind, value = event[1]
        if remote := self._running.get(key):
            remote.on_event(kind, value)

    def _settle(self, key: str, future: Any) -> None:
        from distributed import KilledWorker  # optional

        if (remote := self._running.pop(key, None)) is None:
            return
        outcome = remote.outcome
        try:
            outcome.set_result(pickle.loads(future.result()))
        except KilledWorker:
            outcome.set_result(UngrainError("several workers died on the same work"))
        except Exception as error:
            if future.status != "error":
                outcome.set_exception(self._lost(error))
            else:
                advice = "the scheduler and every worker need this version of ungrain"
                outcome.set_result(WorkerUnusable(f"a worker cannot run the job ({_first_line(error)}): {advice}"))


def _close(closable: Any) -> None:
    with contextlib.suppress(Exception):
        closable.close(timeout=_CLOSE_SECONDS)


class LocalCluster(Cluster):
    """A scheduler in this process and a worker for each device, all on loopback. A worker that dies is replaced."""

    def __init__(self, specs: Sequence[DeviceSpec]) -> None:
        super().__init__(LOOPBACK, None)
        self._specs = dict(zip(names_for(specs), specs, strict=True))
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def workers(self) -> list[str]:
        is_starting = self._client is None
        workers = super().workers()
        while is_starting and len(workers) < len(self._specs):
            for name, process in self._processes.items():
                if process.poll() is not None:
                    raise WorkerUnusable(f"the worker {name} did not start (status {process.returncode})")
            time.sleep(0.05)
            workers = super().workers()
        for name, process in self._processes.items():
            if process.poll() is not None:
                stop_worker(process)
                self._processes[name] = start_worker(name, self._specs[name], self._address)
        return workers

    def close(self) -> None:
        while self._processes:
            stop_worker(self._processes.popitem()[1])
        super().close()

    def _start_scheduler(self) -> None:
        import dask  # optional
        import distributed

        with dask.config.set(QUIET_DASK):
            cluster = distributed.LocalCluster(
                n_workers=0,
                host=LOOPBACK,
                protocol="tcp",
                silence_logs=False,
                dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
            )
        self._stack.callback(_close, cluster)
        cluster.loop.add_callback(cluster.scheduler.http_server.stop)  # Dask opens it even with no dashboard
        self._address = cluster.scheduler_address
        for name, spec in self._specs.items():
            self._processes[name] = start_worker(name, spec, self._address)
