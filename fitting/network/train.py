"""Trains all sizes at once, on the same batches, while the processor's cores make new samples."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fitting.data.pairs import SIDE
from fitting.data.pictures import Material
from fitting.network.learner import Learner, corrections, psnr
from fitting.network.pool import TARGETS, Pool, cut, split
from fitting.network.supply import Supply
from ungrain.filters.neural.weights import INPUT_CHANNELS, Shape

_CHECKPOINT_FORMAT = 1
_WARM_UP, _DECAY_FROM = 0.005, 0.2  # shares of the run. The rate then falls in a line to zero.
FURTHER_RATE = 0.35  # of the learning rate, for a trained network: 0.25 did better than 0.7
_TEACHER_SHARE = 0.7
_STEPS_A_ROUND = 16  # between looks at the clock and at the supply
_REPORTS, _REPORT_BATCH = 12, 64
_POOL_SHARE, _CPU_POOL = 0.7, 2048  # of a GPU's free memory; samples


@dataclass(frozen=True)
class Recipe:
    minutes: float
    steps: int | None  # the run ends at whichever of the two comes first
    seed: int
    start_from: Path | None = None  # a folder of weights to train further
    rate: float = FURTHER_RATE
    fine_tuning: bool = False  # with Adam alone, at a low rate
    side: int = SIDE
    crop: int = 208
    batch: int = 28
    held_out: int = 200  # clips for validation


class Trainer:
    """The last of `shapes` teaches the others."""

    def __init__(self, shapes: Mapping[str, Shape], supply: Supply, recipe: Recipe) -> None:
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = True
        self._supply, self._recipe = supply, recipe
        self._device = device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._on_gpu, side = device.type == "cuda", recipe.side // 2
        self.learners = {name: Learner(shape, device, recipe.fine_tuning) for name, shape in shapes.items()}
        self._peak_rates = dict.fromkeys(shapes, 1.0)
        for name, learner in self.learners.items():
            if recipe.start_from and (path := recipe.start_from / f"{name}.npz").exists():
                learner.start_from(path)
                self._peak_rates[name] = 1.0 if recipe.fine_tuning else recipe.rate
        self._teacher_shares = {name: torch.zeros((), device=device) for name in shapes}
        room = torch.cuda.mem_get_info()[0] * _POOL_SHARE if self._on_gpu else 0
        self._pool = Pool(int(room / (2 * side**2 * (INPUT_CHANNELS + TARGETS))) or _CPU_POOL, side, device)
        self._streams = {name: torch.cuda.Stream() for name in shapes if self._on_gpu}
        self._cut = torch.compile(cut, dynamic=False, disable=not self._on_gpu)
        self.steps, self.seconds = 0, 0.0

    @property
    def progress(self) -> float:
        minutes, steps = self._recipe.minutes, self._recipe.steps
        return max(self.seconds / (60 * minutes), self.steps / steps if steps else 0)

    def run(self, checkpoint: Path) -> None:
        self._schedule(0)
        self._pool.add(self._supply.take())
        step = self._as_graph(self._step) if self._on_gpu else self._step
        while self._pool.added < self._recipe.batch:
            self._pool.add(self._supply.take())
        began, reported = time.monotonic() - self.seconds, int(self.progress * _REPORTS)
        while self.progress < 1:
            self._schedule(max(self.progress, 1e-4))
            for _ in range(_STEPS_A_ROUND if self._on_gpu else 1):
                step()
                self.steps += 1
            for samples in self._supply.ready():
                self._pool.add(samples)
            int(self._pool.filled)  # waits for the device, so that the clock is true
            self.seconds = time.monotonic() - began
            if int(self.progress * _REPORTS) > reported:
                reported = int(self.progress * _REPORTS)
                self._save(checkpoint)
                print(self._report(), flush=True)

    def _schedule(self, progress: float) -> None:
        rate = min(progress / _WARM_UP, 1, (1 - progress) / (1 - _DECAY_FROM))
        for name, learner in self.learners.items():
            learner.set_rate(rate * self._peak_rates[name])
        for share in list(self._teacher_shares.values())[:-1]:
            share.fill_(_TEACHER_SHARE * min(progress / _DECAY_FROM, 1))

    def _step(self) -> None:
        pool, chances = self._pool, torch.rand(5, self._recipe.batch, device=self._device)
        inputs, wanted = self._cut(pool.samples, pool.orders, chances, pool.filled, self._recipe.crop // 2)
        *pupils, (teacher_name, teacher) = self.learners.items()
        found = teacher.answer(inputs)
        for name, pupil in pupils:
            # A small network cannot fill a GPU, so each has a stream of its own.
            if stream := self._streams.get(name):
                stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
                pupil.learn(pupil.answer(inputs), wanted, found.detach(), self._teacher_shares[name])
        teacher.learn(found, wanted, found.detach().clone(), self._teacher_shares[teacher_name])
        for name, _ in pupils if self._on_gpu else ():
            torch.cuda.current_stream().wait_stream(self._streams[name])

    @staticmethod
    def _as_graph(step: Callable[[], None]) -> Callable[[], None]:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):  # compiles and tunes, at a learning rate of zero
                step()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
        return graph.replay

    @torch.no_grad()
    def _report(self) -> str:
        """The gain over the collaborative filter, on pictures that are never trained on."""
        gains: dict[str, list[Tensor]] = {name: [] for name in self.learners}
        torch.backends.cudnn.benchmark = False  # tuning for these shapes would take longer than the report
        held_out = [each.to(self._device) for each in self._supply.validation]
        for samples in torch.cat(held_out).split(_REPORT_BATCH) if held_out else ():
            inputs, wanted = split(samples)
            for name, learner in self.learners.items():
                gains[name].append(psnr(corrections(learner.network, inputs) - wanted) - psnr(wanted))
        scores = "  ".join(f"{name} {torch.cat(each).mean():+.3f} dB" for name, each in gains.items() if each)
        return f"{self.seconds:5.0f} s  {self.steps:7} steps  {self._pool.added:7} samples  {scores}"

    def _save(self, path: Path) -> None:
        learners = {name: learner.state() for name, learner in self.learners.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        torch.save({"format": _CHECKPOINT_FORMAT, "steps": self.steps, "seconds": self.seconds, **learners}, partial)
        partial.replace(path)

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.seconds = state["steps"], state["seconds"]
        for name, learner in self.learners.items():
            learner.restore(state[name])
        torch.manual_seed(self._recipe.seed + self.steps)


def train(
    shapes: Mapping[str, Shape], materials: tuple[Material, Material], recipe: Recipe, checkpoint: Path, folder: Path
) -> None:
    """Go on from the checkpoint if there is one, and write each size's weights into `folder`."""
    state = torch.load(checkpoint, "cpu") if checkpoint.exists() else None
    if state and (state["format"] != _CHECKPOINT_FORMAT or not shapes.keys() <= state.keys()):
        raise SystemExit(f"{checkpoint} is of another format, or of other sizes: remove it to start afresh")
    seeds = (recipe.seed, state["steps"] if state else 0)  # a resumed run gets new clips
    with contextlib.closing(Supply(materials, recipe.side, seeds, recipe.held_out)) as supply:
        trainer = Trainer(shapes, supply, recipe)
        if state:
            trainer.restore(state)
        trainer.run(checkpoint)
        folder.mkdir(parents=True, exist_ok=True)
        for name, learner in trainer.learners.items():
            learner.network.save(folder / f"{name}.npz")
