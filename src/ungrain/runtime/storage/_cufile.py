"""The path through cuFile: one registered file, and its single, batched and stream-ordered transfers."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import stat
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ungrain.runtime._backend import Buffer
from ungrain.runtime.storage._availability import can_be_direct, why_unavailable
from ungrain.runtime.storage._driver import CuFileDriver, cufile_driver
from ungrain.runtime.storage._library import Completion, Request, Timespec
from ungrain.runtime.storage._memory import as_cuda, last_use, part_of
from ungrain.runtime.storage._status import CuFileError, checked_count
from ungrain.runtime.storage._tasks import Piece

if TYPE_CHECKING:
    from ungrain.runtime._backends.cuda import CudaBackend

BLOCK = 4096
BATCH_PIECE = 1 << 20  # each request of a batch must fit one buffer of cuFile's cache
_USUAL_BATCH = 128  # cuFile's default for io_batchsize
_BATCH_MODE = 1
_UNFINISHED, _COMPLETE = 0x1 | 0x2, 0x10
_STATES = {0x4: "invalid", 0x8: "cancelled", 0x20: "timed out"}


class _StreamArguments(ctypes.Structure):
    """cuFile reads and writes these when the stream gets there, so they must live until then."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("size", "file_offset", "buffer_offset", "count"))


