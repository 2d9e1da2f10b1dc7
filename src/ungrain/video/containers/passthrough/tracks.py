"""Deciding how each of the source's other streams gets into the output, and adding it there."""

from __future__ import annotations

import contextlib
import itertools
from fractions import Fraction
from pathlib import Path
from typing import Any

from ungrain._errors import UngrainError
from ungrain.video.containers.matroska import with_codec_delay
from ungrain.video.containers.passthrough.audio import ConvertedAudio, CopiedAudio, PcmTrack, bytes_per_sample
from ungrain.video.containers.passthrough.base import CopiedTrack, Track, Window
from ungrain.video.containers.passthrough.channels import (
    Sound,
    choose_target,
    is_at_home,
    is_pcm,
    pcm_keeps_names,
    places,
    repair_order,
)
from ungrain.video.containers.passthrough.subtitles import TEXT_CODECS, ConvertedSubtitles, is_text
from ungrain.video.containers.passthrough.surprises import Findings
from ungrain.video.containers.passthrough.tags import copy_stream_tags
from ungrain.video.containers.streams import can_copy, codec_of, is_cover, label, main_video
from ungrain.video.containers.timeline import demux, is_live
from ungrain.video.ffmpeg import av, open_input, time_base_of
from ungrain.video.info import Warn, join_words

_COVER_TYPES = {"mjpeg": "jpeg", "png": "png", "gif": "gif", "tiff": "tiff", "bmp": "bmp", "webp": "webp"}
_PACKETS_TO_PEEK = 200  # some seconds of sound


