"""Denoising only the frames that a preview shows, and writing it."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from ungrain._errors import OptionError, UngrainError
from ungrain.filters.analysis.profile import Profile
from ungrain.filters.engine import Engine, Request, reach
from ungrain.filters.meter import Meter
from ungrain.filters.options import Options
from ungrain.jobs.output import SideFile
from ungrain.jobs.positions import Position
from ungrain.jobs.spec import Listener
from ungrain.jobs.tools.preview.page import ShownFrame, page_html
from ungrain.jobs.tools.preview.pictures import Picture, picture_of, png, side_by_side
from ungrain.jobs.tools.preview.sampling import Sample, most_different, sample_frames
from ungrain.jobs.tools.preview.variants import Variant, check_strength, command_line, variants_around
from ungrain.runtime import Backend
from ungrain.video.containers.excerpts import Excerpt, around_frame, around_time
from ungrain.video.info import Source
from ungrain.video.opening import is_stream, open_source
from ungrain.video.options import InputOptions

_SUFFIXES = (".html", ".htm", ".png")
_MAX_CHOSEN = 4  # as many thumbnails as fit beside the picture
_MAX_PIXELS = 17_000_000  # two frames of 4K, in all those chosen: a page holds each four times, without loss
_MAX_ASKED = 12


@dataclass(frozen=True)
class Preview:
    source: Path
    target: Path
    options: Options = field(default_factory=Options)
    reading: InputOptions = field(default_factory=InputOptions)
    at: Sequence[Position] = ()  # none to have them chosen
    flags: Sequence[str] = ()  # for the commands shown, beyond those of the options and the reading
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.target.suffix.lower() not in _SUFFIXES:
            raise OptionError(f"cannot tell what to write to {self.target}: end its name in .html or .png")
        if is_stream(self.source) or is_stream(self.target):
            raise OptionError("a preview jumps about in its input and writes one file, so neither can be a pipe")
        if len(self.at) > _MAX_ASKED:
            raise OptionError(f"--at takes up to {_MAX_ASKED} places, not {len(self.at)}")
        check_strength(self.options)


def write_preview(preview: Preview, get_backend: Callable[[], Backend], listener: Listener) -> list[int]:
    """Returns the numbers of the frames shown."""
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(open_source(preview.source, preview.reading))
        file = stack.enter_context(SideFile(preview.target, source.files(), overwrite=preview.overwrite))
        backend, layout = get_backend(), source.info.layout
        is_page = preview.target.suffix.lower() != ".png"

        samples: list[Sample] = []
        if is_page or not preview.at:
            samples = sample_frames(source, Meter(backend, layout))
            if not samples:
                raise UngrainError(source.losses[0] if source.losses else f"{source.name} has no frames")
        limit = max(1, min(_MAX_CHOSEN, _MAX_PIXELS // (layout.width * layout.height)))
        positions = preview.at or _chosen(samples, limit, source)
        variants = [Variant("", 1, preview.options)]
        if is_page:
            variants = variants_around(preview.options, statistics.median(each.noise.sigma[0] for each in samples))

        listener.begin(backend, len(positions))
        shown: dict[int, ShownFrame] = {}
        for done, position in enumerate(positions, 1):
            excerpt = _excerpt(source, position, reach(preview.options))
            if excerpt.number not in shown:
                shown[excerpt.number] = ShownFrame(
                    excerpt.number, isinstance(position.place, int), *_pictures(excerpt, source, variants, backend)
                )
            del excerpt  # or two would be held while the next is read
            listener.advance(done)
        for loss in source.losses:
            listener.warn(loss)

        if is_page:
            content = _page(preview, source, samples, variants, list(shown.values()))
        else:
            content = png(side_by_side([(each.before, each.after[0]) for each in shown.values()]))
        file.write(content)
        return list(shown)


def _chosen(samples: list[Sample], limit: int, source: Source) -> list[Position]:
    """Each is to be found as it was sampled: by counting frames, or by seeking to a time."""
    step = 1 if samples[0].cuts else 1 / source.info.rate
    return [Position(str(number), number * step) for number in most_different(samples, limit)]


def _excerpt(source: Source, position: Position, reach: int) -> Excerpt:
    place = position.place
    excerpt = around_time(source, place, reach) if isinstance(place, Fraction) else around_frame(source, place, reach)
    if excerpt is None:
        known = "" if source.count is None else f": it has {source.count} frames"
        raise UngrainError(f"{source.name} ends before {'frame ' * isinstance(place, int)}{position.text}{known}")
    return excerpt


def _pictures(
    excerpt: Excerpt, source: Source, variants: list[Variant], backend: Backend
) -> tuple[Picture, list[Picture]]:
    """Before, and after each variant."""
    (number, first, frames), info = excerpt, source.info
    after = []
    for variant in variants:
        engine = Engine(backend, info.layout, variant.options, frames=1)
        (planes,) = engine.run(frames, Request(first, number, number + 1))
        after.append(picture_of(planes, info, engine.output_layout))
        del engine  # only one at a time need fit on the device
    return picture_of(frames[number - first], info, info.layout), after


def _page(
    preview: Preview, source: Source, samples: list[Sample], variants: list[Variant], shown: list[ShownFrame]
) -> bytes:
    profile = Profile(source.info.layout)
    for sample in samples:
        profile.add(sample.noise)
    commands = [
        command_line(preview.source, each.options, preview.reading, preview.flags, still=source.is_still)
        for each in variants
    ]
    return page_html(preview.source.name, source.info, shown, variants, commands, profile.charts()).encode()
