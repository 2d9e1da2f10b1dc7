"""Runs the analysis alone: scenes and noise, with no filter and no frames coming back."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import UngrainError
from ungrain._format import Layout, Planes
from ungrain.filters.analysis.analysis import ANALYSIS_REACH, Analysis
from ungrain.filters.analysis.scene_stats import Scene, SceneLog
from ungrain.filters.collaborative.presets import preset_for
from ungrain.filters.core.launcher import Launcher
from ungrain.filters.core.planes import planes_of
from ungrain.filters.core.schedule import Step, overlap
from ungrain.filters.options import Options
from ungrain.runtime import Backend, Buffer, DeviceMemoryError, Event

_BATCH_BYTES = 16 << 20
_ENDLESS = 2**60


class Meter:
    """Finds what the default filter would. It owns device memory, and serves one thread and one run at a time."""

    reach = ANALYSIS_REACH

    def __init__(self, backend: Backend, layout: Layout) -> None:
        self._backend, self._layout = backend, layout
        self._batch = max(1, min(4, _BATCH_BYTES // layout.nbytes))
        try:
            self._analysis = Analysis(
                Launcher(backend),
                layout,
                [plane for plane in planes_of(layout) if not plane.alpha],
                batch=self._batch,
                history=0,
                matched_history=0,
                motion_rounds=preset_for(Options()).motion_rounds,
                sigma=None,
            )
            size = self._batch * layout.nbytes
            # One batch is filled while the other is on its way.
            self._stages = [(backend.host_array(size), backend.buffer(size, staging=True)) for _ in range(2)]
        except (DeviceMemoryError, MemoryError) as error:
            raise UngrainError(
                f"not enough memory on {backend.name} for {layout.width}x{layout.height} frames ({error})"
            ) from error

    def run(
        self, frames: Iterable[Planes], first: int = 0, start: int | None = None, stop: int | None = None
    ) -> Iterator[Scene]:
        """Yield a scene one frame long for each of `start` to `stop` - 1. The arguments are as for `Engine.run`."""
        wanted = range(first if start is None else start, _ENDLESS if stop is None else stop)
        analysis, log = self._analysis, SceneLog(self._analysis)
        analysis.reset(first, ())
        remaining = itertools.islice(frames, max(wanted.stop + self.reach - first, 0))
        sent: dict[Buffer, Event] = {}
        end = first
        try:
            for front, (host, buffer) in zip(itertools.count(first, self._batch), itertools.cycle(self._stages)):
                if buffer in sent:
                    sent.pop(buffer).wait()
                end += self._fill(host, remaining) if end == front else 0
                if front - analysis.lag >= min(end, wanted.stop):
                    return
                if end > front:
                    sent[buffer] = self._backend.upload(buffer, host)
                step = Step(front, self._batch, range(first, end), wanted)
                analysis.step(step, buffer if end > front else None)
                for frame in overlap(step.frames(analysis.lag), wanted):
                    log.add(range(frame, frame + 1))
                    yield from log.take(frame + 1)
        finally:
            for event in sent.values():
                event.wait()

    def _fill(self, host: NDArray[Any], frames: Iterator[Planes]) -> int:
        count = 0
        for packed, frame in zip(host.reshape(self._batch, -1), frames, strict=False):
            for copy, plane in zip(self._layout.split(packed), frame, strict=True):
                np.copyto(copy, plane)
            count += 1
        return count
