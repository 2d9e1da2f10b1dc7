"""Makes samples in the background, for as long as training lasts."""

from __future__ import annotations

import itertools
import queue
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

from fitting.data.draws import Draws
from fitting.data.pairs import pair
from fitting.data.pictures import Material
from fitting.network.samples import samples_of
from fitting.parallel import in_parallel

_QUEUED = 2048  # clips: those that are made while the networks compile


class Supply:
    """`validation` fills first, from `held_out` clips that are the same in every run."""

    def __init__(self, materials: tuple[Material, Material], side: int, seeds: tuple[int, ...], held_out: int) -> None:
        def make(number: int) -> tuple[bool, Tensor]:
            validating = number < held_out
            draws = Draws(number) if validating else Draws(number, 1, *seeds)
            samples = samples_of(pair(materials[validating], side, draws), draws)
            return validating, torch.from_numpy(samples[:2] if validating else samples)

        self._open = True
        self.validation: list[Tensor] = []
        self._queue: queue.Queue[Tensor | Exception] = queue.Queue(_QUEUED)
        numbers = itertools.takewhile(lambda _: self._open, itertools.count())
        examples = in_parallel(make, numbers, in_order=False)
        self._thread = threading.Thread(target=self._collect, args=(examples,), daemon=True)
        self._thread.start()

    def _collect(self, examples: Iterator[tuple[bool, Tensor]]) -> None:
        try:
            for validating, samples in examples:
                own = samples.pin_memory() if torch.cuda.is_available() else samples.clone()
                (self.validation.append if validating else self._queue.put)(own)
        except Exception as error:
            self._queue.put(error)

    def take(self) -> Tensor:
        samples = self._queue.get()
        if isinstance(samples, Exception):
            raise samples
        return samples

    def ready(self) -> list[Tensor]:
        return [self.take() for _ in range(self._queue.qsize())]

    def close(self) -> None:
        self._open = False
        self.ready()
        self._thread.join()
