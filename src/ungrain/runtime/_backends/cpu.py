"""The CPU backend: kernels compiled by LLVM, run on every core that the process may use."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import os
import platform
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from ungrain._host import python_interpreter, usable_cores
from ungrain._memory import has_memory_limit
from ungrain.lanes import LANES, Trace
from ungrain.lanes.internal import Kind, print_llvm
from ungrain.runtime._backend import Argument, Backend, Buffer, Event, Finished, Program
from ungrain.runtime._backends import llvm_compiler
from ungrain.runtime._backends.thread_pool import COPY_CHUNK, SpinPool, pool_source
from ungrain.runtime._cache import compiled, printed
from ungrain.runtime._devices import Capabilities, DeviceInfo
from ungrain.runtime._selectors import Accelerator, Device

_ENTRY_POINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_FIELDS = {None: "Q", Kind.INT: "i4x", Kind.FLOAT: "f4x"}
_CHUNKS_PER_THREAD = 8  # enough to even out cores of different speeds
_WORTH_SHARING = 200e-6  # seconds of work; chosen to be well above the cost of waking the pool
_HUGE_PAGE = 2 << 20
# Starting a compiler takes about as long as compiling this many characters of IR, so it pays only with cores to spare.
_WORTH_A_PROCESS, _CORES_TO_SPARE = 50_000, 4

_llvm_lock = threading.Lock()  # LLVM's target machine is not safe to share


def _processor_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


class _Allocation(NamedTuple):
    data: NDArray[np.uint8]
    address: int


class _CpuProgram(Program):
    backend: CpuBackend

    def __init__(self, backend: CpuBackend, trace: Trace, source: str, engine: Any, group_size: int) -> None:
        super().__init__(backend, trace, source)
        self._engine = engine  # owns the machine code
        self._address = engine.get_function_address(f"{trace.name}_run")
        self._entry = _ENTRY_POINT(self._address)
        self._seconds_per_unit = math.inf  # in the last launch
        self._job = struct.Struct("=4i" + "".join(_FIELDS[parameter.kind] for parameter in trace.parameters))
        self._group_size = group_size

    def _launch(self, units: int, arguments: Sequence[Argument]) -> None:
        threads = min(self.backend.threads, units) if units * self._seconds_per_unit > _WORTH_SHARING else 1
        chunk = min(self._group_size, -(-units // (threads * _CHUNKS_PER_THREAD)))
        values = list[Any](arguments)
        for at in self._memory:
            values[at] = values[at]._allocation.address + values[at]._offset
        job = ctypes.create_string_buffer(self._job.pack(0, units, chunk, threads, *values))
        started = time.perf_counter()
        if threads > 1:
            self.backend._pool.run(self._address, job)
        else:
            self._entry(job, self.backend._pool.locks)
        self._seconds_per_unit = (time.perf_counter() - started) * threads / units


class CpuBackend(Backend):
    group_sizes = (256, 64, 1024)

    def __init__(self, threads: int | None = None) -> None:
        super().__init__(find_devices(Accelerator.CPU)[0])
        self.threads = threads or usable_cores()
        self._model = llvm.get_host_cpu_name()
        self._features = llvm.get_host_cpu_features()
        self.features = frozenset(name for name, present in self._features.items() if present)
        self.fingerprint = f"{self._model} {self._features.flatten()} LLVM {llvm.llvm_version_info} small"
        self._pool = SpinPool(self.threads, self._load(pool_source(x86="sse2" in self._features)).get_function_address)

    def compile_source(self, signature: Trace, source: str) -> Program:
        """For LLVM IR with an entry point like that of `print_llvm`. The trace has only a name and parameters."""
        return _CpuProgram(self, signature, source, self._load(source), self.group_sizes[0])

    def zero(self, buffer: Buffer) -> None:
        self._bytes(buffer)[:] = 0

    def synchronize(self) -> None:
        """Every call has done its work by the time it returns."""

    def time(self, work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    @staticmethod
    def _bytes(buffer: Buffer) -> NDArray[np.uint8]:
        data: NDArray[np.uint8] = buffer._allocation.data
        return data[buffer._offset : buffer._offset + buffer.nbytes]

    def _allocate(self, nbytes: int, staging: bool) -> _Allocation:
        # NumPy asks for huge pages, which matter: the filters touch rows of many frames at once.
        alignment = _HUGE_PAGE if nbytes > 2 * _HUGE_PAGE else mmap.PAGESIZE
        spare = np.zeros(nbytes + alignment, np.uint8)
        data = spare[-spare.ctypes.data % alignment :]
        return _Allocation(data, data.ctypes.data)

    def _upload(self, buffer: Buffer, data: NDArray[np.uint8]) -> Event:
        return self._move(self._bytes(buffer)[: data.size], data)

    def _download(self, buffer: Buffer, data: NDArray[np.uint8]) -> Event:
        return self._move(data, self._bytes(buffer)[: data.size])

    def _move(self, target: NDArray[np.uint8], source: NDArray[np.uint8]) -> Event:
        if self.threads > 2 and target.size > 3 * COPY_CHUNK and not np.may_share_memory(target, source):
            self._pool.copy(target.ctypes.data, source.ctypes.data, target.size)
        else:
            target[:] = source
        return Finished()

    def _copy(self, target: Buffer, source: Buffer) -> None:
        self._upload(target, self._bytes(source))

    def _build(self, source: str) -> bytes:
        processor = self._model, self._features.flatten()
        is_faster = self.threads >= _CORES_TO_SPARE and len(source) > _WORTH_A_PROCESS
        # LLVM aborts a process that runs out of memory, and a child has the whole of a `ulimit` to itself.
        if (is_faster or has_memory_limit()) and (python := python_interpreter()):
            command = [python, "-P", llvm_compiler.__file__, str(Path(llvm.__file__).parents[2]), *processor]
            flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
            with contextlib.suppress(OSError, subprocess.CalledProcessError):  # a real fault comes again below
                done = subprocess.run(
                    command, input=source.encode(), capture_output=True, check=True, creationflags=flags
                )
                return done.stdout
        with _llvm_lock:
            return llvm_compiler.object_code(source, llvm_compiler.target_machine(*processor))

    def _load(self, source: str) -> Any:
        """An engine that owns the machine code."""
        code = compiled(source, self.fingerprint, lambda: self._build(source))
        with _llvm_lock:
            machine = llvm_compiler.target_machine(self._model, self._features.flatten())
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
        return engine

    def _compile(self, trace: Trace, group_size: int) -> Program:
        source = printed(print_llvm, trace, self.features)
        return _CpuProgram(self, trace, source, self._load(source), group_size)


def find_devices(accelerator: Accelerator) -> list[DeviceInfo]:
    memory = None
    with contextlib.suppress(AttributeError, OSError, ValueError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    capabilities = Capabilities(
        async_compute=False,
        async_transfer=False,
        peer_to_peer=False,
        subgroup_size=LANES,
        subgroup_shuffles=True,
        total_memory=memory,
        driver_version="LLVM " + ".".join(map(str, llvm.llvm_version_info)),
    )
    return [DeviceInfo(accelerator, Device("cpu"), _processor_name(), capabilities)]


def open_device(info: DeviceInfo) -> CpuBackend:
    return CpuBackend()
