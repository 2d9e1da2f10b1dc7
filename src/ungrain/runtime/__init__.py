"""Devices, buffers and compiled kernels, with no knowledge of video."""

from ungrain.runtime._backend import Backend, Buffer, DeviceMemoryError, Event, Program
from ungrain.runtime._devices import Capabilities, DeviceInfo, Hints
from ungrain.runtime._probing.open import (
    NoDeviceError,
    Survey,
    list_devices,
    open_backend,
    query_capabilities,
    sniff_best_accelerator,
)
from ungrain.runtime._selectors import Accelerator, Device, default_accelerators

__all__ = [
    "Accelerator",
    "Backend",
    "Buffer",
    "Capabilities",
    "Device",
    "DeviceInfo",
    "DeviceMemoryError",
    "Event",
    "Hints",
    "NoDeviceError",
    "Program",
    "Survey",
    "default_accelerators",
    "list_devices",
    "open_backend",
    "query_capabilities",
    "sniff_best_accelerator",
]
