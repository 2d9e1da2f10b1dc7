"""Audio tracks: copied by the packet, copied by the sample, or converted."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from ungrain.video.containers.passthrough.base import CopiedTrack, Track, Window
from ungrain.video.containers.passthrough.channels import Sound, Target, places, samples_of
from ungrain.video.containers.streams import codec_of
from ungrain.video.ffmpeg import av, packet_of
from ungrain.video.info import Warn

_SLACK = Fraction(1, 50)  # seconds by which a timestamp may stray from the count of samples: less than a viewer notices
_PADDING = Fraction(1, 10)  # seconds: the most that encoders add at the two ends of a recording
# The bits of a packet's first eight bytes that state its layout and rate, for codecs whose packets do.
_FORM_BITS = {
    "aac": 0x0000FDC000000000,  # in ADTS
    "ac3": 0x00000000C000FF00,
    "eac3": 0x00000000CF000000,
    "mp2": 0x001E0CC000000000,
    "mp3": 0x001E0CC000000000,
}
# The first twelve bits of each packet, for codecs whose packets the muxers parse, and fail at.
_SYNC_WORDS = {"aac": 0xFFF, "ac3": 0x0B7, "eac3": 0x0B7}


def bytes_per_sample(stream: Any) -> int:
    """Of all channels together, for PCM that can be cut anywhere. Otherwise 0."""
    bits = re.fullmatch(r"pcm_(?:[sf]([0-9]+)(?:[lb]e)?|u(8))", codec_of(stream))
    return int(bits[1] or bits[2]) // 8 * int(stream.codec_context.layout.nb_channels) if bits else 0


class SampleGrid:
    """Lays stretches of sound end to end, counting samples, since timestamps are often rounded.

    `next` is the number of the next sample from the output's zero.
    """

    def __init__(self, rate: int, window: Window, *, from_zero: bool = False) -> None:
        self._rate, self._window, self._from_zero = rate, window, from_zero
        self._begun = False
        self._overlap = 0
        self.next = 0
        self.has_lost = False  # more than an encoder's padding, where timestamps overlapped

    def at(self, time: Fraction) -> int:
        return round((time - self._window.origin) * self._rate)

    def fit(self, time: Fraction, count: int) -> tuple[int, int, int]:
        """For `count` samples due at `time`: the gap before them, and the first and the stop of those to be used."""
        due, end = self.at(time), math.inf if self._window.end is None else self.at(self._window.end)
        if not (self._begun or self._from_zero):
            self.next = max(0, due)
        elif self._begun and abs(due - self.next) <= _SLACK * self._rate:
            due = self.next
        first, stop = min(count, max(0, self.next - due)), int(min(count, end - due))
        self._overlap = self._overlap + first if self._begun and first else 0
        self.has_lost |= self._overlap > _PADDING * self._rate
        if stop <= first:
            return 0, 0, 0
        gap, self.next, self._begun = max(0, due - self.next), due + stop, True
        return gap, first, stop


class _Samples(Track):
    """A track that is placed by the sample. PCM gets exact times, by counting from the start of the file."""

    def __init__(self, source: Any, window: Window, grid: SampleGrid, warn: Warn) -> None:
        super().__init__(source, window, warn)
        self._grid, self._width = grid, bytes_per_sample(source)
        self._source_rate: int = source.codec_context.sample_rate
        self._counted: Fraction | None = None
        self._time = Fraction(0)
        self.can_seek = not self._width or self._tick * self._source_rate <= 1

    def place(self, packet: Any) -> Fraction:
        due = super().place(packet)
        self._time = packet.pts * self._tick
        if not self._width:
            return due
        if self._counted is not None and abs(self._counted - self._time) <= self._tick:
            self._time = self._counted
        self._counted = self._time + Fraction(packet.size // self._width, self._source_rate)
        return self._counted

    def _fit(self, time: Fraction, count: int) -> tuple[int, int, int]:
        fit = self._grid.fit(time, count)
        if self._grid.has_lost:
            self._warn_once(f"{self._label} overlaps itself: what is due twice is left out, first", time)
        return fit


class PcmTrack(_Samples):
    """MOV has no times for PCM, so there a gap is filled with silence."""

    def __init__(self, source: Any, stream: Any, window: Window, warn: Warn) -> None:
        super().__init__(source, window, SampleGrid(source.codec_context.sample_rate, window), warn)
        self.stream = stream
        self._fills = stream.container.format.name == "mov"
        self._silence = b"\x80" if codec_of(source) == "pcm_u8" else b"\0"

    def convert(self, packet: Any) -> Iterator[Any]:
        width, rate = self._width, self._source_rate
        gap, first, stop = self._fit(self._time, packet.size // width)
        start = self._grid.next - (stop - first)
        for at in range(start - gap * self._fills, start, rate):
            yield self._packet(at, self._silence * (min(rate, start - at) * width))
        if stop:
            yield self._packet(start, bytes(memoryview(packet)[first * width : stop * width]))

    def _packet(self, start: int, data: bytes) -> Any:
        packet = packet_of(data)
        packet.pts, packet.dts, packet.duration = start, start, len(data) // self._width
        packet.time_base, packet.stream, packet.is_keyframe = Fraction(1, self._source_rate), self.stream, True
        return packet


class CopiedAudio(CopiedTrack):
    """Notes each form that the sound takes. A packet is decoded only when its header differs from the last one's."""

    def __init__(self, source: Any, stream: Any, window: Window, warn: Warn, earliest: Fraction | None) -> None:
        super().__init__(source, stream, window, warn, earliest)
        self._decoder, self._mask = source.codec_context, _FORM_BITS.get(codec_of(source), 0)
        self._is_raw_aac = codec_of(source) == "aac" and bool(self._decoder.extradata)
        self._sync_word = None if self._is_raw_aac else _SYNC_WORDS.get(codec_of(source))
        self._header: int | None = None

    def convert(self, packet: Any) -> Iterator[Any]:
        time = packet.pts * self._tick
        for kept in super().convert(packet):
            if self._sync_word and int.from_bytes(memoryview(kept)[:2]) >> 4 != self._sync_word:
                if self.sounds:  # a recording may begin inside a packet
                    self._warn_once(f"{self._label} is damaged, and what is not sound is left out, first", time)
                continue
            header = 0 if self._is_raw_aac else int.from_bytes(memoryview(kept)[:8]) & self._mask
            if self._mask and (header != self._header or kept.has_sidedata("new_extradata")):
                with av.logging.Capture(), contextlib.suppress(av.FFmpegError):
                    for frame in self._decoder.decode(kept):
                        self._header = header
                        self.sounds.setdefault(Sound.of(frame), kept.pts * self._tick)
            yield kept


