"""What a recording turns out to hold that its first seconds did not show.

A container's tracks are fixed by its header. Reading a whole film first, only to learn of them, would double the
reading of every file. So the output is begun with the tracks that are known, and in the rare case that others appear,
or that sound changes its layout, it is written again from its own video, which is not encoded again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ungrain.video.containers.passthrough.channels import Sound
from ungrain.video.containers.streams import TrackSummary, current_tracks, late_tracks
from ungrain.video.containers.timeline import audio_of
from ungrain.video.ffmpeg import open_input

_POLL = 200  # packets between looks at the list of tracks, each of which takes about 0.1 ms
_PROBE_BYTES = 5_000_000  # FFmpeg's default for learning what a track holds


@dataclass
class Findings:
    """What a first writing has learnt for a second."""

    audio: set[int]  # the tracks that the video's Timeline went by
    converted: set[str]  # the tracks whose conversion has been warned of
    probe_bytes: int = 0  # how far into the file the last track begins
    sounds: dict[int, list[Sound]] = field(default_factory=dict)  # by track, all the forms that it takes

    def open(self, source: Path) -> Any:
        if not self.probe_bytes:
            return open_input(source)
        # Without nobuffer, FFmpeg would hold all that it has probed in memory.
        options = {"probesize": str(self.probe_bytes), "analyzeduration": str(1 << 62), "fflags": "-genpts+nobuffer"}
        with open_input(source) as plain:
            options |= {"scan_all_pmts": "1"} if plain.format.name == "mpegts" else {}
        container = open_input(source, **options)
        container.seek(0, unsupported_byte_offset=True)
        return container


class Lookout:
    """Watches a demuxer for tracks that begin, or change their codec, after it was opened."""

    def __init__(self, container: Any) -> None:
        self._container = container
        self._codecs = {track.number: track for track in current_tracks(container)}
        # Broadcasts announce tracks long before they send them, and some never come.
        self.silent = {stream.index for stream in container.streams.audio} - audio_of(container)
        self.silent |= {s.index for s in container.streams.video if s.codec_context and not s.codec_context.width}
        self._position = 0
        self.late: dict[int, TrackSummary] = {}
        self.recoded: dict[int, tuple[TrackSummary, str]] = {}  # with the new codec
        self.probe_bytes = 0

    def watch(self, packets: Iterator[Any]) -> Iterator[Any]:
        for count, packet in enumerate(packets):
            self._position = packet.pos or self._position
            if packet.stream_index in self.silent and packet.stream_index not in self.late:
                self._note(self._codecs[packet.stream_index])
            if count % _POLL == 0:
                self.look()
            yield packet

    def look(self) -> None:
        for track in late_tracks(self._container):
            if self.late.get(track.number) != track:
                self._note(track)
        for track in current_tracks(self._container):
            first = self._codecs.get(track.number, track)
            if first.kind == "audio" and first.codec != track.codec and track.number not in self.silent:
                self.recoded.setdefault(track.number, (first, track.codec))

    def _note(self, track: TrackSummary) -> None:
        self.late[track.number], self.probe_bytes = track, self._position + _PROBE_BYTES
