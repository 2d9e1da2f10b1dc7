"""What is known about a device before it is opened."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ungrain._errors import UngrainError
from ungrain.runtime._selectors import NUMBERED_KINDS, Accelerator, Device

# Transposing through shared memory takes 416 bytes a unit, and a group has 32 units at most.
_SHARED_MEMORY_WANTED = 16 << 10


class Unavailable(UngrainError):
    """A library, driver or device is not there. Unlike a fault, that lasts until the machine changes."""


@dataclass(frozen=True, kw_only=True)
class Hints:
    """How kernels are printed and launched on a device. Hints change speed, and never what a kernel means."""

    shared_memory: bool  # lanes may trade values through shared (threadgroup, workgroup) memory
    subgroup_operations: bool  # lanes may trade values by subgroup (warp, wave) shuffles
    packed_dot_product: bool  # blocks of bytes are compared with dot products
    async_execution: bool  # staging buffers are copied while kernels run


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a device reports through one accelerator. None means that it cannot be asked. Sizes are in bytes."""

    tensor_cores: bool | None = None
    ray_tracing: bool | None = None
    mesh_shaders: bool | None = None
    variable_rate_shading: bool | None = None
    async_compute: bool | None = None
    async_transfer: bool | None = None  # whether we can have copies run beside kernels
    peer_to_peer: bool | None = None
    max_workgroup_size: tuple[int, ...] | None = None
    max_workgroup_invocations: int | None = None
    subgroup_size: int | None = None  # None also where it varies from kernel to kernel
    subgroup_shuffles: bool | None = None  # among eight neighbours or more
    packed_dot_product: bool | None = None
    shared_memory: int | None = None
    total_memory: int | None = None
    f16: bool | None = None
    driver_version: str | None = None

    @property
    def hints(self) -> Hints:
        return Hints(
            shared_memory=(self.shared_memory or 0) >= _SHARED_MEMORY_WANTED,
            subgroup_operations=bool(self.subgroup_shuffles),
            packed_dot_product=bool(self.packed_dot_product),
            async_execution=bool(self.async_transfer),
        )

    def _fitting(self, group_sizes: Iterable[int]) -> tuple[int, ...]:
        """Those of the group sizes whose workgroups the device can run."""
        most = min(self.max_workgroup_invocations or 64, (self.max_workgroup_size or (64,))[0])
        return tuple(size for size in group_sizes if size * 8 <= most)


@dataclass(frozen=True)
class DeviceInfo:
    """A device as one accelerator offers it. `open_backend(info.accelerator, info.selector)` opens it."""

    accelerator: Accelerator
    selector: Device
    name: str
    capabilities: Capabilities
    pci_address: str | None = None
    _ordinal: int = field(default=0, repr=False)  # its place in the driver's own list

    @property
    def hints(self) -> Hints:
        return self.capabilities.hints


def numbered(kinds: Iterable[str]) -> list[Device]:
    """Selectors for a driver's devices, from their kinds in its order."""
    seen: Counter[str] = Counter()
    selectors = []
    for kind in kinds:
        selectors.append(Device(kind, seen[kind] if kind in NUMBERED_KINDS else 0))
        seen[kind] += 1
    return selectors


def choose(devices: Sequence[DeviceInfo], device: Device) -> DeviceInfo:
    """The one of an accelerator's devices that the selector means."""
    wanted = [Device(kind) for kind in (*NUMBERED_KINDS, "cpu")] if device.kind == "default" else [device]
    for selector in wanted:
        for info in devices:
            is_software_driver = info.selector.kind == "cpu" and info.accelerator is not Accelerator.CPU
            if info.selector == selector and not (is_software_driver and device.kind == "default"):
                return info
    if device.kind == "default":
        only = f"only a software driver ({devices[0].name})" if devices else "no GPU"
        raise Unavailable(f"it finds {only}; install your GPU's own driver")
    found = ", ".join(f"{info.selector} ({info.name})" for info in devices)
    raise Unavailable(
        f"it has no device {device}; " + (f"choose from {found}" if found else "install your GPU's driver")
    )
