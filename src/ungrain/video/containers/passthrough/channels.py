"""Choosing a codec that holds every channel of a track, in a container that cannot hold the source's."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain.video.containers.streams import codec_of
from ungrain.video.ffmpeg import av

# What players expect in each. FFmpeg would write more, such as PCM in MP4, which FFmpeg 5 reads at the wrong depth.
_COMMON = "aac mp3 mp2 ac3 eac3 alac dts"
_HELD = {"mp4": f"{_COMMON} flac opus".split(), "mov": _COMMON.split(), "webm": ["opus", "vorbis"], "mxf": []}
# In order of preference, for PCM, for other lossless audio, and for lossy audio.
_REPLACEMENTS = {
    "matroska": (["pcm"], ["flac", "pcm"], ["flac", "pcm"]),
    "mov": (["pcm"], ["alac", "pcm"], ["aac", "pcm"]),
    "mp4": (["alac", "flac"], ["alac", "flac"], ["aac", "flac"]),
    "webm": (["libopus"], ["libopus"], ["libopus"]),
    "mxf": (["pcm"], ["pcm"], ["pcm"]),
}
_ORDER = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR DL DR WL WR".split()  # noqa: SIM905
_UNNAMED = "NONE"
_DTYPES = {"u8": np.uint8, "s16": np.int16, "s32": np.int32, "flt": np.float32}
_FIRST_TRUE_LABELS = 61  # libavformat's version
_AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
_BITS_PER_CHANNEL = 96_000  # a second, at 48 kHz: half as much again as FFmpeg's default
_TRIAL_SAMPLES = 4800  # for each channel
_TRIAL_TONE = 0.01  # radians a sample: low enough for an LFE channel
_SURROUND_ENCODED = ("DL", "DR")  # Lt/Rt, which plays as stereo


class Sound(NamedTuple):
    """The form of decoded audio."""

    channels: tuple[str, ...]
    rate: int

    @staticmethod
    def of(audio: Any) -> Sound:
        """Of a frame or a decoder. A lone channel is mono, and an unnamed pair stereo."""
        names = tuple(channel.name for channel in audio.layout.channels)
        usual = {1: ("FC",), 2: ("FL", "FR") if _UNNAMED in names else names}
        return Sound(usual.get(len(names), names), audio.sample_rate)

    @property
    def is_named(self) -> bool:
        return _UNNAMED not in self.channels and len(set(self.channels)) == len(self.channels)

    @property
    def layout(self) -> Any:
        return av.AudioLayout("+".join(self.channels) if self.is_named else f"{len(self.channels)} channels")

    def __str__(self) -> str:
        return f"{self.layout.name} at {self.rate} Hz"


class Target(NamedTuple):
    codec: str
    sound: Sound
    is_deep: bool  # of more than 16 bits
    keeps_names: bool = True  # of the channels

    def open(self, output: Any) -> Any:
        """A new stream of `output`, with its encoder started."""
        channels, rate = len(self.sound.channels), self.sound.rate
        stream = output.add_stream(self.codec, rate)
        encoder = stream.codec_context
        encoder.layout, encoder.time_base = self.sound.layout, Fraction(1, rate)
        if self.codec in ("alac", "flac"):
            encoder.format = ("s32" if self.is_deep else "s16") + "p" * (self.codec == "alac")
        elif self.codec in ("aac", "libopus"):
            encoder.bit_rate = _BITS_PER_CHANNEL * channels * min(rate, 48000) // 48000
        if self.codec == "libopus":
            encoder.format = "flt"
            encoder.options = {} if self.sound.is_named else {"mapping_family": "255"}  # discrete channels
        encoder.open()
        return stream


def samples_of(frame: Any) -> NDArray[Any]:
    """A view of a frame in a packed format, with a column for each channel."""
    shape = frame.samples, frame.layout.nb_channels
    return np.frombuffer(frame.planes[0], _DTYPES[frame.format.name], shape[0] * shape[1]).reshape(shape)


def repair_order(stream: Any) -> None:
    """FFmpeg before 7.0 stored PCM in MOV in its own order, under labels such as 7.1's that mean another."""
    writer = re.fullmatch(r"Lavf([0-9]+)\..*", stream.container.metadata.get("encoder", ""))
    sound = Sound.of(stream.codec_context)
    is_old = writer and int(writer[1]) < _FIRST_TRUE_LABELS and "mov" in stream.container.format.name
    if is_old and is_pcm(stream) and sound.is_named and (ordered := _union([sound])) != sound:
        stream.codec_context.layout = ordered.layout


def is_pcm(stream: Any) -> bool:
    return codec_of(stream).startswith("pcm_") or codec_of(stream) == "s302m"


def is_at_home(stream: Any, container: str) -> bool:
    return container == "matroska" or codec_of(stream) in _HELD[container] or (container == "mov" and is_pcm(stream))


def pcm_keeps_names(sound: Sound, container: str) -> bool:
    """Matroska and MXF state only the number of channels of PCM, from which players assume the usual layout."""
    return container == "mov" or not sound.is_named or _usual(sound).channels in (sound.channels, _twin(sound).channels)


