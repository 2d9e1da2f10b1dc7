"""Threads for work that lets go of the interpreter: compiling, queuing kernels, and copying large frames."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PIECE = 1 << 20  # for less, waking a thread costs more than it saves


@cache
def pool(purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(8, f"ungrain-{purpose}")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=pool.cache_clear)  # the parent's pools would wait for threads that are gone


def copy_planes(targets: Iterable[NDArray[Any]], sources: Iterable[NDArray[Any]]) -> None:
    """One core copies about 1,400 frames of 1080p a second, which is too close to what a GPU filters."""
    handed_on = []
    for target, source in zip(targets, sources, strict=True):
        if target.nbytes < _PIECE:
            np.copyto(target, source)
            continue
        rows = -(-len(target) // min(target.nbytes // _PIECE, 4))
        pieces = ((target[top : top + rows], source[top : top + rows]) for top in range(0, len(target), rows))
        handed_on += [pool("copier").submit(np.copyto, *piece) for piece in pieces]
    for copy in handed_on:
        copy.result()
