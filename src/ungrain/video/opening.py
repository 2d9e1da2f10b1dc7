"""Picking the reader for a file by what it holds, and the writer by its name."""

from __future__ import annotations

import os
from pathlib import Path

from ungrain._errors import OptionError, UngrainError
from ungrain.video import dpx
from ungrain.video.formats.raw import RawSink, RawSource
from ungrain.video.formats.y4m import Y4mSink, Y4mSource
from ungrain.video.formats.y4m_header import MAGIC, keeps_siting
from ungrain.video.handles import STANDARD_STREAM, Handle, is_terminal, wrap_os_errors
from ungrain.video.info import UNSPECIFIED, Sink, Source, Trim, VideoInfo, Warn, join_words
from ungrain.video.numbering import Numbering
from ungrain.video.options import CONTAINERS, IMAGE_CODECS, OUTPUT_SUFFIXES, RAW_EXAMPLE, EncoderOptions, InputOptions


def open_source(path: Path, options: InputOptions | None = None) -> Source:
    """A file, a numbered sequence such as `scan/%04d.tif`, or a pipe that carries y4m."""
    options = options or InputOptions()
    name = "standard input" if path == STANDARD_STREAM else str(path)
    if path == STANDARD_STREAM and is_terminal(0):
        raise UngrainError("standard input is a terminal: pipe y4m into it, or name a file")
    with wrap_os_errors("read", name):
        if options.raw is not None:
            return RawSource(path, name, options)
        if not os.path.lexists(path) and (numbering := Numbering.of(path)):
            from ungrain.video.formats.images import SequenceSource  # for start-up time

            return SequenceSource(numbering, name, options)
        handle = Handle(path, "r")
        try:
            start = bytearray(len(MAGIC))
            if not handle.read(memoryview(start)):
                raise UngrainError(f"{name} is empty")
            if start == MAGIC:
                return Y4mSource(handle, path, name, options)
        except BaseException:
            handle.close()
            raise
        handle.close()
    if path.suffix.lower() == ".yuv":
        raise OptionError(f"{name} does not say what it holds: describe it, as in --raw {RAW_EXAMPLE}")
    if path == STANDARD_STREAM or not handle.is_regular:
        raise UngrainError(f"{name} is not y4m, the only format that can be piped: give other files by name")
    from ungrain.video.containers.source import ContainerSource  # for start-up time

    return ContainerSource(path, name, options)


def is_stream(path: Path) -> bool:
    """Whether the output is a pipe or a device, which is written in place, as y4m unless it is named .yuv."""
    return path == STANDARD_STREAM or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)))


def output_suffix(target: Path, settings: EncoderOptions) -> str:
    """The extension that decides the output's format, once it is known to agree with the flags."""
    suffix = target.suffix.lower()
    if is_stream(target) and suffix != ".yuv":
        if suffix in OUTPUT_SUFFIXES and suffix != ".y4m":
            raise OptionError(f"{target} is a pipe or a device, which can take only y4m")
        suffix = ".y4m"
    if suffix not in OUTPUT_SUFFIXES:
        raise OptionError(f"cannot tell what to write to {target}: end its name in one of {' '.join(OUTPUT_SUFFIXES)}")
    if suffix not in CONTAINERS:
        settings.refuse_codec_flags(suffix)
    if settings.lossless and suffix != ".mkv" and (suffix in CONTAINERS or IMAGE_CODECS.get(suffix) == "mjpeg"):
        raise OptionError(f"--lossless writes FFV1, which needs .mkv and not {suffix}")
    return suffix


def open_sink(
    path: Path,
    name: str,
    suffix: str,
    source: Source,
    info: VideoInfo,
    settings: EncoderOptions,
    warn: Warn,
    trim: Trim | None,
) -> Sink:
    """A writer of one file for frames as `info` describes them, with all else of the source that it can keep."""
    if suffix in CONTAINERS:
        from ungrain.video.containers.sink import ContainerSink  # for start-up time

        return ContainerSink(path, name, CONTAINERS[suffix], source.container, info, settings, warn, trim)
    if suffix == ".yuv":
        warn_of_bare_video("raw", source, info, warn)
        return RawSink(path, name, info, warn)
    warn_of_bare_video("y4m", source, info, warn)
    return Y4mSink(path, name, info, warn)


def warn_of_bare_video(holder: str, source: Source, info: VideoInfo, warn: Warn) -> None:
    """Name what is lost in an output that holds little but the pixels."""
    is_y4m, is_raw = holder == "y4m", holder == "raw"
    tagged = {info.primaries, info.transfer, info.matrix} != {UNSPECIFIED}
    losses = {
        "the variable frame rate": info.variable_rate,
        "the colour tags": (is_y4m or is_raw) and tagged and source.options.raw is None,
        "the chroma siting": is_y4m and not keeps_siting(info),
        "the HDR10 metadata": info.mastering or info.light_levels,
        "the rotation": info.display_matrix and holder in ("y4m", "raw", "exr", "dpx"),
        "the ICC profile": info.icc_profile and holder in ("y4m", "raw", "exr", "dpx"),
        "the EXIF data": info.exif and holder not in ("png", "mjpeg"),
        "the timecode": info.timecode and not (holder == "dpx" and dpx.holds(info.timecode)),
        "the reel name": info.reel,
        "the field order": not is_y4m and info.layout.interlaced,
        "the pixel aspect": is_raw and info.aspect not in (None, 1),
    }
    lost = [*source.other_streams(), *(what for what, present in losses.items() if present), *info.unkept]
    if lost:
        warn(f"{'JPEG' if holder == 'mjpeg' else holder} output does not keep {join_words(lost)}")
