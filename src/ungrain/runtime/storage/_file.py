"""A file whose reads and writes take buffers on any device."""

from __future__ import annotations

import contextlib
import errno
import io
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import Any, Self

from ungrain._errors import OptionError
from ungrain.runtime._backend import Backend, Buffer, Event
from ungrain.runtime._selectors import Accelerator
from ungrain.runtime.storage._availability import why_unavailable
from ungrain.runtime.storage._cufile import BATCH_PIECE, CuFile
from ungrain.runtime.storage._memory import Memory, as_cuda, is_cuda, last_use, resolve, stream_handle
from ungrain.runtime.storage._plain import PlainFile
from ungrain.runtime.storage._status import CuFileError
from ungrain.runtime.storage._tasks import PIECE, Piece, Transfer, pieces_of, total_of, watcher

STORAGES = ("auto", "cufile", "plain")
_MODES = ("r", "w", "x", "r+", "w+", "x+")


class Route(StrEnum):
    """The path that bytes take between a file and a device."""

    DIRECT = "direct"
    CUFILE_HOST = "cuFile through the host"
    PLAIN = "plain"


class DeviceFile:
    """An open file. Threads may share it.

    A buffer is a `Buffer` of any backend, a NumPy array or other bytes on the host, or a contiguous CUDA array from
    PyTorch or CuPy. All of it is transferred, after the work already queued on it. `offset` counts bytes in the file.
    Any offset and size work, and a read is short only at the end of the file.

    Args:
        path: A file that can seek.
        mode: `r`, `w` or `x`, with `+` for both directions, as for `open`.
        storage: `auto` uses cuFile for CUDA buffers where it can, and else the plain path. `cufile` raises
            `CuFileError` with the reason where it cannot. `plain` never loads it.
        backend: The device that will be used, if known. The path is then settled now, not at the first transfer.
    """

    def __init__(
        self, path: str | os.PathLike[str], mode: str = "r", *, storage: str = "auto", backend: Backend | None = None
    ) -> None:
        if mode.replace("b", "", 1) not in _MODES:
            raise OptionError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        if storage not in STORAGES:
            raise OptionError(f"storage must be one of {', '.join(STORAGES)}, not {storage!r}")
        self._storage = storage
        if storage == "cufile":  # before the file is emptied
            if backend:
                as_cuda(backend)
            if reason := why_unavailable():
                raise CuFileError(reason)
        self._file = io.FileIO(os.fspath(path), mode, opener=_open_seekable)
        self._plain = PlainFile(self._file)
        self._cufile: CuFile | None = None
        self._refusal: str | None = "the plain path was asked for" if storage == "plain" else None
        self._route, self._reason = Route.PLAIN, self._refusal
        self._lock = threading.RLock()
        self._pending: set[Future[Any]] = set()
        self._last_on_stream: Future[int] | None = None
        self._closing = False
        if backend:
            try:
                self._choose(backend)
            except BaseException:
                self._file.close()
                raise

    @property
    def route(self) -> Route:
        """The path of the latest transfer with a device. Arrays on the host always go the plain way."""
        return self._route

    @property
    def reason(self) -> str | None:
        """Why that transfer did not use cuFile, if it did not."""
        return self._reason

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    @property
    def closed(self) -> bool:
        return self._closing

    def read(self, buffer: object, offset: int = 0) -> int:
        """Fill the buffer, and return the number of bytes read."""
        return self._start(self._piece(buffer, offset, False), False, blocking=True).result()

    def write(self, buffer: object, offset: int = 0) -> int:
        """Write the buffer, and return its number of bytes."""
        return self._start(self._piece(buffer, offset, True), True, blocking=True).result()

    def read_async(self, buffer: object, offset: int = 0) -> Future[int]:
        """Start a read. Leave the buffer alone until the future is done."""
        return self._start(self._piece(buffer, offset, False), False)

    def write_async(self, buffer: object, offset: int = 0) -> Future[int]:
        """Start a write. Leave the buffer unchanged until the future is done."""
        return self._start(self._piece(buffer, offset, True), True)

    def read_batch(self, requests: Iterable[tuple[object, int]]) -> list[int]:
        """Read pairs of a buffer and an offset, in no set order, and return each one's count."""
        return self._batch([self._piece(buffer, offset, False) for buffer, offset in requests], False)

    def write_batch(self, requests: Iterable[tuple[object, int]]) -> list[int]:
        """Write pairs of a buffer and an offset, in no set order, and return each one's count."""
        return self._batch([self._piece(buffer, offset, True) for buffer, offset in requests], True)

    def read_on_stream(self, buffer: object, offset: int = 0, *, stream: object = None) -> Future[int]:
        """Read after the work now on a CUDA stream, and before what is put there later. None is the backend's queue.

        Without cuFile's stream calls the order is the same, but the call returns only when the transfer is done.
        """
        return self._on_stream(self._piece(buffer, offset, False), False, stream)

    def write_on_stream(self, buffer: object, offset: int = 0, *, stream: object = None) -> Future[int]:
        """Write in a stream's order, as `read_on_stream` reads."""
        return self._on_stream(self._piece(buffer, offset, True), True, stream)

    def close(self) -> None:
        """Wait for the transfers under way, then close the file. Their errors stay in their futures."""
        with self._lock:
            self._closing = True
        wait(self._pending.copy())
        if self._cufile:
            self._cufile.close()
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _piece(self, buffer: object, offset: int, writing: bool) -> Piece:
        self._check_open()
        if not (self._file.writable() if writing else self._file.readable()):
            raise io.UnsupportedOperation(f"{self._file.name} is not open for {'writing' if writing else 'reading'}")
        memory, offset = resolve(buffer, writable=not writing), operator.index(offset)
        if not 0 <= offset < 2**63 - memory.nbytes:
            raise ValueError(f"{offset} is not an offset in a file")
        return Piece(memory, offset)

    def _check_open(self) -> None:
        if self._closing:
            raise ValueError(f"{self._file.name} is closed")

    def _choose(self, backend: Backend) -> CuFile | None:
        """cuFile, if it is to serve this device."""
        with self._lock:
            self._check_open()
            if self._refusal:
                self._route, self._reason = Route.PLAIN, self._refusal
                return None
            try:
                cuda = as_cuda(backend)
                self._cufile = self._cufile or CuFile(self._file.fileno(), self._file.writable(), cuda)
            except CuFileError as error:
                self._go_plain(error, for_good=backend.accelerator is Accelerator.CUDA)
                return None
            self._route, self._reason = Route.DIRECT if self._cufile.is_direct else Route.CUFILE_HOST, None
            return self._cufile

    def _choose_for(self, memory: Memory) -> CuFile | None:
        return self._choose(memory.backend) if isinstance(memory, Buffer) else None

    def _go_plain(self, error: CuFileError, *, for_good: bool = True) -> None:
        if self._storage == "cufile":
            raise error
        with self._lock:
            self._route, self._reason = Route.PLAIN, str(error)
            if for_good:
                self._refusal = self._reason

    def _track(self) -> Future[Any]:
        """A future that cannot be cancelled, and that `close` waits for."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._check_open()
            self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    @contextlib.contextmanager
    def _held_open(self) -> Iterator[None]:
        future = self._track()
        try:
            yield
        finally:
            future.set_result(None)

    def _start(self, whole: Piece, writing: bool, *, blocking: bool = False) -> Future[int]:
        cufile = self._choose_for(whole.memory)
        idle = last_use(whole.memory) if cufile and isinstance(whole.memory, Buffer) else None
        pieces, future = pieces_of(whole, PIECE), self._track()
        Transfer(future, pieces, partial(self._move, writing, idle)).start(blocking=blocking)
        return future

    def _move(self, writing: bool, idle: Event | None, piece: Piece) -> int:
        """By cuFile once the buffer is `idle`, if that is given."""
        cufile = self._cufile
        if idle:
            idle.wait()
        with cufile.turn_to_write(piece) if cufile and writing else contextlib.nullcontext():
            if cufile and idle and not self._refusal:
                try:
                    return cufile.move(piece, writing)
                except CuFileError as error:
                    self._go_plain(error)
            return self._plain.move(piece, writing)

    def _batch(self, requests: list[Piece], writing: bool) -> list[int]:
        if all(is_cuda(request.memory) for request in requests):
            counts = self._batch_by_cufile(requests, writing)
            if counts is not None:
                return counts
        futures: list[Future[int]] = []
        try:
            futures.extend(self._start(request, writing) for request in requests)
        finally:
            wait(futures)
        return [future.result() for future in futures]

    def _batch_by_cufile(self, requests: list[Piece], writing: bool) -> list[int] | None:
        cufile = self._choose_for(requests[0].memory) if requests else None
        groups = [pieces_of(request, BATCH_PIECE) for request in requests] if cufile else []
        pieces = [piece for group in groups for piece in group]
        if not (cufile and cufile.can_batch(pieces, writing)):
            return None
        for memory, _ in requests:
            assert isinstance(memory, Buffer)
            last_use(memory).wait()
        with self._held_open(), self._unless_refused():
            counts = iter(cufile.move_batch(pieces, writing))
            return [total_of(group, list(islice(counts, len(group)))) for group in groups]
        return None

    def _unless_refused(self) -> contextlib.AbstractContextManager[None, bool]:
        """cuFile may refuse a batch or a stream call and still take single transfers."""
        return contextlib.suppress(*[CuFileError] * (self._storage == "auto"))

    def _on_stream(self, piece: Piece, writing: bool, stream: object) -> Future[int]:
        memory = piece.memory
        if stream is not None and not is_cuda(memory):
            raise ValueError("a CUDA stream can order only buffers on a CUDA device")
        with contextlib.ExitStack() as ordering:
            if stream is not None and isinstance(memory, Buffer):
                backend = as_cuda(memory.backend)
                ordering.enter_context(backend.ordered_on(stream_handle(stream)))
                with backend.on_queue(memory):  # or a staging buffer's own streams would not wait
                    pass
            cufile = self._choose_for(memory)
            if cufile and cufile.has_streams and memory.nbytes:
                with self._unless_refused():
                    return self._enqueue(cufile, piece, writing)
            if self._last_on_stream:
                wait([self._last_on_stream])
            future = self._start(piece, writing, blocking=True)
            wait([future])
            return future

    def _enqueue(self, cufile: CuFile, piece: Piece, writing: bool) -> Future[int]:
        future = self._track()
        try:
            watcher().submit(_settle, future, cufile.enqueue(piece, writing))
        except BaseException as error:
            future.set_exception(error)
            raise
        self._last_on_stream = future
        return future


def _settle(future: Future[int], finish: Callable[[], int]) -> None:
    try:
        count = finish()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(count)


def _open_seekable(path: str, flags: int) -> int:
    nonblocking = getattr(os, "O_NONBLOCK", 0)  # or opening a pipe would wait for its other end
    fd = os.open(path, flags | nonblocking, 0o666)
    try:
        os.lseek(fd, 0, os.SEEK_CUR)
    except OSError:
        os.close(fd)
        raise OSError(errno.ESPIPE, "Not a file that can seek", path) from None
    if nonblocking:
        os.set_blocking(fd, True)
    return fd
