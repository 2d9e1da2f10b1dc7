"""Denoising only the frames that a preview shows, and writing it."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from ungrain._errors import OptionError, UngrainError
from ungrain._format import output_layout
from ungrain._positions import Position
from ungrain.filters.analysis.profile import Profile
from ungrain.filters.engine import reach
from ungrain.filters.fallback import first_that_compiles
from ungrain.filters.meter import Meter
from ungrain.filters.options import Options
from ungrain.jobs.mask_file import mask_of
from ungrain.jobs.output import SideFile
from ungrain.jobs.spec import Listener
from ungrain.jobs.tools.preview.commands import command_line, output_for
from ungrain.jobs.tools.preview.page import ShownFrame, page_html
from ungrain.jobs.tools.preview.pictures import Picture, picture_of, png, side_by_side
from ungrain.jobs.tools.preview.rendering import LOOP_RADIUS, filtered, render
from ungrain.jobs.tools.preview.sampling import Sample, most_different, sample_frames
from ungrain.jobs.tools.preview.variants import Variant, check_strength, control_variants, strength_variants
from ungrain.runtime import Backend
from ungrain.video.containers.excerpts import Excerpt, around_frame, around_time
from ungrain.video.containers.source import OtherShape
from ungrain.video.info import Source
from ungrain.video.opening import is_stream, open_source
from ungrain.video.options import InputOptions

_SUFFIXES = (".html", ".htm", ".png")
_MAX_CHOSEN = 4  # as many thumbnails as fit beside the picture
_MAX_PIXELS = 17_000_000  # two frames of 4K, in all those chosen: a page holds every variant of each, without loss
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
    try:
        return _write(preview, get_backend, listener, is_after_change=False)
    except _AfterChange:
        return _write(preview, get_backend, listener, is_after_change=True)


class _AfterChange(Exception):
    """The first place has another size or format than the film's first frame."""


def _write(
    preview: Preview, get_backend: Callable[[], Backend], listener: Listener, *, is_after_change: bool
) -> list[int]:
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(open_source(preview.source, preview.reading))
        options, asked, start = preview.options.in_frames(source.frame_of), preview.at, 0
        if is_after_change:
            numbers = [each.place if isinstance(each.place, int) else source.frame_at(each.place) for each in asked]
            asked, start = [Position(str(number), number) for number in numbers], numbers[0]
        source.select(start, start + 1, 0)  # so that reading on ends at a change of size, with no error
        if mask := mask_of(preview.options, source.info):
            mask.check_against(source)
        read = [*source.files(), *(mask.files if mask else ())]
        file = stack.enter_context(SideFile(preview.target, read, overwrite=preview.overwrite))
        layout = source.info.layout
        is_page = preview.target.suffix.lower() != ".png"

        samples: list[Sample] = []
        if is_page or not preview.at:
            samples = sample_frames(source, first_that_compiles(get_backend, lambda each: Meter(each, layout)))
            if not samples:
                raise UngrainError(source.losses[0] if source.losses else f"{source.name} has no frames")
        limit = max(1, min(_MAX_CHOSEN, _MAX_PIXELS // (layout.width * layout.height)))
        positions = asked or _chosen(samples, limit, source)
        variants = []
        if is_page:
            variants = strength_variants(preview.options, statistics.median(each.noise.sigma[0] for each in samples))
            variants += control_variants(preview.options, still=source.is_still or source.count == 1)
        compared = [replace(each.options, zones=options.zones) for each in variants] or [options]
        radius = max(map(reach, compared)) + LOOP_RADIUS * is_page

        shown: dict[int, ShownFrame] = {}
        pairs: dict[int, tuple[Picture, Picture]] = {}
        for done, position in enumerate(positions, 1):
            try:
                excerpt = _excerpt(source, position, radius)
            except OtherShape as error:
                if asked and done == 1 and not is_after_change:
                    raise _AfterChange from None
                raise UngrainError(f"{error}: a preview shows one size, so make one for each, with --at") from None
            if done == 1:
                listener.begin(get_backend(), len(positions))
            if is_page and excerpt.number not in shown:
                pictures = render(excerpt, source.info, compared, get_backend)
                zone = next((at for at, each in enumerate(options.zones, 1) if excerpt.number in each.numbers), None)
                shown[excerpt.number] = ShownFrame(excerpt.number, isinstance(position.place, int), zone, pictures)
            elif not is_page:
                pairs[excerpt.number] = _before_and_after(excerpt, source, options, get_backend)
            del excerpt  # or two would be held while the next is read
            listener.advance(done)
        for loss in source.losses:
            listener.warn(loss)

        if is_page:
            content = _page(preview, source, samples, variants, list(shown.values()))
        else:
            content = png(side_by_side(list(pairs.values())))
        file.write(content)
        return list(shown or pairs)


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


def _before_and_after(
    excerpt: Excerpt, source: Source, options: Options, get_backend: Callable[[], Backend]
) -> tuple[Picture, Picture]:
    (number, first, frames), info = excerpt, source.info
    (after,) = filtered(excerpt, range(number, number + 1), info, [options], get_backend)
    layout = output_layout(info.layout, options.depth)
    return picture_of(frames[number - first], info, info.layout), picture_of(after.planes, info, layout)


def _page(
    preview: Preview, source: Source, samples: list[Sample], variants: list[Variant], shown: list[ShownFrame]
) -> bytes:
    profile = Profile(source.info.layout)
    for sample in samples:
        profile.add(sample.noise)
    commands = []
    for variant in variants:
        target = output_for(preview.source, preview.target.parent, variant.tag, still=source.is_still)
        commands.append(command_line(preview.source, target, variant.options, preview.reading, preview.flags))
    return page_html(preview.source.name, source.info, shown, variants, commands, profile.charts()).encode()
