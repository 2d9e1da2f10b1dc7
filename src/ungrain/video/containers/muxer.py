"""Writing a container: encoded video from anywhere, joined with all else that the source holds."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import tempfile
from array import array
from fractions import Fraction
from pathlib import Path
from typing import Any

from ungrain._errors import OptionError
from ungrain.video.containers.matroska import ROOM, set_pixel_aspect, with_hdr
from ungrain.video.containers.passthrough.base import Window
from ungrain.video.containers.passthrough.interleave import PassthroughStreams
from ungrain.video.containers.passthrough.surprises import Findings
from ungrain.video.containers.streams import can_copy, codec_of
from ungrain.video.containers.timestamps import ExactTimes
from ungrain.video.ffmpeg import av, url, wrap_av_errors
from ungrain.video.info import Trim, VideoInfo, Warn, join_words
from ungrain.video.options import NTSC_RATES

_MATROSKA = ("matroska", "webm")
_INTERLEAVED = {"max_interleave_delta": "1000000"}  # packets come in order, so a sparse track need not be awaited
_OPTIONS = {
    # A fine time scale keeps a late start exact in the edit list.
    **{kind: _INTERLEAVED | {"movflags": "+faststart", "movie_timescale": "90000"} for kind in ("mp4", "mov")},
    **{
        kind: _INTERLEAVED | {"avoid_negative_ts": "disabled"} for kind in _MATROSKA
    },  # or audio's delay moves the video
    "mxf": {},
}
_MXF_RATES = sorted([*NTSC_RATES[:4], *map(Fraction, (24, 25, 30, 48, 50, 60))])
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
    return kind in (*_MATROSKA, "mxf") or (codec == "av1" and info.siting == "topleft")


def _losses(kind: str, codec: str, info: VideoInfo) -> dict[str, object]:
    """Whether each thing about the video is lost."""
    return {
        "the ICC profile": info.icc_profile,
        "the EXIF data": info.exif,
        "the field order": info.layout.interlaced and (kind == "webm" or (kind, codec) == ("mxf", "prores")),
        "the chroma siting": info.has_unusual_siting and not _states_siting(kind, codec, info),
        "the reel name": info.reel and (kind == "mp4" or (kind == "mov" and not info.timecode)),
        "the variable frame rate": info.variable_rate and kind == "mxf",
        "the rotation": info.display_matrix and kind == "mxf",
    }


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
        self._path, self._name, self._kind, self._source, self._info, self._trim = path, name, kind, source, info, trim
        self._failure, self._is_mp4 = f"cannot write {name}", kind in ("mp4", "mov")
        self._told: set[str] = set()
        self._tell = warn
        self._first = 0
        self.ends_with_video = bool(trim)  # whether the other streams are cut at the last frame
        self._times = array("q")  # each packet's pts, dts and duration, for a second writing
        if kind == "mxf" and info.rate not in _MXF_RATES:
            rates = join_words([f"{float(rate):.5g}" for rate in _MXF_RATES])
            raise OptionError(f"mxf cannot hold {float(info.rate):.5g} frames a second, only {rates}: write .mov")
        if not can_copy(template, kind):
            advice = "choose another codec" + ", or .mkv" * can_copy(template, "matroska")
            raise OptionError(f"{kind} cannot hold {codec_of(template)} video: {advice}")
        self._open(template, None)
        lost = [*(self._passthrough.lost if self._passthrough else ()), *info.unkept]
        lost += [what for what, is_lost in _losses(kind, codec_of(template), info).items() if is_lost]
        self._warn_of_lost(lost)

    def begin(self, first: int) -> None:
        """Say when the first frame is shown, before any packet."""
        window, info, self._first = self._window, self._info, first
        time = first * info.time_base
        if self._trim or self._kind == "mxf":
            window.origin = window.start = self._unrounded(time, Fraction(round(time * info.rate)) / info.rate)
        if self._trim and self._trim.frames and not info.variable_rate:
            window.expected_end = time + self._trim.frames / info.rate
        with wrap_av_errors(self._failure):
            if self._passthrough:
                self._passthrough.begin(time)

    def expect_late_tracks(self) -> None:
        """The video's reader has met some."""
        if self._passthrough:
            self._passthrough.wake()

    def write(self, packet: Any) -> None:
        """A packet in `info.time_base`, with both timestamps and its duration."""
        if self._passthrough:
            self._times.extend((packet.pts, packet.dts, packet.duration))
        with wrap_av_errors(self._failure):
            self._write(packet)

    def finish(self) -> None:
        with wrap_av_errors(self._failure):
            self._finish()
            if findings := self._passthrough and self._passthrough.findings():
                self._write_again(findings)
            layout, aspect = self._info.layout, self._info.aspect
            if aspect and self._kind in _MATROSKA:
                set_pixel_aspect(self._path, layout.width, layout.height, aspect)

    def close(self) -> None:
        if self._passthrough:
            self._passthrough.close()
        with av.logging.Capture(), contextlib.suppress(av.FFmpegError, OSError):
            self._output.close()

    def _open(self, template: Any, findings: Findings | None) -> None:
        info, kind = self._info, self._kind
        self._window = Window()
        exact = ExactTimes(info.time_base, info.rate)
        self._exact = exact if self._is_mp4 and exact.is_needed else None
        self._end, self._count = Fraction(-(10**12)), 0
        self._passthrough: PassthroughStreams | None = None
        options = dict(_OPTIONS[kind])
        if self._is_mp4 and info.range:
            options["movflags"] += "+write_colr"  # or a range with no other colour tag is lost
        self._output = av.open(url(self._path), "w", kind, container_options=options)
        with contextlib.ExitStack() as on_failure, wrap_av_errors(self._failure):
            on_failure.callback(self.close)
            self._video = self._add_video(template)
            if self._source:
                self._passthrough = PassthroughStreams(
                    self._source, self._output, self._window, self._warn, findings, trimmed=bool(self._trim)
                )
            labels = {"timecode": info.timecode, "reel_name": info.reel}
            holder = self._output if kind == "mxf" else self._video
            holder.metadata.update({key: str(value) for key, value in labels.items() if value})
            if info.aspect and kind in _MATROSKA:
                self._video.metadata["title"] = self._video.metadata.get("title", "") + ROOM
            self._output.start_encoding()
            on_failure.pop_all()

    def _write(self, packet: Any) -> None:
        tick = self._info.time_base
        self._end = max(self._end, (packet.pts + packet.duration) * tick)
        if self._kind == "mxf":  # which has no timestamps: it counts frames
            packet.time_base, packet.duration = 1 / self._info.rate, 1
            packet.pts = packet.dts = self._count
            due = self._window.origin + self._count / self._info.rate
        else:
            due, shift = packet.dts * tick, round(self._window.origin / tick)
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            if self._exact:
                self._exact.restate(packet, self._first - shift)
        if self._passthrough:
            self._passthrough.advance(due)
        packet.stream = self._video
        self._output.mux_one(packet)
        self._count += 1

    def _finish(self) -> None:
        if self._passthrough:
            window = self._window
            even = window.origin + self._count / self._info.rate
            if self._kind == "mxf":
                window.end = even
            elif self.ends_with_video:
                window.end = self._unrounded(self._end, even)
            self._passthrough.finish()
        self._output.close()

    def _write_again(self, findings: Findings) -> None:
        """In place, since the output is locked by its identity."""
        self.close()
        with tempfile.TemporaryFile(dir=self._path.parent) as copy:
            with self._path.open("rb") as written:
                shutil.copyfileobj(written, copy)
            copy.seek(0)
            with av.open(copy, "r") as first:
                self._open(first.streams[0], findings)
                assert self._passthrough is not None
                self._warn_of_lost(self._passthrough.lost)
                self.begin(self._first)
                times = iter(self._times)
                for packet in filter(lambda packet: packet.size, first.demux(0)):
                    packet.time_base = self._info.time_base
                    packet.pts, packet.dts, packet.duration = itertools.islice(times, 3)
                    self._write(packet)
                self._finish()
        self._passthrough.findings()

    def _unrounded(self, time: Fraction, even: Fraction) -> Fraction:
        """Where the time base cannot state a frame's time, sound is still cut at the true one."""
        return even if abs(time - even) < 2 * self._info.time_base < 1 / self._info.rate / 4 else time

    def _warn(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._tell(message)

    def _warn_of_lost(self, lost: list[str]) -> None:
        if new := [what for what in dict.fromkeys(lost) if what not in self._told]:
            self._told.update(new)
            self._warn(f"{self._name} does not keep {join_words(new)}")

    def _add_video(self, template: Any) -> Any:
        info = self._info
        is_hdr = info.mastering or info.light_levels
        with with_hdr(template, info) if is_hdr else contextlib.nullcontext(template) as described:
            stream = self._output.add_stream_from_template(described, opaque=True)
        context = stream.codec_context
        for name in _COPIED_FROM_TEMPLATE if is_hdr else ():
            setattr(context, name, getattr(template.codec_context, name))
        stream.time_base = 1 / info.rate if self._kind == "mxf" else (self._exact or info).time_base
        context.framerate = info.rate
        if info.aspect:
            context.sample_aspect_ratio = info.aspect
        if info.display_matrix:
            stream.set_display_matrix(info.display_matrix)
        if self._is_mp4 and codec_of(template) == "hevc":
            context.codec_tag = "hvc1"  # Apple's players refuse the default, hev1
        elif self._kind != "mxf" and codec_of(template) == "prores":
            context.codec_tag = template.codec_context.codec_tag  # which is its profile
        if codec_of(template) == "dnxhd" and self._is_mp4:
            context.codec_tag = "AVdh" if "DNXHR" in (template.codec_context.profile or "") else "AVdn"
        stream.disposition = av.stream.Disposition.default
        return stream