class ConvertedAudio(_Samples):
    """Each channel keeps its place, and none is mixed into another. `is_padded` sound is as long as the video."""

    def __init__(
        self, source: Any, output: Any, target: Target, window: Window, warn: Warn, *, is_padded: bool
    ) -> None:
        super().__init__(source, window, SampleGrid(target.sound.rate, window, from_zero=is_padded), warn)
        self._decoder, self._is_padded, self.target = source.codec_context, is_padded, target
        self.stream = target.open(output)
        self._format = self.stream.codec_context.format.packed.name
        self._resampler: Any = None
        self._shape: tuple[object, ...] = ()
        self._places: list[int] = []
        self._due = Fraction(0)  # of the resampler's next sample

    def convert(self, packet: Any) -> Iterator[Any]:
        window, time = self._window, self._time
        if time < window.origin - 1:  # what is nearer primes the decoder
            return
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            self._warn_once(f"{self._label} is damaged, and what does not decode becomes silence, first", time)
            return
        for frame in frames:
            time = time if frame.pts is None or self._width else frame.pts * self._tick
            yield from self._take(frame, time)
            time += Fraction(frame.samples, frame.sample_rate)

    def idle(self, time: Fraction) -> Iterator[Any]:
        if self._is_padded and (gap := self._grid.at(time) - self._grid.next) > 0:
            self._grid.next += gap
            yield from self._silence(self._grid.next, gap)

    def flush(self) -> Iterator[Any]:
        yield from self._drain()
        if self._window.end is not None:
            yield from self.idle(self._window.end)
        yield from self.stream.encode(None)

    def _take(self, frame: Any, time: Fraction) -> Iterator[Any]:
        sound, window = Sound.of(frame), self._window
        if window.origin - Fraction(frame.samples, sound.rate) < time and (window.end is None or time < window.end):
            self.sounds.setdefault(sound, time - window.origin)
        if (shape := (frame.format.name, frame.layout.name, sound.rate)) != self._shape:
            yield from self._drain()
            self._shape, self._places, self._due = shape, places(sound, self.target.sound), time
            self._resampler = av.AudioResampler(self._format, frame.layout, self.target.sound.rate)
        elif abs(time - self._due) > _SLACK / 4:  # more than a resampler holds back
            self._due = time
        frame.pts = None
        for resampled in self._resampler.resample(frame):
            yield from self._write(resampled)

    def _drain(self) -> Iterator[Any]:
        for rest in self._resampler.resample(None) if self._resampler else ():
            yield from self._write(rest)
        self._resampler, self._shape = None, ()

    def _write(self, frame: Any) -> Iterator[Any]:
        gap, first, stop = self._fit(self._due, frame.samples)
        self._due += Fraction(frame.samples, self.target.sound.rate)
        start = self._grid.next - (stop - first)
        yield from self._silence(start, gap)
        if stop:
            placed = self._blank(start, stop - first)
            # Channels that have no place are seen in `sounds`, and the track is then written again.
            if max(self._places) < len(self.target.sound.channels):
                samples_of(placed)[:, self._places] = samples_of(frame)[first:stop]
            yield from self.stream.encode(placed)

    def _silence(self, stop: int, count: int) -> Iterator[Any]:
        for at in range(stop - count, stop, self.target.sound.rate):
            yield from self.stream.encode(self._blank(at, min(self.target.sound.rate, stop - at)))

    def _blank(self, start: int, count: int) -> Any:
        sound = self.target.sound
        frame = av.AudioFrame(self._format, sound.layout, count)
        samples_of(frame)[:] = 0
        frame.pts, frame.time_base, frame.sample_rate = start, Fraction(1, sound.rate), sound.rate
        return frame
