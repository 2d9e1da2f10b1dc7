"""One job from a file to a file."""

from __future__ import annotations

import contextlib
import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ungrain._errors import OptionError, UngrainError, UngrainWarning
from ungrain.filters.options import Options
from ungrain.jobs.checks import check_memory, check_space, expected_size, size_in_words
from ungrain.jobs.output import AtomicOutput, check_targets
from ungrain.jobs.span import Span
from ungrain.jobs.transcode import Timings, Transcode
from ungrain.jobs.workers.context import Provenance, WorkerContext
from ungrain.jobs.workers.select import dispatch_job, open_pool
from ungrain.video.formats.raw import describe_raw
from ungrain.video.handles import STANDARD_STREAM
from ungrain.video.info import Sink, Source, Trim, VideoInfo
from ungrain.video.numbering import Numbering
from ungrain.video.opening import is_stream, open_sink, open_source, output_suffix, warn_of_bare_video
from ungrain.video.options import IMAGE_CODECS, STORAGE_CHOICES, EncoderOptions, InputOptions, check_switches, path_of

if TYPE_CHECKING:
    from ungrain.filters.engine import Scene
    from ungrain.filters.grain.evidence import Floats
    from ungrain.jobs.segments.parts import Part
    from ungrain.runtime import Backend

_LIMITING_SHARE = 0.3  # of the time: a stage that keeps the filter waiting for longer is named
_NOTICEABLE_SECONDS = 0.25
_MAX_LOSSES_SHOWN = 5


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    options: Options = field(default_factory=Options)
    reading: InputOptions = field(default_factory=InputOptions)
    encoding: EncoderOptions = field(default_factory=EncoderOptions)
    span: Span | None = None
    overwrite: bool = False
    storage: str = "auto"
    grain_table: Path | None = None
    grain_table_single: bool = False

    def __post_init__(self) -> None:
        if self.grain_table_single and self.grain_table is None:
            raise OptionError("--grain-table-single needs --grain-table FILE")
        if self.grain_table is not None and self.storage == "cufile":
            raise OptionError("--grain-table reads the frames on the host, so it cannot go with --storage cufile")
        if self.storage not in STORAGE_CHOICES:
            raise OptionError(f"storage must be one of {', '.join(STORAGE_CHOICES)}, not {self.storage!r}")


@dataclass(frozen=True)
class RunOutput:
    """How the frames got from the source to the sink."""

    tally: Timings
    scenes: Sequence[Scene]
    evidence: Sequence[Floats]  # for a grain table
    makers: Sequence[Provenance]
    parts: Sequence[Part] = ()
    reused: int = 0
    joining_seconds: float = 0.0


@dataclass(frozen=True)
class Result:
    """What a job did."""

    frames: int
    seconds: float
    sigma: tuple[float, ...]  # the noise of each colour plane, in 8-bit units; empty at strength 0
    scenes: tuple[Scene, ...]
    accelerator: str
    device: str
    limited_by: str | None  # the stage that held the filter up, if one did
    warnings: tuple[str, ...]
    damaged: bool  # whether keep_going passed over anything
    reused: int  # of the frames, those that an earlier run had saved for `resume`
    _carried: RunOutput = field(repr=False, compare=False)


class Listener:
    """Hears how a job goes. This one passes warnings to Python and ignores the rest."""

    def warn(self, message: str) -> None:
        warnings.warn(message, UngrainWarning, stacklevel=2)

    def note(self, message: str) -> None:
        pass

    def begin(self, backend: Backend | None, total: int | None) -> None:
        """There is no backend where other processes do the work."""

    def advance(self, done: int) -> None:
        """Called from the writing thread."""


def run_job(job: Job, backend: Callable[[], Backend] | WorkerContext, listener: Listener) -> Result:
    """Check all that can be checked, then denoise. `backend` is asked for as late as possible."""
    return _PlainRun(job, listener, backend if isinstance(backend, WorkerContext) else WorkerContext(backend)).execute()


