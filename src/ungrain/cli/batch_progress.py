"""What the user sees of a batch: a line for each file, one progress bar, and the summary."""

from __future__ import annotations

import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ungrain._errors import UngrainError
from ungrain.cli.messages import say
from ungrain.cli.progress import closing_line
from ungrain.jobs.batch.run import BatchListener, FileOutcome
from ungrain.jobs.report import describe
from ungrain.jobs.spec import Job

if TYPE_CHECKING:
    from rich.progress import Progress


class BatchDisplay(BatchListener):
    def __init__(self, files: int, *, quiet: bool, for_report: bool) -> None:
        self._files, self._quiet = files, quiet
        self._for_report = for_report
        self._finished = self._skipped = 0
        self._shares: dict[Path, float] = {}  # of the files under way
        self._lock = threading.Lock()
        self._bar: Progress | None = None
        self.failures: list[Job] = []
        self.described: dict[Path, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        if not self._quiet and sys.stderr.isatty():
            from rich.console import Console  # for start-up time
            from rich.progress import BarColumn, Progress, TimeElapsedColumn

            columns = (BarColumn(), "{task.completed:.1f}/{task.total} files", TimeElapsedColumn())
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._task = self._bar.add_task("", total=self._files)
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def warn(self, message: str) -> None:
        say(f"warning: {message}")

    def note(self, message: str) -> None:
        if not self._quiet:
            say(message)

    def progress(self, job: Job, share: float) -> None:
        with self._lock:
            self._shares[job.target] = share
            self._show()

    def finished(self, job: Job, outcome: FileOutcome) -> None:
        with self._lock:
            self._shares.pop(job.target, None)
            self._finished += 1
            self._skipped += outcome is None
            self._show()
        if self._for_report:
            self.described[job.target] = describe(job, outcome)
        if isinstance(outcome, UngrainError):
            self.failures.append(job)
            say(f"{job.source} failed: {outcome}")
        elif outcome:
            self.note(f"{job.target}: {closing_line(outcome)}")

    def summarise(self) -> None:
        done = self._finished - self._skipped - len(self.failures)
        summary = f"{done} done, {self._skipped} skipped as already done, {len(self.failures)} failed"
        if self.failures:
            say(summary + ":" + "".join(f"\n  {job.source}" for job in self.failures))
        else:
            self.note(summary)

    def _show(self) -> None:
        if self._bar is not None:
            self._bar.update(self._task, completed=self._finished + sum(self._shares.values()))
