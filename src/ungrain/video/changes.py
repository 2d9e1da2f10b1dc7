"""Warning of what changes part way through a video, where the output cannot follow."""

from __future__ import annotations

from collections.abc import Collection
from fractions import Fraction

from ungrain.video.info import Properties, VideoInfo, Warn

FIELDS, ASPECT, COLOUR, TIMING, TRACKS = "fields", "aspect", "colour", "timing", "tracks"
_FIELD_WORDS = {"progressive": "progressive", "tff": "interlaced (top field first)", "bff": "interlaced (bottom first)"}
_JITTER = Fraction(1, 20)  # of a frame: more than a timestamp's rounding to 1 ms, up to 50 frames a second


class ChangeWatch:
    """Is shown each frame, in order. Warns once of each kind of change that is not among those `held`."""

    def __init__(self, name: str, info: VideoInfo, warn: Warn, held: Collection[str] = ()) -> None:
        self._name, self._info, self._warn = name, info, warn
        self._settled = {*held, *info.unkept, *[TIMING] * info.variable_rate}  # the last two are named at the start
        self._period = 1 / (info.rate * info.time_base)
        self._slack = max(self._period * _JITTER, 2 if self._period > 8 else Fraction(1, 2))
        self._first = self._last = self._count = 0

    def see(self, pts: int, properties: Properties | None) -> None:
        if not self._count:
            self._first = pts
        elif TIMING not in self._settled and self._is_uneven(pts):
            self._tell(TIMING, pts, f"has the constant rate {self._info.rate}, so it does not keep the uneven timing")
        if properties:
            self._see_properties(pts, properties)
        self._last, self._count = pts, self._count + 1

    def _is_uneven(self, pts: int) -> bool:
        drift = pts - self._first - self._count * self._period
        return abs(pts - self._last - self._period) > self._slack or abs(drift) > self._period

    def _see_properties(self, pts: int, now: Properties) -> None:
        info = self._info
        if now.fields:
            change = f"{_FIELD_WORDS[info.fields]} to {_FIELD_WORDS[now.fields]}"
            self._tell(FIELDS, pts, f"states one field order, so it does not keep the change from {change}")
        if now.aspect:
            change = f"{_ratio(info.aspect or Fraction(1))} to {_ratio(now.aspect)}"
            self._tell(ASPECT, pts, f"states one pixel aspect, so players will not follow the change from {change}")
        if now.colour:
            self._tell(COLOUR, pts, "states one set of colour tags, so players will not follow their change")
        for what in now.unkept:
            self._tell(what, pts, f"does not keep {what}, first met")
        for track in () if TRACKS in self._settled else now.late_tracks:
            if track not in self._settled:
                self._settled.add(track)
                self._warn(f"{self._name} does not keep {track}, which starts late")

    def _tell(self, kind: str, pts: int, what: str) -> None:
        if kind not in self._settled:
            self._settled.add(kind)
            self._warn(f"{self._name} {what} at {float((pts - self._first) * self._info.time_base):.2f} s")


def _ratio(value: Fraction) -> str:
    return f"{value.numerator}:{value.denominator}"