class CuFile:
    """Registers a second descriptor for an open file, or raises `CuFileError`. Threads may share it."""

    def __init__(self, fd: int, writable: bool, cuda: CudaBackend) -> None:
        if reason := why_unavailable():
            raise CuFileError(reason)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise CuFileError("cuFile works only with regular files")
        self._driver = cufile_driver()
        self._driver.open(cuda)
        self._library = self._driver._library
        self._token = object()
        self._rewriting = threading.Lock()
        with cuda._current:
            properties = self._driver.properties()
            possible = can_be_direct(fd, properties.status_flags)
            # Through the host, O_DIRECT only loses the page cache. But libraries before CUDA 12.2 insist on it.
            try:
                self._register(fd, writable, uncached=possible)
            except CuFileError as first:
                try:
                    self._register(fd, writable, uncached=not possible)
                except CuFileError:
                    raise first from None
        self.is_direct = possible and self._uncached
        self.has_streams = self._library.has_streams
        self._batch_size = properties.max_batch_size or _USUAL_BATCH
        self.close = weakref.finalize(self, _release, self._driver, self._token, self._fd)
        self.close.atexit = False  # the driver sees to that

    def _register(self, fd: int, writable: bool, *, uncached: bool) -> None:
        flags = (os.O_RDWR if writable else os.O_RDONLY) | (os.O_DIRECT if uncached else 0)
        try:
            own = os.open(f"/proc/self/fd/{fd}", flags)
        except OSError as error:
            raise CuFileError(f"the file cannot be opened for cuFile: {error.strerror}") from None
        try:
            self._driver._register_file(self._token, own)
        except BaseException:
            os.close(own)
            raise
        self._fd, self._uncached = own, uncached

    def turn_to_write(self, piece: Piece) -> contextlib.AbstractContextManager[object]:
        """Without the page cache, part of a block is written by rewriting all of it, which neighbours must not see."""
        return self._rewriting if self._rewrites(piece) else contextlib.nullcontext()

    def move(self, piece: Piece, writing: bool) -> int:
        """Transfer an idle buffer, carrying on after short counts."""
        backend, base, start = self._place(piece)
        handle, nbytes, done = self._driver._handle_of(self._token), self._extent(piece, writing), 0
        call = "cuFileWrite" if writing else "cuFileRead"
        with backend._current:
            while done < nbytes:
                count = self._library.transfer(call, handle, base, nbytes - done, piece.offset + done, start + done)
                if not count and done >= self._extent(piece, writing):
                    break  # the file shrank
                if not count:
                    raise OSError(errno.EIO, f"{call} made no progress")
                done += count
        return done

    def can_batch(self, pieces: Sequence[Piece], writing: bool) -> bool:
        backends = {self._place(piece)[0] for piece in pieces}
        return self._library.has_batches and len(backends) == 1 and not (writing and any(map(self._rewrites, pieces)))

    def move_batch(self, pieces: Sequence[Piece], writing: bool) -> list[int]:
        """Transfer idle buffers of one device."""
        extents = [self._extent(piece, writing) for piece in pieces]
        counts = [0] * len(pieces)
        wanted = [index for index, extent in enumerate(extents) if extent]
        handle = self._driver._handle_of(self._token)
        for first in range(0, len(wanted), self._batch_size):
            requests = []
            for index in wanted[first : first + self._batch_size]:
                backend, base, start = self._place(pieces[index])
                offset = pieces[index].offset
                requests.append(Request(_BATCH_MODE, base, offset, start, extents[index], handle, writing, index))
            with backend._current:
                for completion in self._run_batch(requests):
                    counts[completion.cookie] = _count_of(completion)
        for index, ((memory, offset), count) in enumerate(zip(pieces, counts, strict=True)):
            if count < extents[index]:
                counts[index] += self.move(
                    Piece(part_of(memory, count, memory.nbytes - count), offset + count), writing
                )
        return counts

    def _run_batch(self, requests: list[Request]) -> list[Completion]:
        call, batch, size = self._library.call, ctypes.c_void_p(), len(requests)
        submitted = (Request * size)(*requests)
        finished: dict[int, Completion] = {}
        call("cuFileBatchIOSetUp", batch, size)
        try:
            call("cuFileBatchIOSubmit", batch, size, submitted, 0)
            while len(finished) < size:
                count, events = ctypes.c_uint(size - len(finished)), (Completion * size)()
                call("cuFileBatchIOGetStatus", batch, 1, count, events, Timespec(1, 0))
                finished |= {event.cookie: event for event in events[: count.value] if not event.status & _UNFINISHED}
        except BaseException:
            with contextlib.suppress(CuFileError):
                call("cuFileBatchIOCancel", batch)
            raise
        finally:
            call("cuFileBatchIODestroy", batch)
        return list(finished.values())

    def enqueue(self, piece: Piece, writing: bool) -> Callable[[], int]:
        """Put a transfer on the backend's stream. What this returns waits for it, and must be called."""
        backend, base, start = self._place(piece)
        buffer, handle, expected = piece.memory, self._driver._handle_of(self._token), self._extent(piece, writing)
        assert isinstance(buffer, Buffer)
        call = "cuFileWriteAsync" if writing else "cuFileReadAsync"
        arguments = _StreamArguments(buffer.nbytes, piece.offset, start, 0)
        pointers = [ctypes.addressof(arguments) + 8 * field for field in range(4)]
        with backend._current:
            self._driver._register_stream(backend.cuda_stream)
        with backend.on_queue(buffer) as stream:
            self._library.call(call, handle, base, *pointers, stream)
        done = last_use(buffer)

        def finish() -> int:
            done.wait()
            count = checked_count(call, arguments.count)
            if count < expected:  # later work on the stream has already run, so it is too late to do the rest
                raise CuFileError(f"{call} moved only {count} of {buffer.nbytes} bytes")
            return count

        return finish

    def _place(self, piece: Piece) -> tuple[CudaBackend, int, int]:
        assert isinstance(piece.memory, Buffer)
        backend = as_cuda(piece.memory.backend)
        return backend, *self._driver._locate(backend.address(piece.memory), piece.memory.nbytes)

    def _extent(self, piece: Piece, writing: bool) -> int:
        nbytes = piece.memory.nbytes
        return nbytes if writing else max(0, min(nbytes, os.fstat(self._fd).st_size - piece.offset))

    def _rewrites(self, piece: Piece) -> bool:
        return self._uncached and bool(piece.offset % BLOCK or piece.memory.nbytes % BLOCK)


def _count_of(completion: Completion) -> int:
    count = checked_count("a request of a batch", completion.count)
    if completion.status != _COMPLETE:
        raise CuFileError(f"cuFile did not complete a request of a batch: {_STATES.get(completion.status, 'failed')}")
    return count


def _release(driver: CuFileDriver, token: object, fd: int) -> None:
    driver._deregister_file(token)
    os.close(fd)
