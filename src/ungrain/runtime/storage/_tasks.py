"""Cuts a transfer into pieces, and runs them side by side."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from ungrain._host import usable_cores
from ungrain.runtime.storage._memory import Memory, part_of

PIECE = 4 << 20  # large enough to hide Python's cost, small enough for a frame of 4K to be shared out
_MAX_THREADS = 12  # about twice what fills the bus from the page cache
_MIN_THREADS = 4  # a disk wants several requests at once, however few the cores


class Piece(NamedTuple):
    memory: Memory
    offset: int  # in the file


def pieces_of(whole: Piece, size: int) -> list[Piece]:
    """Cuts fall on multiples of `size` in the file, so that only the two ends can be unaligned."""
    memory, offset = whole
    if memory.nbytes <= size:
        return [whole] if memory.nbytes else []
    cuts = [0, *range(size - offset % size, memory.nbytes, size), memory.nbytes]
    return [Piece(part_of(memory, start, stop - start), offset + start) for start, stop in pairwise(cuts)]


def total_of(pieces: Sequence[Piece], counts: Sequence[int]) -> int:
    """The bytes up to the first gap."""
    total = 0
    for piece, count in zip(pieces, counts, strict=True):
        total += count
        if count < piece.memory.nbytes:
            break
    return total


@cache
def workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(max(usable_cores(), _MIN_THREADS), _MAX_THREADS), "ungrain-storage")


@cache
def watcher() -> ThreadPoolExecutor:
    """Waits for streams, which must not hold up the workers."""
    return ThreadPoolExecutor(1, "ungrain-storage-streams")


if hasattr(os, "register_at_fork"):  # a child has none of the threads
    os.register_at_fork(after_in_child=workers.cache_clear)
    os.register_at_fork(after_in_child=watcher.cache_clear)


class Transfer:
    """Completes a future once every piece is done, so that the memory is free even when one has failed."""

    def __init__(self, future: Future[int], pieces: list[Piece], move: Callable[[Piece], int]) -> None:
        self._future, self._pieces, self._move = future, pieces, move
        self._counts = [0] * len(pieces)
        self._left = len(pieces)
        self._error: BaseException | None = None
        self._lock = threading.Lock()

    def start(self, *, blocking: bool) -> None:
        """A caller that will wait does a lone piece itself."""
        if not self._pieces:
            self._future.set_result(0)
        elif blocking and len(self._pieces) == 1:
            self._run(0)
        else:
            for index in range(len(self._pieces)):
                try:
                    workers().submit(self._run, index)
                except BaseException as error:  # interrupted, or the interpreter is exiting
                    self._error = error
                    self._finish(len(self._pieces) - index)
                    raise

    def _run(self, index: int) -> None:
        try:
            if self._error is None:
                self._counts[index] = self._move(self._pieces[index])
        except BaseException as error:
            self._error = self._error or error
        self._finish(1)

    def _finish(self, count: int) -> None:
        with self._lock:
            self._left -= count
            if self._left > 0 or self._left + count <= 0:
                return
        if self._error:
            self._future.set_exception(self._error)
        else:
            self._future.set_result(total_of(self._pieces, self._counts))
