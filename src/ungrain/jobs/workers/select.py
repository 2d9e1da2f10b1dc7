"""Where jobs run: in this process, on several devices, or on a cluster. Importing this loads nothing heavy."""

from __future__ import annotations

from ungrain._device_spec import ALL, DeviceSpec, environment_device, is_all
from ungrain._errors import OptionError
from ungrain.jobs.workers.pool import InProcessPool, WorkerPool


def open_pool(spec: DeviceSpec, cluster: str | None) -> WorkerPool:
    """The workers that -A, -d and --cluster ask for."""
    if cluster is not None and not (isinstance(cluster, str) and cluster.strip()):
        raise OptionError(f"cluster must be local or a scheduler's address, such as tcp://head:8786, not {cluster!r}")
    if cluster is not None and cluster.strip().lower() != "local":
        from ungrain.jobs.workers.dask import Cluster  # for start-up time

        if spec.is_several:
            raise OptionError("each worker of a cluster has one device: start a worker for each, and leave out -d")
        return Cluster(cluster.strip(), _checked(spec) if spec.devices or spec.accelerators else None)

    if not spec.devices and (cluster or is_all(environment_device())):
        spec = spec._replace(devices=[environment_device() or ALL])
    if not cluster and not spec.is_several:
        return InProcessPool.on(spec)
    specs = [single for device in spec.devices for single in _expanded(spec._replace(devices=[device]))]
    if cluster:
        from ungrain.jobs.workers.dask import LocalCluster  # for start-up time

        return LocalCluster(specs)
    from ungrain.jobs.workers.processes import Processes  # for start-up time

    return Processes(specs) if specs[1:] else InProcessPool.on(specs[0])


def _checked(spec: DeviceSpec) -> DeviceSpec:
    """A wrong name is refused here, before any worker starts."""
    from ungrain.runtime import Device  # for start-up time
    from ungrain.runtime.internal import named_accelerators

    names = None if spec.accelerators is None else [str(each) for each in named_accelerators(spec.accelerators) or ()]
    return DeviceSpec(names, [str(Device.parse(device)) for device in spec.devices])


def _expanded(spec: DeviceSpec) -> list[DeviceSpec]:
    """One for each worker."""
    if not spec.is_several:
        return [_checked(spec)]
    from ungrain.runtime import list_devices  # for start-up time
    from ungrain.runtime.internal import named_accelerators

    gpus = list_devices(named_accelerators(spec.accelerators)).gpus()
    specs = [DeviceSpec([str(gpu.accelerator)], [str(gpu.selector)]) for gpu in gpus]
    return specs or [_checked(spec._replace(devices=["default"]))]
