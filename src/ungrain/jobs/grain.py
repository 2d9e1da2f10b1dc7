"""`--grain-table`: watching what a job removes, and writing the table beside its output."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Layout, Planes, output_layout
from ungrain.filters.engine import Frame, FrameInfo, Observer, Request
from ungrain.filters.grain.evidence import Floats, Tiles, sums_of
from ungrain.filters.grain.table import ALL_SUMS, CUT, ROW, SPARE, START, table_text
from ungrain.jobs.output import SideFile
from ungrain.jobs.spec import Job
from ungrain.runtime import Buffer
from ungrain.video.convert import Conversion
from ungrain.video.handles import STANDARD_STREAM
from ungrain.video.info import FULL_RANGE, Source, VideoInfo
from ungrain.video.numbering import stands_for
from ungrain.video.opening import is_stream

_EVERY = 8  # frames from one sample to the next. A scene's first frame is sampled too.
_MAX_WAITING = 4  # samples, so that a slow sampler holds the filter up and does not fill the memory
_LARGEST_HELD = 8 << 20  # bytes. A larger frame's tiles are cut at once: it is slow anyway, and costly to keep.
_AV1_SUBSAMPLINGS = ((0, 0), (1, 0), (1, 1))


def _encoded_layout(layout: Layout, job: Job) -> Layout:
    """The job's output if AV1 can hold it, and otherwise the 4:2:0 that it is likely to become."""
    layout = output_layout(layout, job.options.depth or (16 if layout.bits == FLOAT_BITS else None))
    layout = replace(layout, alpha=False)
    if layout.color == "rgb" and (job.target.suffix.lower() == ".y4m" or job.target == STANDARD_STREAM):
        return replace(layout, color="yuv")
    if layout.color == "rgb" or layout.subsampling not in _AV1_SUBSAMPLINGS:
        return replace(layout, color="yuv", subsampling=(1, 1))
    return layout


class GrainSampler(Observer):
    """Samples the noise that one run removes.

    It takes frames on the host only, and may read them until it is asked for its evidence: do not reuse their memory.
    """

    def __init__(self, info: VideoInfo, job: Job) -> None:
        self._tiles = Tiles(info.layout)
        self._holds = info.layout.nbytes <= _LARGEST_HELD
        if output_layout(info.layout, 16).full_range != info.layout.full_range:
            info = replace(info, range=FULL_RANGE, layout=replace(info.layout, full_range=True))
        before = replace(info.layout, width=self._tiles.width, height=self._tiles.height, alpha=False)
        after = output_layout(before, job.options.depth)
        self._encoded = _encoded_layout(before, job)
        self._conversions = [Conversion(replace(info, layout=each), self._encoded) for each in (before, after)]
        self._rows: list[Floats] = []
        self._waiting: deque[Future[None]] = deque()
        self._noisy: deque[Planes] = deque()  # of every frame in flight, since cuts are found only later
        self._worker = ThreadPoolExecutor(1, "ungrain-grain")  # whose thread ends when the sampler is gone
        self._start = 0

    def take_evidence(self) -> Floats:
        """What was removed from the frames yielded since the last call. About a row a scene."""
        while self._waiting:
            self._waiting.popleft().result()
        rows, self._rows = self._rows, []
        return np.array(rows).reshape(-1, ROW)

    def on_start(self, request: Request) -> None:
        self._start = request.first if request.start is None else request.start
        self._noisy.clear()

    def on_input(self, number: int, frame: Frame) -> None:
        assert not isinstance(frame, Buffer)
        if number >= self._start:
            self._noisy.append(frame if self._holds else self._tiles.cut(frame, number))

    def on_output(self, info: FrameInfo, frame: Frame) -> None:
        assert not isinstance(frame, Buffer)
        number, cut, before = info.number, info.starts_scene, self._noisy.popleft()
        due = cut or number % _EVERY == 0  # whichever way the job is split
        if due or number == self._start:
            if cut or not self._rows or self._rows[-1][SPARE]:
                self._rows.append(np.zeros(ROW))
                self._rows[-1][[START, CUT, SPARE]] = number, cut, not due
            self._waiting.append(self._worker.submit(self._add, self._rows[-1], number, before, frame))
            if len(self._waiting) > _MAX_WAITING:
                self._waiting.popleft().result()

    def _add(self, row: Floats, number: int, noisy: Planes, denoised: Planes) -> None:
        mosaics = self._tiles.cut(noisy, number) if self._holds else noisy, self._tiles.cut(denoised, number)
        before, after = (convert(each) for convert, each in zip(self._conversions, mosaics, strict=True))
        row[ALL_SUMS] += sums_of(before, after, self._encoded).ravel()


class GrainFile:
    """A job's table. Making one checks and reserves its name, until `stack` closes."""

    def __init__(self, job: Job, source: Source, stack: contextlib.ExitStack) -> None:
        path = job.grain_table
        assert path is not None
        if is_stream(path):
            raise OptionError(f"the grain table is complete only when the job ends, so it needs a file and not {path}")
        if stands_for(job.target, path):
            raise OptionError(f"{path} is the output: give the grain table a name of its own")
        self._job, self._source = job, source
        self._file = stack.enter_context(SideFile(path, source.files(), overwrite=job.overwrite))

    def commit(self, parts: Sequence[Floats]) -> None:
        """Write the table, given the evidence of each part of the job in order."""
        job, info = self._job, self._source.info
        layout = _encoded_layout(info.layout, job)
        text = table_text(parts, layout, info.rate, single=job.grain_table_single)
        self._file.write(text.encode("ascii"))
