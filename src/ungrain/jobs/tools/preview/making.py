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
from ungrain.filters.engine import Engine, reach
from ungrain.filters.meter import Meter
from ungrain.filters.options import Options
from ungrain.jobs.file import Listener
from ungrain.jobs.output import AtomicOutput, check_targets
from ungrain.jobs.tools.positions import Position
from ungrain.jobs.tools.preview.choosing import Sample, glances, most_different
from ungrain.jobs.tools.preview.page import Shown, page_html
from ungrain.jobs.tools.preview.pictures import Picture, picture_of, png, side_by_side
from ungrain.jobs.tools.preview.variants import Setting, check_strength, command_line, settings_around
from ungrain.runtime import Backend
from ungrain.video.containers.excerpts import Excerpt, around_frame, around_time
from ungrain.video.handles import wrap_os_errors
from ungrain.video.info import Source
from ungrain.video.opening import is_stream, open_source
from ungrain.video.options import InputOptions

_SUFFIXES = (".html", ".htm", ".png")
_MAX_CHOSEN = 4
_MAX_PIXELS = 17_000_000  # in all the chosen frames: a page holds each four times, without loss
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
        check_targets([preview.target], source.files(), overwrite=preview.overwrite)
        draft = stack.enter_context(AtomicOutput(preview.target, overwrite=preview.overwrite))
        backend, layout = get_backend(), source.info.layout
        is_page = preview.target.suffix.lower() != ".png"

        seen: list[Sample] = []
        if is_page or not preview.at:
            seen = glances(source, Meter(backend, layout))
            if not seen:
                raise UngrainError(source.losses[0] if source.losses else f"{source.name} has no frames")
        most = max(1, min(_MAX_CHOSEN, _MAX_PIXELS // (layout.width * layout.height)))
        moments = preview.at or _chosen(seen, most, source)
        settings = [Setting("", 1, preview.options)]
        if is_page:
            settings = settings_around(preview.options, statistics.median(each.noise.sigma[0] for each in seen))

        listener.begin(backend, len(moments))
        shown: dict[int, Shown] = {}
        for done, moment in enumerate(moments, 1):
            excerpt = _excerpt(source, moment, reach(preview.options))
            if excerpt.number not in shown:
                shown[excerpt.number] = Shown(
                    excerpt.number, isinstance(moment.place, int), *_pictures(excerpt, source, settings, backend)
                )
            del excerpt  # or two would be held while the next is read
            listener.advance(done)
        for loss in source.losses:
            listener.warn(loss)

        if is_page:
            content = _page(preview, source, seen, settings, list(shown.values()))
        else:
            content = png(side_by_side([(each.before, each.after[0]) for each in shown.values()]))
        with wrap_os_errors("write", str(preview.target)):
            draft.path.write_bytes(content)
        draft.commit(source.files())
        return list(shown)


def _chosen(seen: list[Sample], most: int, source: Source) -> list[Position]:
    """Each is to be found as it was seen: by counting frames, or by seeking to a time."""
    step = 1 if seen[0].cuts else 1 / source.info.rate
    return [Position(str(number), number * step) for number in most_different(seen, most)]


def _excerpt(source: Source, moment: Position, reach: int) -> Excerpt:
    place = moment.place
    excerpt = around_time(source, place, reach) if isinstance(place, Fraction) else around_frame(source, place, reach)
    if excerpt is None:
        known = "" if source.count is None else f": it has {source.count} frames"
        raise UngrainError(f"{source.name} ends before {'frame ' * isinstance(place, int)}{moment.text}{known}")
    return excerpt


def _pictures(
    excerpt: Excerpt, source: Source, settings: list[Setting], backend: Backend
) -> tuple[Picture, list[Picture]]:
    """Before, and after each setting."""
    (number, first, frames), info = excerpt, source.info
    after = []
    for setting in settings:
        engine = Engine(backend, info.layout, setting.options, frames=1)
        (planes,) = engine.run(frames, first, number, number + 1)
        after.append(picture_of(planes, info, engine.output_layout))
        del engine  # only one at a time need fit on the device
    return picture_of(frames[number - first], info, info.layout), after


def _page(preview: Preview, source: Source, seen: list[Sample], settings: list[Setting], shown: list[Shown]) -> bytes:
    profile = Profile(source.info.layout)
    for glance in seen:
        profile.add(glance.noise)
    commands = [
        command_line(preview.source, each.options, preview.reading, preview.flags, still=source.is_still)
        for each in settings
    ]
    return page_html(preview.source.name, source.info, shown, settings, commands, profile.charts()).encode()
