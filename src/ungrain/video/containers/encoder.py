"""Frames to packets. Nothing here knows of the source's other streams or of the output file."""

from __future__ import annotations

import io
import os
import re
from abc import abstractmethod
from typing import Any

from ungrain._errors import OptionError, UngrainError
from ungrain._format import FLOAT_BITS, Layout
from ungrain.video.convert import Conversion, describe, nearest_layout
from ungrain.video.ffmpeg import av, capture_log, filter_chain, reason, wrap_av_errors
from ungrain.video.info import Frame, Sink, VideoInfo, Warn
from ungrain.video.options import EncoderOptions
from ungrain.video.pixels import one_pixel, writable_packings

_NVENC = {"preset": "p5", "rc": "vbr", "cq": "18"}
# At these qualities, denoised footage is hard to tell from its encode.
_DEFAULTS = {
    "libx264": {"crf": "16", "preset": "fast"},
    "libx264rgb": {"crf": "16", "preset": "fast"},
    "libx265": {"crf": "16", "preset": "fast"},
    "libsvtav1": {"crf": "20", "preset": "8"},
    "libvpx-vp9": {"crf": "18", "row-mt": "1", "cpu-used": "3"},
    "libvpx": {"crf": "6", "b": "100M"},
    "h264_nvenc": _NVENC,
    "hevc_nvenc": _NVENC,
    "av1_nvenc": _NVENC,
    "mpeg4": {"qmin": "2", "qmax": "2"},
    "mpeg2video": {"qmin": "2", "qmax": "2"},
    "mjpeg": {"qmin": "1", "qmax": "1", "b": "1G"},
    "ffv1": {"level": "3", "g": "1", "slicecrc": "1"},
}
_MIN_SLICED_SIDE = 16  # for FFV1
_X265_WIDTH, _X265_HEIGHT = 49, 16  # the least: given narrower frames, it starts and then corrupts the heap
_MAX_X265_CRF = 51
_WHOLE_CHROMA = re.compile("264|265|hevc|nvenc")  # encoders that refuse sizes which split a chroma sample
_CODES_FIELDS = re.compile("264|mpeg[24]|prores|dnxhd")
_FIELD_ORDERS = {"progressive": 1, "tff": 2, "bff": 3}
_MAX_DELAY = 64  # frames between a packet's two timestamps

os.environ.setdefault("SVT_LOG", "1")  # errors only: SVT-AV1 prints past FFmpeg's log


def default_codec(container: str, info: VideoInfo, settings: EncoderOptions) -> str:
    layout = info.layout
    if settings.lossless:
        return "ffv1"
    if container == "webm":
        return "libsvtav1"
    if layout.bits > 8 and _suits_x265(layout):
        return "libx265"
    return "libx264rgb" if layout.color == "rgb" else "libx264"


def _suits_x265(layout: Layout) -> bool:
    return layout.width >= _X265_WIDTH and layout.height >= _X265_HEIGHT


def find_encoder(name: str) -> Any:
    try:
        codec = av.Codec(name, "w")
    except ValueError:
        codec = None
    if codec is None or codec.type != "video":
        raise OptionError(f"there is no video encoder named {name!r}: try libx264, libx265, libsvtav1 or hevc_nvenc")
    return codec


