"""The cuFile driver: opened once, told of files, buffers and streams, and closed before the process exits."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import shutil
import tempfile
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ungrain._errors import UngrainWarning
from ungrain.runtime._backend import Backend, Buffer
from ungrain.runtime._cache import cache_folder
from ungrain.runtime._probing.open import open_backend
from ungrain.runtime.storage._library import Descriptor, Library, Properties, load_library
from ungrain.runtime.storage._memory import as_cuda, resolve
from ungrain.runtime.storage._status import CuFileError

_FILE_DESCRIPTOR = 1
_KIB = 1024  # cuFile's unit for every size
_USE_POLL_MODE, _CACHE_SIZE, _PINNED_SIZE, _POLL_THRESHOLD = 0, 6, 8, 10  # cufile.h's numbers for its parameters
_LARGEST_LOG = 1 << 20


@dataclass(frozen=True)
class DriverProperties:
    """Sizes are in bytes."""

    nvidia_fs_version: tuple[int, int]
    poll_mode: bool
    poll_threshold: int
    allows_host_path: bool  # cuFile calls this compatibility mode
    max_direct_io_size: int
    max_cache_size: int
    max_pinned_memory: int
    max_batch_size: int  # requests
    status_flags: int  # the kinds of storage that it reaches directly, as CUfileDriverStatusFlags bits


class CuFileDriver:
    """This process's cuFile driver, from `cufile_driver()`. Threads may share it.

    `DeviceFile` opens it when first needed. Use the setters before that: recent libraries ignore them afterwards.
    """

    def __init__(self, library: Library) -> None:
        self._library = library
        self._lock = threading.RLock()
        self._opened_by: int | None = None  # the process
        self._handles: dict[object, int] = {}
        self._buffers: dict[int, int] = {}  # address: length
        self._streams: set[int] = set()
        self._backend: Any = None

    @property
    def is_open(self) -> bool:
        return self._opened_by == os.getpid()

    def open(self, backend: Backend | None = None) -> None:
        """Open the driver unless it is open. `backend` is a CUDA backend, by default the first."""
        with self._lock:
            if self.is_open:
                return
            if self._opened_by is not None:
                raise CuFileError("cuFile cannot be used in a process forked from one that opened it")
            # The context comes first. With no NVIDIA driver at all, cuFileDriverOpen never returns.
            self._backend = as_cuda(backend or open_backend("cuda"))
            with self._backend._current:
                self._library.call("cuFileDriverOpen")
            self._opened_by = os.getpid()
            atexit.register(self.close)

    def close(self) -> None:
        """Release all that is registered and close the driver, as happens at exit. A failure is a warning."""
        with self._lock:
            if not self.is_open:
                return
            atexit.unregister(self.close)
            calls: list[tuple[Any, ...]] = [("cuFileStreamDeregister", stream) for stream in self._streams]
            calls += [("cuFileBufDeregister", address) for address in self._buffers]
            calls += [("cuFileHandleDeregister", handle) for handle in self._handles.values()]
            self._streams, self._buffers, self._handles, self._opened_by = set(), {}, {}, None
            for call in [*calls, ("cuFileDriverClose",)]:
                try:
                    with self._backend._current:
                        self._library.call(*call)
                except Exception as error:  # the device may be lost, too
                    warnings.warn(f"cuFile did not close cleanly: {error}", UngrainWarning, stacklevel=2)

    def properties(self) -> DriverProperties:
        """The driver's settings and what it found. This opens it."""
        self.open()
        found = Properties()
        self._library.call("cuFileDriverGetProperties", found)
        return DriverProperties(
            nvidia_fs_version=(found.major, found.minor),
            poll_mode=bool(found.control_flags & 1),
            poll_threshold=found.poll_threshold * _KIB,
            allows_host_path=bool(found.control_flags & 2),
            max_direct_io_size=found.max_direct_io * _KIB,
            max_cache_size=found.max_cache * _KIB,
            max_pinned_memory=found.max_pinned * _KIB,
            max_batch_size=found.max_batch,
            status_flags=found.status_flags,
        )

    def set_poll_mode(self, poll: bool, threshold: int = 4 * _KIB) -> None:
        """Poll for the end of transfers of up to `threshold` bytes, and do not sleep."""
        if self._takes_parameters:
            self._set("cuFileSetParameterSizeT", _POLL_THRESHOLD, _in_kib(threshold))
            self._set("cuFileSetParameterBool", _USE_POLL_MODE, poll)
        else:
            self._set("cuFileDriverSetPollMode", poll, _in_kib(threshold))

    def set_max_cache_size(self, nbytes: int) -> None:
        """Limit the memory on each device that cuFile passes unregistered buffers through."""
        self._set_size("cuFileDriverSetMaxCacheSize", _CACHE_SIZE, nbytes)

    def set_max_pinned_memory(self, nbytes: int) -> None:
        """Limit the memory on each device that can be registered."""
        self._set_size("cuFileDriverSetMaxPinnedMemSize", _PINNED_SIZE, nbytes)

    @contextlib.contextmanager
    def registered(self, buffer: object) -> Iterator[None]:
        """Inside, direct transfers with this CUDA buffer or its parts skip cuFile's cache. It pays if they are many."""
        memory = resolve(buffer, writable=False)
        if not isinstance(memory, Buffer):
            raise CuFileError("only memory on a CUDA device can be registered")
        backend = as_cuda(memory.backend)
        address = backend.address(memory)
        with self._lock, backend._current:
            self.open(backend)
            self._library.call("cuFileBufRegister", address, memory.nbytes, 0)
            self._buffers[address] = memory.nbytes
        try:
            yield
        finally:
            with self._lock, backend._current:
                if self._buffers.pop(address, None) is not None:
                    self._library.call("cuFileBufDeregister", address)

    def _set(self, call: str, *values: int) -> None:
        with self._lock, as_cuda(self._backend or open_backend("cuda"))._current:  # it checks sizes against the GPU
            self._library.call(call, *values)

    @property
    def _takes_parameters(self) -> bool:
        return self._library.has_parameters and not self.is_open

    def _set_size(self, older_call: str, parameter: int, nbytes: int) -> None:
        if self._takes_parameters:
            self._set("cuFileSetParameterSizeT", parameter, _in_kib(nbytes))
        else:
            self._set(older_call, _in_kib(nbytes))

    def _locate(self, address: int, nbytes: int) -> tuple[int, int]:
        """A base and an offset: cuFile knows a registered buffer only by the address that it was registered with."""
        for base, length in self._buffers.copy().items():
            if base <= address and address + nbytes <= base + length:
                return base, address - base
        return address, 0

    def _register_file(self, owner: object, fd: int) -> None:
        handle = ctypes.c_void_p()
        with self._lock:
            self._library.call("cuFileHandleRegister", handle, Descriptor(_FILE_DESCRIPTOR, fd))
            self._handles[owner] = handle.value or 0

    def _handle_of(self, owner: object) -> int:
        if not self.is_open or owner not in self._handles:
            raise CuFileError("the cuFile driver was closed after this file was opened")
        return self._handles[owner]

    def _deregister_file(self, owner: object) -> None:
        with self._lock:
            if self.is_open and owner in self._handles:
                self._library.call("cuFileHandleDeregister", self._handles.pop(owner))

    def _register_stream(self, stream: int) -> None:
        with self._lock:
            if stream not in self._streams:
                self._library.call("cuFileStreamRegister", stream, 0)
                self._streams.add(stream)


def _in_kib(nbytes: int) -> int:
    if nbytes < 0 or nbytes % (4 * _KIB):
        raise ValueError(f"cuFile takes sizes in whole blocks of 4096 bytes, not {nbytes}")
    return nbytes // _KIB


_creating = threading.Lock()


def cufile_driver() -> CuFileDriver:
    """The driver, not yet open. Raises `CuFileError` if the library cannot be loaded."""
    with _creating:
        return _create()


@cache
def _create() -> CuFileDriver:
    library = load_library()
    if not os.environ.get("CUFILE_LOGFILE_PATH"):  # or it logs into the working folder
        os.environ["CUFILE_LOGFILE_PATH"] = str(_log_path())
    return CuFileDriver(library)


def _log_path() -> Path:
    if folder := cache_folder():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with open(folder / "cufile.log", "ab") as log:
                if log.tell() > _LARGEST_LOG:
                    log.truncate(0)
            return folder.absolute() / "cufile.log"
    temporary = tempfile.mkdtemp(prefix="ungrain-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary, "cufile.log")