class Run(ABC):
    """All of a job that comes before and after the frames."""

    def __init__(self, job: Job, listener: Listener) -> None:
        self._job, self._listener, self._stack = job, listener, contextlib.ExitStack()
        self._span = job.span or Span()
        self._warnings: list[str] = []
        self._draft: AtomicOutput | None = None

    def execute(self) -> Result:
        try:
            with self._stack:
                return self._execute()
        except MemoryError:
            advice = "close other programs, or try --preset fast"
            raise UngrainError(f"not enough memory for {self._job.source}: {advice}") from None

    @abstractmethod
    def _carry(self, source: Source, sink: Sink, info: VideoInfo, total: int | None) -> RunOutput:
        """Fill, finish and close the sink, whose frames `info` describes."""

    def _execute(self) -> Result:
        began = time.perf_counter()
        job, (start, stop) = self._job, self._span
        suffix = output_suffix(job.target, job.encoding)
        source = self._stack.enter_context(open_source(job.source, job.reading))
        source.check(stop)
        if source.count is not None and start >= source.count:
            raise self._nothing_to_write(source)
        total = self._span.length(source.estimate)
        layout = source.info.layout
        check_memory(layout, source.count)
        info = replace(source.info, layout=replace(layout, bits=job.options.depth or layout.bits))

        grain = None
        if job.grain_table is not None:
            from ungrain.jobs.grain import GrainFile

            grain = GrainFile(job, source, self._stack)

        sink = self._open_sink(source, info, suffix, total)
        carried = self._carry(source, sink, info, total)
        tally = carried.tally

        if not tally.frames:
            raise self._nothing_to_write(source)
        if stop is not None and start + tally.frames < stop:
            self._warn(f"{source.name} has only {start + tally.frames} frames, so the range ends there")
        self._warn_of_losses(source)
        if self._draft:
            self._draft.commit(source.files())
        if grain:
            grain.commit(carried.evidence)
        if suffix == ".yuv":
            self._listener.note(f"to read {job.target}, use --raw {describe_raw(info)}")
        return Result(
            frames=tally.frames,
            seconds=time.perf_counter() - began,
            sigma=_mean_sigma(carried.scenes),
            scenes=tuple(carried.scenes),
            accelerator=" + ".join(dict.fromkeys(maker.accelerator for maker in carried.makers)),
            device=" + ".join(dict.fromkeys(maker.device for maker in carried.makers)),
            limited_by=_limiter(tally, source, sink),
            warnings=tuple(self._warnings),
            damaged=bool(source.losses),
            reused=carried.reused,
            _carried=carried,
        )

    def _warn(self, message: str) -> None:
        self._warnings.append(message)
        self._listener.warn(message)

    def _warn_of_losses(self, source: Source) -> None:
        for loss in source.losses[:_MAX_LOSSES_SHOWN]:
            self._warn(loss)
        if rest := source.losses[_MAX_LOSSES_SHOWN:]:
            self._warn(f"and {len(rest)} more faults, the last being: {rest[-1]}")

    def _nothing_to_write(self, source: Source) -> UngrainError:
        if self._span.start:
            known = "" if source.count is None else f": it has {source.count} frames"
            return UngrainError(f"{source.name} ends before frame {self._span.start}{known}")
        return UngrainError(source.losses[0] if source.losses else f"{source.name} has no frames")

    def _open_sink(self, source: Source, info: VideoInfo, suffix: str, total: int | None) -> Sink:
        job = self._job
        if suffix in IMAGE_CODECS:
            return self._open_images(source, info, IMAGE_CODECS[suffix], total)
        path, name = job.target, "standard output" if job.target == STANDARD_STREAM else str(job.target)
        if path == STANDARD_STREAM:
            if os.isatty(1):
                raise UngrainError("standard output is a terminal: pipe it into a program, or name a file")
            if os.path.isfile("/dev/stdout"):
                check_targets([Path("/dev/stdout")], source.files(), overwrite=True)
        elif not is_stream(path):
            check_targets([path], source.files(), overwrite=job.overwrite)
            path = self._start_draft()
            is_packed = suffix in (".y4m", ".yuv")
            if total and (job.encoding.lossless or is_packed):
                size = expected_size(info.layout, total, lossless=not is_packed)
                check_space(path.parent, name, size)
                if not is_packed:
                    self._listener.note(f"{name} will take about {size_in_words(size)}")
        return open_sink(path, name, suffix, source, info, job.encoding, self._warn, job.span and Trim(total))

    def _open_images(self, source: Source, info: VideoInfo, codec: str, total: int | None) -> Sink:
        from ungrain.video.formats.images import ImageSink, too_many_frames

        job = self._job
        numbering = None if source.is_still else Numbering.of(job.target)
        first = source.first_number + self._span.start
        if numbering is None:
            if total and total > 1 and not source.is_still:
                raise too_many_frames(str(job.target))
            check_targets([job.target], source.files(), overwrite=job.overwrite)
            path = self._start_draft()
        else:
            path = self._start_draft(folder=True)
            length = self._span.length(source.count)
            taken = (n for n in numbering.existing() if n >= first and (length is None or n < first + length))
            check_targets(map(numbering.path, taken), source.files(), overwrite=job.overwrite)
        warn_of_bare_video(codec, source, info, self._warn)
        return ImageSink(path, str(job.target), codec, info, self._warn, numbering, first)

    def _start_draft(self, *, folder: bool = False) -> Path:
        self._draft = self._stack.enter_context(
            AtomicOutput(self._job.target, overwrite=self._job.overwrite, folder=folder)
        )
        return self._draft.path


