"""Reading packets, and putting all streams of a recording on one timeline.

The clock of a transport stream, a program stream or FLV may jump: where files were joined, where a broadcast switched
source, where 33 bits wrapped. The video shows where. Every stream is then moved by the same amount, the least that lets
none overlap what came before, so nothing is dropped and sync is exact. The video's reader and the reader of the other
streams each run a Timeline, and get the same answer.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass
from typing import Any

from ungrain.video.containers.damage import demuxer_fault
from ungrain.video.ffmpeg import av, reason, time_base_of

_LIVE_FORMATS = {"mpegts", "mpeg", "flv", "live_flv"}  # in each, all streams count in one time base
MAX_GAP = 10  # seconds. A longer step forward is a jump, as it is for FFmpeg; a shorter one is lost signal, and stays.
_SKEW = 2  # seconds by which streams may lie apart in the file: twice what MPEG-2 systems allow
_MAX_HELD = 4000  # packets, for stretches without video
_MAX_B_FRAMES = 4  # in a row, in MPEG-2 as it is really used
_WRAP = 1 << 33


def is_live(container: Any) -> bool:
    """Whether the format has no header that binds the whole file, so that time may jump and tracks may appear."""
    return container.format.name in _LIVE_FORMATS


def audio_of(container: Any) -> set[int]:
    """The tracks that a Timeline keeps from overlapping: those that any reader sees on opening the file."""
    return {s.index for s in container.streams.audio if s.codec_context is not None and s.codec_context.sample_rate}


def demux(container: Any) -> Generator[Any, None, None]:
    """Packets that hold data, and between them the container's faults, in words."""
    packets = container.demux()
    while True:
        with av.logging.Capture() as log:
            try:
                packet, fault = next(packets, None), None
            except av.FFmpegError as error:
                packet, fault = None, reason(error, log)
        if fault := fault or (demuxer_fault(log) if log else None):
            yield fault
        # PyAV ends with an empty packet for each stream, and fails at those of a stream that appeared late.
        if packet is None or not packet.buffer_ptr:
            return
        if packet.size:
            yield packet


@dataclass(slots=True)
class _Held:
    """A packet, or a fault, that waits until it is known on which side of any jump it lies."""

    item: Any
    stream: int = -1
    time: int = 0  # of decoding, as the file gives it
    duration: int = 0
    position: int = 0  # in the file
    step: int | None = 0  # from where its stream's last packet ended. None for the first.
    clock: int = 0  # the length of the video read before it
    offset: int = 0
    begins_piece: bool = False


@dataclass
class _Stream:
    due: int | None = None  # these four describe the last packet read
    duration: int = 0
    position: int = 0
    offset: int = 0
    end: int | None = None  # on the timeline, of the packets given out
    correction: int = 0  # for a jump of this stream alone


