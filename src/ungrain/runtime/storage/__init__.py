"""Files read and written straight from device memory, with cuFile (GPUDirect Storage) where the machine has it."""

from ungrain.runtime.storage._availability import (
    is_batch_and_stream_available,
    is_cufile_available,
    is_cufile_library_available,
    why_unavailable,
)
from ungrain.runtime.storage._driver import CuFileDriver, DriverProperties, cufile_driver
from ungrain.runtime.storage._file import DeviceFile, Route
from ungrain.runtime.storage._status import CuFileError

__all__ = [
    "CuFileDriver",
    "CuFileError",
    "DeviceFile",
    "DriverProperties",
    "Route",
    "cufile_driver",
    "is_batch_and_stream_available",
    "is_cufile_available",
    "is_cufile_library_available",
    "why_unavailable",
]
