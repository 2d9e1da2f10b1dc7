"""A wgpu queue that gathers commands and submits them late, since a submission costs as much as dozens of them."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import UngrainError
from ungrain.runtime._backend import Event
from ungrain.runtime._backends.wgpu_native import Gpu, Handle, callback, checked, ffi, lib

MAX_TRANSFER = 32 << 20  # longer ones go in pieces
ARGUMENT_BYTES = 256  # for each dispatch; no device needs offsets coarser than this

# Chosen, not fitted. They bound memory and the cost of submitting, and cannot change a result.
_MAX_DISPATCHES = 48  # in a submission
_SUBMISSIONS_AHEAD = 64
_BYTES_AHEAD = 256 << 20  # of each size of upload; beyond that, the caller waits
_UNCLAIMED_DOWNLOADS = 256
_WORTH_A_THREAD = 256 << 10  # bytes of a download
_COPIERS = 3

_mapping: dict[int, _Transfer] = {}
_tickets = count(1)


def _on_mapped(status: int, message: object, ticket: Handle, unused: object) -> None:
    number = int(ffi.cast("uintptr_t", ticket))
    if transfer := _mapping.get(number):  # this may run twice
        transfer.mapped = status == lib.WGPUMapAsyncStatus_Success
        del _mapping[number]


_ON_MAPPED = callback("WGPUBufferMapCallback", _on_mapped)


class _Transfer:
    """A buffer that the host can map, used again and again for copies in one direction."""

    def __init__(self, gpu: Gpu, size: int, *, upward: bool) -> None:
        read, write = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst, lib.WGPUBufferUsage_MapWrite
        self.handle = gpu.buffer(size, write | lib.WGPUBufferUsage_CopySrc if upward else read, mapped=upward)
        self.size = size
        self.mapped: bool | None = upward  # None while that is asked for
        self._gpu = gpu
        self._mode = lib.WGPUMapMode_Write if upward else lib.WGPUMapMode_Read
        self._submission = 0

    def map_after(self, submission: int) -> None:
        self.mapped, self._submission = None, submission
        _mapping[ticket := next(_tickets)] = self
        info = ffi.NULL, lib.WGPUCallbackMode_AllowProcessEvents, _ON_MAPPED, ffi.cast("void *", ticket), ffi.NULL
        lib.wgpuBufferMapAsync(self.handle, self._mode, 0, self.size, ffi.new("WGPUBufferMapCallbackInfo *", info)[0])

    def memory(self) -> Handle:
        """Waits for the mapping."""
        while self.mapped is None:
            self._gpu.poll(self._submission)
            if self.mapped is None:
                time.sleep(0)  # another thread's poll is about to deliver it
        if not self.mapped:
            raise UngrainError("the GPU stopped answering; if it also drives a display, try smaller frames")
        return ffi.cast("char *", lib.wgpuBufferGetMappedRange(self.handle, 0, self.size))


def _size_class(nbytes: int) -> int:
    """Within a quarter of the size, so that little is wasted and buffers still get reused."""
    step = max(1 << max(nbytes.bit_length() - 3, 0), 16 << 10)
    return -(-nbytes // step) * step


class _Download(Event):
    def __init__(self, queue: CommandQueue, transfer: _Transfer, skip: int, data: NDArray[np.uint8]) -> None:
        self._queue = queue
        self._pending: tuple[_Transfer, int, NDArray[np.uint8]] | None = transfer, skip, data
        self._lock = threading.Lock()

    @property
    def has_arrived(self) -> bool:
        pending = self._pending
        return pending is None or pending[0].mapped is not None

    def wait(self) -> None:
        with self._lock:
            if self._pending:
                transfer, skip, data = self._pending
                memory = transfer.memory()
                self._queue.copy_arrivals()
                data[:] = np.frombuffer(ffi.buffer(memory + skip, data.size), np.uint8)
                self._pending = None
                del self._queue._downloads[self]
                lib.wgpuBufferUnmap(transfer.handle)
                self._queue._readable[transfer.size].append(transfer)


class CommandQueue:
    """Its caller holds one lock around every call. Offsets and sizes are multiples of 4 unless said."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._arguments = bytearray(_MAX_DISPATCHES * ARGUMENT_BYTES)
        self._arguments_view = ffi.from_buffer(self._arguments)
        self.uniform = gpu.buffer(len(self._arguments), lib.WGPUBufferUsage_Uniform | lib.WGPUBufferUsage_CopyDst)
        self._offsets = [ffi.new("uint32_t *", at * ARGUMENT_BYTES) for at in range(_MAX_DISPATCHES)]
        self._encoder: Handle = None
        self._pass: Handle = None
        self._dispatches = 0
        self._submissions: deque[int] = deque()
        self._unsent: list[_Transfer] = []
        self._writable: dict[int, deque[_Transfer]] = defaultdict(deque)  # by size, oldest first
        self._readable: dict[int, list[_Transfer]] = defaultdict(list)
        self._downloads: dict[_Download, None] = {}
        self._arriving: deque[_Download] = deque()  # the large ones that no copier has been given yet
        self._arriving_lock = threading.Lock()
        self._copiers = ThreadPoolExecutor(_COPIERS, "ungrain-download")

    def encoder(self) -> Handle:
        """For commands other than dispatches."""
        if self._pass:
            lib.wgpuComputePassEncoderEnd(self._pass)
            lib.wgpuComputePassEncoderRelease(self._pass)
            self._pass = None
        self._encoder = self._encoder or lib.wgpuDeviceCreateCommandEncoder(self._gpu.device, ffi.NULL)
        return self._encoder

    def dispatch(self, pipeline: Handle, bind_group: Handle, arguments: bytes, groups_x: int, groups_y: int) -> None:
        start = self._dispatches * ARGUMENT_BYTES
        self._arguments[start : start + len(arguments)] = arguments
        self._pass = compute = self._pass or lib.wgpuCommandEncoderBeginComputePass(self.encoder(), ffi.NULL)
        lib.wgpuComputePassEncoderSetPipeline(compute, pipeline)
        lib.wgpuComputePassEncoderSetBindGroup(compute, 0, bind_group, 1, self._offsets[self._dispatches])
        lib.wgpuComputePassEncoderDispatchWorkgroups(compute, groups_x, groups_y, 1)
        self._dispatches += 1
        if self._dispatches == _MAX_DISPATCHES:
            self.submit()

    def upload(self, target: Handle, offset: int, data: NDArray[np.uint8]) -> None:
        size = _size_class(data.size)
        pool = self._writable[size]
        if (pool and pool[0].mapped is None) or self._arriving:
            self._gpu.poll()
            self.copy_arrivals()
        reuse = pool and (pool[0].mapped is not None or len(pool) * size >= _BYTES_AHEAD)
        transfer = pool.popleft() if reuse else _Transfer(self._gpu, size, upward=True)
        np.frombuffer(ffi.buffer(transfer.memory(), data.size), np.uint8)[:] = data
        lib.wgpuBufferUnmap(transfer.handle)
        lib.wgpuCommandEncoderCopyBufferToBuffer(self.encoder(), transfer.handle, 0, target, offset, data.size)
        self._unsent.append(transfer)
        if len(self._unsent) >= _MAX_DISPATCHES or sum(each.size for each in self._unsent) >= MAX_TRANSFER:
            self.submit()

    def download(self, source: Handle, offset: int, data: NDArray[np.uint8]) -> Event:
        """From any offset, and of any size."""
        if len(self._downloads) >= _UNCLAIMED_DOWNLOADS:
            for oldest in list(self._downloads)[:1]:
                oldest.wait()
        skip = offset % 4
        nbytes = -(-(skip + data.size) // 4) * 4
        pool = self._readable[size := _size_class(nbytes)]
        transfer = pool.pop() if pool else _Transfer(self._gpu, size, upward=False)
        lib.wgpuCommandEncoderCopyBufferToBuffer(self.encoder(), source, offset - skip, transfer.handle, 0, nbytes)
        self.submit()
        transfer.map_after(self._submissions[-1])
        event = _Download(self, transfer, skip, data)
        self._downloads[event] = None
        if data.size >= _WORTH_A_THREAD:
            self._arriving.append(event)
        return event

    def copy_arrivals(self) -> None:
        """Have other threads copy out the downloads that the device has finished. It needs no lock.

        They never wait for the device: wgpu lets nothing be submitted while a thread does.
        """
        with self._arriving_lock, contextlib.suppress(RuntimeError):  # at exit no thread starts, and `wait` copies
            while self._arriving and self._arriving[0].has_arrived:
                self._copiers.submit(self._arriving.popleft().wait)

    def submit(self) -> None:
        if not self._encoder:
            return
        encoder, self._encoder = self.encoder(), None
        used, self._dispatches = self._dispatches * ARGUMENT_BYTES, 0
        sent, self._unsent = self._unsent, []
        if used:  # this lands between the last submission and the next, so one uniform buffer serves all
            lib.wgpuQueueWriteBuffer(self._gpu.queue, self.uniform, 0, self._arguments_view, used)
        self._submissions.append(self._gpu.submit(encoder))
        for transfer in sent:
            transfer.map_after(self._submissions[-1])
            self._writable[transfer.size].append(transfer)
        if len(self._submissions) > _SUBMISSIONS_AHEAD:
            self._gpu.poll(self._submissions.popleft())
        self.copy_arrivals()
        checked()

    def finish(self) -> Callable[[], None]:
        """Submit, and return a function that waits for everything so far. It needs no lock."""
        self.submit()
        last, downloads = self._submissions[-1] if self._submissions else None, list(self._downloads)

        def wait() -> None:
            self._gpu.poll(last)
            for download in downloads:
                download.wait()

        return wait
