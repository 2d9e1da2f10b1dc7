"""Raw planar frames, one after another with no header, in files and pipes."""

from __future__ import annotations

import re
from pathlib import Path

from ungrain._errors import OptionError, UngrainError
from ungrain._format import FLOAT_BITS, Color, Layout
from ungrain.video.changes import ChangeWatch
from ungrain.video.formats.packed import PackedSource, in_file_order
from ungrain.video.formats.y4m_header import MAGIC, SUBSAMPLINGS
from ungrain.video.handles import Handle, wrap_os_errors
from ungrain.video.info import FULL_RANGE, UNSPECIFIED, Frame, HandleSink, PackedOutput, VideoInfo, Warn
from ungrain.video.options import RAW_EXAMPLE, InputOptions, parse_rate

_FORMAT = re.compile(rf"(gray|gbrp|gbrap|yuv([aj]?)({'|'.join(SUBSAMPLINGS)})p)(?:8|(9|1[0-6]|f32)(?:le)?)?")
_RGB_MATRIX = 0


def parse_raw(text: str) -> VideoInfo:
    """From WIDTHxHEIGHT:FORMAT:RATE, the format being one of FFmpeg's names."""
    match = re.fullmatch(r"([0-9]{1,9})[x\u00d7]([0-9]{1,9}) *: *([^: ]+) *: *([^: ]+)", text.strip().lower())
    if not match:
        raise OptionError(f"raw must be WIDTHxHEIGHT:FORMAT:RATE, such as {RAW_EXAMPLE}, not {text!r}")
    layout, rate = _parse_format(match[3], int(match[1]), int(match[2])), parse_rate(match[4], "a raw rate")
    matrix = _RGB_MATRIX if layout.color == "rgb" else UNSPECIFIED
    return VideoInfo(layout=layout, rate=rate, time_base=1 / rate, range=FULL_RANGE * layout.full_range, matrix=matrix)


def _parse_format(name: str, width: int, height: int) -> Layout:
    match = _FORMAT.fullmatch(name)
    if not match:
        examples = "yuv420p, yuv422p10le, yuva444p16le, gray12le or gbrpf32le"
        raise OptionError(f"a raw format must be planar and little-endian, such as {examples}, not {name!r}")
    stem, variant, chroma, depth = match.groups()
    color: Color = "yuv" if chroma else "gray" if stem == "gray" else "rgb"
    bits = FLOAT_BITS if depth == "f32" else int(depth or 8)
    alpha, full_range = variant == "a" or stem == "gbrap", variant == "j" or color == "rgb"
    return Layout(width, height, color, bits, SUBSAMPLINGS[chroma or "444"], alpha, full_range=full_range)


def describe_raw(info: VideoInfo) -> str:
    """What `parse_raw` takes to read these frames back."""
    layout = info.layout
    chroma = next(digits for digits, shifts in SUBSAMPLINGS.items() if shifts == layout.subsampling)
    variant = "a" if layout.alpha else "j" if layout.color == "yuv" and layout.full_range and layout.bits == 8 else ""
    stem = {"gray": "gray", "rgb": f"gbr{variant}p", "yuv": f"yuv{variant}{chroma}p"}[layout.color]
    depth = {8: "", FLOAT_BITS: "f32le"}.get(layout.bits, f"{layout.bits}le")
    return f"{layout.width}x{layout.height}:{stem}{depth}:{info.rate}"


class RawSource(PackedSource):
    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        assert options.raw is not None
        info = parse_raw(options.raw)
        if options.frame_rate not in (None, info.rate):
            raise OptionError(f"--rate {options.rate} contradicts the rate in --raw {options.raw}")
        super().__init__(Handle(path, "r"), path, name, options, info)
        self._first_byte = 0
        if self._handle.is_regular:
            self._first_byte = self._handle.position()
            self.count, left_over = divmod(self._handle.size() - self._first_byte, self._nbytes)
            self.estimate = self.count
            self._note_left_over(left_over)

    def locate(self, number: int) -> int:
        return self._first_byte + number * self._nbytes

    def check(self, stop: int | None = None) -> None:
        if self.count is not None:
            start = bytearray(len(MAGIC))
            self._handle.read_at([memoryview(start)], self._first_byte)
            self._refuse_y4m(start)
        super().check(stop)

    def _read_next(self, number: int, views: list[memoryview]) -> bool:
        count = sum(map(self._handle.read, views))
        if number == 0:
            self._refuse_y4m(bytes(views[0][: min(count, len(MAGIC))]))
        self._note_left_over(count % self._nbytes)
        return count == self._nbytes

    def _refuse_y4m(self, start: bytes | bytearray) -> None:
        if start == MAGIC:
            raise OptionError(f"{self.name} is y4m, which describes itself: leave out --raw")

    def _note_left_over(self, count: int) -> None:
        if count:
            self._fault = "cut short", f"it ends after {count} of the frame's {self._nbytes} bytes, or --raw is wrong"


class RawSink(HandleSink):
    def __init__(self, path: Path, name: str, info: VideoInfo, warn: Warn) -> None:
        self._layout, self._watch = info.layout, ChangeWatch("raw output", info, warn)
        if info.layout.color == "gray" and info.layout.alpha:
            raise UngrainError(f"{name} cannot hold gray with alpha, for which there is no planar format")
        super().__init__(path, name)
        if self._handle.is_regular and info.layout.color != "rgb":
            self.packed_as = PackedOutput(path, name)

    def observe(self, frame: Frame) -> None:
        self._watch.see(frame.pts, frame.properties)

    def write(self, frame: Frame) -> None:
        self.observe(frame)
        with wrap_os_errors("write", self._name):
            self._handle.write(in_file_order(frame.planes, self._layout))