class Timeline:
    """Iterates over what `demux` gives, in the same order, with the timestamps moved."""

    def __init__(self, items: Iterator[Any], video: Any, audio: Collection[int]) -> None:
        self._items, self._video, self._audio = items, video.index, audio
        self._second = round(1 / time_base_of(video))
        self._streams: dict[int, _Stream] = {self._video: _Stream()}
        self._held: deque[_Held] = deque()
        self._jumps: deque[_Held] = deque()  # the first video packet after each
        self._offset = self._video_offset = self._clock = 0
        self._latest: int | None = None  # of the video's times of showing since its last jump

    def __iter__(self) -> Iterator[Any]:
        skew = _SKEW * self._second
        for item in self._items:
            self._hold(item)
            is_full = len(self._held) > _MAX_HELD
            while self._jumps and (self._clock - self._jumps[0].clock > skew or is_full):
                self._close(self._jumps.popleft())
            while self._held and (self._clock - self._held[0].clock > 2 * skew or len(self._held) > _MAX_HELD):
                yield self._release()
        while self._jumps:
            self._close(self._jumps.popleft())
        while self._held:
            yield self._release()

    def _hold(self, item: Any) -> None:
        held = _Held(item, clock=self._clock)
        self._held.append(held)
        if isinstance(item, str):
            return
        stream = self._streams.setdefault(item.stream_index, _Stream())
        item.dts = self._unwrapped(item.dts, [stream.due, *(each.due for each in self._streams.values())])
        item.pts = self._unwrapped(item.pts, [item.dts, stream.due, *(each.due for each in self._streams.values())])
        is_video = item.stream_index == self._video
        time = next((time for time in (item.dts, item.pts, stream.due) if time is not None), None)
        stream.duration = item.duration or stream.duration or (self._second // 25 if is_video else 0)
        stream.position = item.pos or stream.position
        self._clock += stream.duration * is_video
        if time is None:
            return
        held.stream, held.time, held.duration, held.position = item.stream_index, time, stream.duration, stream.position
        held.step = None if stream.due is None else time - stream.due
        # The last packets of a track that has ended come only at the end of the file, after any number of jumps.
        stream.offset = self._offset if self._breaks(held) else stream.offset
        held.offset = self._video_offset if is_video else stream.offset
        stream.due = time + stream.duration
        if is_video:
            self._look_for_jump(held)

    def _unwrapped(self, time: int | None, others: list[int | None]) -> int | None:
        """FFmpeg undoes a wrap by comparing with the file's first time, which misleads it in joined recordings."""
        for other in others:
            if time is not None and other is not None:
                nearest = time - round((time - other) / _WRAP) * _WRAP
                if abs(nearest - other) <= MAX_GAP * self._second:
                    return nearest
        return time

    def _look_for_jump(self, held: _Held) -> None:
        pts, step = held.item.pts, held.step or 0
        repeats = held.item.is_keyframe and None not in (pts, self._latest) and pts <= self._latest
        if repeats or not -self._second // 2 < step <= MAX_GAP * self._second:
            self._jumps.append(held)
            self._latest = None
        if pts is not None:
            self._latest = pts if self._latest is None else max(self._latest, pts)

    def _close(self, jump: _Held) -> None:
        """Move all that was recorded after the jump."""
        by_stream: dict[int, list[_Held]] = {}
        for held in self._held:
            by_stream.setdefault(held.stream, []).append(held)
        by_stream.pop(-1, None)
        video = by_stream.pop(self._video)
        place = next(place for place, held in enumerate(video) if held is jump)
        offset = self._video_offset_after(video[:place], video[place:])
        last_old = video[place - 1].position if place else 0
        pieces = {index: self._split(packets, jump, last_old) for index, packets in by_stream.items()}
        heard = [(index, *piece) for index, piece in pieces.items() if index in self._audio]
        steady = [before for _, before, after in heard if not after and self._runs_past(before, jump)]
        if steady and not any(after for _, _, after in heard):  # a false timestamp, or a still picture over sound
            beside = next((held for held in steady[0] if held.position >= jump.position), steady[0][-1])
            offset = self._offset if abs(jump.time - beside.time) < _SKEW * self._second else offset
        else:
            for index, before, after in heard:
                end = self._end_of(before[-1]) if before else self._streams[index].end
                if after and end is not None:
                    offset = max(offset, end - after[0].time)
            if -MAX_GAP * self._second <= offset - self._offset < 0:  # sound fills enough of it to leave only a gap
                offset = self._offset
            self._offset = offset
            for _, after in pieces.values():
                for held in after:
                    held.offset, held.begins_piece = offset, held is after[0]
                    self._streams[held.stream].offset = offset
        self._video_offset = offset
        for held in video[place:]:
            held.offset = offset

    def _video_offset_after(self, before: list[_Held], after: list[_Held]) -> int:
        """What makes the frames after a jump follow on from those before it."""
        if self._jumps:
            after = after[: next(place for place, held in enumerate(after) if held is self._jumps[0])]
        ends = [self._end_of(held) for held in before] + [self._streams[self._video].end]
        if any(held.item.pts is None for held in before[-_MAX_B_FRAMES:]):  # then the last is shown a frame late
            ends.append(before[-1].time + 2 * before[-1].duration + before[-1].offset)
        shown = [held.item.pts for held in after if held.item.pts is not None]
        return max(end for end in ends if end is not None) - min(shown, default=after[0].time)

    def _split(self, packets: list[_Held], jump: _Held, last_old: int) -> tuple[list[_Held], list[_Held]]:
        """One stream's packets from before the jump, and from after it. `last_old` is where the video's last lies."""
        step, skew = jump.step or 0, _SKEW * self._second
        # Where files were joined, all streams change at one place. In a broadcast, sound makes the same step later.
        lags = any(
            held.position >= jump.position and self._breaks(held) and abs((held.step or 0) - step) < self._second // 10
            for held in packets
        )
        # What an earlier jump has claimed is not claimed again, unless it lies beyond this one too.
        claimed = [place for place, held in enumerate(packets) if held.begins_piece and held.position < jump.position]
        for place in range(claimed[-1] + 1 if claimed else 0, len(packets)):
            held = packets[place]
            breaks = self._breaks(held)
            if held.position >= jump.position:
                is_after = breaks or (abs(step) <= skew and not lags)
            else:  # the new recording may begin with this stream
                is_near = breaks and abs(held.time - jump.time) < skew
                if abs(step) > 2 * skew:
                    leads = held.position > last_old or abs((held.step or 0) - step) < skew
                else:
                    leads = held.position > last_old and (held.step or 0) < step / 2 and held.time <= jump.time
                is_after = is_near and leads
            if is_after:
                return packets[:place], packets[place:]
        return packets, []

    def _breaks(self, held: _Held) -> bool:
        return held.step is None or abs(held.step) > max(held.duration // 2, self._second // 500)

    def _runs_past(self, packets: list[_Held], jump: _Held) -> bool:
        """Whether sound with no break in it goes on well after the jump, or has filled the time that it skips."""
        skew = _SKEW * self._second
        later = sum(held.duration for held in packets if held.position >= jump.position)
        return later > skew // 2 or bool(packets and (jump.step or 0) > skew > abs(packets[-1].time - jump.time))

    def _end_of(self, held: _Held) -> int:
        """A frame with no time of showing, as in program streams, is shown a frame after it is decoded, or later."""
        if held.stream != self._video:
            return held.time + held.duration + held.offset + self._streams[held.stream].correction
        shown: int = held.time + held.duration if held.item.pts is None else held.item.pts
        return shown + held.duration + held.offset

    def _release(self) -> Any:
        held = self._held.popleft()
        if held.stream < 0:
            return held.item
        stream, now, packet = self._streams[held.stream], self._streams[self._video].end, held.item
        if held.begins_piece:
            stream.correction = 0
        elif held.stream in self._audio and now is not None and abs(held.step or 0) > MAX_GAP * self._second:
            is_astray = abs(held.time + held.offset - now) > MAX_GAP * self._second
            stream.correction = stream.correction - (held.step or 0) if is_astray else 0
        end = self._end_of(held)
        stream.end = max(end, stream.end) if stream.end is not None and held.stream == self._video else end
        if shift := held.offset + stream.correction:
            packet.pts = None if packet.pts is None else packet.pts + shift
            packet.dts = None if packet.dts is None else packet.dts + shift
        return packet
