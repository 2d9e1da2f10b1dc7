"""Zones: ranges of frames in which some options have other values."""

from __future__ import annotations

import difflib
import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from typing import Any, TypeAlias

from ungrain._errors import OptionError
from ungrain._positions import Position, is_timecode
from ungrain.filters.per_frame import ENDLESS

Time: TypeAlias = Fraction | str  # seconds from the first frame, or a timecode
Place: TypeAlias = int | Time


@dataclass(frozen=True)
class Zone:
    """None leaves an option as it is outside the zone. `Options` checks the values."""

    frames: str
    strength: float | None = None
    luma_strength: float | None = None
    chroma_strength: float | None = None
    shadow_strength: float | None = None
    highlight_strength: float | None = None
    keep_noise: float | None = None
    dirt: bool | None = None
    dirt_strength: float | None = None
    deflicker: bool | None = None

    @property
    def changes(self) -> dict[str, Any]:
        return {name: value for name in ZONE_OPTIONS if (value := getattr(self, name)) is not None}

    @property
    def has_times(self) -> bool:
        return not all(isinstance(end, int) for end in _ends(self.frames))

    @property
    def numbers(self) -> range:
        start, stop = _ends(self.frames)
        if not (isinstance(start, int) and isinstance(stop, int)):
            raise OptionError(f"the zone {self.frames!r} is in time, so it needs a rate: give one, or use frames")
        return range(start, stop)


ZONE_OPTIONS = tuple(each.name for each in fields(Zone))[1:]


def _ends(text: str) -> tuple[Place, Place]:
    """A colon parts frames, as in --frames. A dash parts times, which may hold colons of their own."""
    dashed = re.split("[-\N{EN DASH}]", text)
    parts = [part.strip() for part in (dashed if dashed[1:] else text.split(":"))]
    try:
        start, stop = (_place(part) if part else None for part in parts)
    except (OptionError, ValueError):
        start = stop = -1
    # Whether "8-12" includes frame 12 is anybody's guess, and so is whether the 8 of "8-12s" is a time.
    if start == -1 or (dashed[1:] and any(isinstance(end, int) and end for end in (start, stop))):
        raise OptionError(f'frames must be like "200:300", with 300 excluded, or "8s-12s" or "1:05-1:20", not {text!r}')
    if isinstance(start, int | Fraction) and type(stop) is type(start) and stop <= start:
        raise OptionError(f"frames must end after they start, and {text!r} does not")
    if not dashed[1:] and len(parts[1]) > 1 and parts[1].startswith("0"):
        raise OptionError(f'frames {text!r} looks like one time: give a range, such as "1:05-1:20" or "200:300"')
    return start or 0, ENDLESS if stop is None else stop


def _place(text: str) -> Place:
    return text if is_timecode(text) else Position.parse(text).place


def unknown_key(key: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(key).lower(), known, 1)
    return f"there is no option named {key!r}" + (f": did you mean {close[0]}?" if close else "")


def zone_error(number: int, message: object) -> OptionError:
    return OptionError(f"zone {number}: {message}")


def zones_from(given: object, options: Collection[str]) -> tuple[Zone, ...]:
    """From a list of dicts, as users give them. `options` are the names of all that exist."""
    if not isinstance(given, list | tuple) or not all(isinstance(each, Mapping | Zone) for each in given):
        raise OptionError(f"zones must be a list such as [{{'frames': '8:12', 'strength': 0}}], not {given!r}")
    zones = []
    for number, each in enumerate(given, 1):
        try:
            zones.append(each if isinstance(each, Zone) else _zone_from(dict(each), options))
        except OptionError as error:
            raise zone_error(number, error) from None
    return tuple(zones)


def _zone_from(values: dict[str, Any], options: Collection[str]) -> Zone:
    for key in values:
        if key not in ("frames", *ZONE_OPTIONS):
            if key in options:
                raise OptionError(f"{key} cannot vary by zone: set it for the whole film, before the first zone")
            raise OptionError(unknown_key(key, ("frames", *ZONE_OPTIONS)))
    frames = values.pop("frames", None)
    if isinstance(frames, range | slice) and frames.step in (None, 1):
        frames = frames.start, frames.stop
    if isinstance(frames, list | tuple) and len(frames) == 2:
        frames = ":".join("" if end is None else str(end) for end in frames)
    if not isinstance(frames, str):
        raise OptionError('it needs a range, such as frames = "200:300"' + f", not {frames!r}" * (frames is not None))
    _ends(frames)
    zone = Zone(frames, **values)
    if not zone.changes:
        raise OptionError("it changes nothing: give it a value, such as strength = 0")
    return zone


def check_apart(zones: Sequence[Zone]) -> None:
    """Zones in time are compared only once `in_frames` has turned them into frames."""
    numbered = [(zone.numbers, number) for number, zone in enumerate(zones, 1) if not zone.has_times]
    for (first, a), (second, b) in itertools.pairwise(sorted(numbered, key=lambda each: each[0].start)):
        if second.start < first.stop:
            raise zone_error(max(a, b), f"it overlaps zone {min(a, b)}, from frame {second.start}")


def in_frames(zones: Sequence[Zone], frame_at: Callable[[Time], int]) -> tuple[Zone, ...]:
    converted = []
    for number, zone in enumerate(zones, 1):
        try:
            start, stop = (end if isinstance(end, int) else frame_at(end) for end in _ends(zone.frames))
        except OptionError as error:
            raise zone_error(number, error) from None
        if stop <= start:
            raise zone_error(number, f"the range {zone.frames!r} holds no frame")
        converted.append(replace(zone, frames=f"{start}:{'' if stop == ENDLESS else stop}"))
    return tuple(converted)


def frame_at_rate(rate: Fraction, time: Time) -> int:
    """The frame that starts nearest to a time, in a clip that has no timestamps."""
    if isinstance(time, str):
        raise OptionError(f"only a file has a timecode such as {time}: give frames or times")
    return math.floor(time * rate + Fraction(1, 2))
