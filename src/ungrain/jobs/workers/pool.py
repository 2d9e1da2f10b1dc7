"""Workers, wherever they are, and the loop that keeps them busy."""

from __future__ import annotations

import concurrent.futures
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from ungrain._errors import OptionError, UngrainError
from ungrain.jobs.workers.startup import start_backend

if TYPE_CHECKING:
    from ungrain.jobs.file import Listener
    from ungrain.jobs.workers.context import WorkerContext

# News from a task: "frames" and how many are done, or "warn" or "note" and a line. Raises if the task is unwanted.
Emit: TypeAlias = Callable[[str, Any], None]

MAX_DEATHS = 3  # of workers, before their task counts as the cause
_POLL_SECONDS = 0.5


class WorkerUnusable(UngrainError):
    """A worker cannot do this job, though another might."""


class Task(Protocol):
    """Travels to a worker by pickle. It may be run again if its worker dies."""

    def __call__(self, workshop: WorkerContext, tell: Emit) -> Any: ...


class DeviceSpec(NamedTuple):
    """What a worker opens. None leaves the choice to its environment."""

    accelerators: Sequence[str] | str | None = None
    device: str | None = None


class TaskHandle(NamedTuple):
    outcome: Future[Any]  # the task's result, or the UngrainError that ended it
    cancel: Callable[[], object]


def attempt(task: Task, workshop: WorkerContext, tell: Emit) -> Any:
    """Run a task for another process. A failure is returned, as an error that is sure to survive pickling."""
    from ungrain.runtime import NoDeviceError

    try:
        return task(workshop, tell)
    except (WorkerUnusable, NoDeviceError) as error:
        return WorkerUnusable(f"the worker {workshop.name} cannot take part: {error}")
    except OptionError as error:
        return OptionError(str(error))
    except UngrainError as error:
        return UngrainError(str(error))
    except MemoryError:
        return UngrainError(f"the worker {workshop.name} has not enough memory")
    except Exception as error:
        return UngrainError(f"the worker {workshop.name} failed: {type(error).__name__}: {error}")


class WorkerPool(ABC):
    """Starts nothing until it is first asked for its workers."""

    is_solo = False

    @abstractmethod
    def workers(self) -> list[str]:
        """Those that are there now."""

    @abstractmethod
    def submit(self, worker: str, task: Task, hear: Emit) -> TaskHandle:
        """`hear` may be called from any thread."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class InProcessPool(WorkerPool):
    """The calling thread."""

    is_solo = True

    def __init__(self, workshop: WorkerContext) -> None:
        self.workshop = workshop

    @staticmethod
    def on(seat: DeviceSpec) -> InProcessPool:
        backend = start_backend(*seat)  # before the heavy imports, which it overlaps
        from ungrain.jobs.workers.context import WorkerContext

        return InProcessPool(WorkerContext(backend.result))

    def workers(self) -> list[str]:
        return [self.workshop.name]

    def submit(self, worker: str, task: Task, hear: Emit) -> TaskHandle:
        outcome: Future[Any] = Future()
        outcome.set_result(task(self.workshop, hear))
        return TaskHandle(outcome, outcome.cancel)


T = TypeVar("T", bound=Task)


class TaskSource(ABC, Generic[T]):
    """A supply of tasks. Only `hear` is called from other threads."""

    @abstractmethod
    def is_left(self) -> bool: ...

    @abstractmethod
    def assign(self, worker: str, workers: Sequence[str]) -> T | None:
        """A task for a worker who is free. It may be None only while another task is under way."""

    @abstractmethod
    def hear(self, task: T, kind: str, value: Any) -> None: ...

    @abstractmethod
    def finish(self, task: T, outcome: Any) -> None:
        """The outcome may be an UngrainError. Raising ends all the work."""

    @abstractmethod
    def take_back(self, task: T) -> None: ...


def dispatch(work: TaskSource[T], crew: WorkerPool, listener: Listener) -> None:
    """Give each worker one task at a time until all are done.

    An unfit worker ends the work if it was there from the start. One that joins later is only left out.
    """
    busy: dict[str, tuple[T, TaskHandle]] = {}
    founders: list[str] = []
    left_out: set[str] = set()
    waiting = False
    try:
        while busy or work.is_left():
            workers = [worker for worker in crew.workers() if worker not in left_out]
            founders = founders or workers
            if not workers and not waiting:
                listener.note("waiting for a worker to join the cluster")
            waiting = not workers
            for worker in workers:
                if worker not in busy and work.is_left() and (task := work.assign(worker, workers)):
                    busy[worker] = task, crew.submit(worker, task, partial(work.hear, task))
            if not busy:
                time.sleep(_POLL_SECONDS)
            outcomes = [ticket.outcome for _, ticket in busy.values()]
            concurrent.futures.wait(outcomes, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
            for worker in [worker for worker, (_, ticket) in busy.items() if ticket.outcome.done()]:
                done, ticket = busy.pop(worker)
                outcome = ticket.outcome.result()
                if not isinstance(outcome, WorkerUnusable):
                    work.finish(done, outcome)
                elif worker in founders:
                    raise outcome
                else:
                    listener.warn(f"{outcome}; going on without it")
                    left_out.add(worker)
                    work.take_back(done)
    finally:
        for _, ticket in busy.values():
            ticket.cancel()
