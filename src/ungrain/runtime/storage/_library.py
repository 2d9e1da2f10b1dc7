"""Finds libcufile, and declares its functions and structures."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_int, c_int64, c_long, c_size_t, c_ssize_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from ungrain.runtime.storage._status import CuFileError, checked_count, refusal

NAME = "libcufile.so.0"
OLD_NAMES = tuple(
    f"libcufile.so.{version}" for version in ("1.3.0", "1.2.1", "1.2.0", "1.1.1", "1.1.0", "1.0.2", "1.0.1", "1.0.0")
)
_WHEEL_FOLDERS = ("nvidia/cu13/lib", "nvidia/cufile/lib")


class Status(ctypes.Structure):
    _fields_ = (("code", c_int), ("cuda_code", c_int))


class Descriptor(ctypes.Structure):
    # `fd` shares a union with a pointer, and every machine that has cuFile is little-endian.
    _fields_ = (("kind", c_int), ("fd", c_int64), ("operations", c_void_p))


class Properties(ctypes.Structure):
    _fields_ = (
        ("major", c_uint),
        ("minor", c_uint),
        ("poll_threshold", c_size_t),
        ("max_direct_io", c_size_t),
        ("status_flags", c_uint),
        ("control_flags", c_uint),
        ("feature_flags", c_uint),
        ("max_cache", c_uint),
        ("cache_per_buffer", c_uint),
        ("max_pinned", c_uint),
        ("max_batch", c_uint),
        ("batch_timeout", c_uint),
        ("spare", c_uint * 64),  # in case a later library has more to say
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("mode", c_int),
        ("base", c_void_p),
        ("file_offset", c_int64),
        ("buffer_offset", c_int64),
        ("size", c_size_t),
        ("handle", c_void_p),
        ("is_write", c_int),
        ("cookie", c_size_t),
    )


class Completion(ctypes.Structure):
    _fields_ = (("cookie", c_size_t), ("status", c_int), ("count", c_ssize_t))


class Timespec(ctypes.Structure):
    _fields_ = (("seconds", c_int64), ("nanoseconds", c_long))


_TRANSFER = (c_ssize_t, c_void_p, c_void_p, c_size_t, c_int64, c_int64)
_ON_STREAM = (Status, *[c_void_p] * 7)

# Each is the result's type, then the arguments'.
_REQUIRED: dict[str, tuple[Any, ...]] = {
    "cuFileDriverOpen": (Status,),
    "cuFileDriverClose": (Status,),
    "cuFileDriverGetProperties": (Status, POINTER(Properties)),
    "cuFileDriverSetPollMode": (Status, c_bool, c_size_t),
    "cuFileDriverSetMaxCacheSize": (Status, c_size_t),
    "cuFileDriverSetMaxPinnedMemSize": (Status, c_size_t),
    "cuFileHandleRegister": (Status, POINTER(c_void_p), POINTER(Descriptor)),
    "cuFileHandleDeregister": (None, c_void_p),
    "cuFileBufRegister": (Status, c_void_p, c_size_t, c_int),
    "cuFileBufDeregister": (Status, c_void_p),
    "cuFileRead": _TRANSFER,
    "cuFileWrite": _TRANSFER,
}
BATCH_CALLS: dict[str, tuple[Any, ...]] = {
    "cuFileBatchIOSetUp": (Status, POINTER(c_void_p), c_uint),
    "cuFileBatchIOSubmit": (Status, c_void_p, c_uint, POINTER(Request), c_uint),
    "cuFileBatchIOGetStatus": (Status, c_void_p, c_uint, POINTER(c_uint), POINTER(Completion), POINTER(Timespec)),
    "cuFileBatchIOCancel": (Status, c_void_p),
    "cuFileBatchIODestroy": (None, c_void_p),
}
STREAM_CALLS: dict[str, tuple[Any, ...]] = {
    "cuFileStreamRegister": (Status, c_void_p, c_uint),
    "cuFileStreamDeregister": (Status, c_void_p),
    "cuFileReadAsync": _ON_STREAM,
    "cuFileWriteAsync": _ON_STREAM,
}
# A library that has these may accept the older setters and ignore them.
PARAMETER_CALLS: dict[str, tuple[Any, ...]] = {
    "cuFileSetParameterSizeT": (Status, c_int, c_size_t),
    "cuFileSetParameterBool": (Status, c_int, c_bool),
}


class Library:
    """A loaded libcufile, whose calls raise when they fail."""

    def __init__(self, name: str) -> None:
        self.name = name
        loaded = ctypes.CDLL(name, use_errno=True)
        self._functions: dict[str, Any] = {}
        self.missing: list[str] = []
        for symbol, (result, *arguments) in (_REQUIRED | BATCH_CALLS | STREAM_CALLS | PARAMETER_CALLS).items():
            # The header renames this one, where the library is new enough.
            function: Any = getattr(loaded, f"{symbol}_v2", None) if symbol == "cuFileDriverClose" else None
            function = function or getattr(loaded, symbol, None)
            if function is not None:
                function.restype, function.argtypes = result, arguments
                self._functions[symbol] = function
            elif symbol in _REQUIRED:
                raise OSError(f"{name} lacks {symbol}")
            elif symbol not in PARAMETER_CALLS:
                self.missing.append(symbol)
        self.has_batches = BATCH_CALLS.keys().isdisjoint(self.missing)
        self.has_streams = STREAM_CALLS.keys().isdisjoint(self.missing)
        self.has_parameters = PARAMETER_CALLS.keys() <= self._functions.keys()

    def call(self, symbol: str, *arguments: object) -> None:
        status = self._functions[symbol](*arguments)
        if status is not None and status.code:
            raise refusal(symbol, abs(status.code), status.cuda_code)

    def transfer(self, symbol: str, *arguments: object) -> int:
        ctypes.set_errno(0)
        return checked_count(symbol, self._functions[symbol](*arguments), ctypes.get_errno())


_loading = threading.Lock()


def load_library() -> Library:
    """The library, which is looked for only once."""
    with _loading:
        found = _search()
    if isinstance(found, str):
        raise CuFileError(found)
    return found


def _names() -> Iterator[str]:
    yield NAME
    for entry in sys.path:
        if os.path.isabs(entry):  # never the working folder
            yield from (str(path) for folder in _WHEEL_FOLDERS if os.path.exists(path := Path(entry, folder, NAME)))
    yield from OLD_NAMES


@cache
def _search() -> Library | str:
    """The library, or why there is none."""
    if sys.platform != "linux":
        return "cuFile runs only on Linux"
    chosen = os.environ.get("UNGRAIN_CUFILE")
    faults = []
    for name in [chosen] if chosen else _names():
        try:
            return Library(name)
        except (OSError, ValueError) as error:
            if chosen or not str(error).startswith(f"{name}: cannot open shared object file"):
                faults.append(str(error))
    return (
        f"libcufile cannot be loaded: {faults[0]}"
        if faults
        else "libcufile is not installed; pip install nvidia-cufile"
    )
