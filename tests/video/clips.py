"""Making and inspecting small files with PyAV alone, so that no test takes ungrain's word for what a file holds."""

import struct
import warnings
from fractions import Fraction

import numpy as np
import pytest

import ungrain

av = pytest.importorskip("av")

MS = Fraction(1, 1000)
ASS_HEADER = b"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]
Format: Name, Fontname, Fontsize
Style: Default,Arial,20

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
"""


def picture(number, width=64, height=48):
    """A textured RGB frame that moves, so that each frame differs."""
    y, x = np.mgrid[:height, :width]
    channels = [128 + 60 * np.sin((x + 2 * number) / (3 + c)) + 40 * np.cos((y - number) / (5 - c)) for c in range(3)]
    noise = np.random.default_rng(number).normal(0, 4, (height, width, 3))
    return av.VideoFrame.from_ndarray((np.stack(channels, -1) + noise).astype(np.uint8), "rgb24")


def tone(start, count, rate):
    """Silence with a beep from 0.5 s to 0.6 s, by which sync is measured."""
    time = np.arange(start, start + count) / rate
    return (0.5 * np.sin(time * 2000 * np.pi) * ((time >= 0.5) & (time < 0.6))).astype(np.float32)[None]


def make(
    path,
    frames=25,
    *,
    codec="libx264",
    pix_fmt="yuv420p",
    size=(64, 48),
    times=None,
    options=None,
    video=None,
    audio=(),
    subtitles=(),
    prepare=None,
    container_options=None,
):
    """`times` are in milliseconds. `video` sets the encoder's attributes, and `prepare` may change the container.

    `audio` lists codecs. `subtitles` lists (codec, [(start, end, packet), ...]).
    """
    times = times or [40 * number for number in range(frames)]
    with av.open(f"file:{path}", "w", container_options=container_options or {}) as output:
        quiet = {"libx265": {"x265-params": "log-level=none"}}.get(codec, {})
        stream = output.add_stream(codec, 25, quiet | (options or {}))
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = *size, pix_fmt
        context.time_base = Fraction(1, 25) if codec == "mpeg2video" or str(path).endswith(".avi") else MS
        for name, value in (video or {}).items():
            setattr(context, name, value)
        sounds = [output.add_stream(name, 48000, layout="mono") for name in audio]
        texts = [_add_subtitles(output, name) for name, _ in subtitles]
        if prepare:
            prepare(output)
        output.start_encoding()
        packets = []
        for number, time in enumerate(times):
            frame = picture(number, *size).reformat(format=pix_fmt)
            frame.pts, frame.time_base = time, MS
            packets += stream.encode(frame)
        packets += stream.encode(None)
        for packet in packets:
            packet.duration = round(Fraction(1, 25) / context.time_base)
        for sound in sounds:
            for start in range(0, (times[-1] - times[0] + 40) * 48, 960):
                frame = av.AudioFrame.from_ndarray(tone(start, 960, 48000), "fltp", "mono")
                frame.sample_rate, frame.time_base, frame.pts = 48000, Fraction(1, 48000), start + times[0] * 48
                packets += sound.encode(frame)
            packets += sound.encode(None)
        for text, (_, cues) in zip(texts, subtitles, strict=True):
            for start, end, data in cues:
                packet = av.Packet(data)
                packet.pts, packet.dts, packet.duration, packet.time_base = start, start, end - start, MS
                packet.stream = text
                packets.append(packet)
        output.mux(sorted(packets, key=lambda packet: float(packet.dts * packet.time_base)))
    return path


def _add_subtitles(output, codec):
    if codec != "ass":
        return output.add_mux_stream(codec, time_base=MS)
    stream = output.add_stream("ass")
    stream.codec_context.subtitle_header = ASS_HEADER
    return stream


def copy(source, target, **options):
    """Through the whole job at strength 0. Returns the warnings, joined."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ungrain.UngrainWarning)
        result = ungrain.denoise_file(source, target, **{"strength": 0, "accelerators": ["cpu"], **options})
    return "\n".join(result.warnings)


def decoded(path):
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def times_of(path):
    return [frame.time for frame in decoded(path)]


def samples(frame):
    """The bytes of each plane, without padding. For planar formats, and packed ones of whole bytes."""
    pixel = (
        frame.format.padded_bits_per_pixel // 8 if len(frame.planes) == 1 else -(-frame.format.components[0].bits // 8)
    )
    return [
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width * pixel].tobytes()
        for plane in frame.planes
    ]


def pixels_of(path):
    return [samples(frame) for frame in decoded(path)]


def packets_of(path, index):
    """(seconds, duration in seconds, bytes) of each."""
    with av.open(f"file:{path}") as container:
        packets = (packet for packet in container.demux(index) if packet.size)
        return [(float(p.pts * p.time_base), float((p.duration or 0) * p.time_base), bytes(p)) for p in packets]


def streams_of(path):
    with av.open(f"file:{path}") as container:
        return [stream.codec_context.codec.canonical_name for stream in container.streams if stream.codec_context]


def beep_time(path):
    with av.open(f"file:{path}") as container:
        for frame in container.decode(audio=0):
            sound = abs(frame.to_ndarray()[0].astype(float))
            loud = np.flatnonzero(sound > 0.25 * (1 if "fl" in frame.format.name else 2 ** (frame.format.bits - 1)))
            if loud.size:
                return frame.time + loud[0] / frame.sample_rate
    return None


def hdr_of(path):
    side_data = decoded(path)[0].side_data
    terms = struct.unpack_from("20i", bytes(side_data["MASTERING_DISPLAY_METADATA"]))
    levels = struct.unpack("2I", bytes(side_data["CONTENT_LIGHT_LEVEL"]))
    return [top / bottom for top, bottom in zip(terms[::2], terms[1::2], strict=True)], levels


def spoil(path, number):
    """Overwrite the middle of a video packet, counted in the file's order."""
    data, packet = bytearray(path.read_bytes()), packets_of(path, 0)[number][2]
    at = data.index(packet) + len(packet) // 3
    data[at : at + len(packet) // 3] = bytes(len(packet) // 3)
    path.write_bytes(data)
    return path