def places(sound: Sound, target: Sound) -> list[int]:
    """Where each channel goes: by its name, or else by its number."""
    for each in (sound, _twin(sound)) if sound.is_named else ():
        if set(each.channels) <= set(target.channels):
            return [target.channels.index(name) for name in each.channels]
    return list(range(len(sound.channels)))


def has_room(sound: Sound, target: Target) -> bool:
    """Whether the sound fits in with nothing lost."""
    has_rate = sound.rate <= target.sound.rate or target.sound.rate == 48000
    if sound.is_named and target.sound.is_named:
        return has_rate and any(set(each.channels) <= set(target.sound.channels) for each in (sound, _twin(sound)))
    return has_rate and len(sound.channels) <= len(target.sound.channels)


def choose_target(stream: Any, sounds: Sequence[Sound], container: str) -> Target | None:
    """What holds all the forms that the track takes, with no channel mixed, moved or dropped. None if nothing does."""
    decoder, whole = stream.codec_context, _union(sounds)
    is_deep = decoder.format is None or decoder.format.bytes > 2
    kind = 0 if is_pcm(stream) else 1 if decoder.codec.lossless and not decoder.codec.lossy else 2
    for codec in _REPLACEMENTS[container][kind]:
        needs_48k = codec == "libopus" or container == "mxf" or (codec == "aac" and whole.rate not in _AAC_RATES)
        sound = whole._replace(rate=48000) if needs_48k else whole
        if codec == "pcm":
            return Target("pcm_s24le" if is_deep else "pcm_s16le", sound, is_deep, pcm_keeps_names(sound, container))
        for target in _candidates(codec, sound, is_deep):
            if _survives(target, container):
                return target
    return None


def _candidates(codec: str, sound: Sound, is_deep: bool) -> Iterator[Target]:
    for each in (sound, _twin(sound)) if sound.is_named else (_usual(sound),):
        yield Target(codec, each, is_deep)
    if sound.channels == _SURROUND_ENCODED:
        yield Target(codec, _usual(sound), is_deep, keeps_names=False)
    if codec == "libopus":
        yield Target(codec, sound._replace(channels=(_UNNAMED,) * len(sound.channels)), is_deep, not sound.is_named)


def _survives(target: Target, container: str) -> bool:
    """Whether the channels come back from a file as they went in.

    Encoders accept more layouts than they can state, and FFmpeg's Opus encoder shuffles the channels of 5.0 and 6.1.
    """
    written, count = io.BytesIO(), len(target.sound.channels)
    burst = 9000 * np.hanning(_TRIAL_SAMPLES) * np.sin(_TRIAL_TONE * np.arange(_TRIAL_SAMPLES))
    in_turn = np.kron(np.eye(count), burst[:, None]).astype(np.int16)
    with av.logging.Capture(), contextlib.suppress(av.FFmpegError, ValueError):
        with av.open(written, "w", container) as output:
            stream = target.open(output)
            frame = av.AudioFrame("s16", target.sound.layout, len(in_turn))
            samples_of(frame)[:] = in_turn
            frame.pts, frame.time_base, frame.sample_rate = 0, Fraction(1, target.sound.rate), target.sound.rate
            output.mux([*stream.encode(frame), *stream.encode(None)])
        written.seek(0)
        with av.open(written) as read:
            frames = list(read.decode(audio=0))
        if frames and Sound.of(frames[0]).channels == target.sound.channels:
            packer = av.AudioResampler("s16", frames[0].layout)
            heard = np.concatenate([samples_of(each) for frame in frames for each in packer.resample(frame)])
            return bool(np.all(np.diff(heard.argmax(axis=0)) > 0))
    return False


def _union(sounds: Sequence[Sound]) -> Sound:
    widest = max(sounds, key=lambda sound: len(sound.channels))._replace(rate=max(sound.rate for sound in sounds))
    if not all(sound.is_named for sound in sounds):
        return widest
    names = set(widest.channels)
    for sound in sounds:
        names |= set() if set(_twin(sound).channels) <= names else set(sound.channels)
    return widest._replace(channels=tuple(sorted(names, key=lambda name: ([*_ORDER, name].index(name), name))))


def _twin(sound: Sound) -> Sound:
    """Formats disagree on whether a layout's only pair of surround channels is at the sides or at the back."""
    swaps = {"SL": "BL", "SR": "BR", "BL": "SL", "BR": "SR"}
    if len(swaps.keys() & set(sound.channels)) != 2:
        return sound
    return sound._replace(channels=tuple(swaps.get(name, name) for name in sound.channels))


def _usual(sound: Sound) -> Sound:
    """With the layout that is assumed of so many channels, if there is one."""
    with contextlib.suppress(av.FFmpegError, ValueError):
        return sound._replace(channels=tuple(each.name for each in av.AudioLayout(f"{len(sound.channels)}c").channels))
    return sound
