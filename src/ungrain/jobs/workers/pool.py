"""Workers, wherever they are, and the loop that keeps them busy."""

from __future__ import annotations

import concurrent.futures
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from ungrain._device_spec import DeviceSpec
from ungrain._errors import OptionError, UngrainError
from ungrain._memory import memory_advice
from ungrain.jobs.spec import Listener
from ungrain.jobs.workers.context import WorkerContext
from ungrain.jobs.workers.startup import PendingBackend

# An event from a task: "frames" and how many are done, or "warn" or "note" and a line. Raises if the task is unwanted.
Emit: TypeAlias = Callable[[str, Any], None]

MAX_DEATHS = 3  # of workers, before their task counts as the cause
_POLL_SECONDS = 0.5


class WorkerUnusable(UngrainError):
    """A worker cannot do this job, though another might."""


class Task(Protocol):
    """Travels to a worker by pickle. It may be run again if its worker dies."""

    def __call__(self, context: WorkerContext, emit: Emit) -> Any: ...


class TaskHandle(NamedTuple):
    outcome: Future[Any]  # the task's result, or the UngrainError that ended it
    cancel: Callable[[], object]


def attempt(task: Task, context: WorkerContext, emit: Emit) -> Any:
    """Run a task for another process. A failure is returned, as an error that is sure to survive pickling."""
    from ungrain.runtime import NoDeviceError  # for start-up time

    try:
        return task(context, emit)
    except (WorkerUnusable, NoDeviceError) as error:
        return WorkerUnusable(f"the worker {context.name} cannot take part: {error}")
    except OptionError as error:
        return OptionError(str(error))
    except UngrainError as error:
        return UngrainError(str(error))
    except Exception as error:
        if advice := memory_advice(error):
            return UngrainError(f"the worker {context.name} has not enough memory: {advice}")
        return UngrainError(f"the worker {context.name} failed: {type(error).__name__}: {error}")


class WorkerPool(ABC):
    """Starts nothing until it is first asked for its workers."""

    is_in_process = False

    @abstractmethod
    def workers(self) -> list[str]:
        """Those that are there now."""

    @abstractmethod
    def submit(self, worker: str, task: Task, on_event: Emit) -> TaskHandle:
        """`on_event` may be called from any thread."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class InProcessPool(WorkerPool):
    """The calling thread."""

    is_in_process = True

    def __init__(self, context: WorkerContext) -> None:
        self.context = context

    @staticmethod
    def on(spec: DeviceSpec) -> InProcessPool:
        return InProcessPool(WorkerContext(PendingBackend(spec).result))

    def workers(self) -> list[str]:
        return [self.context.name]

    def submit(self, worker: str, task: Task, on_event: Emit) -> TaskHandle:
        outcome: Future[Any] = Future()
        outcome.set_result(task(self.context, on_event))
        return TaskHandle(outcome, outcome.cancel)


T = TypeVar("T", bound=Task)


class TaskSource(ABC, Generic[T]):
    """A supply of tasks. Only `on_event` is called from other threads."""

    @abstractmethod
    def is_left(self) -> bool: ...

    @abstractmethod
    def assign(self, worker: str, workers: Sequence[str]) -> T | None:
        """A task for a worker that is free. It may be None only while another task is under way."""

    @abstractmethod
    def on_event(self, task: T, kind: str, value: Any) -> None: ...

    @abstractmethod
    def finish(self, task: T, outcome: Any) -> None:
        """The outcome may be an UngrainError. Raising ends all the work."""

    @abstractmethod
    def take_back(self, task: T) -> None: ...


def dispatch(work: TaskSource[T], pool: WorkerPool, listener: Listener) -> None:
    """Give each worker one task at a time until all are done.

    An unusable worker ends the work if it was there from the start. One that joins later is only left out.
    """
    busy: dict[str, tuple[T, TaskHandle]] = {}
    initial_workers: list[str] = []
    left_out: set[str] = set()
    waiting = False
    try:
        while busy or work.is_left():
            workers = [worker for worker in pool.workers() if worker not in left_out]
            initial_workers = initial_workers or workers
            if not workers and not waiting:
                listener.note("waiting for a worker to join the cluster")
            waiting = not workers
            for worker in workers:
                if worker not in busy and work.is_left() and (task := work.assign(worker, workers)):
                    busy[worker] = task, pool.submit(worker, task, partial(work.on_event, task))
            if not busy:
                time.sleep(_POLL_SECONDS)
            outcomes = [handle.outcome for _, handle in busy.values()]
            concurrent.futures.wait(outcomes, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
            for worker in [worker for worker, (_, handle) in busy.items() if handle.outcome.done()]:
                done, handle = busy.pop(worker)
                outcome = handle.outcome.result()
                if not isinstance(outcome, WorkerUnusable):
                    work.finish(done, outcome)
                elif worker in initial_workers:
                    raise outcome
                else:
                    listener.warn(f"{outcome}; going on without it")
                    left_out.add(worker)
                    work.take_back(done)
    finally:
        for _, handle in busy.values():
            handle.cancel()
