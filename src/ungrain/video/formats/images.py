"""Stills and numbered sequences. A single still is read as a container of one frame."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from ungrain._errors import UngrainError
from ungrain._format import Planes
from ungrain._host import usable_cores
from ungrain.video import dpx
from ungrain.video.changes import COLOUR, ChangeWatch
from ungrain.video.containers.decoder import prepare_decoder, shape_of
from ungrain.video.containers.encoder import Encoder, EncodingSink
from ungrain.video.containers.source import ContainerSource
from ungrain.video.ffmpeg import av, packet_of, reason
from ungrain.video.handles import wrap_os_errors
from ungrain.video.image_tags import with_tags
from ungrain.video.info import DEFAULT_RATE, Frame, Properties, Source, VideoInfo, Warn
from ungrain.video.numbering import Numbering
from ungrain.video.options import EncoderOptions, InputOptions
from ungrain.video.timecode import BREAK, Timecode

_MAX_DECODERS = 4  # not tuned: each holds a decoded image, and takes a core from the filter


class SequenceSource(Source):
    """The files that match a pattern, in the order of their numbers."""

    limiter = "the decoder"

    def __init__(self, numbering: Numbering, name: str, options: InputOptions) -> None:
        super().__init__(name, options)
        self._numbers = numbering.existing()
        if not self._numbers:
            raise UngrainError(f"cannot read {name}: no file has that name, or that name with a number in it")
        self._paths = [numbering.path(number) for number in self._numbers]
        self._numbering, self._start = numbering, 0
        self.first_number = self._numbers[0]
        self.count = self.estimate = len(self._paths)
        with ContainerSource(self._paths[0], str(self._paths[0]), options) as first:
            self._first = first
        info = self._first.info
        unkept = (*info.unkept, "the EXIF data") if info.exif else info.unkept
        rate = options.frame_rate or (info.dpx_header and dpx.stated_rate(info.dpx_header)) or DEFAULT_RATE
        timecode = dpx.stated_timecode(info.dpx_header, rate) if info.dpx_header else None
        self.info = replace(info, rate=rate, time_base=1 / rate, timecode=timecode, exif=None, unkept=unkept)

    def select(self, start: int, stop: int | None, reach: int) -> int:
        self._start = start
        super().select(start, stop, reach)
        if own := self._timecode_at(start):
            self.info = replace(self.info, timecode=own)
        return self.first_usable

    def frame_of_timecode(self, text: str) -> int:
        """After a break, only the images' own headers tell."""
        if first := self.info.timecode:
            label = Timecode.parse(text, self.info.rate, drop_frame=first.drop_frame)
            if label and self._timecode_at((label.frames - first.frames) % first.day) != label:
                for number in range(len(self._paths)):
                    if self._timecode_at(number) == label:
                        return number
        return super().frame_of_timecode(text)

    def check(self, stop: int | None = None) -> None:
        for frame, (number, following) in enumerate(itertools.pairwise(self._numbers[:stop]), 1):
            if following != number + 1:
                self._damaged(frame, f"{self._numbering.name(number + 1)} is missing", state="broken")

    def files(self) -> list[Path]:
        return self._paths

    def frames(
        self, start: int = 0, stop: int | None = None, blank: Callable[[], Planes] | None = None
    ) -> Generator[Frame, None, None]:
        numbers = iter(range(len(self._paths))[start:stop])
        decoders = min(_MAX_DECODERS, usable_cores())
        with ThreadPoolExecutor(decoders, "ungrain-image") as pool:
            pending: deque[tuple[int, Future[Any]]] = deque()
            while True:
                for number in itertools.islice(numbers, decoders + 1 - len(pending)):
                    pending.append((number, pool.submit(self._decode, self._paths[number])))
                if not pending:
                    return
                number, future = pending.popleft()
                if isinstance(picture := future.result(), str):
                    self._damaged(number, f"{self._paths[number].name} {picture}")
                else:
                    yield Frame(self._first.unpack(picture, blank), number, 1, self._properties(number))

    def _timecode_at(self, number: int) -> Timecode | None:
        is_dpx = self.info.dpx_header and number < len(self._paths)
        return dpx.timecode_of(self._paths[number], self.info.rate) if is_dpx else None

    def _properties(self, number: int) -> Properties | None:
        own, first = self._timecode_at(number), self.info.timecode
        return Properties(unkept=(BREAK,)) if own and own != (first and first + (number - self._start)) else None

    def _decode(self, path: Path) -> Any:
        """The picture, or what is wrong with it."""
        context = av.CodecContext.create(self._first.codec, "r")
        prepare_decoder(context)
        context.thread_count = 1
        with wrap_os_errors("read", str(path)):
            data = path.read_bytes()
        try:
            pictures = context.decode(packet_of(data)) if data else []
        except av.FFmpegError as error:
            return f"does not decode ({reason(error)})"
        if not pictures or pictures[0].is_corrupt:
            return "does not decode"
        shape = shape_of(pictures[0])
        return pictures[0] if shape == self._first.shape else f"is {shape}, and the first is {self._first.shape}"


def too_many_frames(name: str) -> UngrainError:
    return UngrainError(f"{name} can hold one frame: put a number in its name, such as %04d, or pick one with --frames")


class ImageSink(EncodingSink):
    """Writes the one file `path`, or with a numbering, files in the folder `path` from number `first` on."""

    def __init__(
        self, path: Path, name: str, codec: str, info: VideoInfo, warn: Warn, numbering: Numbering | None, first: int
    ) -> None:
        self._path, self._name, self._numbering, self._first = path, name, numbering, first
        self._watch = ChangeWatch(
            name, info, warn, [COLOUR] * (info.layout.color == "yuv")
        )  # each is converted by its own
        info = replace(info, fields="progressive")  # the layout stays interlaced, for converting chroma by field
        self.encoder = Encoder(codec, info, EncoderOptions(), warn)
        self._written = 0

    def write_packet(self, packet: Any, properties: Properties | None) -> None:
        self._watch.see(packet.pts, properties)
        if self._numbering is None and self._written:
            raise too_many_frames(self._name)
        path = self._path / self._numbering.name(self._first + self._written) if self._numbering else self._path
        info = self.encoder.info
        image = with_tags(bytes(packet), self.encoder.name, info)
        if self.encoder.name == "dpx":
            image = dpx.with_fields(image, info.dpx_header, info.rate, info.timecode and info.timecode + self._written)
        with wrap_os_errors("write", self._name):
            path.write_bytes(image)
        self._written += 1
