"""Runs the pipeline over a clip, with the copies to and from the device overlapping the kernels."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Container, Generator, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError, UngrainError
from ungrain.filters.clock import Step
from ungrain.filters.frame_pool import FramePool
from ungrain.filters.launcher import Launcher
from ungrain.filters.layout import Layout, Planes
from ungrain.filters.options import Options
from ungrain.filters.pipeline import Pipeline, algorithm_for
from ungrain.filters.report import Scene, SceneLog
from ungrain.filters.workers import copy_planes
from ungrain.runtime import Accelerator, Backend, Buffer, DeviceMemoryError, Event

__all__ = ["Engine", "Scene", "reach"]

Frame: TypeAlias = Planes | Buffer

_STAGES = 3  # batches in flight each way: one being copied, one being worked on, one to spare
_ENDLESS = 2**60


def reach(options: Options) -> int:
    """How many frames each way can affect an output frame."""
    return algorithm_for(options).reach


def _batch_size(backend: Backend, layout: Layout) -> int:
    """Frames a launch: enough to fill a GPU and to spread Python's cost, few enough to keep memory down."""
    most = 4 if backend.accelerator is Accelerator.CPU else 8
    return max(1, min(most, 26_000_000 // max(layout.nbytes, layout.starts[-1] * 3 // 2 * (layout.height > 1200))))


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
        self._batch = batch or _batch_size(backend, layout)
        self.launcher = Launcher(backend, options.tune, layout.width * layout.height, frames)
        stages = 1 if backend.accelerator is Accelerator.CPU else _STAGES
        try:
            self.pipeline = Pipeline(self.launcher, layout, options, self._batch, reference=reference)
            self.output_layout = self.pipeline.output_layout
            self._sources, self._targets = (
                [backend.buffer(self._batch * each.nbytes, staging=True) for _ in range(stages)]
                for each in (layout, self.output_layout)
            )
            self._references = [backend.buffer(each.nbytes, staging=True) for each in self._sources if reference]
        except (DeviceMemoryError, MemoryError) as error:
            raise UngrainError(
                f"not enough memory on {backend.name} for {layout.width}x{layout.height} frames ({error}): "
                "lower the temporal radius, choose a faster preset, or use another device"
            ) from error
        self._inputs, self._outputs = FramePool(backend, layout), FramePool(backend, self.output_layout)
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
        return self.layout.split(self._inputs.take())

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
        pending: deque[tuple[NDArray[np.uint8], Event]] = deque()
        try:
            for finished in self._batches(frames, first, start, stop, cuts, references):
                for buffer in finished:
                    packed = self._outputs.take()
                    pending.append((packed, self.backend.download(buffer, packed)))
                # Holding back the newest batch keeps the device busy while the caller works.
                while len(pending) > len(finished) * (len(self._targets) > 1):
                    yield self._arrived(*pending.popleft())
            while pending:
                yield self._arrived(*pending.popleft())
        finally:
            for _, event in pending:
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

    def _arrived(self, packed: NDArray[np.uint8], event: Event) -> Planes:
        event.wait()
        return self.output_layout.split(packed)

    def _batches(
        self,
        frames: Iterable[Frame],
        first: int,
        start: int | None,
        stop: int | None,
        cuts: Container[int],
        references: Iterable[Frame] | None,
    ) -> Iterator[list[Buffer]]:
        if (references is not None) != bool(self._references):
            raise OptionError("give reference frames if, and only if, the denoiser was made for a reference clip")
        guides = iter(() if references is None else references)
        wanted = range(first if start is None else start, _ENDLESS if stop is None else stop)
        self._runs += 1
        this_run, size = self._runs, self.output_layout.nbytes
        self.pipeline.reset(first, cuts)
        self._log.reset()
        remaining = itertools.islice(frames, max(wanted.stop + self.reach - first, 0))
        sent: deque[tuple[NDArray[Any], Event]] = deque()
        end = first
        try:
            for turn, front in enumerate(itertools.count(first, self._batch)):
                source, target = (each[turn % len(each)] for each in (self._sources, self._targets))
                reference = self._references[turn % len(self._references)] if self._references else None
                if end == front:
                    for frame in itertools.islice(remaining, self._batch):
                        place = ((end - front) * self.layout.nbytes, self.layout.nbytes)
                        self._send(frame, source.slice(*place), sent)
                        if reference is not None:
                            if (guide := next(guides, None)) is None:
                                raise OptionError(f"the reference clip ends before frame {end}")
                            self._send(guide, reference.slice(*place), sent)
                        end += 1
                if front - self.pipeline.lag >= min(end, wanted.stop):
                    return
                step = Step(front, self._batch, range(first, end), wanted)
                finished = self.pipeline.step(step, source if end > front else None, target, reference)
                self._log.add(finished)
                if finished:
                    yield [target.slice(place * size, size) for place in range(len(finished))]
                if self._runs != this_run:
                    raise UngrainError("this denoiser has since been given other frames: use one for each stream")
        finally:
            for _, event in sent:
                event.wait()

    def _send(self, frame: Frame, place: Buffer, sent: deque[tuple[NDArray[Any], Event]]) -> None:
        if isinstance(frame, Buffer):
            self.backend.copy(place, frame.slice(0, place.nbytes))
            return
        layout = self.layout
        if tuple(plane.shape for plane in frame) != layout.shapes or any(
            plane.dtype != layout.dtype for plane in frame
        ):
            found = ", ".join(f"{plane.dtype} {plane.shape}" for plane in frame)
            raise OptionError(f"expected {layout.dtype} planes of shapes {layout.shapes}, not {found}")
        packed = self._inputs.packed_form(frame)
        if packed is None and not self.backend.hints.async_execution:  # packing would only add a copy
            for start, plane in zip(layout.starts, frame, strict=False):
                self.backend.upload(place.slice(start * plane.itemsize), plane).wait()
            return
        if packed is None:
            packed = self._inputs.take()
            copy_planes(layout.split(packed), frame)
        sent.append((packed, self.backend.upload(place, packed)))
        while len(sent) > 2 * self._batch * (len(self._sources) > 1) * (1 + bool(self._references)):
            sent[0][1].wait()
            sent.popleft()
