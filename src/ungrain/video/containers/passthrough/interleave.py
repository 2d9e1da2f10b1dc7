"""Everything of the source but its video, carried into an output container in step with the new video."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from ungrain.video.containers.matroska import with_codec_delay
from ungrain.video.containers.passthrough.audio import ConvertedAudio, is_at_home, replacement_codec
from ungrain.video.containers.passthrough.subtitles import TEXT_CODECS, ConvertedSubtitles, is_text
from ungrain.video.containers.passthrough.track import CopiedTrack, Track, Window
from ungrain.video.containers.streams import (
    can_copy,
    codec_of,
    fresh_tags,
    is_cover,
    label,
    main_video,
    others,
)
from ungrain.video.ffmpeg import av, fraction, open_input, time_base_of, wrap_av_errors
from ungrain.video.info import Warn, join_words

_COVER_TYPES = {"mjpeg": "jpeg", "png": "png", "gif": "gif", "tiff": "tiff", "bmp": "bmp", "webp": "webp"}
_MOV_TAGS = {
    "title",
    "artist",
    "album",
    "date",
    "comment",
    "genre",
    "copyright",
    "creation_time",
    "location",
    "timecode",
}
_MP4_TAGS = _MOV_TAGS | {"album_artist", "composer", "grouping", "lyrics", "description", "synopsis", "show", "track"}
_PACKETS_TO_PEEK = 200
_MAX_CUE = 60  # seconds: how far before a cut a subtitle that is still showing may begin
_WORST_INTERLEAVING = 10  # seconds


class PassthroughStreams:
    """Reads the source on its own, so the video may come from anywhere: an encoder, or parts encoded earlier.

    Making one adds the streams to `output`, after its video. `lost` then names what could not be added.
    """

    def __init__(self, source: Path, output: Any, video: Any, window: Window, warn: Warn, *, trimmed: bool) -> None:
        self._output, self._kind, self._window, self._warn, self._trimmed = (
            output,
            output.format.name,
            window,
            warn,
            trimmed,
        )
        self._tracks: dict[int, Track] = {}
        self._covers: list[Any] = []
        self._converted: dict[str, list[str]] = {}
        self._waiting: tuple[Fraction, Any] | None = None
        self._packets: Iterator[Any] | None = None
        self.lost: list[str] = []
        with wrap_av_errors(f"cannot read {source}"):
            self._input = open_input(source)
            self._first = _first_packets(source)
        original = main_video(self._input)
        self._describe(original, video, unchanged=False)
        for stream in others(self._input, original):
            if not self._add(stream):
                self.lost.append(label(stream))
        for outcome, labels in self._converted.items():
            warn(f"{self._kind} cannot hold {join_words(labels)}: converting to {outcome}")
        self._copy_tags()
        if not trimmed:
            self._copy_chapters()

    def advance(self, time: Fraction) -> None:
        """Write what is due up to this time of the source. The window's start is known by now."""
        if self._packets is None:
            self._packets = self._start()
        while self._waiting or self._fetch():
            assert self._waiting is not None
            due, packet = self._waiting
            if due > time:
                return
            self._waiting = None
            self._mux(self._tracks[packet.stream_index].convert(packet))

    def finish(self) -> None:
        end = self._window.end
        self.advance(Fraction(10**12) if end is None else end + _WORST_INTERLEAVING)
        for track in self._tracks.values():
            self._mux(track.flush())
        if self._trimmed:  # both muxers take chapters until the file is closed
            self._copy_chapters()

    def close(self) -> None:
        self._packets = None
        self._input.close()

    def _mux(self, packets: Iterator[Any]) -> None:
        for packet in packets:
            self._output.mux_one(packet)

    def _start(self) -> Iterator[Any]:
        self._mux(iter(self._covers))
        if not self._tracks:
            return iter(())
        early = (self._window.start or 0) - _MAX_CUE
        if early > (self._input.start_time or 0) / 1e6 and self._input.format.name != "mpegts":  # whose time may jump
            with contextlib.suppress(av.FFmpegError):
                self._input.seek(int(early * 10**6))
        for stream in self._input.streams:
            if stream.index not in self._tracks:
                stream.discard = av.stream.Discard.all
        return (packet for packet in self._input.demux() if packet.size and packet.stream_index in self._tracks)

    def _fetch(self) -> bool:
        assert self._packets is not None
        # The video's reader meets the same damage in the container, and reports it.
        with av.logging.Capture(), contextlib.suppress(av.InvalidDataError, StopIteration):
            packet = next(self._packets)
            self._waiting = self._tracks[packet.stream_index].place(packet), packet
        return self._waiting is not None

    def _add(self, stream: Any) -> bool:
        if is_cover(stream):
            return self._add_cover(stream)
        if stream.type == "attachment":
            if self._kind == "matroska":
                added = self._output.add_attachment(
                    stream.name or f"attachment-{stream.index}",
                    stream.mimetype or "application/octet-stream",
                    stream.data,
                )
                added.metadata.update({key: value for key, value in stream.metadata.items() if key == "title"})
            return bool(self._kind == "matroska")
        track = None if stream.codec_context is None else self._track_for(stream)
        if track:
            self._tracks[stream.index] = track
            self._describe(stream, track.stream, unchanged=isinstance(track, CopiedTrack) and not self._trimmed)
        return track is not None

    def _track_for(self, stream: Any) -> Track | None:
        kind = self._kind
        if stream.type == "audio" and stream.codec_context.sample_rate:  # broadcasts announce tracks that never come
            if is_at_home(stream, kind) and can_copy(stream, kind):
                return self._copy_audio(stream)
            codec = replacement_codec(stream, kind)
            self._converted.setdefault(codec.removeprefix("lib"), []).append(label(stream))
            return ConvertedAudio(stream, self._output, codec, self._window, self._warn)
        if stream.type == "subtitle":
            if (kind == "matroska" or codec_of(stream) == TEXT_CODECS[kind]) and can_copy(stream, kind):
                return self._copy(stream, stream)
            if is_text(stream):
                self._converted.setdefault(f"{TEXT_CODECS[kind]}, as plain text", []).append(label(stream))
                return ConvertedSubtitles(stream, self._output, TEXT_CODECS[kind], self._window)
        if stream.type == "video" and not self._trimmed and can_copy(stream, kind):  # a copy needs its keyframe
            self._warn(f"{label(stream)} is copied as it is: only the main video is denoised")
            return self._copy(stream, stream)
        return None

    def _copy(self, stream: Any, template: Any, earliest: Fraction | None = None) -> Track:
        added = self._output.add_stream_from_template(template, opaque=True)
        return CopiedTrack(stream, added, self._window, earliest)

    def _copy_audio(self, stream: Any) -> Track:
        if self._kind in ("mp4", "mov"):
            return self._copy(stream, stream)
        # An encoder's warm-up lies before time zero. MP4 hides it with an edit list, and Matroska with a codec delay.
        first, tick = self._first.get(stream.index), time_base_of(stream)
        lead = -first.pts * tick if first is not None and first.pts is not None else 0
        delay = Fraction(stream.codec_context.delay, stream.codec_context.sample_rate)
        if lead > delay + tick and not self._trimmed and codec_of(stream) != "opus":
            with with_codec_delay(stream, Fraction(lead)) as template:
                return self._copy(stream, template, Fraction(-lead))
        return self._copy(stream, stream, -delay - tick / 2)

    def _add_cover(self, stream: Any) -> bool:
        packet, kind = self._first.get(stream.index), _COVER_TYPES.get(codec_of(stream))
        if packet is None or kind is None:
            return False
        if self._kind == "matroska":
            name = stream.metadata.get("filename") or f"cover.{kind.replace('jpeg', 'jpg')}"
            added = self._output.add_attachment(name, f"image/{kind}", bytes(packet))
            added.metadata.update({key: value for key, value in stream.metadata.items() if key == "title"})
            return True
        if self._kind == "mp4" and kind in ("jpeg", "png", "bmp"):
            added = self._output.add_stream_from_template(stream, opaque=True)
            added.disposition = av.stream.Disposition.attached_pic
            packet.pts, packet.dts, packet.stream = 0, 0, added
            self._covers.append(packet)
            self.lost += ["the cover's title"] * ("title" in stream.metadata and "the cover's title" not in self.lost)
            return True
        return False

    def _describe(self, source: Any, stream: Any, *, unchanged: bool) -> None:
        stream.disposition = source.disposition
        tags = self._timely(fresh_tags(source.metadata, unchanged=unchanged))
        if self._kind in ("mp4", "mov") and "title" in tags:  # where most players look for a track's name
            tags["handler_name"] = tags["title"]
        stream.metadata.update(tags)

    def _timely(self, tags: dict[str, str]) -> dict[str, str]:
        stale = [key for key in tags if self._trimmed and key.lower() == "timecode"]
        self.lost += ["the timecode"] * bool(stale and "the timecode" not in self.lost)
        return {key: value for key, value in tags.items() if key not in stale}

    def _copy_tags(self) -> None:
        tags = self._timely(fresh_tags(self._input.metadata))
        self._output.metadata.update(tags)
        known = {"mp4": _MP4_TAGS, "mov": _MOV_TAGS}.get(self._kind)
        unusual = [key for key in tags if known and key.lower().removesuffix("-eng") not in known]
        if unusual and not self._covers and not any(key.lower() == "title" for key in tags):
            # Free-form tags take the place of the iTunes kind, which is where players find titles and covers.
            self._output.container_options["movflags"] += "+use_metadata_tags"
        elif unusual:
            self.lost.append(f"the tag{'s' * (len(unusual) > 1)} {', '.join(unusual)}")

    def _copy_chapters(self) -> None:
        window, kept = self._window, []
        for chapter in self._input.chapters():
            tick = fraction(chapter["time_base"]) or Fraction(1, 1000)
            start = max(chapter["start"] * tick, window.origin)
            end = chapter["end"] * tick if window.end is None else min(chapter["end"] * tick, window.end)
            if end > start or (end == start and chapter["start"] == chapter["end"]):
                times = {"start": round((start - window.origin) / tick), "end": round((end - window.origin) / tick)}
                kept.append({**chapter, **times, "time_base": tick})
        if kept:
            self._output.set_chapters(kept)


def _first_packets(source: Path) -> dict[int, Any]:
    """Of each stream that has one near the start. Cover art always does."""
    first: dict[int, Any] = {}
    with open_input(source) as container, contextlib.suppress(av.InvalidDataError):
        main_video(container).discard = av.stream.Discard.all
        wanted = {stream.index for stream in container.streams if stream.type == "audio" or is_cover(stream)}
        for packet in itertools.islice(container.demux(), _PACKETS_TO_PEEK if wanted else 0):
            if packet.size and packet.stream_index in wanted:
                first.setdefault(packet.stream_index, packet)
            if len(first) == len(wanted):
                break
    return first
