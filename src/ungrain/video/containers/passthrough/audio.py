"""Audio for a container that cannot hold the source's codec."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from ungrain.video.containers.passthrough.track import Track, Window
from ungrain.video.containers.streams import codec_of, label
from ungrain.video.ffmpeg import av
from ungrain.video.info import Warn

# What players expect in each. FFmpeg would write more.
_COMMON = "aac mp3 mp2 ac3 eac3 alac dts"
_HELD = {"mp4": f"{_COMMON} flac opus".split(), "mov": _COMMON.split(), "webm": ["opus", "vorbis"]}


def is_at_home(stream: Any, container: str) -> bool:
    codec = codec_of(stream)
    return container == "matroska" or codec in _HELD[container] or (container == "mov" and codec.startswith("pcm_"))


def replacement_codec(stream: Any, container: str) -> str:
    """Lossless audio stays lossless where the container allows."""
    if container in ("matroska", "webm"):
        return "flac" if container == "matroska" else "libopus"
    codec = stream.codec_context.codec
    return "alac" if codec.lossless and not codec.lossy else "aac"


class ConvertedAudio(Track):
    _BITS_PER_CHANNEL = 96_000
    _AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
    _LAYOUTS = ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "6.1(back)", "7.1")

    def __init__(self, source: Any, output: Any, codec: str, window: Window, warn: Warn) -> None:
        super().__init__(source, window)
        self._decoder, self._label, self._warn = source.codec_context, label(source), warn
        rate, channels = self._decoder.sample_rate, self._decoder.layout.nb_channels
        if codec == "libopus" or (codec == "aac" and rate not in self._AAC_RATES):
            rate = 48000
        self.stream = output.add_stream(codec, rate)
        self._encoder = self.stream.codec_context
        layout = self._LAYOUTS[min(channels, len(self._LAYOUTS)) - 1]
        special = {"libopus": {4: "quad", 7: "6.1"}, "alac": {8: "7.1(wide)"}}
        self._encoder.layout = special.get(codec, {}).get(channels, layout)
        self._encoder.time_base = Fraction(1, rate)
        if codec in ("alac", "flac"):
            deep = self._decoder.format is None or self._decoder.format.bytes > 2
            self._encoder.format = ("s32" if deep else "s16") + "p" * (codec == "alac")
        else:
            self._encoder.bit_rate = self._BITS_PER_CHANNEL * min(channels, 8) * min(rate, 48000) // 48000
        self._encoder.open()
        self._resampler: Any = None
        self._shape: tuple[object, ...] = ()
        self._fifo = av.AudioFifo()
        self._next: int | None = None  # the time of the first sample in the FIFO
        self._complained = False

    def convert(self, packet: Any) -> Iterator[Any]:
        window, time = self._window, packet.pts * self._tick
        if window.start is not None and time < window.start - 1:
            return
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            if not self._complained:
                self._warn(f"{self._label} is damaged at {float(time):.2f} s: what does not decode becomes silence")
            frames, self._complained = [], True
        for frame in frames:
            time = time if frame.pts is None else frame.pts * self._tick
            if time >= (window.origin if window.start is None else window.start) and time < (window.end or time + 1):
                yield from self._take(frame, time - window.origin)
            time += Fraction(frame.samples, frame.sample_rate)

    def flush(self) -> Iterator[Any]:
        for rest in self._resampler.resample(None) if self._resampler else ():
            self._queue(rest)
        yield from self._encode(partial=True)
        yield from self.stream.encode(None)

    def _take(self, frame: Any, time: Fraction) -> Iterator[Any]:
        encoder = self._encoder
        shape = (frame.format.name, frame.layout.name, frame.sample_rate)
        if shape != self._shape:
            self._shape, self._resampler = shape, av.AudioResampler(encoder.format, encoder.layout, encoder.sample_rate)
        due = round(time * encoder.sample_rate)
        self._next = due if self._next is None else self._next
        # Samples are counted, since timestamps are often rounded. A real gap is filled, so that sync holds.
        while (gap := due - self._next - self._fifo.samples) > encoder.sample_rate // 20:
            silence = av.AudioFrame(encoder.format.name, encoder.layout.name, min(gap, encoder.sample_rate))
            silence.sample_rate = encoder.sample_rate
            for plane in silence.planes:
                plane.update(bytes(plane.buffer_size))
            self._queue(silence)
            yield from self._encode()
        frame.pts = None
        for resampled in self._resampler.resample(frame):
            self._queue(resampled)
        yield from self._encode()

    def _queue(self, frame: Any) -> None:
        frame.pts, frame.time_base = None, self._encoder.time_base
        self._fifo.write(frame)

    def _encode(self, *, partial: bool = False) -> Iterator[Any]:
        while self._next is not None and (frame := self._fifo.read(self._encoder.frame_size, partial)) is not None:
            frame.pts, frame.time_base = self._next, self._encoder.time_base
            self._next += frame.samples
            yield from self.stream.encode(frame)
