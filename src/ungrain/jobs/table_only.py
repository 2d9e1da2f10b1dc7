"""The quick pass for a grain table: it finds every cut, filters a few excerpts of each scene, and writes no video."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from ungrain._format import Planes
from ungrain.filters.analysis.scene_stats import Scene, joined
from ungrain.filters.engine import Request
from ungrain.filters.grain.evidence import Floats
from ungrain.filters.grain.table import ALL_SUMS, CUT, ROW, START
from ungrain.filters.meter import Meter
from ungrain.jobs.frame_filter import FrameFilter, TimedFrame
from ungrain.jobs.grain import GrainSampler
from ungrain.jobs.result import Provenance, RunOutput, Timings
from ungrain.jobs.run import PlainRun
from ungrain.video.info import Frame, Sink, Source, VideoInfo

_LENGTH = 9  # of an excerpt: a frame and the eight others that the filter draws on
_PERIOD = 37  # frames from one excerpt to the next, set by hand. It divides no usual distance between keyframes.


class TableRun(PlainRun):
    def _open_sink(self, source: Source, info: VideoInfo, suffix: str, total: int | None) -> Sink:
        return _NoSink()

    def _process(self, source: Source, sink: Sink, info: VideoInfo, total: int | None) -> RunOutput:
        began, backend = time.perf_counter(), self._context.backend()
        frame_filter = self._stack.enter_context(FrameFilter(self._job, source, self._context, total))
        sampler = GrainSampler(source.info, self._job)
        scenes: list[Scene] = []
        rows: list[Floats] = []  # one for each scene
        excerpt: list[TimedFrame] = []

        def sample(stop: int) -> None:
            if excerpt:
                request = Request(stop - len(excerpt), stop=stop, observers=[sampler])
                deque(frame_filter.run(excerpt, request), maxlen=0)
                rows[-1][ALL_SUMS] += sampler.take_evidence()[:, ALL_SUMS].sum(0)
                excerpt.clear()

        self._listener.begin(backend, total)
        for frame, measured in self._measured(source, Meter(backend, source.info.layout)):
            if not (scenes and measured.continues):
                sample(measured.start)
                rows.append(np.zeros(ROW))
                rows[-1][[START, CUT]] = measured.start, 1
            scenes[-1:] = joined([*scenes[-1:], measured])
            if (measured.start - scenes[-1].start) % _PERIOD < _LENGTH:
                excerpt.append(TimedFrame.of(frame))
            else:
                sample(measured.start)
            self._advance(measured.end - self._span.start)
        end = scenes[-1].end if scenes else self._span.start
        sample(end)
        timings = Timings(end - self._span.start, time.perf_counter() - began)
        return RunOutput(timings, scenes, [np.array(rows)], [Provenance.of(backend)])

    def _measured(self, source: Source, meter: Meter) -> Iterator[tuple[Frame, Scene]]:
        start, stop = self._span
        first, end = max(source.first_usable, start - meter.reach), None if stop is None else stop + meter.reach
        frames = self._stack.enter_context(contextlib.closing(source.frames(first, end)))
        held: deque[Frame] = deque()

        def planes() -> Iterator[Planes]:
            for number, frame in enumerate(frames, first):
                if number >= start:
                    held.append(frame)
                yield frame.planes

        for measured in meter.run(planes(), first, start, stop):
            yield held.popleft(), measured


class _NoSink(Sink):
    def write(self, frame: Frame) -> None:
        pass

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass
