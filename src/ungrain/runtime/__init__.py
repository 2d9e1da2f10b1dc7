"""Devices, buffers and compiled kernels, with no knowledge of video."""

from ungrain.runtime._backend import Backend, Buffer, DeviceMemoryError, Event, Program
from ungrain.runtime._open import open_backend
from ungrain.runtime._selectors import Accelerator, Device, default_accelerators

__all__ = [
    "Accelerator",
    "Backend",
    "Buffer",
    "Device",
    "DeviceMemoryError",
    "Event",
    "Program",
    "default_accelerators",
    "open_backend",
]
