"""Where jobs run: in this process, on several devices, or on a cluster. Importing this loads nothing heavy."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ungrain._errors import OptionError
from ungrain.jobs.workers.pool import DeviceSpec, InProcessPool, WorkerPool

if TYPE_CHECKING:
    from ungrain.jobs.file import Job, Listener, Result


def open_pool(
    accelerators: Sequence[str] | str | None, device: Sequence[str] | str | None, cluster: str | None
) -> WorkerPool:
    """The workers that -A, -d and --cluster ask for."""
    named = [str(each) for each in (device if isinstance(device, list | tuple) else [device]) if each is not None]
    if cluster is not None and not (isinstance(cluster, str) and cluster.strip()):
        raise OptionError(f"cluster must be local or a scheduler's address, such as tcp://head:8786, not {cluster!r}")
    if cluster is not None and cluster.strip().lower() != "local":
        from ungrain.jobs.workers.dask import Cluster

        if named[1:] or any(map(_is_all, named)):
            raise OptionError("each worker of a cluster has one device: start a worker for each, and leave out -d")
        return Cluster(cluster.strip(), _checked(accelerators, *named) if named or accelerators else None)

    from_environment = os.environ.get("UNGRAIN_DEVICE", "").strip()
    if not named and (_is_all(from_environment) or (cluster and not from_environment)):
        named = ["all"]
    if not cluster and not named[1:] and not any(map(_is_all, named)):
        return InProcessPool.on(DeviceSpec(accelerators, *named))
    seats = [seat for name in named or [from_environment] for seat in _seats(accelerators, name)]
    if cluster:
        from ungrain.jobs.workers.dask import LocalCluster

        return LocalCluster(seats)
    from ungrain.jobs.workers.processes import Processes

    return Processes(seats) if seats[1:] else InProcessPool.on(seats[0])


def _is_all(device: str) -> bool:
    return device.strip().lower() == "all"


def _checked(accelerators: Sequence[str] | str | None, device: str | None = None) -> DeviceSpec:
    """A wrong name is refused here, before any worker starts."""
    from ungrain.runtime import Device
    from ungrain.runtime.internal import named_accelerators

    names = None if accelerators is None else [str(each) for each in named_accelerators(accelerators) or ()]
    return DeviceSpec(names, device if device is None else str(Device.parse(device)))


def _seats(accelerators: Sequence[str] | str | None, device: str) -> list[DeviceSpec]:
    if not _is_all(device):
        return [_checked(accelerators, device)]
    from ungrain.runtime import list_devices
    from ungrain.runtime.internal import named_accelerators

    gpus = list_devices(named_accelerators(accelerators)).gpus()
    return [DeviceSpec([str(gpu.accelerator)], str(gpu.selector)) for gpu in gpus] or [
        _checked(accelerators, "default")
    ]


def dispatch_job(job: Job, crew: WorkerPool, listener: Listener, *, resume: bool) -> Result:
    """As one plain run where that will do, and otherwise in parts."""
    from ungrain.jobs.file import run_job
    from ungrain.jobs.output import hidden_beside, remove_folder

    saved, scratch = hidden_beside(job.target, "parts"), hidden_beside(job.target, "scratch")
    if not resume and os.path.isdir(saved):
        listener.note(f"an earlier run saved parts of {job.target}, which only --resume would use")
    if isinstance(crew, InProcessPool) and not resume:
        result = run_job(job, crew.workshop, listener)
    else:
        from ungrain.jobs.segments.run import SplitRun

        result = SplitRun(job, listener, crew, resume=resume).execute()
    for folder in (saved, scratch):  # what runs that were killed have left
        with contextlib.suppress(OSError):
            remove_folder(folder)
    return result
