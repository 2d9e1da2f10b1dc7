"""Measuring a file's scenes and noise, without filtering it."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ungrain._errors import UngrainError
from ungrain._format import Planes
from ungrain.filters.analysis.profile import Profile
from ungrain.filters.analysis.scene_stats import Scene, joined
from ungrain.filters.engine import reach
from ungrain.filters.fallback import first_that_compiles
from ungrain.filters.meter import Meter
from ungrain.filters.options import Options
from ungrain.jobs.output import SideFile
from ungrain.jobs.span import Span, TimeSpan, frames_of
from ungrain.jobs.spec import Listener
from ungrain.jobs.tools.plots import MappedFrame, check_plot, draw_plot, thumbnail_of
from ungrain.runtime import Backend
from ungrain.video.info import VideoInfo
from ungrain.video.opening import open_source
from ungrain.video.options import InputOptions


@dataclass(frozen=True)
class Measurement:
    info: VideoInfo
    scenes: list[Scene]


def measure(
    path: Path,
    get_backend: Callable[[], Backend],
    listener: Listener,
    *,
    reading: InputOptions,
    span: Span | TimeSpan | None,
    plot: Path | None,
    overwrite: bool,
) -> Measurement:
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(open_source(path, reading))
        span = frames_of(span, source)
        source.select(*span, reach(Options()))
        source.check(span.stop)
        if plot is not None:
            check_plot(plot)
            picture = stack.enter_context(SideFile(plot, source.files(), overwrite=overwrite))
        layout = source.info.layout
        meter, profile = first_that_compiles(get_backend, lambda each: Meter(each, layout)), Profile(layout)
        listener.begin(get_backend(), span.length(source.estimate))

        first = max(source.first_usable, span.start - meter.reach)
        end = None if span.stop is None else span.stop + meter.reach
        frames = stack.enter_context(contextlib.closing(source.frames(first, end)))
        scenes: list[Scene] = []
        thumbnails: deque[Any] = deque()  # of the frames that are in the meter
        noisiest: MappedFrame | None = None

        def inputs() -> Iterator[Planes]:
            for number, frame in enumerate(frames, first):
                if plot is not None and number >= span.start:
                    thumbnails.append(thumbnail_of(frame.planes))
                yield frame.planes

        for done, frame in enumerate(meter.run(inputs(), first, *span), 1):
            if thumbnails:
                mapped = MappedFrame(frame, thumbnails.popleft())
                noisiest = max(noisiest or mapped, mapped, key=lambda each: each.noise.sigma[0])
            scenes[-1:] = joined([*scenes[-1:], frame])
            profile.add(frame)
            listener.advance(done)

        for loss in source.losses:
            listener.warn(loss)
        if not scenes:
            raise UngrainError(f"{source.name} ends before frame {span.start}")
        if span.stop is not None and scenes[-1].end < span.stop:
            listener.warn(f"{source.name} has only {scenes[-1].end} frames, so the range ends there")
        if noisiest:
            picture.write(draw_plot(profile.charts(), [scene.start for scene in scenes[1:]], noisiest, source.info))
        return Measurement(source.info, scenes)
