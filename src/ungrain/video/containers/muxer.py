"""Writing a container: encoded video from anywhere, joined with all else that the source holds."""

from __future__ import annotations

import contextlib
from fractions import Fraction
from pathlib import Path
from typing import Any

from ungrain._errors import OptionError
from ungrain.video.containers.encoder import Encoder, EncodingSink, default_codec
from ungrain.video.containers.matroska import ROOM, set_pixel_aspect, with_hdr
from ungrain.video.containers.passthrough.interleave import PassthroughStreams
from ungrain.video.containers.passthrough.track import Window
from ungrain.video.containers.streams import can_copy, codec_of
from ungrain.video.ffmpeg import av, url, wrap_av_errors
from ungrain.video.info import Trim, VideoInfo, Warn, join_words
from ungrain.video.options import EncoderOptions

_COMMON_OPTIONS = {"max_interleave_delta": "1000000"}  # packets come in order, so a sparse track need not be awaited
# A fine time scale keeps a late start exact in the edit list.
_MP4_OPTIONS = {"movflags": "+faststart", "movie_timescale": "90000"}
_MATROSKA_OPTIONS = {"avoid_negative_ts": "disabled"}  # or an audio encoder's delay would move the video
_COPIED_FROM_TEMPLATE = ("extradata", "pix_fmt", "field_order", "reorder_depth", "bits_per_coded_sample")


def _states_siting(kind: str, codec: str, info: VideoInfo) -> bool:
    """A decoder that knows of siting overrules the container, and of the containers only Matroska has a field."""
    is_420 = info.layout.subsampling == (1, 1)
    if codec in ("h264", "hevc"):
        return is_420
    if codec in ("mpeg2video", "mpeg4"):
        return not is_420 and info.siting == "topleft"
    if codec == "mjpeg":
        return info.siting == "center"
    return kind in ("matroska", "webm") or (codec == "av1" and info.siting == "topleft")


class Muxer:
    """Takes packets with the source's timestamps. `template` is an encoder's stream, or one in a file it wrote.

    `kind` is FFmpeg's name for the container. Making a Muxer writes the header, and warns of what is not kept.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        kind: str,
        source: Path | None,
        template: Any,
        info: VideoInfo,
        warn: Warn,
        trim: Trim | None = None,
    ) -> None:
        self._path, self._failure, self._info, self._trim = path, f"cannot write {name}", info, trim
        self._is_mp4 = kind in ("mp4", "mov")
        self._window = Window()
        self._end: Fraction | None = None
        self._passthrough: PassthroughStreams | None = None
        if not can_copy(template, kind):
            advice = "choose another codec" + ", or .mkv" * can_copy(template, "matroska")
            raise OptionError(f"{kind} cannot hold {codec_of(template)} video: {advice}")
        options = _COMMON_OPTIONS | (_MP4_OPTIONS if self._is_mp4 else _MATROSKA_OPTIONS)
        if self._is_mp4 and info.range:
            options["movflags"] += "+write_colr"  # or a range with no other colour tag is lost
        self._output = av.open(url(path), "w", kind, container_options=options)
        with contextlib.ExitStack() as on_failure, wrap_av_errors(self._failure):
            on_failure.callback(self.close)
            self._video = self._add_video(template)
            if source:
                self._passthrough = PassthroughStreams(
                    source, self._output, self._video, self._window, warn, trimmed=bool(trim)
                )
            if info.aspect and not self._is_mp4:
                self._video.metadata["title"] = self._video.metadata.get("title", "") + ROOM
            self._output.start_encoding()
            on_failure.pop_all()
        lost = [*(self._passthrough.lost if self._passthrough else ()), *info.unkept]
        lost += ["the ICC profile"] * bool(info.icc_profile) + ["the EXIF data"] * bool(info.exif)
        lost += ["the field order"] * (info.layout.interlaced and kind == "webm")
        lost += ["the chroma siting"] * (info.has_unusual_siting and not _states_siting(kind, codec_of(template), info))
        if lost:
            warn(f"{name} does not keep {join_words(lost)}")

    def begin(self, first: int) -> None:
        """Say when the first frame is shown, before any packet."""
        window, time = self._window, first * self._info.time_base
        if self._trim or time < 0:
            window.origin = window.start = time
        if self._trim and self._trim.frames and not self._info.variable_rate:
            window.expected_end = time + self._trim.frames / self._info.rate

    def write(self, packet: Any) -> None:
        """A packet in `info.time_base`, with both timestamps and its duration."""
        tick = self._info.time_base
        end = (packet.pts + packet.duration) * tick
        self._end = end if self._end is None else max(self._end, end)
        with wrap_av_errors(self._failure):
            if self._passthrough:
                self._passthrough.advance(packet.dts * tick)
            shift = int(self._window.origin / tick)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, self._video
            self._output.mux_one(packet)

    def finish(self) -> None:
        with wrap_av_errors(self._failure):
            if self._passthrough:
                self._window.end = self._end if self._trim else None
                self._passthrough.finish()
            self._output.close()
            layout, aspect = self._info.layout, self._info.aspect
            if aspect and not self._is_mp4:
                set_pixel_aspect(self._path, layout.width, layout.height, aspect)

    def close(self) -> None:
        if self._passthrough:
            self._passthrough.close()
        with av.logging.Capture(), contextlib.suppress(av.FFmpegError, OSError):
            self._output.close()

    def _add_video(self, template: Any) -> Any:
        info = self._info
        is_hdr = info.mastering or info.light_levels
        with with_hdr(template, info) if is_hdr else contextlib.nullcontext(template) as described:
            stream = self._output.add_stream_from_template(described, opaque=True)
        context = stream.codec_context
        for name in _COPIED_FROM_TEMPLATE if is_hdr else ():
            setattr(context, name, getattr(template.codec_context, name))
        stream.time_base = info.time_base
        context.framerate = info.rate
        if info.aspect:
            context.sample_aspect_ratio = info.aspect
        if info.display_matrix:
            stream.set_display_matrix(info.display_matrix)
        if self._is_mp4 and codec_of(template) == "hevc":
            context.codec_tag = "hvc1"  # Apple's players refuse the default, hev1
        elif self._is_mp4 and codec_of(template) == "prores":
            context.codec_tag = template.codec_context.codec_tag  # which is its profile
        stream.disposition = av.stream.Disposition.default
        return stream


class ContainerSink(EncodingSink):
    def __init__(
        self,
        path: Path,
        name: str,
        kind: str,
        source: Path | None,
        info: VideoInfo,
        settings: EncoderOptions,
        warn: Warn,
        trim: Trim | None = None,
    ) -> None:
        self.encoder = Encoder(settings.codec or default_codec(kind, info, settings), info, settings, warn)
        self.muxer = Muxer(path, name, kind, source, self.encoder.stream, self.encoder.info, warn, trim)

    def begin(self, first: int) -> None:
        self.muxer.begin(first)

    def write_packet(self, packet: Any) -> None:
        self.muxer.write(packet)

    def end(self) -> None:
        self.muxer.finish()

    def close(self) -> None:
        self.muxer.close()
        super().close()
