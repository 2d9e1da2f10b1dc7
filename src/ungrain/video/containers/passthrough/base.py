"""One stream on its way from the source to the output."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ungrain.video.containers.passthrough.channels import Sound
from ungrain.video.containers.streams import label
from ungrain.video.containers.timestamps import MonotonicTimestamps
from ungrain.video.ffmpeg import time_base_of
from ungrain.video.info import Warn


@dataclass
class Window:
    """The part of the source's time that is written, in seconds. `origin` becomes the output's zero."""

    origin: Fraction = Fraction(0)
    start: Fraction | None = None
    end: Fraction | None = None
    expected_end: Fraction | None = None  # known before the end is


class Track(ABC):
    """Turns the packets of one of the source's streams into those of `stream` in the output."""

    stream: Any
    can_seek = True  # whether it may begin reading just before a range

    def __init__(self, source: Any, window: Window, warn: Warn, *, strict: bool = False) -> None:
        self._window, self._warn, self._label = window, warn, label(source)
        self._tick, self._is_audio = time_base_of(source), source.type == "audio"
        self._monotonic = None if source.type == "subtitle" else MonotonicTimestamps(self._tick, strict=strict)
        self._warned: set[str] = set()
        self.sounds: dict[Sound, Fraction] = {}  # each form that audio has taken, and from when in the output

    def place(self, packet: Any) -> Fraction:
        """Repair the packet's timestamps, and return when it is to be written.

        Sound waits for its end, so that none is written before it is known to lie within the window.
        """
        given = packet.pts if packet.dts is None else packet.dts
        due = self._monotonic(given, packet.duration or 0) if self._monotonic else given or 0
        packet.pts = due if packet.pts is None or given is None else packet.pts + due - given
        packet.dts = due
        if self._monotonic and self._monotonic.has_jumped:
            self._warn_once(f"{self._label} may be out of sync from where its timestamps jump back,", due * self._tick)
        return Fraction((due + (packet.duration or 0) * self._is_audio) * self._tick)

    @abstractmethod
    def convert(self, packet: Any) -> Iterator[Any]: ...

    def flush(self) -> Iterator[Any]:
        return iter(())

    def idle(self, time: Fraction) -> Iterator[Any]:
        """No more packets will come that are due before this time."""
        return iter(())

    def _warn_once(self, message: str, time: Fraction) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(f"{message} at {max(0.0, float(time - self._window.origin)):.2f} s")


class CopiedTrack(Track):
    """`earliest` is the lowest time that the container can hold for it."""

    def __init__(self, source: Any, stream: Any, window: Window, warn: Warn, earliest: Fraction | None = None) -> None:
        super().__init__(source, window, warn, strict=stream.container.format.name in ("mp4", "mov"))
        self.stream, self._earliest = stream, earliest
        self._is_subtitle = source.type == "subtitle"
        self._last = 0  # of a subtitle's times in the output, which may not go back

    def convert(self, packet: Any) -> Iterator[Any]:
        window, tick = self._window, self._tick
        if self._is_subtitle and packet.duration:  # a line on screen at a cut is shortened, not dropped
            begin, end = packet.pts, packet.pts + packet.duration
            begin = begin if window.start is None else max(begin, -(-window.start // tick))
            end = end if window.expected_end is None else min(end, window.expected_end // tick)
            if end <= begin:
                return
            packet.pts, packet.dts, packet.duration = begin, begin, end - begin
        time = packet.pts * tick
        if (window.start is not None and time < window.start) or (window.end is not None and time >= window.end):
            return
        if self._earliest is None or time - window.origin >= self._earliest:
            shift = round(window.origin / tick)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, self.stream
            if self._is_subtitle:
                packet.pts = packet.dts = self._last = max(self._last, packet.pts)
            yield packet