class Encoder:
    """A started encoder. `info` describes what it writes, and `stream` is a template of that for a muxer."""

    def __init__(self, name: str, info: VideoInfo, settings: EncoderOptions, warn: Warn) -> None:
        codec = find_encoder(name)
        self.name: str = codec.name
        self.arguments = name, info, settings  # which start another like it
        if self.name == "libx265" and not _suits_x265(info.layout):
            raise UngrainError(f"libx265 needs frames of at least {_X265_WIDTH}x{_X265_HEIGHT}: try --codec libx264")
        offers = {layout: found for layout, found in writable_packings(codec).items() if self._takes(layout, info)}
        if not offers:
            size = f"{info.layout.width}x{info.layout.height}"
            raise UngrainError(f"the encoder {self.name} cannot take {describe(info.layout)} at {size}")
        layout = nearest_layout(info.layout, offers)
        self._convert = Conversion(info, layout, jpeg=self.name == "mjpeg")
        if settings.lossless and self._convert.is_lossy:
            raise UngrainError(f"FFV1 cannot hold {describe(info.layout)}: add --depth 16, or write .exr images")
        self._packing = offers[one_pixel(layout)]
        self.info = self._convert.info
        self._scratch = av.open(io.BytesIO(), "w", "null")
        self.stream = self._scratch.add_stream(self.name, self.info.rate)
        self._context = self.stream.codec_context
        self._start(settings)
        self._convert.announce(self.name, warn, " (--lossless into .mkv would not)" * (layout.bits != FLOAT_BITS))
        if self.name == "ffv1" and layout.bits == FLOAT_BITS:
            warn("float needs FFV1 version 4, which is experimental: only FFmpeg 8 and later read it")
        self._marker: Any = None
        self._times: dict[int, tuple[int, int]] = {}  # by frame number
        self.count = 0

    def encode(self, frame: Frame | None) -> list[Any]:
        """Packets with the frames' own timestamps, in `info.time_base`. None drains the encoder."""
        with wrap_av_errors(f"the encoder {self.name} failed"):
            packets: list[Any] = self._context.encode(None if frame is None else self._picture(frame))
        for packet in packets:
            number = packet.pts
            # x265 leaves the decoding time unset in a clip of one or two frames, which nothing reorders.
            order = number if packet.dts is None or (frame is None and self.count <= 2) else packet.dts
            packet.time_base = self.info.time_base
            packet.pts, packet.duration = self._times[number]
            packet.dts = self._times[order][0] if order >= 0 else self._times[0][0] + order * self._times[0][1]
            self._times.pop(order - _MAX_DELAY, None)
        return packets

    def close(self) -> None:
        self._scratch.close()
        self._context = self.stream = None

    def _takes(self, offer: Layout, info: VideoInfo) -> bool:
        if self.name == "tiff":  # few programs read YUV in a TIFF
            return offer.color != "yuv"
        if not _WHOLE_CHROMA.search(self.name):
            return True
        layout, (shift_x, shift_y) = info.layout, offer.subsampling
        rows = (1 << shift_y) * (2 if shift_y and layout.interlaced else 1)
        return not (offer.alpha or layout.width % (1 << shift_x) or layout.height % rows)

    def _start(self, settings: EncoderOptions) -> None:
        info, context, flags = self.info, self._context, av.codec.context.Flags
        layout = info.layout
        context.width, context.height, context.pix_fmt = layout.width, layout.height, self._packing.name
        # The encoder counts frames at the nominal rate: any encoder can, and odd timestamps cannot upset its quality.
        context.time_base = 1 / info.rate
        context.color_primaries, context.color_trc = info.primaries, info.transfer
        context.colorspace, context.color_range = info.matrix, info.range
        context.field_order = _FIELD_ORDERS[info.fields]
        context.thread_type = "AUTO"
        if self.name != "mjpeg":
            context.flags |= flags.global_header
        if info.aspect:
            context.sample_aspect_ratio = info.aspect
        if layout.interlaced and _CODES_FIELDS.search(self.name) and layout.height % 2 == 0:
            context.flags |= flags.interlaced_dct | flags.interlaced_me
        context.options = self._options(settings)
        with capture_log(av.logging.WARNING) as log:
            try:
                context.open()
                self._scratch.start_encoding()
            except MemoryError:
                raise
            except av.FFmpegError as error:
                raise UngrainError(f"the encoder {self.name} will not start: {reason(error, log)}") from None
        for _, _, text in log:
            if re.match("Error parsing option|Unknown option|Invalid value for", text):
                raise OptionError(f"the encoder {self.name} will not start: {text.strip().rstrip('.')}")

    def _options(self, settings: EncoderOptions) -> dict[str, str]:
        layout, given = self.info.layout, dict(settings.codec_options)
        options = {**_DEFAULTS.get(self.name, {}), "chroma_sample_location": self.info.siting}
        if given.keys() & {"b", "qp"}:
            options = {key: value for key, value in options.items() if key not in ("crf", "cq", "qmin", "qmax", "rc")}
        supported = self._context.supported_options
        known = {option.name for option in (*supported.generic, *supported.private)}
        if unknown := given.keys() - known:
            raise OptionError(f"the encoder {self.name} has no option {min(unknown)!r}")
        if settings.crf is not None:
            key = next((key for key in ("crf", "cq") if key in known), None)
            if key is None:
                raise OptionError(f"the encoder {self.name} has no --crf: set its quality with --codec-option")
            if self.name == "libx265" and settings.crf > _MAX_X265_CRF:
                raise OptionError(f"crf must be from 0 to {_MAX_X265_CRF} for libx265, not {settings.crf:g}")
            options[key] = f"{settings.crf:g}"
        if self.name == "ffv1" and layout.bits == FLOAT_BITS:
            options |= {"level": "4", "strict": "experimental"}
        elif self.name == "ffv1" and not _can_be_sliced(layout):
            options = {**options, "level": "1", "slicecrc": "0"}
        if own := _own_parameters(self.name, self.info):
            key = f"{self.name.removeprefix('lib').removesuffix('rgb')}-params"
            options[key] = ":".join(filter(None, [*own, given.pop(key, "")]))
        return options | given

    def _picture(self, frame: Frame) -> Any:
        info = self.info
        picture = self._packing.frame_of(self._convert(frame.planes), info.layout)
        if info.layout.interlaced or info.aspect:
            # Encoders read these from each frame, where only a filter can set them.
            if self._marker is None:
                aspect = f"r={info.aspect or 0}:max={2**31 - 1}"
                order = info.fields.removesuffix("ressive")
                self._marker = filter_chain(picture, ("setfield", order), ("setsar", aspect))
            self._marker.push(picture)
            picture = self._marker.pull()
        picture.color_primaries, picture.color_trc = info.primaries, info.transfer
        picture.colorspace, picture.color_range = info.matrix, info.range
        picture.pts, picture.time_base = self.count, 1 / info.rate
        self._times[self.count] = frame.pts, frame.duration
        self.count += 1
        return picture


