"""A wgpu queue that gathers commands and submits them late, since a submission costs as much as dozens of them."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import NDArray

from ungrain.runtime._backend import DeviceLostError, Event
from ungrain.runtime._backends import pacing
from ungrain.runtime._backends.wgpu_native import Gpu, Handle, address_of, callback, checked, ffi, lib
from ungrain.runtime._backends.wgpu_thread import DeviceThread

MAX_TRANSFER = 32 << 20  # longer ones go in pieces
ARGUMENT_BYTES = 256  # for each dispatch; no device needs offsets coarser than this

# Chosen, not fitted. They bound memory and the cost of submitting, and cannot change a result.
_MAX_DISPATCHES = 48  # in a submission
_SUBMISSIONS_AHEAD = 64  # of the device
_JOBS_AHEAD = 8  # of the device's thread
_BYTES_AHEAD = 256 << 20  # of each size of upload; beyond that, the caller waits
_UNCLAIMED_DOWNLOADS = 256
_WORTH_A_THREAD = 256 << 10  # bytes of a download
_COPIERS = 3
_BYTES_PER_SECOND = 5e9  # what copies and clears are assumed to reach: below any GPU's memory

# When macOS kills a submission, or Windows removes a DX12 device, wgpu may go on as if the work had run. So every
# compute pass ends by counting itself on the device, and every download brings that count along.
_COUNT_PASS = """
@group(0) @binding(1) var<storage, read_write> passes: u32;
@compute @workgroup_size(1) fn main() { passes += 1u; }
"""
_COUNT_BYTES = 4

_mapping: dict[int, _Transfer] = {}
_tickets = count(1)


def _on_mapped(status: int, message: object, ticket: Handle, unused: object) -> None:
    transfer = _mapping.pop(address_of(ticket))
    transfer.queue._mapped.append((transfer, status == lib.WGPUMapAsyncStatus_Success))


_ON_MAPPED = callback("WGPUBufferMapCallback", _on_mapped)


class _Transfer:
    """A buffer that the host can map, used again and again for copies in one direction."""

    def __init__(self, queue: CommandQueue, size: int, *, upward: bool) -> None:
        read, write = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst, lib.WGPUBufferUsage_MapWrite
        self.handle = queue._gpu.buffer(size, write | lib.WGPUBufferUsage_CopySrc if upward else read, mapped=upward)
        self.queue, self.size = queue, size
        self.pointer: Handle = None  # while it is mapped
        self._mode = lib.WGPUMapMode_Write if upward else lib.WGPUMapMode_Read
        self._submission = 0
        if upward:
            queue._thread.call(self.take_pointer)

    def map_after(self, submission: int) -> None:
        """On the device's thread."""
        self._submission = submission
        _mapping[ticket := next(_tickets)] = self
        info = ffi.NULL, lib.WGPUCallbackMode_AllowProcessEvents, _ON_MAPPED, ffi.cast("void *", ticket), ffi.NULL
        lib.wgpuBufferMapAsync(self.handle, self._mode, 0, self.size, ffi.new("WGPUBufferMapCallbackInfo *", info)[0])

    def take_pointer(self) -> None:
        """On the device's thread."""
        self.pointer = ffi.cast("char *", lib.wgpuBufferGetMappedRange(self.handle, 0, self.size))

    def memory(self) -> NDArray[np.uint8]:
        """Waits for the mapping."""
        while self.pointer is None:
            self.queue._thread.call(lambda: self.queue._gpu.poll(self._submission))
        self.queue._thread.raise_failure()  # a lost device's memory may be gone
        return np.frombuffer(ffi.buffer(self.pointer, self.size), np.uint8)

    def unmap(self) -> None:
        self.pointer = None
        lib.wgpuBufferUnmap(self.handle)


