"""Makes examples on every core but one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import cv2
from torch.utils.data import DataLoader

Example = TypeVar("Example")


class _Examples:
    def __init__(self, make: Callable[[int], object]) -> None:
        self._make = make

    def __getitem__(self, number: int) -> object:
        return self._make(number)


def _stay_on_one_core(worker: int) -> None:
    cv2.setNumThreads(0)
    os.nice(19)  # the compiler, and the thread that feeds the GPU, come first
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[-1 - worker]})  # the filter then takes one thread


def in_parallel(make: Callable[[int], Example], numbers: Iterable[int], *, in_order: bool = True) -> Iterator[Example]:
    """`map(make, numbers)` in forked processes, from which tensors come back through shared memory."""
    loader = DataLoader(
        _Examples(make),
        batch_size=None,
        sampler=numbers,
        num_workers=max(1, len(os.sched_getaffinity(0)) - 1),
        worker_init_fn=_stay_on_one_core,
        multiprocessing_context="fork",
        prefetch_factor=4,
        in_order=in_order,
    )
    return iter(loader)
