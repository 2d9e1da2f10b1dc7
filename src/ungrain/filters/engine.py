"""Runs the pipeline over a clip, with the copies to and from the device overlapping the kernels."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Container, Generator, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError, UngrainError
from ungrain._format import Layout, Planes
from ungrain.filters.analysis.scene_stats import Scene, SceneLog
from ungrain.filters.core.launcher import Launcher
from ungrain.filters.core.schedule import Step
from ungrain.filters.graph import Pipeline, algorithm_for
from ungrain.filters.options import Options
from ungrain.filters.transfer.frame_pool import FramePool
from ungrain.filters.transfer.upload import Feeder, Frame, StableFrames
from ungrain.runtime import Accelerator, Backend, Buffer, DeviceMemoryError, Event

__all__ = ["Engine", "Frame", "Scene", "StableFrames", "batch_size", "reach"]

_STAGES = 2  # batches in flight each way: one being copied, one being worked on
_BATCH_BYTES = 26_000_000  # eight frames of 1080p
_ENDLESS = 2**60


def reach(options: Options) -> int:
    """How many frames each way can affect an output frame."""
    return algorithm_for(options).reach


def batch_size(backend: Backend, layout: Layout, frames: int | None = None) -> int:
    """Frames a launch: enough to fill a GPU and to spread Python's cost, few enough to keep memory down."""
    most = max(1, _BATCH_BYTES // layout.nbytes)
    if backend.accelerator is Accelerator.CPU:
        return min(4, most)
    roomy = (backend.capabilities.total_memory or 0) > 7e9 and (frames is None or frames > 200)
    roomy &= backend.largest_binding > 1e9  # a longer batch lengthens the rings' rows, of which a band must fit
    return min(8, most) * (2 if roomy and most >= 4 else 1)


class Engine:
    """Filters frames of one layout. It owns device memory, and serves one thread and one run at a time."""

    def __init__(
        self,
        backend: Backend,
        layout: Layout,
        options: Options,
        frames: int | None = None,
        *,
        batch: int | None = None,
        reference: bool = False,
    ) -> None:
        """With `reference`, every run takes a second clip of the same layout, on which NL-means compares patches."""
        self.backend, self.layout, self.reach = backend, layout, reach(options)
        self._batch = batch or batch_size(backend, layout, frames)
        self.launcher = Launcher(backend, options.tune, layout.width * layout.height, frames)
        stages = 1 if backend.accelerator is Accelerator.CPU else _STAGES
        try:
            self.pipeline = Pipeline(self.launcher, layout, options, self._batch, reference=reference)
            self.output_layout = self.pipeline.output_layout
            self._feeders = [Feeder(backend, layout, self._batch, stages) for _ in range(1 + reference)]
            size = self._batch * self.output_layout.nbytes
            self._targets = [backend.buffer(size, staging=True) for _ in range(stages)]
        except (DeviceMemoryError, MemoryError) as error:
            raise UngrainError(
                f"not enough memory on {backend.name} for {layout.width}x{layout.height} frames ({error}): "
                "lower the temporal radius, choose a faster preset, or use another device"
            ) from error
        self._outputs = FramePool(backend, self.output_layout)
        self._log = SceneLog(self.pipeline.analysis)
        self._runs = 0

    @property
    def scenes(self) -> list[Scene]:
        """The scenes of the frames that the last run has finished."""
        return self._log.scenes()

    def take_scenes(self, end: int) -> list[Scene]:
        """Remove from `scenes`, and return, all before frame `end`, which is the next that the run will yield."""
        return self._log.take(end)

    def blank_frame(self) -> Planes:
        """Planes that `run` need not copy before it sends them. Fill them once. Any thread may ask."""
        return self.layout.split(self._feeders[0].pool.take())

    def run(
        self,
        frames: Iterable[Frame],
        first: int = 0,
        start: int | None = None,
        stop: int | None = None,
        cuts: Container[int] = (),
        references: Iterable[Frame] | None = None,
    ) -> Generator[Planes, None, None]:
        """Yield frames `start` to `stop` - 1, given consecutive frames from number `first` on.

        They equal those of the whole clip if the input covers `reach` more frames each way, or as many as exist.
        `cuts` are frames known to start a scene; each is asked about only after it has been taken from `frames`.
        `references` has one frame for each of `frames`, which is taken right after it.
        """
        pending: deque[list[tuple[NDArray[np.uint8], Event]]] = deque()
        try:
            for finished in self._batches(frames, first, start, stop, cuts, references):
                pending.append([])
                for buffer in finished:
                    packed = self._outputs.take()
                    pending[-1].append((packed, self.backend.download(buffer, packed)))
                # Holding back the newest batch keeps a GPU busy while the caller works.
                while len(pending) >= len(self._targets):
                    yield from self._arrived(pending)
            while pending:
                yield from self._arrived(pending)
        finally:
            for _, event in itertools.chain(*pending):
                event.wait()  # or the pool could lend a frame that is still being written

    def run_on_device(
        self,
        frames: Iterable[Frame],
        first: int = 0,
        start: int | None = None,
        stop: int | None = None,
        cuts: Container[int] = (),
        references: Iterable[Frame] | None = None,
    ) -> Generator[Buffer, None, None]:
        """Like `run`, but yield packed frames on the device, each valid until the next is asked for."""
        for finished in self._batches(frames, first, start, stop, cuts, references):
            yield from finished

    def _step(self, turn: int, step: Step) -> list[Buffer]:
        source, *reference = (feeder.filled(turn) for feeder in self._feeders)
        target, size = self._targets[turn % len(self._targets)], self.output_layout.nbytes
        finished = self.pipeline.step(step, source if step.frames(0) else None, target, next(iter(reference), None))
        self._log.add(finished)
        return [target.slice(place * size, size) for place in range(len(finished))]

    def _arrived(self, pending: deque[list[tuple[NDArray[np.uint8], Event]]]) -> Iterator[Planes]:
        """The oldest batch's frames."""
        for _, event in reversed(pending[0]):  # the last first, so that only one wait has to sleep
            event.wait()
        batch = deque(packed for packed, _ in pending.popleft())
        while batch:
            yield self.output_layout.split(batch.popleft())

    def _batches(
        self,
        frames: Iterable[Frame],
        first: int,
        start: int | None,
        stop: int | None,
        cuts: Container[int],
        references: Iterable[Frame] | None,
    ) -> Iterator[list[Buffer]]:
        """Start a run. Send a batch and yield the frames that it finishes, until the last wanted one is done."""
        if (references is not None) != (len(self._feeders) > 1):
            raise OptionError("give reference frames if, and only if, the denoiser was made for a reference clip")
        guides = iter(() if references is None else references)
        wanted = range(first if start is None else start, _ENDLESS if stop is None else stop)
        this_run = self._runs = self._runs + 1
        self.pipeline.reset(first, cuts)
        self._log.reset()
        remaining = itertools.islice(frames, max(wanted.stop + self.reach - first, 0))
        end = first
        try:
            for turn, front in enumerate(itertools.count(first, self._batch)):
                for frame in itertools.islice(remaining, self._batch if end == front else 0):
                    self._feeders[0].send(frame, end - first, at_once=not isinstance(frames, StableFrames))
                    for feeder in self._feeders[1:]:
                        if (guide := next(guides, None)) is None:
                            raise OptionError(f"the reference clip ends before frame {end}")
                        feeder.send(guide, end - first)
                    end += 1
                if front - self.pipeline.lag >= min(end, wanted.stop):
                    return
                yield self._step(turn, Step(front, self._batch, range(first, end), wanted))
                if self._runs != this_run:
                    raise UngrainError("this denoiser has since been given other frames: use one for each stream")
        finally:
            for feeder in self._feeders:
                feeder.finish()
