"""Finds the backend for another library's CUDA array."""

from __future__ import annotations

from typing import Any

from ungrain.runtime._backends.cuda import CudaBackend, load_driver
from ungrain.runtime._probing.open import open_backend
from ungrain.runtime._selectors import Accelerator


def cuda_backend_of(array: Any) -> CudaBackend:
    """The backend of the device that holds an array with a `__cuda_array_interface__`."""
    driver, pointer = load_driver(), array.__cuda_array_interface__["data"][0]
    backend = open_backend(Accelerator.CUDA, driver.selectors()[driver.ordinal_of(pointer) if pointer else 0])
    assert isinstance(backend, CudaBackend)
    return backend