class _PlainRun(Run):
    def __init__(self, job: Job, listener: Listener, workshop: WorkerContext) -> None:
        super().__init__(job, listener)
        self._workshop = workshop

    def _carry(self, source: Source, sink: Sink, info: VideoInfo, total: int | None) -> RunOutput:
        job, (start, stop) = self._job, self._span
        with contextlib.ExitStack() as until_started:
            until_started.callback(sink.close)
            from ungrain.jobs.direct_io import stored_pipeline

            engine = self._workshop.engine(job, source.info, total)
            if job.grain_table is None:
                stored = stored_pipeline(source, engine, sink, start, stop, job.storage, self._listener.note)
                pipeline = self._stack.enter_context(stored)
            else:
                pipeline = Transcode(source, engine, sink, start, stop)
            self._listener.begin(engine.backend, total)
            until_started.pop_all()
        tally = pipeline.run(self._listener.advance)
        return RunOutput(tally, engine.scenes, self._workshop.take_evidence(), [Provenance.of(engine.backend)])


def _mean_sigma(scenes: Sequence[Scene]) -> tuple[float, ...]:
    frames = sum(scene.end - scene.start for scene in scenes)
    weighted = ([sigma * (scene.end - scene.start) / frames for sigma in scene.sigma] for scene in scenes)
    return tuple(float(sum(plane)) for plane in zip(*weighted, strict=True))


def _limiter(tally: Timings, source: Source, sink: Sink) -> str | None:
    waited, stage = max((tally.awaiting_input, source.limiter), (tally.awaiting_output, sink.limiter))
    return stage if waited > max(_LIMITING_SHARE * tally.seconds, _NOTICEABLE_SECONDS) else None


def denoise_file(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    frames: str | range | slice | tuple[int, int | None] | None = None,
    overwrite: bool = False,
    accelerators: Sequence[str] | str | None = None,
    device: Sequence[str] | str | None = None,
    fields: str = "auto",
    keep_going: bool = False,
    raw: str | None = None,
    storage: str = "auto",
    lossless: bool = False,
    codec: str | None = None,
    crf: float | None = None,
    codec_options: Mapping[str, object] | None = None,
    grain_table: str | os.PathLike[str] | None = None,
    grain_table_single: bool = False,
    resume: bool = False,
    cluster: str | None = None,
    report: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Result:
    """Denoise a video, a still or a numbered sequence into `target`, whose extension chooses the format.

    The keywords are the command's flags: those above, and the filter's, such as `strength`, `preset` and `depth`.
    `device` may be a list, or "all". With `resume`, a job that was killed goes on where it stopped.
    `frames` is a range, a pair or "A:B", with B excluded. What cannot be kept is named in an `UngrainWarning`
    before the work starts. A failure raises `UngrainError`, and leaves nothing under the target's name.
    The result has `frames`, `seconds`, `sigma` (the noise found, for each plane), `device` and `warnings`.
    """
    if unknown := options.keys() - Options.__dataclass_fields__.keys():
        raise OptionError(f"there is no option named {min(unknown)!r}")
    if not isinstance(codec_options, Mapping | None):
        raise OptionError(f"codec_options must be a dict, such as {{'preset': 'slow'}}, not {codec_options!r}")
    check_switches(
        overwrite=overwrite,
        keep_going=keep_going,
        lossless=lossless,
        grain_table_single=grain_table_single,
        resume=resume,
    )
    job = Job(
        path_of("the input", source),
        path_of("the output", target),
        Options(**options),
        InputOptions(fields=fields, keep_going=keep_going, raw=raw),
        EncoderOptions(
            lossless=lossless,
            codec=codec,
            crf=crf,
            codec_options={key: str(value) for key, value in (codec_options or {}).items()},
        ),
        None if frames is None else Span.parse(frames),
        overwrite,
        storage=storage,
        grain_table=None if grain_table is None else path_of("the grain table", grain_table),
        grain_table_single=grain_table_single,
    )
    from ungrain.jobs.report import reported

    with open_pool(accelerators, device, cluster) as crew:
        return reported(report, job, lambda: dispatch_job(job, crew, Listener(), resume=resume))
