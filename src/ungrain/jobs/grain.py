"""`--grain-table`: watching what a job removes, and writing the table beside its output."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Layout, Planes, output_layout
from ungrain.filters.engine import Frame, FrameInfo, Observer, Request
from ungrain.filters.grain.evidence import Floats, Lattice, Tiles, luma_sums_of, sums_of
from ungrain.filters.grain.table import ALL_SUMS, CUT, LUMA_SUMS, ROW, SPARE, START, table_text
from ungrain.jobs.output import SideFile
from ungrain.jobs.spec import Job
from ungrain.runtime import Buffer
from ungrain.video.convert import Conversion
from ungrain.video.handles import STANDARD_STREAM
from ungrain.video.info import FULL_RANGE, Source, VideoInfo
from ungrain.video.numbering import stands_for
from ungrain.video.opening import is_stream

# Frames from one sample of tiles to the next. It divides no usual distance between keyframes, which are the noisiest.
_EVERY = 7
_MAX_WAITING = 8  # samples, so that a slow sampler holds the filter up and does not fill the memory
_LARGEST_HELD = 8 << 20  # bytes. A larger frame's tiles are cut at once: it is slow anyway, and costly to keep.
_AV1_SUBSAMPLINGS = ((0, 0), (1, 0), (1, 1))


def _encoded_layout(layout: Layout, job: Job) -> Layout:
    """The job's output if AV1 can hold it, and otherwise the 4:2:0 that it is likely to become."""
    layout = output_layout(layout, job.options.depth or (16 if layout.bits == FLOAT_BITS else None))
    layout = replace(layout, alpha=False)
    if layout.color == "rgb" and (
        job.target.suffix.lower() == ".y4m" or job.target == STANDARD_STREAM or job.is_table_only
    ):
        return replace(layout, color="yuv")
    if layout.color == "rgb" or layout.subsampling not in _AV1_SUBSAMPLINGS:
        return replace(layout, color="yuv", subsampling=(1, 1))
    return layout


class GrainSampler(Observer):
    """Samples the noise that one run removes.

    It takes frames on the host only, and may read them until it is asked for its evidence: do not reuse their memory.
    """

    def __init__(self, info: VideoInfo, job: Job) -> None:
        self._tiles, self._lattice = Tiles(info.layout), Lattice(info.layout)
        self._restored = any(job.options.per_frame("restores").values)
        self._holds = info.layout.nbytes <= _LARGEST_HELD
        if output_layout(info.layout, 16).full_range != info.layout.full_range:
            info = replace(info, range=FULL_RANGE, layout=replace(info.layout, full_range=True))

        def conversions(before: Layout, encoded: Layout) -> list[Conversion]:
            layouts = before, output_layout(before, job.options.depth)
            return [Conversion(replace(info, layout=each), encoded) for each in layouts]

        mosaic = replace(info.layout, width=self._tiles.width, height=self._tiles.height, alpha=False)
        self._encoded = _encoded_layout(mosaic, job)
        self._of_tiles = conversions(mosaic, self._encoded)
        points = replace(mosaic, width=self._lattice.width, height=self._lattice.height, subsampling=(0, 0))
        is_rgb = points.color == "rgb"
        points = points if is_rgb else replace(points, color="gray")
        self._of_points = conversions(
            points, replace(points, color="yuv" if is_rgb else "gray", bits=self._encoded.bits)
        )
        self._rows: list[Floats] = []
        self._waiting: deque[Future[None]] = deque()
        # The frame or its tiles, and its lattice: for every frame in flight, since cuts are found only later.
        self._noisy: deque[tuple[Planes, Planes]] = deque()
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
            tiles = frame if self._holds else self._tiles.cut(frame, number)
            self._noisy.append((tiles, self._lattice.cut(frame, number)))

    def on_output(self, info: FrameInfo, frame: Frame) -> None:
        assert not isinstance(frame, Buffer)
        number, cut, (tiles, points) = info.number, info.starts_scene, self._noisy.popleft()
        due = cut or number % _EVERY == 0  # whichever way the job is split
        if number == self._start and not due:  # or a short range might have no tiles
            self._submit(self._add_tiles, self._new_row(number, cut=False, spare=True), number, tiles, frame)
        row = self._rows[-1] if self._rows and not (cut or self._rows[-1][SPARE]) else self._new_row(number, cut=cut)
        if due:
            self._submit(self._add_tiles, row, number, tiles, frame)
        self._submit(self._add_points, row, number, points, frame)

    def _new_row(self, number: int, *, cut: bool, spare: bool = False) -> Floats:
        self._rows.append(np.zeros(ROW))
        self._rows[-1][[START, CUT, SPARE]] = number, cut, spare
        return self._rows[-1]

    def _submit(self, add: Callable[..., None], *arguments: object) -> None:
        self._waiting.append(self._worker.submit(add, *arguments))
        if len(self._waiting) > _MAX_WAITING:
            self._waiting.popleft().result()

    def _add_tiles(self, row: Floats, number: int, noisy: Planes, denoised: Planes) -> None:
        mosaics = self._tiles.cut(noisy, number) if self._holds else noisy, self._tiles.cut(denoised, number)
        before, after = (convert(each) for convert, each in zip(self._of_tiles, mosaics, strict=True))
        row[ALL_SUMS] += sums_of(before, after, self._encoded, restored=self._restored).ravel()

    def _add_points(self, row: Floats, number: int, noisy: Planes, denoised: Planes) -> None:
        samples = noisy, self._lattice.cut(denoised, number)
        before, after = (convert(each)[0] for convert, each in zip(self._of_points, samples, strict=True))
        row[LUMA_SUMS] += luma_sums_of(before, after, self._encoded.bits, restored=self._restored)


class GrainFile:
    """A job's table. Making one checks and reserves its name, until `stack` closes."""

    def __init__(self, job: Job, source: Source, stack: contextlib.ExitStack) -> None:
        path = job.grain_table
        assert path is not None
        if is_stream(path):
            raise OptionError(f"the grain table is complete only when the job ends, so it needs a file and not {path}")
        if stands_for(job.target, path) and not job.is_table_only:
            raise OptionError(f"{path} is the output: give the grain table a name of its own")
        self._job, self._source = job, source
        self._file = stack.enter_context(SideFile(path, source.files(), overwrite=job.overwrite))

    def commit(self, parts: Sequence[Floats]) -> None:
        """Write the table, given the evidence of each part of the job in order."""
        job, info = self._job, self._source.info
        layout = _encoded_layout(info.layout, job)
        text = table_text(parts, layout, info.rate, single=job.grain_table_single, scale=job.grain_scale)
        self._file.write(text.encode("ascii"))