class TrackSet:
    """`lost` names what could not be added. `findings` are those of an earlier writing of the same output."""

    def __init__(
        self, source: Path, output: Any, window: Window, warn: Warn, findings: Findings | None, *, trimmed: bool
    ) -> None:
        self._output, self._kind, self._window, self._warn = output, output.format.name, window, warn
        self._findings, self._trimmed = findings, trimmed
        self._first = _first_packets(source)
        self.converted: dict[str, list[str]] = {}
        self.tracks: dict[int, Track] = {}
        self.covers: list[Any] = []
        self.lost: list[str] = []

    def add(self, streams: list[Any]) -> None:
        for stream in streams:
            if not self._add(stream):
                self.lost.append(label(stream))
        for outcome, labels in self.converted.items():
            if new := [each for each in labels if not (self._findings and each in self._findings.converted)]:
                self._warn(f"{self._kind} cannot hold {join_words(new)}: converting to {outcome}")

    def _add(self, stream: Any) -> bool:
        if is_cover(stream):
            return self._add_cover(stream)
        if stream.type == "attachment":
            if self._kind == "matroska":
                name = stream.name or f"attachment-{stream.index}"
                self._attach(stream, name, stream.mimetype or "application/octet-stream", stream.data)
            return bool(self._kind == "matroska")
        track = None if stream.codec_context is None else self._track_for(stream)
        if track:
            self.tracks[stream.index] = track
            unchanged = isinstance(track, CopiedTrack | PcmTrack) and not self._trimmed
            self.lost += copy_stream_tags(stream, track.stream, unchanged=unchanged)
        return track is not None

    def _track_for(self, stream: Any) -> Track | None:
        kind = self._kind
        if stream.type == "audio" and stream.codec_context.sample_rate:
            return self._audio_track(stream)
        if stream.type == "subtitle" and kind in TEXT_CODECS:
            if (kind == "matroska" or codec_of(stream) == TEXT_CODECS[kind]) and can_copy(stream, kind):
                return CopiedTrack(stream, self._like(stream), self._window, self._warn)
            if is_text(stream):
                self.converted.setdefault(f"{TEXT_CODECS[kind]}, as plain text", []).append(label(stream))
                return ConvertedSubtitles(stream, self._output, TEXT_CODECS[kind], self._window, self._warn)
        # A copy can begin only at a keyframe.
        if stream.type == "video" and not self._trimmed and kind != "mxf" and can_copy(stream, kind):
            self._warn(f"{label(stream)} is copied as it is: only the main video is denoised")
            return CopiedTrack(stream, self._like(stream), self._window, self._warn)
        return None

    def _audio_track(self, stream: Any) -> Track | None:
        repair_order(stream)
        kind, stated = self._kind, Sound.of(stream.codec_context)
        speakers = [channel.name for channel in stream.codec_context.layout.channels]
        if kind != "mov" and len(speakers) == 1 and speakers[0] not in ("FC", "NONE"):  # one stem of a mix
            self.lost.append(f"the speaker of {label(stream)} ({speakers[0]})")
        found = self._findings.sounds.get(stream.index) if self._findings else None
        if not found and is_at_home(stream, kind) and can_copy(stream, kind):
            if is_pcm(stream) and not pcm_keeps_names(stated, kind):
                self._lose_names(stream, stated)
            if bytes_per_sample(stream):
                return PcmTrack(stream, self._like(stream), self._window, self._warn)
            return self._copy_audio(stream)
        target = choose_target(stream, found or [stated], kind)
        if target is None:
            if self._findings:  # the work is done by now
                return None
            raise UngrainError(
                f"no codec in {kind} holds the {len(stated.channels)} channels ({stated.layout.name}) of "
                f"{label(stream)} as they are: write .mkv or .mov"
            )
        if not target.keeps_names:
            self._lose_names(stream, target.sound if found and target.sound.is_named else stated)
        outcome = target.codec.removeprefix("lib") + f" at {target.sound.rate} Hz" * (target.sound.rate != stated.rate)
        is_same_pcm = is_pcm(stream) and outcome == target.codec and outcome.startswith("pcm_")
        if found:
            forms = " and then ".join(map(str, found))
            self._warn(
                f"{label(stream)} is {forms}, which its header in {kind} cannot follow: converting all to {outcome}"
            )
        elif places(stated, target.sound) != list(range(len(stated.channels))):
            order = " ".join(target.sound.channels)
            self.converted.setdefault(f"{outcome}, which stores the channels as {order}", []).append(label(stream))
        elif not is_same_pcm or bytes_per_sample(stream) > 3 * len(stated.channels):
            self.converted.setdefault(outcome, []).append(label(stream))
        return ConvertedAudio(stream, self._output, target, self._window, self._warn, is_padded=kind == "mxf")

    def _lose_names(self, stream: Any, sound: Sound) -> None:
        self.lost.append(f"the channel layout of {label(stream)} ({sound.layout.name}; each channel keeps its place)")

    def _like(self, template: Any) -> Any:
        return self._output.add_stream_from_template(template, opaque=True)

    def _copy_audio(self, stream: Any) -> Track:
        if self._kind in ("mp4", "mov"):
            return CopiedAudio(stream, self._like(stream), self._window, self._warn, None)
        # An encoder's warm-up lies before time zero. MP4 hides it with an edit list, and Matroska with a codec delay.
        first, tick = self._first.get(stream.index), time_base_of(stream)
        lead = -first.pts * tick if first is not None and first.pts is not None else 0
        delay = Fraction(stream.codec_context.delay, stream.codec_context.sample_rate)
        keeps_times = not (self._trimmed or is_live(stream.container))
        if lead > delay + tick and keeps_times and codec_of(stream) != "opus":
            with with_codec_delay(stream, Fraction(lead)) as template:
                return CopiedAudio(stream, self._like(template), self._window, self._warn, Fraction(-lead))
        return CopiedAudio(stream, self._like(stream), self._window, self._warn, -delay - tick / 2)

    def _add_cover(self, stream: Any) -> bool:
        packet, kind = self._first.get(stream.index), _COVER_TYPES.get(codec_of(stream))
        if packet is None or kind is None:
            return False
        if self._kind == "matroska":
            name = stream.metadata.get("filename") or f"cover.{kind.replace('jpeg', 'jpg')}"
            self._attach(stream, name, f"image/{kind}", bytes(packet))
            return True
        if self._kind == "mp4" and kind in ("jpeg", "png", "bmp"):
            added = self._like(stream)
            added.disposition = av.stream.Disposition.attached_pic
            packet.pts, packet.dts, packet.stream = 0, 0, added
            self.covers.append(packet)
            self.lost += ["the cover's title"] * ("title" in stream.metadata)
            return True
        return False

    def _attach(self, stream: Any, name: str, mimetype: str, data: bytes) -> None:
        added = self._output.add_attachment(name, mimetype, data)
        added.metadata.update({key: value for key, value in stream.metadata.items() if key == "title"})


def _first_packets(source: Path) -> dict[int, Any]:
    """Of each sound track that has one near the start, and of cover art. A live format needs neither."""
    first: dict[int, Any] = {}
    with open_input(source) as container, contextlib.closing(demux(container)) as items:
        main_video(container).discard = av.stream.Discard.all
        wanted = {stream.index for stream in container.streams if stream.type == "audio" or is_cover(stream)}
        for packet in itertools.islice(items, _PACKETS_TO_PEEK if wanted and not is_live(container) else 0):
            if not isinstance(packet, str) and packet.stream_index in wanted:
                first.setdefault(packet.stream_index, packet)
            if len(first) == len(wanted):
                break
    return first
