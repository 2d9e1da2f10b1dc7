"""Everything of the source but its video, carried into an output container in step with the new video."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from ungrain.video.containers.describe import has_no_timestamps
from ungrain.video.containers.passthrough.audio import ConvertedAudio
from ungrain.video.containers.passthrough.base import Window
from ungrain.video.containers.passthrough.channels import Sound, has_room
from ungrain.video.containers.passthrough.surprises import Findings, Lookout
from ungrain.video.containers.passthrough.tags import copy_chapters, copy_file_tags, copy_stream_tags
from ungrain.video.containers.passthrough.tracks import TrackSet
from ungrain.video.containers.streams import codec_of, label, main_video, others
from ungrain.video.containers.timeline import Timeline, audio_of, demux, is_live
from ungrain.video.ffmpeg import av, open_input, time_base_of, wrap_av_errors
from ungrain.video.info import Warn

_MAX_CUE = 60  # seconds: how far before a cut a subtitle that is still showing may begin
_MAX_INTERLEAVING = 10  # seconds by which a stream may lag in the file: what FFmpeg's muxers allow
_SKEW = 2  # the same in a live format
_MAX_LEAD_IN = 1  # seconds. A file that starts later than this is counting from something other than its start.
_MAX_PEEKED = 2000  # packets
_MAX_OVERHANG = Fraction(1, 10)  # seconds of sound outside the video that may be an encoder's padding


class PassthroughStreams:
    """Reads the source on its own, so the video may come from anywhere: an encoder, or parts encoded earlier.

    Making one adds the streams to `output`, after its video. `lost` then names what could not be added.
    """

    def __init__(
        self, source: Path, output: Any, window: Window, warn: Warn, findings: Findings | None, *, trimmed: bool
    ) -> None:
        self._output, self._kind, self._window, self._warn = output, output.format.name, window, warn
        self._trimmed, self._is_last_try = trimmed, findings is not None
        with wrap_av_errors(f"cannot read {source}"):
            self._input = findings.open(source) if findings else open_input(source)
            self._set = TrackSet(source, output, window, warn, findings, trimmed=trimmed)
        self._video = main_video(self._input)
        self._audio = findings.audio if findings else audio_of(self._input)
        self._lookout = Lookout(self._input) if is_live(self._input) else None
        self._packets: Iterator[Any] = iter(())
        self._is_idle = False
        self._waiting: tuple[Fraction, Any] | None = None
        self._heard: list[Fraction] = []  # when the sound begins and ends
        self._keeps_times = not (trimmed or self._lookout or abs(self._input.start_time or 0) > _MAX_LEAD_IN * 10**6)
        self._keeps_times &= self._kind != "mxf" and not has_no_timestamps(self._input)

        self.lost = copy_stream_tags(self._video, output.streams[0], unchanged=False)
        silent = self._lookout.silent if self._lookout else ()
        self._set.add([stream for stream in others(self._input, self._video) if stream.index not in silent])
        self.lost += self._set.lost + copy_file_tags(self._input, output, has_cover=bool(self._set.covers))
        if self._kind == "mxf":
            self.lost += ["the chapters"] * bool(self._input.chapters())
        elif self._keeps_times:
            copy_chapters(self._input, output, window)

    def begin(self, first: Fraction) -> None:
        """Set the window's origin, unless it has a start. `first` is when the first frame is shown."""
        self._mux(iter(self._set.covers))
        self._is_idle = not (self._set.tracks or (self._lookout and self._lookout.silent))
        self._packets = iter(()) if self._is_idle else self._read()
        if self._window.start is None and (first < 0 or not self._keeps_times):
            peeked, starts = [], [first]
            for packet in itertools.islice(self._packets, _MAX_PEEKED):
                peeked.append(packet)
                if packet.pts is not None:
                    time = packet.pts * time_base_of(packet.stream)
                    starts += [time] * (packet.stream_index in self._set.tracks)
                    if time > first + _SKEW:
                        break
            self._window.origin, self._packets = min(starts), itertools.chain(peeked, self._packets)

    def wake(self) -> None:
        """A source that seems to hold only video is not read until this says that it holds more."""
        if self._is_idle:
            self._is_idle, self._packets = False, self._read()

    def advance(self, time: Fraction) -> None:
        """Write what is due up to this time of the source."""
        self._write_until(time)
        for track in self._set.tracks.values():
            self._mux(track.idle(time - _MAX_INTERLEAVING))

    def finish(self) -> None:
        window = self._window
        self._write_until(window.end + _MAX_INTERLEAVING if window.end is not None else Fraction(10**12))
        for track in self._set.tracks.values():
            self._mux(track.flush())
        if self._kind != "mxf" and not self._keeps_times:  # both muxers take chapters until the file is closed
            copy_chapters(self._input, self._output, window)
        if self._kind == "mxf" and self._heard and window.end is not None and not self._trimmed:
            overhang = max(window.origin - self._heard[0], self._heard[1] - window.end)
            if overhang > _MAX_OVERHANG:
                self._warn(
                    f"{self._kind} holds sound only beside the video, so what lies before or after it is left out"
                )

    def findings(self) -> Findings | None:
        """After `finish`: what a second writing must know, if one would keep more. Warns of the rest."""
        found = Findings(self._audio, {each for labels in self._set.converted.values() for each in labels})
        for index, track in self._set.tracks.items():
            sounds, stream = list(track.sounds), self._input.streams[index]
            if isinstance(track, ConvertedAudio):
                if not all(has_room(sound, track.target) for sound in sounds):
                    found.sounds[index] = sounds
            elif codec_of(stream) == "aac":  # whose packets lose their headers
                if set(sounds) - {Sound.of(track.stream.codec_context)}:
                    found.sounds[index] = sounds
            # Other codecs' packets state their layout, and Matroska's header leaves it at that.
            elif len({sound.rate if self._kind == "matroska" else sound for sound in sounds}) > 1:
                self._warn_of_change(stream, track.sounds)
        if self._lookout:
            self._lookout.look()
            wanted = {"audio", "video", *["subtitle"] * (self._kind == "matroska")}
            for late in self._lookout.late.values():
                if late.kind in wanted and not self._is_last_try:
                    found.probe_bytes = self._lookout.probe_bytes
                else:
                    self._warn(f"{self._kind} does not keep {late}, which starts late")
            for first, codec in self._lookout.recoded.values():
                self._warn(f"{first} becomes {codec} part way, and that part of it will not play")
        for index in found.sounds if self._is_last_try else ():  # a track that the first writing did not know of
            self._warn(f"{label(self._input.streams[index])} changes its layout part way, and may not play from there")
        return found if (found.sounds or found.probe_bytes) and not self._is_last_try else None

    def close(self) -> None:
        self._packets = iter(())
        self._input.close()

    def _warn_of_change(self, stream: Any, sounds: dict[Sound, Fraction]) -> None:
        (before, _), (after, time), *_ = sounds.items()
        self._warn(
            f"{label(stream)} changes from {before} to {after} at {float(time):.2f} s, but its header states one"
        )

    def _mux(self, packets: Iterator[Any]) -> None:
        for packet in packets:
            self._output.mux_one(packet)

    def _read(self) -> Iterator[Any]:
        """The packets of the tracks, and in a live format those of the video too, to keep pace by."""
        tracks, lookout = self._set.tracks, self._lookout
        early = (self._window.start or 0) - _MAX_CUE
        can_seek = self._trimmed and not lookout and all(track.can_seek for track in tracks.values())
        if can_seek and early > (self._input.start_time or 0) / 1e6:
            with contextlib.suppress(av.FFmpegError):
                self._input.seek(int(early * 10**6))
        wanted = {*tracks, self._video.index} if lookout else set(tracks)
        for stream in self._input.streams:
            if stream.index not in wanted and not (lookout and stream.type == "audio"):
                stream.discard = av.stream.Discard.all
        # The video's reader meets the same damage in the container, and reports it.
        packets: Iterator[Any] = (item for item in demux(self._input) if not isinstance(item, str))
        if lookout:
            packets = iter(Timeline(lookout.watch(packets), self._video, self._audio))
        return (packet for packet in packets if packet.stream_index in wanted)

    def _write_until(self, time: Fraction) -> None:
        while waiting := self._waiting or self._fetch():
            due, packet = self._waiting = waiting
            if due > time:
                return
            self._waiting = None
            if track := self._set.tracks.get(packet.stream_index):
                self._mux(track.convert(packet))

    def _fetch(self) -> tuple[Fraction, Any] | None:
        for packet in self._packets:
            if track := self._set.tracks.get(packet.stream_index):
                due = track.place(packet)
                if packet.stream.type == "audio":
                    self._heard = [self._heard[0], max(due, self._heard[1])] if self._heard else [due, due]
                return due, packet
            if packet.dts is not None:
                return packet.dts * time_base_of(self._video) - _SKEW, packet
        return None
