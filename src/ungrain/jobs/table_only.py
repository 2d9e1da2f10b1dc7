"""The quick pass for a grain table: it finds every cut, filters a few excerpts of each scene, and writes no video."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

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

# In frames, set by hand.
_LENGTH = 8  # of an excerpt: two of the short groups in which codecs vary their quality
_FIRST_END = 24  # in its scene, of the first excerpt: past the keyframe at the cut, which is noisier than the rest
_PERIOD = 149  # from one excerpt to the next. It divides no usual distance between keyframes.


class TableRun(PlainRun):
    def _open_sink(self, source: Source, info: VideoInfo, suffix: str, total: int | None) -> Sink:
        return _NoSink()

    def _process(self, source: Source, sink: Sink, info: VideoInfo, total: int | None) -> RunOutput:
        began, backend, (start, stop) = time.perf_counter(), self._context.backend(), self._span
        frame_filter = self._stack.enter_context(FrameFilter(self._job, source, self._context, total))
        meter, sampler = Meter(backend, source.info.layout), GrainSampler(source.info, self._job)
        reach = max(meter.reach, frame_filter.engine.reach)
        first, end = max(source.first_usable, start - reach), None if stop is None else stop + reach
        held = _Held(self._stack.enter_context(contextlib.closing(source.frames(first, end))), first)
        scenes: list[Scene] = []
        rows: list[Floats] = []  # one for each scene

        def sample() -> None:
            """The latest frames. With less than its whole reach around them, the filter would find less noise."""
            scene = scenes[-1]
            request = Request(held.first, max(scene.start, scene.end - _LENGTH), scene.end, observers=[sampler])
            deque(frame_filter.run(map(TimedFrame.of, held.frames()), request, keep=True), maxlen=0)
            rows[-1][ALL_SUMS] += sampler.take_evidence()[:, ALL_SUMS].sum(0)

        def sample_if_short() -> None:
            if scenes and scenes[-1].end - scenes[-1].start < _FIRST_END:
                sample()

        self._listener.begin(backend, total)
        for measured in meter.run((frame.planes for frame in held.frames()), first, start, stop):
            if not (scenes and measured.continues):
                sample_if_short()
                rows.append(np.zeros(ROW))
                rows[-1][[START, CUT]] = measured.start, 1
            scenes[-1:] = joined([*scenes[-1:], measured])
            held.forget_before(measured.end - _LENGTH - reach)
            if (measured.end - scenes[-1].start) % _PERIOD == _FIRST_END:
                sample()
            self._advance(measured.end - start)
        sample_if_short()
        timings = Timings(scenes[-1].end - start if scenes else 0, time.perf_counter() - began)
        return RunOutput(timings, scenes, [np.array(rows)], [Provenance.of(backend)])


class _Held:
    """Frames that are read once, for the meter and the filter to take at their own pace."""

    def __init__(self, frames: Iterator[Frame], first: int) -> None:
        self._unread, self.first = frames, first
        self._frames: deque[Frame] = deque()

    def frames(self) -> Iterator[Frame]:
        """From the first that is still held."""
        for number in itertools.count(self.first):
            if number == self.first + len(self._frames):
                if (frame := next(self._unread, None)) is None:
                    return
                self._frames.append(frame)
            yield self._frames[number - self.first]

    def forget_before(self, number: int) -> None:
        while self.first < number:
            self._frames.popleft()
            self.first += 1


class _NoSink(Sink):
    def write(self, frame: Frame) -> None:
        pass

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass
