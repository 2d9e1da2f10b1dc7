"""Opens a device in this process and proves that it computes. Drivers can open, sync, and still run nothing."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from ungrain import lanes
from ungrain._errors import UngrainError
from ungrain.lanes import Memory
from ungrain.runtime._backend import Backend, DeviceMemoryError
from ungrain.runtime._backends.driver import DriverError
from ungrain.runtime._devices import DeviceInfo, Unavailable
from ungrain.runtime._selectors import Accelerator

_MODULES = {Accelerator.CUDA: "cuda", Accelerator.ROCM: "rocm", Accelerator.CPU: "cpu"}
_UNITS = 37  # more than a group, and not a whole number of them


@lanes.kernel
def _test_kernel(numbers: Memory, reversed_rows: Memory, total: Memory) -> None:
    start = lanes.unit() * lanes.LANES
    row = numbers.row(start)
    reversed_rows.store_row(start, lanes.permute(row, range(lanes.LANES)[::-1]) * 3)
    total.view("int32").add(0, lanes.sum_across(row).round())


def _module(accelerator: Accelerator) -> Any:
    try:
        return import_module(f"ungrain.runtime._backends.{_MODULES.get(accelerator, 'wgpu')}")
    except ImportError as error:
        raise Unavailable(
            f"a package that it needs is missing or broken ({error}); reinstall ungrain with pip"
        ) from None


def find_devices(accelerator: Accelerator) -> list[DeviceInfo]:
    """List an accelerator's devices without opening any."""
    devices: list[DeviceInfo] = _module(accelerator).find_devices(accelerator)
    return devices


def open_and_test(info: DeviceInfo) -> Backend:
    backend: Backend = _module(info.accelerator).open_device(info)
    numbers = np.arange(_UNITS * lanes.LANES, dtype=np.float32)
    rows, total = backend.buffer(numbers.nbytes), backend.buffer(4)
    backend.compile(_test_kernel)(_UNITS, backend.to_device(numbers), rows, total)
    shuffled = np.array_equal(backend.to_host(rows, np.float32), 3 * numbers.reshape(_UNITS, -1)[:, ::-1].ravel())
    if not shuffled or backend.to_host(total, np.int32)[0] != numbers.sum():
        raise UngrainError(f"{info.name} gave wrong answers in a test of shuffles and atomic adds; update its driver")
    return backend


def is_busy(error: Exception) -> bool:
    """Whether the device may be sound, and only full or taken."""
    return isinstance(error, DeviceMemoryError) or (isinstance(error, DriverError) and error.is_busy)


def reason_for(error: Exception) -> str:
    if is_busy(error):
        return f"{error}; close other programs that use the device"
    if isinstance(error, UngrainError):
        return str(error)
    return " ".join(f"it failed with {type(error).__name__}: {error}; update the driver".split())
