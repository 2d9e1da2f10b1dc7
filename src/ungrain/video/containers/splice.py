"""Encoding a clip in segments, and splicing them into one output with no second encode.

Each segment has an encoder of its own, so it begins with a keyframe and refers to nothing outside itself.
"""

from __future__ import annotations

import hashlib
import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ungrain.video.containers.encoder import Encoder, EncodingSink
from ungrain.video.ffmpeg import packet_of, set_side_data
from ungrain.video.info import Frame, Properties, Sink, VideoInfo
from ungrain.video.options import EncoderOptions

_ALPHA = "matroska_block_additional"  # VP8 and VP9 keep their alpha beside the packet
_START_CODE = re.compile(b"\0\0\0?\1")
_HEVC_SEI = (39, 40)


class Packet(NamedTuple):
    """An encoder's packet, or for y4m and raw outputs a packed frame. Its decoding time is set by the splice."""

    pts: int
    duration: int
    is_keyframe: bool
    chunks: Sequence[memoryview]
    alpha: bytes = b""
    properties: Properties | None = None  # of its frame


@dataclass(frozen=True)
class EncoderSpec:
    """What another process needs to make packets for an output."""

    arguments: tuple[str, VideoInfo, EncoderOptions] | None  # an Encoder's, if the output has one
    headers: str  # segments fit together only if their encoders agree on this

    @staticmethod
    def taken_from(sink: Sink) -> EncoderSpec:
        """Stops the sink's own encoder, which has shown by now that it starts. The sink can then only be spliced."""
        if not isinstance(sink, EncodingSink):
            return EncoderSpec(None, "")
        spec = EncoderSpec(sink.encoder.arguments, _headers_of(sink.encoder))
        sink.encoder.close()
        return spec


def _headers_of(encoder: Encoder) -> str:
    headers = encoder.headers
    if encoder.stream.codec_context.codec.canonical_name == "hevc":  # x265 adds a remark that names the machine's cores
        headers = b"".join(nal for nal in _START_CODE.split(headers) if nal and (nal[0] >> 1) not in _HEVC_SEI)
    return f"{encoder.name} {hashlib.sha256(headers).hexdigest()[:16]}"


class SegmentEncoder:
    """Turns the frames of one segment into packets."""

    def __init__(self, spec: EncoderSpec) -> None:
        # The output's own encoder has given the same warnings.
        self._encoder = Encoder(*spec.arguments, warn=lambda message: None) if spec.arguments else None
        self.headers = _headers_of(self._encoder) if self._encoder else ""

    def encode(self, frame: Frame | None) -> list[Packet]:
        """None ends the segment."""
        if self._encoder:
            return [
                Packet(packet.pts, packet.duration, packet.is_keyframe, [memoryview(packet)], _alpha_of(packet), own)
                for packet, own in self._encoder.encode(frame)
            ]
        if frame is None:
            return []
        chunks = [np.ascontiguousarray(plane).data.cast("B") for plane in frame.planes]
        return [Packet(frame.pts, frame.duration, True, chunks, b"", frame.properties)]

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()


def _alpha_of(packet: Any) -> bytes:
    return bytes(packet.get_sidedata(_ALPHA)) if packet.has_sidedata(_ALPHA) else b""


def reordering(times: Sequence[int]) -> int:
    """The most places by which a packet is stored later than it is shown."""
    shown = sorted(range(len(times)), key=times.__getitem__)
    return max((place - rank for rank, place in enumerate(shown)), default=0)


def with_decoding_times(packets: Iterable[Packet], first: int, delay: int) -> Iterator[tuple[Packet, int]]:
    """Each packet is decoded when the frame `delay` places before its own place is shown.

    An encoder's own times would not do: each segment guesses those before its start, and they may run backwards.
    """
    unshown: list[int] = []
    step = 0
    for place, packet in enumerate(packets):
        step = step or max(1, packet.duration)
        heapq.heappush(unshown, packet.pts)
        yield packet, heapq.heappop(unshown) if place >= delay else first - (delay - place) * step


def splice(sink: Sink, info: VideoInfo, packets: Iterable[Packet], first: int, delay: int) -> None:
    """Write and finish the output. `first` is the first frame's time, and `delay` the greatest `reordering`."""
    if isinstance(sink, EncodingSink):
        sink.begin(first)
        for packet, dts in with_decoding_times(packets, first, delay):
            sink.write_packet(_av_packet(packet, dts, info), packet.properties)
        sink.end()
    else:
        for packet in packets:
            planes = info.layout.split(np.frombuffer(packet.chunks[0], np.uint8))
            sink.write(Frame(planes, packet.pts, packet.duration, packet.properties))
        sink.finish()


def _av_packet(stored: Packet, dts: int, info: VideoInfo) -> Any:
    packet = packet_of(*stored.chunks)
    packet.time_base, packet.pts, packet.dts, packet.duration = info.time_base, stored.pts, dts, stored.duration
    packet.is_keyframe = stored.is_keyframe
    if stored.alpha:
        set_side_data(packet, _ALPHA, stored.alpha)
    return packet