class EncodingSink(Sink):
    """An output of packets, which come from its own encoder or were encoded earlier."""

    limiter = "the encoder"
    encoder: Encoder

    @abstractmethod
    def write_packet(self, packet: Any) -> None:
        """In `info.time_base`, with both timestamps and its duration."""

    def begin(self, first: int) -> None:
        """Say when the first frame is shown, before any packet."""

    def end(self) -> None:
        """Complete the file, after the last packet."""

    def write(self, frame: Frame) -> None:
        if not self.encoder.count:
            self.begin(frame.pts)
        for packet in self.encoder.encode(frame):
            self.write_packet(packet)

    def finish(self) -> None:
        for packet in self.encoder.encode(None):
            self.write_packet(packet)
        self.end()

    def close(self) -> None:
        self.encoder.close()


def _can_be_sliced(layout: Layout) -> bool:
    """FFV1's slices lose the last column or row of chroma at some sizes that split a chroma sample."""
    sides = zip((layout.width, layout.height), layout.subsampling, strict=True)
    return all(side >= _MIN_SLICED_SIDE and side % (1 << shift) == 0 for side, shift in sides)


def _own_parameters(name: str, info: VideoInfo) -> list[str]:
    """What FFmpeg does not pass on to the library, above all HDR10, which each spells in its own way."""
    if name not in ("libx264", "libx264rgb", "libx265", "libsvtav1"):
        return []
    parameters = ["log-level=none"] if name == "libx265" else []
    if "264" in name and info.layout.interlaced and info.layout.height % 2 == 0:
        parameters.append(f"{info.fields}=1")  # or the first frame is marked top field first whatever it is
    if display := info.mastering:
        points, light = list(display.chromaticities), [display.brightest, display.darkest]
        if name == "libsvtav1":
            values = [f"{value:.6f}" for value in points + light]
        else:
            values = [str(round(value * 50000)) for value in points] + [str(round(value * 10000)) for value in light]
        key = "master-display" if name == "libx265" else "mastering-display"
        parameters.append("{0}=G({3},{4})B({5},{6})R({1},{2})WP({7},{8})L({9},{10})".format(key, *values))
    if levels := info.light_levels:
        key = {"libx265": "max-cll", "libsvtav1": "content-light"}.get(name, "cll")
        parameters.append(f"{key}={levels[0]},{levels[1]}")
    return parameters
