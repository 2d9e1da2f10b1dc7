"""Reading the video in any container that FFmpeg knows."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ungrain._errors import UngrainError
from ungrain._format import Planes
from ungrain.video.containers.damage import LossTracker, checksum_failures, demuxer_fault, is_cut_short
from ungrain.video.containers.describe import describe_video
from ungrain.video.containers.index import Keyframe, PacketIndex, SeekPoint, packets_are_frames, shows
from ungrain.video.containers.streams import is_cover, main_video, other_streams_of
from ungrain.video.containers.timestamps import MonotonicTimestamps
from ungrain.video.ffmpeg import av, open_input, reason, wrap_av_errors
from ungrain.video.info import Frame, Source, check_size
from ungrain.video.options import InputOptions
from ungrain.video.pixels import PlaneReader

_SAMPLE_PACKETS, _SAMPLE_BYTES = 120, 64 << 20  # from which the rate is judged: a few seconds, if quick to read
_KEYFRAMES_TO_TRY = 3  # the nearest, the one before it for an open GOP, and one for a seek that lands late
# These report damage only when told to raise. Told the same, others would also raise for harmless quirks.
_SILENT_DECODERS = {"hevc", "mjpeg", "png"}
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw a text file as a video


class _Missed(Exception):
    """A seek did not lead to the frame."""


def prepare_decoder(context: Any) -> None:
    # FFV1 reports failed checksums only in the log, where frame threads would hide which frame failed.
    context.thread_type = "SLICE" if context.name == "ffv1" else "AUTO"
    if context.name in _SILENT_DECODERS:
        context.options = {"err_detect": "crccheck+explode"}


def shape_of(frame: Any) -> str:
    return f"{frame.width}x{frame.height} {frame.format.name.replace('yuvj', 'yuv')}"


class ContainerSource(Source):
    """Each call of `frames` opens the file anew, so none depends on another."""

    limiter = "the decoder"

    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        super().__init__(name, options)
        self.container = self._path = path
        self._index: PacketIndex | None = None
        self.seek_points: dict[int, SeekPoint] = {}  # by frame: those of another reader, to spare this one the index
        self._cancelled = False
        with av.logging.Capture() as log:
            try:
                container = open_input(path)
            except (av.FFmpegError, UnicodeError) as error:
                raise self._unreadable(reason(error, log)) from None
            with container:
                self._inspect(container, log)

    def check(self, stop: int | None = None) -> None:
        if self._cut_short and not self.options.keep_going:
            with self._opened() as (container, stream):
                codec, count = stream.codec_context.name, 0
                with contextlib.suppress(av.FFmpegError):
                    for packet in container.demux(stream):
                        count += shows(packet, codec) and not packet.is_corrupt
                        if stop is not None and count >= stop:
                            return
            self._report_end(count)

    def exact_count(self) -> int | None:
        """The number of frames, from reading the whole file without decoding it, where that can tell."""
        index = self._packet_index()
        self.count = index.count() if index else self.count
        return self.count

    def extent(self, stop: int | None) -> tuple[int, bool]:
        """Where the frames end, or `stop` if sooner, and whether seeks reach them. If not, the end is a guess."""
        index = self._packet_index()
        if index and stop is not None and index.time_of(stop) is not None:
            return stop, True
        if (count := self.exact_count()) is not None:
            return count, True
        count = 0
        with self._opened() as (container, stream), contextlib.suppress(av.FFmpegError):
            for packet in itertools.islice(container.demux(stream), stop):
                count += bool(packet.size)
        return count, False

    def seek_point(self, number: int) -> SeekPoint | None:
        index = self._packet_index()
        if index is None or (time := index.time_of(number)) is None:
            return None
        # The first keyframe is better reached by not seeking at all.
        return SeekPoint(time, index.keyframes_before(time)[:-1][:_KEYFRAMES_TO_TRY])

    def frames(
        self, start: int = 0, stop: int | None = None, blank: Callable[[], Planes] | None = None
    ) -> Generator[Frame, None, None]:
        if stop is not None and stop <= start:
            return
        if start and (seek_point := self.seek_points.get(start) or self.seek_point(start)):
            for keyframe in seek_point.keyframes:
                with contextlib.suppress(_Missed):
                    yield from self._decode(start, stop, blank, keyframe, seek_point.time)
                    return
        yield from self._decode(start, stop, blank)

    def other_streams(self) -> list[str]:
        return self._other_streams

    def files(self) -> list[Path]:
        return [self._path]

    def cancel(self) -> None:
        self._cancelled = True

    def close(self) -> None:
        if self._index:
            self._index.close()

    def _unreadable(self, cause: str) -> UngrainError:
        with self._path.open("rb") as file:
            begins_as_mp4 = file.read(8)[4:] in (b"ftyp", b"mdat", b"wide")
        if begins_as_mp4 and "moov atom" in cause:
            return UngrainError(f"{self.name} is cut short before frame 0 or was never finished: its index is missing")
        return UngrainError(f"{self.name} is not a video that can be read: {cause}")

    def _inspect(self, container: Any, log: list[tuple[int, str, str]]) -> None:
        stream = main_video(container)
        if stream is None or container.format.name in _TEXT_FORMATS:
            raise UngrainError(
                f"{self.name} holds no video" + ", only cover art" * any(map(is_cover, container.streams))
            )
        context = stream.codec_context
        if context is None:
            raise self._unreadable("there is no decoder for its codec")
        refused = (re.search(r"size ([0-9]+)x([0-9]+) is invalid", text) for _, _, text in log)
        for width, height in [
            (context.width, context.height),
            *(map(int, match.groups()) for match in refused if match),
        ]:
            if width and height:
                check_size(self.name, width, height)
        self._cut_short = is_cut_short(self._path, container)
        frame, first, times, skipped = self._sample(container, stream, log)
        check_size(self.name, frame.width, frame.height)
        self.codec, self.shape = context.name, shape_of(frame)
        with wrap_av_errors(f"{self.name} has pixels ({frame.format.name}) that cannot be read"):
            self.unpack = PlaneReader(frame)
            self.unpack(frame)
            info = describe_video(container, stream, frame, self.unpack.layout, first, times)
        self._exact = packets_are_frames(container, stream, interlaced=info.layout.interlaced)
        if skipped and self._exact:
            info = replace(info, unkept=(*info.unkept, f"the first {skipped} frames (they refer to earlier ones)"))
        self._first_time = frame.pts
        self.info = info.with_fields(self.options.fields)
        self._other_streams = other_streams_of(container, stream)
        self.is_still = len(times) <= 1 and bool(re.search("image2|_pipe", container.format.name))
        seconds = container.duration and container.duration / 1e6 - (frame.time or 0) * (
            "matroska" in container.format.name
        )
        self.estimate = stream.frames or (round(seconds * info.rate) if seconds and seconds > 0 else None)
        if self.is_still:
            self.count = self.estimate = 1

    def _sample(
        self, container: Any, stream: Any, log: list[tuple[int, str, str]]
    ) -> tuple[Any, bytes, list[int], int]:
        """The first frame and packet, the times of the first packets, and how many come before that frame."""
        frame, first, times, size = None, b"", [], 0
        with contextlib.suppress(av.FFmpegError):
            for packet in container.demux(stream):
                if frame is None:
                    first = first or bytes(packet)
                    with contextlib.suppress(av.FFmpegError):
                        frame = next(iter(packet.decode()), None)
                if shows(packet, stream.codec_context.name) and packet.pts is not None:
                    times.append(packet.pts)
                size += packet.size
                if frame is not None and (len(times) >= _SAMPLE_PACKETS or size > _SAMPLE_BYTES):
                    break
        if frame is None:
            if self._cut_short:
                raise UngrainError(f"{self.name} is cut short at frame 0")
            raise self._unreadable(reason(ValueError("no frame of it decodes"), log))
        return frame, first, times, sum(frame.pts is not None and time < frame.pts for time in times)

    def _open(self) -> tuple[Any, Any]:
        with wrap_av_errors(f"cannot read {self.name}"):
            container = open_input(self._path)
        video = main_video(container)
        for stream in container.streams:
            if stream.index != video.index:
                stream.discard = av.stream.Discard.all
        return container, video

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        container, stream = self._open()
        with container:
            yield container, stream

    def _packet_index(self) -> PacketIndex | None:
        # Once frames may be lost, only decoding can tell which has what number.
        if not self._exact or self.options.keep_going:
            return None
        self._index = self._index or PacketIndex(*self._open())
        return self._index if self._index.time_of(0) == self._first_time else None

    def _report_end(self, number: int) -> None:
        self._damaged(number, "the file ends before it should", state="cut short")

    def _decode(
        self,
        start: int,
        stop: int | None,
        blank: Callable[[], Planes] | None,
        keyframe: Keyframe | None = None,
        time: int = 0,
    ) -> Generator[Frame, None, None]:
        """From the beginning, or from a keyframe to the frame at `time`, which is number `start`."""
        self._cancelled = False
        number = start if keyframe else 0
        seeking, anchored = keyframe is not None, False
        tracker = LossTracker()
        monotonic = MonotonicTimestamps(self.info.time_base)
        usual = max(1, round(1 / (self.info.rate * self.info.time_base)))
        floor = time if keyframe else None
        for frame in self._events(keyframe, tracker, floor):
            if isinstance(frame, str):
                if not seeking:
                    self._report(number, frame, tracker)
                continue
            pts = frame.pts if self._exact else frame.best_effort_timestamp
            if keyframe and seeking:
                # With intra refresh, a "keyframe" only begins a sweep, and the frames after it are wrong for a while.
                anchored = anchored or (pts == keyframe.pts and frame.pict_type == av.video.frame.PictureType.I)
                if pts is not None and pts < time:
                    continue
                if pts != time or frame.is_corrupt or not anchored:
                    raise _Missed
                seeking = False
            if self._exact and pts is not None:
                tracker.received(pts, number)
                self._report_lost(tracker.take_lost(number))
            if shape_of(frame) != self.shape:
                cause = f"{self.shape} becomes {shape_of(frame)}, and one output cannot hold both"
                return self._damaged(number, cause, state="of another size or format")
            if frame.is_corrupt:
                self._report(number, "the decoder had to conceal errors", tracker)
            duration = frame.duration if 4 * frame.duration >= usual else usual  # some headers give a false one
            pts = monotonic(pts, duration)
            if number >= start:
                yield Frame(self.unpack(frame, blank), pts, duration)
            number += 1
            if number == stop:
                return self._report_lost(tracker.take_lost(number, final=True))
        if self._cancelled:
            return None
        if seeking:
            raise _Missed
        if self._cut_short:
            return self._report_end(number)
        return self._report_lost(tracker.take_lost(number, drained=True))

    def _report(self, number: int, cause: str, tracker: LossTracker) -> None:
        self._report_lost(tracker.take_lost(number, final=True))
        self._damaged(number, cause)

    def _report_lost(self, numbers: list[int]) -> None:
        for number, run in itertools.groupby(numbers):
            count = len(list(run))
            self._damaged(number, "it does not decode" if count == 1 else f"{count} frames do not decode")

    def _events(self, keyframe: Keyframe | None, tracker: LossTracker, floor: int | None) -> Iterator[Any]:
        """Decoded frames, and between them causes of damage. Packets from `floor` on are expected to give frames."""
        with av.logging.Capture() as log:
            container, stream = self._open()
        early_fault = None if keyframe or self._cut_short else demuxer_fault(log)
        with container:
            context = stream.codec_context
            prepare_decoder(context)
            codec, begun = context.name, False
            # The decoder holds a frame for each of its threads, so a container's fault waits for those before it.
            latest: int | None = None
            faults: deque[tuple[int, str]] = deque()
            for packet in self._packets(container, stream, keyframe):
                if self._cancelled:
                    return
                if isinstance(packet, str):
                    if latest is None:
                        yield packet
                    else:
                        faults.append((latest, packet))
                    continue
                if packet is not None:
                    if self._exact and packet.pts is not None:
                        latest = packet.pts if latest is None else max(latest, packet.pts)
                    if packet.is_keyframe and floor is None:
                        floor = packet.pts
                    begun = begun or packet.is_keyframe
                    if self._exact and None not in (floor, packet.pts) and packet.pts >= floor and shows(packet, codec):
                        tracker.sent(packet.pts)
                failures = checksum_failures.count
                try:
                    frames = context.decode(packet)
                except MemoryError:
                    raise
                except av.FFmpegError as error:
                    if begun:  # a recording may begin between keyframes
                        yield f"it does not decode ({reason(error)})"
                    continue
                if codec == "ffv1" and checksum_failures.count != failures:
                    yield "its checksum is wrong"
                for frame in frames:
                    while faults and (frame.pts is None or frame.pts > faults[0][0]):
                        yield faults.popleft()[1]
                    yield frame
            yield from (cause for _, cause in faults)
        if early_fault:
            yield f"near the start, the container has an error ({early_fault})"

    def _packets(self, container: Any, stream: Any, keyframe: Keyframe | None) -> Iterator[Any]:
        """Packets and causes of damage, and last None, which drains the decoder."""
        packets = container.demux(stream)
        if keyframe:
            try:
                container.seek(keyframe.dts, stream=stream)
                packet = next(p for p in packets if p.pts is None or (p.is_keyframe and p.pts >= keyframe.pts))
            except (av.FFmpegError, StopIteration):
                raise _Missed from None
            if packet.pts != keyframe.pts:
                raise _Missed
            yield packet
        while True:
            with av.logging.Capture() as log:
                try:
                    packet, fault = next(packets, None), None
                except av.FFmpegError as error:
                    packet, fault = None, reason(error, log)
            fault = fault or (demuxer_fault(log) if log else None)
            if packet is not None and packet.is_corrupt:
                fault = fault or "data is missing"
            if packet is None:
                yield None
            if fault and not self._cut_short:
                yield f"the container has an error at or soon after it ({fault})"
            if packet is None:
                return
            if packet.size and not (self._cut_short and packet.is_corrupt):
                yield packet
