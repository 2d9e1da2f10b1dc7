"""Text subtitles for a container that cannot hold the source's kind."""

from __future__ import annotations

import html
import io
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from ungrain.video.containers.passthrough.base import Track, Window
from ungrain.video.ffmpeg import av
from ungrain.video.info import Warn

TEXT_CODECS = {"mp4": "mov_text", "mov": "mov_text", "webm": "webvtt", "matroska": "subrip"}
_MILLISECOND = Fraction(1, 1000)
_UNTIMED_MS = 3000  # for a line that has no duration
_MAX_TEXT = 0xFFFF
# MP4's description of the track: centred at the bottom, no background, white 18-point Arial.
_TIMED_TEXT_STYLE = (
    struct.pack(">IbbI4h", 0, 1, -1, 0, 0, 0, 0, 0)
    + struct.pack(">3HBBI", 0, 0, 1, 0, 18, 0xFFFFFFFF)
    + struct.pack(">I4sHHB5s", 18, b"ftab", 1, 1, 5, b"Arial")
)


class _Cue(NamedTuple):
    end: int
    text: str


def is_text(stream: Any) -> bool:
    return stream.codec_context is not None and bool(stream.codec_context.codec.text_sub)


class ConvertedSubtitles(Track):
    """Plain text. MP4 shows one sample at a time, so lines that overlap are joined while they do."""

    def __init__(self, source: Any, output: Any, codec: str, window: Window, warn: Warn) -> None:
        super().__init__(source, window, warn)
        self._decoder, self._codec = source.codec_context, codec
        if codec == "mov_text":
            # By way of a template, since only such a stream takes a description and starts no encoder.
            with av.open(io.BytesIO(), "w", "null") as scratch:
                template = scratch.add_stream(codec)
                self.stream = output.add_stream_from_template(template, opaque=True)
            self.stream.codec_context.extradata = _TIMED_TEXT_STYLE
        else:
            self.stream = output.add_mux_stream(codec)
        self.stream.time_base = _MILLISECOND
        self._showing: list[_Cue] = []
        self._now = 0
        self._is_empty = True

    def convert(self, packet: Any) -> Iterator[Any]:
        window = self._window
        begin = packet.pts * self._tick
        end = begin + (packet.duration * self._tick if packet.duration else _UNTIMED_MS * _MILLISECOND)
        if window.end is not None and begin >= window.end:
            return
        first = max(self._now, round((begin - window.origin) / _MILLISECOND))
        last = round((min(end, window.expected_end or end) - window.origin) / _MILLISECOND)
        if last <= first or not (text := self._text(packet)):
            return
        if self._codec == "mov_text":
            yield from self._advance(first)
            self._showing.append(_Cue(last, text))
        else:
            self._now = first
            yield self._packet(first, last, text)

    def flush(self) -> Iterator[Any]:
        yield from self._advance(max((cue.end for cue in self._showing), default=self._now))
        if self._is_empty and self._codec == "mov_text":  # or the muxer would leave the track out
            yield self._packet(0, 1, "")

    def _text(self, packet: Any) -> str:
        try:
            lines = [part.dialogue for part in self._decoder.decode(packet)]
        except (av.FFmpegError, UnicodeError):
            lines = [bytes(packet)]  # the decoders refuse text that is not UTF-8
        return b"\n".join(lines).decode(errors="replace").replace("\\h", "\xa0").strip()

    def _advance(self, time: int) -> Iterator[Any]:
        while self._showing and self._now < time:
            until = min(time, *(cue.end for cue in self._showing))
            yield self._packet(self._now, until, "\n".join(cue.text for cue in self._showing))
            self._now, self._showing = until, [cue for cue in self._showing if cue.end > until]
        self._now = time

    def _packet(self, begin: int, end: int, text: str) -> Any:
        data = (html.escape(text, quote=False) if self._codec == "webvtt" else text).encode()[:_MAX_TEXT]
        packet = av.Packet(struct.pack(">H", len(data)) + data if self._codec == "mov_text" else data)
        packet.pts, packet.dts, packet.duration, packet.time_base = begin, begin, end - begin, _MILLISECOND
        packet.stream, packet.is_keyframe = self.stream, True
        self._is_empty = False
        return packet
