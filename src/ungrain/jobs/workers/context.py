"""A worker's device, and the engine that it keeps from one range or file to the next."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ungrain import __version__

if TYPE_CHECKING:
    from ungrain.filters.engine import Engine
    from ungrain.filters.grain.evidence import Floats
    from ungrain.jobs.file import Job
    from ungrain.jobs.grain import GrainEngine
    from ungrain.runtime import Backend
    from ungrain.video.info import VideoInfo


class Provenance(NamedTuple):
    """All that the filter's output depends on, beside the input and the options."""

    accelerator: str
    device: str
    driver: str | None
    version: str

    @staticmethod
    def of(backend: Backend) -> Provenance:
        return Provenance(str(backend.accelerator), backend.name, backend.capabilities.driver_version, __version__)

    def __str__(self) -> str:
        driver = f", driver {self.driver}" if self.driver else ""
        return f"{self.device} ({self.accelerator}{driver}, ungrain {self.version})"


class WorkerContext:
    """For one thread at a time. `backend` is called as late as possible."""

    def __init__(self, backend: Callable[[], Backend], name: str | None = None) -> None:
        self.backend = backend
        self.name = name or socket.gethostname()
        self._engine: Engine | None = None
        self._watching: GrainEngine | None = None
        self._key: object = None

    def engine(self, job: Job, info: VideoInfo, frames: int | None) -> Engine:
        key = info.layout, job.options, job.grain_table and info
        if self._engine is None or key != self._key:
            self._engine = self._watching = None  # its memory may be needed for the next
            if job.grain_table:
                from ungrain.jobs.grain import GrainEngine

                self._engine = self._watching = GrainEngine(self.backend(), info, job, frames)
            else:
                from ungrain.filters.engine import Engine

                self._engine = Engine(self.backend(), info.layout, job.options, frames=frames)
            self._key = key
        return self._engine

    def take_evidence(self) -> list[Floats]:
        """For a grain table, of the frames that the engine has yielded since the last call. Empty with no table."""
        return [self._watching.take_evidence()] if self._watching else []
