"""Threads for work that lets go of the interpreter: compiling, and copying large frames."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ungrain._host import usable_cores

Pair: TypeAlias = tuple[NDArray[Any], NDArray[Any]]

_THREADS = 8
_MIN_A_THREAD = 3_000_000  # bytes: for fewer, waking the thread costs as much as it saves


@cache
def pool(purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, f"ungrain-{purpose}")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=pool.cache_clear)  # the parent's pools would wait for threads that are gone


def copy_planes(pairs: Sequence[Pair]) -> None:
    """Copy each pair's second array into its first. One core cannot do that as fast as a GPU filters."""
    nbytes = sum(target.nbytes for target, _ in pairs)
    threads = min(nbytes // _MIN_A_THREAD, _THREADS, usable_cores()) if nbytes >= 2 * _MIN_A_THREAD else 1
    shares: list[list[Pair]] = [[] for _ in range(threads)]
    done = 0
    for target, source in pairs:
        rows = -(-len(target) // -(-target.nbytes * 2 * threads // nbytes)) if threads > 1 else len(target)
        for top in range(0, len(target), rows):
            piece = target[top : top + rows]
            shares[(done + piece.nbytes // 2) * threads // nbytes].append((piece, source[top : top + rows]))
            done += piece.nbytes
    handed_on = [pool("copier").submit(_copy, share) for share in shares[1:]]
    try:
        _copy(shares[0])
    finally:
        for copy in handed_on:
            copy.result()


def _copy(pairs: Sequence[Pair]) -> None:
    for target, source in pairs:
        np.copyto(target, source)
