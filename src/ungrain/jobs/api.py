"""`denoise_file`, and the choice between a plain run and one in parts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from ungrain._device_spec import DeviceSpec
from ungrain._errors import OptionError
from ungrain._memory import prepare_for_limits
from ungrain.jobs.output import hidden_beside, remove_folder
from ungrain.jobs.report import reported
from ungrain.jobs.result import JobResult
from ungrain.jobs.run import run_job
from ungrain.jobs.spec import Job, Listener
from ungrain.jobs.workers.pool import InProcessPool, WorkerPool
from ungrain.jobs.workers.select import open_pool
from ungrain.video.options import check_switches

_NOT_OF_THE_JOB = ("source", "target", "accelerators", "device", "resume", "cluster", "report", "options")


def denoise_file(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    frames: str | range | slice | tuple[int, int | None] | None = None,
    start: str | float | None = None,
    end: str | float | None = None,
    overwrite: bool = False,
    accelerators: Sequence[str] | str | None = None,
    device: Sequence[str] | str | None = None,
    fields: str = "auto",
    keep_going: bool = False,
    raw: str | None = None,
    rate: str | float | Fraction | None = None,
    decode: str = "auto",
    storage: str = "auto",
    lossless: bool = False,
    codec: str | None = None,
    crf: float | None = None,
    codec_options: Mapping[str, object] | None = None,
    grain_table: str | os.PathLike[str] | None = None,
    grain_table_single: bool = False,
    grain_scale: float = 1.0,
    resume: bool = False,
    cluster: str | None = None,
    report: str | os.PathLike[str] | None = None,
    **options: Any,
) -> JobResult:
    """Denoise a video, a still or a numbered sequence into `target`, whose extension chooses the format.

    The keywords are the command's flags: those above, and the filter's, such as `strength`, `preset` and `depth`.
    `device` may be a list, or "all". With `resume`, a job that was killed goes on where it stopped.
    `frames` is a range, a pair or "A:B", with B excluded. `start` and `end` are seconds, times or timecodes.
    What cannot be kept is named in an `UngrainWarning`.
    A failure raises `UngrainError`, and leaves nothing under the target's name.
    The result has `frames`, `seconds`, `sigma` (the noise found, for each plane), `device` and `warnings`.
    """
    keywords = {name: value for name, value in locals().items() if name not in _NOT_OF_THE_JOB}
    job = Job.from_keywords(source, target, **keywords, **options)
    check_switches(resume=resume)
    prepare_for_limits()
    with open_pool(DeviceSpec.of(accelerators, device), cluster) as pool:
        return reported(report, job, lambda: dispatch_job(job, pool, Listener(), resume=resume))


def dispatch_job(job: Job, pool: WorkerPool, listener: Listener, *, resume: bool) -> JobResult:
    """As one plain run where that will do, and otherwise in parts."""
    if job.is_table_only:
        from ungrain.jobs.table_only import TableRun  # for start-up time

        if resume or not isinstance(pool, InProcessPool):
            raise OptionError("a table alone is made in one piece: give one -d, and no --resume or --cluster")
        return TableRun(job, listener, pool.context).execute()
    saved, scratch = hidden_beside(job.target, "parts"), hidden_beside(job.target, "scratch")
    if not resume and os.path.isdir(saved):
        listener.note(f"an earlier run saved parts of {job.target}, which only --resume would use")
    if isinstance(pool, InProcessPool) and not resume:
        result = run_job(job, pool.context, listener)
    else:
        from ungrain.jobs.segments.run import SplitRun  # for start-up time

        result = SplitRun(job, listener, pool, resume=resume).execute()
    for folder in (saved, scratch):  # what runs that were killed have left
        with contextlib.suppress(OSError):
            remove_folder(folder)
    return result
