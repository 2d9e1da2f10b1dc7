"""The path with no cuFile: ordinary reads and writes, through pinned memory where the buffer is on a GPU."""

from __future__ import annotations

import errno
import io
import os
import threading
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from ungrain.runtime._backend import Backend, Buffer
from ungrain.runtime.storage._memory import on_host
from ungrain.runtime.storage._tasks import PIECE, Piece

# Pinning is slow, so it is done once. A thread holds one at a time, and the one last used is still in the cache.
_spare: defaultdict[Backend, list[NDArray[np.uint8]]] = defaultdict(list)


class PlainFile:
    """Moves pieces of up to PIECE bytes, for any number of threads."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._seeking = threading.Lock()

    def move(self, piece: Piece, writing: bool) -> int:
        memory, offset = piece
        if (data := on_host(memory)) is not None:
            return self._write(data, offset) if writing else self._read(data, offset)
        assert isinstance(memory, Buffer)
        backend = memory.backend
        try:
            pinned = _spare[backend].pop()
        except IndexError:
            pinned = backend.host_array(PIECE)
        if writing:
            backend.download(memory, pinned[: memory.nbytes]).wait()
            count = self._write(pinned[: memory.nbytes], offset)
        else:
            count = self._read(pinned[: memory.nbytes], offset)
            backend.upload(memory, pinned[:count]).wait()
        _spare[backend].append(pinned)  # not after a failure, when a copy may still be using it
        return count

    def _read(self, data: NDArray[np.uint8], offset: int) -> int:
        done = 0
        while done < data.size and (count := self._read_some(data[done:].data, offset + done)):
            done += count
        return done

    def _write(self, data: NDArray[np.uint8], offset: int) -> int:
        done = 0
        while done < data.size:
            if not (count := self._write_some(data[done:].data, offset + done)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            done += count
        return done

    def _read_some(self, view: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [view], offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.readinto(view) or 0

    def _write_some(self, view: memoryview, offset: int) -> int:
        if hasattr(os, "pwrite"):
            return os.pwrite(self._file.fileno(), view, offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.write(view)
