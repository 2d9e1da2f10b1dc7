"""Chooses a device and opens it."""

from __future__ import annotations

from functools import cache
from importlib import import_module

from ungrain._errors import UngrainError
from ungrain.runtime._backend import Backend
from ungrain.runtime._selectors import Accelerator, Accelerators, Device, named_accelerators, named_device


@cache
def _cpu() -> Backend:
    backend: Backend = import_module("ungrain.runtime._cpu").CpuBackend()
    return backend


def open_backend(accelerators: Accelerators = None, device: str | Device | None = None) -> Backend:
    """Open the first of the accelerators that works on the device."""
    named = named_accelerators(accelerators)
    if (named and Accelerator.CPU not in named) or named_device(device).kind not in ("default", "cpu"):
        raise UngrainError("only the CPU is available")
    return _cpu()
