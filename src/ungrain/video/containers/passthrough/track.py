"""One stream on its way from the source to the output."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ungrain.video.containers.timestamps import MonotonicTimestamps
from ungrain.video.ffmpeg import time_base_of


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

    def __init__(self, source: Any, window: Window, *, strict: bool = False) -> None:
        self._window = window
        self._tick = time_base_of(source)
        self._monotonic = None if source.type == "subtitle" else MonotonicTimestamps(self._tick, strict=strict)

    def place(self, packet: Any) -> Fraction:
        """Repair the packet's timestamps, and return when it is due."""
        given = packet.pts if packet.dts is None else packet.dts
        due = self._monotonic(given, packet.duration or 0) if self._monotonic else given or 0
        packet.pts = due if packet.pts is None or given is None else packet.pts + due - given
        packet.dts = due
        return Fraction(due * self._tick)

    @abstractmethod
    def convert(self, packet: Any) -> Iterator[Any]: ...

    def flush(self) -> Iterator[Any]:
        return iter(())


class CopiedTrack(Track):
    """`earliest` is the lowest time that the container can hold for it."""

    def __init__(self, source: Any, stream: Any, window: Window, earliest: Fraction | None = None) -> None:
        super().__init__(source, window, strict=stream.container.format.name in ("mp4", "mov"))
        self.stream, self._earliest = stream, earliest
        self._is_subtitle = source.type == "subtitle"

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
            yield packet