def _size_class(nbytes: int) -> int:
    """Within a quarter of the size, so that little is wasted and buffers still get reused."""
    step = max(1 << max(nbytes.bit_length() - 3, 0), 16 << 10)
    return -(-nbytes // step) * step


class _Download(Event):
    """The transfer holds the count of passes, then `skip` bytes, then the data."""

    def __init__(self, queue: CommandQueue, transfer: _Transfer, skip: int, data: NDArray[np.uint8]) -> None:
        self._queue, self._passes = queue, queue._passes % 2**32
        self._pending: tuple[_Transfer, int, NDArray[np.uint8]] | None = transfer, skip, data
        self._lock = threading.Lock()

    @property
    def has_arrived(self) -> bool:
        pending = self._pending
        return pending is None or pending[0].pointer is not None

    def wait(self) -> None:
        with self._lock:
            if self._pending:
                transfer, skip, data = self._pending
                memory = transfer.memory()
                if int.from_bytes(memory[:_COUNT_BYTES].tobytes(), "little") != self._passes:
                    self._queue._thread.lose("the system dropped some of its work")
                    self._queue._thread.raise_failure()
                data[:] = memory[_COUNT_BYTES + skip :][: data.size]
                self._pending = None
                del self._queue._downloads[self]
                transfer.unmap()
                self._queue._readable[transfer.size].append(transfer)


class _Uninterrupted:
    """Around steps that Ctrl-C would leave half done. The device is then given up, and the next job opens it anew."""

    def __init__(self, thread: DeviceThread) -> None:
        self._thread = thread

    def __enter__(self) -> None:
        return

    def __exit__(self, kind: type | None, *error: object) -> None:
        if kind:
            self._thread.fail(DeviceLostError("the GPU's queue was interrupted half way: open the device again"))


class CommandQueue:
    """Its caller holds one lock around every call. Offsets and sizes are multiples of 4 unless said."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._arguments = bytearray(_MAX_DISPATCHES * ARGUMENT_BYTES)
        self.uniform = gpu.buffer(len(self._arguments), lib.WGPUBufferUsage_Uniform | lib.WGPUBufferUsage_CopyDst)
        self._offsets = [ffi.new("uint32_t *", at * ARGUMENT_BYTES) for at in range(_MAX_DISPATCHES)]
        self._encoder: Handle = None
        self._pass: Handle = None
        self._dispatches = 0
        self._seconds = 0.0  # what the commands in the encoder are expected to take
        self._submissions: deque[int] = deque()  # this and the next belong to the device's thread
        self._mapped: deque[tuple[_Transfer, bool]] = deque()
        self._unsent: list[_Transfer] = []
        self._writable: dict[int, deque[_Transfer]] = defaultdict(deque)  # by size, oldest first
        self._readable: dict[int, list[_Transfer]] = defaultdict(list)
        self._downloads: dict[_Download, None] = {}
        self._arriving: deque[_Download] = deque()  # the large ones that no copier has been given yet
        self._copiers = ThreadPoolExecutor(_COPIERS, "ungrain-download")
        self._passes = self._passes_downloaded = 0
        self._count = gpu.buffer(_COUNT_BYTES, lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_CopySrc)
        layout, ranges = gpu.layout([True]), [(self.uniform, 0, ARGUMENT_BYTES), (self._count, 0, _COUNT_BYTES)]
        self._count_pass = gpu.pipeline(_COUNT_PASS, layout), gpu.bind_group(layout, ranges)
        self._thread = DeviceThread(gpu, self._deliver)
        self._uninterrupted = _Uninterrupted(self._thread)

    def encoder(self, nbytes: int = 0) -> Handle:
        """For a command other than a dispatch, which touches `nbytes`."""
        self._make_room(nbytes / _BYTES_PER_SECOND)
        return self._outside_pass()

    def dispatch(self, pipeline: Handle, bind_group: Handle, arguments: bytes, groups: int, seconds: float) -> None:
        self._make_room(seconds)
        start = self._dispatches * ARGUMENT_BYTES
        self._arguments[start : start + len(arguments)] = arguments
        self._encode(pipeline, bind_group, self._dispatches, groups)
        self._dispatches += 1
        if self._dispatches == _MAX_DISPATCHES:
            self.submit()

    def upload(self, target: Handle, offset: int, data: NDArray[np.uint8]) -> None:
        size = _size_class(data.size)
        pool = self._writable[size]
        if pool and pool[0].pointer is None:
            self._thread.call(self._gpu.poll)
        elif self._arriving:
            self._thread.post(self._gpu.poll)
        reuse = pool and (pool[0].pointer is not None or len(pool) * size >= _BYTES_AHEAD)
        transfer = pool.popleft() if reuse else _Transfer(self, size, upward=True)
        transfer.memory()[: data.size] = data
        transfer.unmap()
        lib.wgpuCommandEncoderCopyBufferToBuffer(self.encoder(data.size), transfer.handle, 0, target, offset, data.size)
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
        pool = self._readable[size := _size_class(_COUNT_BYTES + nbytes)]
        transfer = pool.pop() if pool else _Transfer(self, size, upward=False)
        if self._passes == self._passes_downloaded:  # or what a transfer held before could pass for new
            self._inside_pass()
        encoder, self._passes_downloaded = self.encoder(nbytes), self._passes
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source, offset - skip, transfer.handle, _COUNT_BYTES, nbytes)
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, self._count, 0, transfer.handle, 0, _COUNT_BYTES)
        event = _Download(self, transfer, skip, data)
        self._downloads[event] = None
        if data.size >= _WORTH_A_THREAD:
            self._arriving.append(event)
        self.submit(transfer)
        return event

    def submit(self, *downloads: _Transfer) -> None:
        if not self._encoder:
            return
        with self._uninterrupted:
            encoder, self._encoder = self._outside_pass(), None
            arguments = self._arguments[: self._dispatches * ARGUMENT_BYTES]
            sent, self._unsent, self._dispatches, self._seconds = self._unsent, [], 0, 0.0
            job = self._thread.post(partial(self._submit, encoder, arguments, [*sent, *downloads]))
        for transfer in sent:
            self._writable[transfer.size].append(transfer)
        self._thread.wait(job - _JOBS_AHEAD)
        checked()

    def finish(self) -> Callable[[], None]:
        """Submit, and return a function that waits for everything so far. It needs no lock."""
        self.submit()
        job = self._thread.post(lambda: self._gpu.poll(self._submissions[-1] if self._submissions else None))
        downloads = list(self._downloads)

        def wait() -> None:
            self._thread.wait(job)
            for download in downloads:
                download.wait()

        return wait

    def _make_room(self, seconds: float) -> None:
        if self._seconds and self._seconds + seconds > pacing.MAX_SECONDS:
            self.submit()
        self._seconds += seconds

    def _inside_pass(self) -> Handle:
        if not self._pass:
            with self._uninterrupted:
                self._pass = lib.wgpuCommandEncoderBeginComputePass(self._outside_pass(), ffi.NULL)
                self._passes += 1
        return self._pass

    def _outside_pass(self) -> Handle:
        if self._pass:
            with self._uninterrupted:
                self._encode(*self._count_pass, 0, 1)
                compute, self._pass = self._pass, None
                lib.wgpuComputePassEncoderEnd(compute)
                lib.wgpuComputePassEncoderRelease(compute)
        self._encoder = self._encoder or lib.wgpuDeviceCreateCommandEncoder(self._gpu.device, ffi.NULL)
        return self._encoder

    def _encode(self, pipeline: Handle, bind_group: Handle, slot: int, groups: int) -> None:
        compute = self._inside_pass()
        lib.wgpuComputePassEncoderSetPipeline(compute, pipeline)
        lib.wgpuComputePassEncoderSetBindGroup(compute, 0, bind_group, 1, self._offsets[slot])
        lib.wgpuComputePassEncoderDispatchWorkgroups(compute, groups, 1, 1)

    def _submit(self, encoder: Handle, arguments: bytearray, transfers: list[_Transfer]) -> None:
        """On the device's thread."""
        if arguments:  # this lands between the last submission and the next, so one uniform buffer serves all
            lib.wgpuQueueWriteBuffer(self._gpu.queue, self.uniform, 0, ffi.from_buffer(arguments), len(arguments))
        self._submissions.append(self._gpu.submit(encoder))
        for transfer in transfers:
            transfer.map_after(self._submissions[-1])
        if len(self._submissions) > _SUBMISSIONS_AHEAD:
            self._gpu.poll(self._submissions.popleft())

    def _deliver(self) -> None:
        """On the device's thread: hand over what is mapped, and have other threads copy out the large downloads."""
        checked()
        while self._mapped:
            transfer, succeeded = self._mapped.popleft()
            if not succeeded:
                self._thread.lose("it stopped answering")
                return
            transfer.take_pointer()
        with contextlib.suppress(RuntimeError):  # at exit no thread starts, and `wait` copies
            while self._arriving and self._arriving[0].has_arrived:
                self._copiers.submit(self._arriving.popleft().wait)
