"""Runs a chain of stages over a clip, with the copies to and from the device overlapping the kernels."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError, UngrainError
from ungrain._format import Layout, Planes
from ungrain.filters.analysis.scene_stats import Scene, SceneLog
from ungrain.filters.core.launcher import Launcher
from ungrain.filters.core.schedule import Schedule
from ungrain.filters.core.stage import Step
from ungrain.filters.graph import Chain, denoising_chain
from ungrain.filters.observers import FrameInfo, Observer, Reporter, Request
from ungrain.filters.options import Options
from ungrain.filters.per_frame import ENDLESS
from ungrain.filters.transfer.frame_pool import FramePool
from ungrain.filters.transfer.pack import Pack
from ungrain.filters.transfer.unpack import FRAMES, MASK, REFERENCE
from ungrain.filters.transfer.upload import Feeder, Frame, StableFrames
from ungrain.runtime import Accelerator, Backend, Buffer, DeviceMemoryError, Event

__all__ = [
    "Engine",
    "Frame",
    "FrameInfo",
    "Observer",
    "Plan",
    "Request",
    "Scene",
    "StableFrames",
    "batch_size",
    "plan",
    "reach",
]

Output = TypeVar("Output", bound=Frame)

_BATCH_BYTES = 26_000_000  # eight frames of 1080p
_ROOMY_BYTES = 7e9  # what a card sold as 8 GB reports at least; a double batch of 1080p takes under a third of it
_ROOMY_FRAMES = 200  # set by hand: in a shorter job, filling the longer chain costs about what a double batch saves
_WHOLE_CLIP = Request()


class Plan(NamedTuple):
    """What an engine needs, known before it allocates anything."""

    batch: int
    reach: int  # frames each way that can affect an output frame
    lookahead: int  # the most frames beyond one that are taken before it is yielded
    nbytes: int  # of the rings and large buffers on the device, which is all but a few percent of its memory
    buffer_bytes: int  # the part of that which is not rings, and so is used by the shortest clip too


def reach(options: Options) -> int:
    """How many frames each way can affect an output frame, in any layout."""
    chain = denoising_chain(Layout(1, 1, "yuv"), options)
    return max(_schedule(chain, 1)[0].reach)


def batch_size(backend: Backend, layout: Layout, frames: int | None = None) -> int:
    """Frames a launch: enough to fill a GPU and to spread Python's cost, few enough to keep memory down."""
    most = max(1, _BATCH_BYTES // layout.nbytes)
    if backend.accelerator is Accelerator.CPU:
        return min(4, most)
    roomy = (backend.capabilities.total_memory or 0) > _ROOMY_BYTES and (frames is None or frames > _ROOMY_FRAMES)
    roomy &= backend.largest_binding > 1e9  # a longer batch lengthens the rings' rows, of which a band must fit
    return min(8, most) * (2 if roomy and most >= 4 else 1)


def plan(
    backend: Backend,
    layout: Layout,
    options: Options,
    frames: int | None = None,
    *,
    batch: int | None = None,
    reference: bool = False,
    mask: Layout | None = None,
) -> Plan:
    """The `plan` of the engine that these arguments would make."""
    chain = denoising_chain(layout, options, reference=reference, mask=mask)
    return _plan(backend, layout, chain, _schedule(chain, batch or batch_size(backend, layout, frames))[0])


def _schedule(chain: Chain, batch: int) -> tuple[Schedule, Reporter]:
    reporter = Reporter(chain.analysis, chain.reports)
    return Schedule([*chain.sinks, reporter], batch), reporter


def _buffers(backend: Backend) -> int:
    """Batches in flight each way. A GPU is double-buffered: one is being copied while another is worked on."""
    return 1 if backend.accelerator is Accelerator.CPU else 2


def _packed_as(chain: Chain) -> Layout | None:
    return next((sink.target for sink in chain.sinks if isinstance(sink, Pack)), None)


def _plan(backend: Backend, layout: Layout, chain: Chain, schedule: Schedule) -> Plan:
    in_flight = schedule.batch * _buffers(backend)
    packed = sum(each.nbytes for each in (layout, *chain.extra_inputs.values(), _packed_as(chain)) if each)
    buffers = in_flight * packed + sum(stage.buffer_bytes(backend, schedule.batch) for stage in schedule.stages)
    return Plan(schedule.batch, max(schedule.reach), schedule.lag + in_flight - 1, schedule.nbytes + buffers, buffers)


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
        mask: Layout | None = None,
        chain: Chain | None = None,
    ) -> None:
        """`frames` is the job's length, if known. With `reference`, every run takes a second clip of the same layout.

        With `mask`, every run takes a `Mask` of that layout.
        A `chain` replaces the one that `options` describe, which then only say how to tune.
        """
        self.backend, self.layout = backend, layout
        self.chain = chain = chain or denoising_chain(layout, options, reference=reference, mask=mask)
        self._batch, self._chose_batch = batch or batch_size(backend, layout, frames), batch is None
        self.schedule, self._reporter = _schedule(chain, self._batch)
        self.plan = _plan(backend, layout, chain, self.schedule)
        self.reach, packed = self.plan.reach, _packed_as(chain)
        self.output_layout = packed or layout
        self.launcher = Launcher(backend, options.tune, layout.width * layout.height, frames)
        buffers, inputs = _buffers(backend), {FRAMES: layout, **chain.extra_inputs}
        try:
            self.schedule.allocate(self.launcher)
            self._feeders = {name: Feeder(backend, each, self._batch, buffers) for name, each in inputs.items()}
            size = self._batch * self.output_layout.nbytes
            self._targets = [backend.buffer(size, staging=True) if packed else None for _ in range(buffers)]
        except (DeviceMemoryError, MemoryError) as error:
            raise UngrainError(
                f"not enough memory on {backend.name} for {layout.width}x{layout.height} frames, which need about "
                f"{self.plan.nbytes / 1e9:.1f} GB ({error}): "
                "lower the temporal radius, choose a faster preset, or use another device"
            ) from error
        self._outputs = FramePool(backend, self.output_layout)
        self._log = SceneLog(chain.analysis.planes if chain.analysis else [])
        self._runs = 0
        if not self.launcher.on_cpu:  # while another device can still take its place
            self.launcher.wait_until_compiled()

    def reuse(self, frames: int | None) -> bool:
        """Get ready for another job of this length, or return False if a new engine would do it faster."""
        if self._chose_batch and batch_size(self.backend, self.layout, frames) > self._batch:
            return False
        self.launcher.start_job(frames)
        return True

    @property
    def scenes(self) -> list[Scene]:
        """The scenes of the frames that the last run has yielded."""
        return self._log.scenes()

    def take_scenes(self) -> list[Scene]:
        """Return `scenes`, and forget them."""
        return self._log.take()

    def blank_frame(self) -> Planes:
        """Planes that `run` need not copy before it sends them. Fill them once. Any thread may ask."""
        return self.layout.split(self._feeders[FRAMES].pool.take())

    def run(self, frames: Iterable[Frame], request: Request = _WHOLE_CLIP) -> Generator[Planes, None, None]:
        return self._observed(self._downloaded(self._batches(frames, request)), request)

    def run_on_device(
        self, frames: Iterable[Frame], request: Request = _WHOLE_CLIP, into: Iterable[Buffer] | None = None
    ) -> Generator[Buffer, None, None]:
        """Like `run`, but yield packed frames on the device.

        Each is copied to the next buffer of `into`. Without that, it is valid only until the next is asked for.
        """
        return self._observed(self._kept(self._batches(frames, request), into), request)

    def _observed(
        self, results: Generator[tuple[FrameInfo, Output], None, None], request: Request
    ) -> Generator[Output, None, None]:
        this_run = self._runs = self._runs + 1
        self._log.take()
        for observer in request.observers:
            observer.on_start(request)
        with contextlib.closing(results):
            for info, frame in results:
                if info.noise is not None:
                    self._log.add(info.number, info.starts_scene, info.noise)
                for observer in request.observers:
                    observer.on_output(info, frame)
                yield frame
                if self._runs != this_run:
                    raise UngrainError("this denoiser has since been given other frames: use one for each stream")
        for observer in request.observers:
            observer.on_end()

    def _kept(
        self, batches: Generator[tuple[list[FrameInfo], list[Buffer]], None, None], into: Iterable[Buffer] | None
    ) -> Generator[tuple[FrameInfo, Buffer], None, None]:
        places = None if into is None else iter(into)
        with contextlib.closing(batches):
            for infos, buffers in batches:
                for info, buffer in zip(infos, buffers, strict=True):
                    if places is None:
                        yield info, buffer
                    else:
                        self.backend.copy(place := next(places), buffer)
                        yield info, place

    def _downloaded(
        self, batches: Generator[tuple[list[FrameInfo], list[Buffer]], None, None]
    ) -> Generator[tuple[FrameInfo, Planes], None, None]:
        pending: deque[list[tuple[FrameInfo, NDArray[np.uint8], Event]]] = deque()
        try:
            for infos, buffers in batches:
                if not self._targets[0]:
                    yield from zip(infos, itertools.repeat(()))
                    continue
                pending.append([])
                for info, buffer in zip(infos, buffers, strict=True):
                    packed = self._outputs.take()
                    pending[-1].append((info, packed, self.backend.download(buffer, packed)))
                # Holding back the newest batch keeps a GPU busy while the caller works.
                while len(pending) >= len(self._targets):
                    yield from self._arrived(pending)
            while pending:
                yield from self._arrived(pending)
        finally:
            batches.close()
            for _, _, event in itertools.chain(*pending):
                event.wait()  # or the pool could lend a frame that is still being written

    def _arrived(
        self, pending: deque[list[tuple[FrameInfo, NDArray[np.uint8], Event]]]
    ) -> Iterator[tuple[FrameInfo, Planes]]:
        """The oldest batch's frames."""
        for _, _, event in reversed(pending[0]):  # the last first, so that only one wait has to sleep
            event.wait()
        batch = deque((info, packed) for info, packed, _ in pending.popleft())
        while batch:
            info, packed = batch.popleft()
            yield info, self.output_layout.split(packed)

    def _batches(
        self, frames: Iterable[Frame], request: Request
    ) -> Generator[tuple[list[FrameInfo], list[Buffer]], None, None]:
        """The drive loop. Send a batch and yield the frames that it finishes, until the last wanted one is done."""
        if (request.references is not None) != (REFERENCE in self._feeders):
            raise OptionError("give reference frames if, and only if, the denoiser was made for a reference clip")
        mask, first = request.mask, request.first
        assert self.chain.extra_inputs.get(MASK) == (mask.layout if mask else None)
        references = None if request.references is None else iter(request.references)
        masks, end = mask and mask.frames(first), first
        stop = ENDLESS if request.stop is None else request.stop
        self.schedule.reset(range(first if request.start is None else request.start, stop), request.cuts)
        remaining = itertools.islice(frames, max(stop + self.reach - first, 0))
        feeder, at_once, size = self._feeders[FRAMES], not isinstance(frames, StableFrames), self.output_layout.nbytes
        try:
            for turn, front in enumerate(itertools.count(first, self._batch)):
                for frame in itertools.islice(remaining, self._batch if end == front else 0):
                    feeder.send(frame, end - first, at_once=at_once)
                    if references:
                        if (guide := next(references, None)) is None:
                            raise OptionError(f"the reference clip ends before frame {end}")
                        self._feeders[REFERENCE].send(guide, end - first)
                    if mask and masks:
                        if (gray := next(masks, None)) is None:
                            raise mask.wrong_length(f"no more than {end}", "more")
                        self._feeders[MASK].send(gray, end - first)
                    for observer in request.observers:
                        observer.on_input(end, frame)
                    end += 1
                has_ended = front <= end < min(front + self._batch, stop + self.reach)
                if has_ended and mask and masks and not mask.is_still and next(masks, None):
                    raise mask.wrong_length(f"more than {end}", str(end))
                if front - self.schedule.lag >= min(end, stop):
                    return
                sources = {name: each.filled(turn) for name, each in self._feeders.items()}
                target = self._targets[turn % len(self._targets)]
                self.schedule.step(Step(front, self._batch, range(first, end), sources, target))
                infos = self._reporter.finished
                yield infos, [target.slice(at * size, size) for at in range(len(infos))] if target else []
        finally:
            if masks:
                masks.close()
            for each in self._feeders.values():
                each.finish()
