import numpy as np
import pytest

from tests.video.clips import copy
from tests.video.tools import ffmpeg, needs_ffmpeg, sound, streams, video
from ungrain import UngrainError

pytestmark = needs_ffmpeg


def tones(path, layout, count, codec):
    """Each channel has a pitch of its own, low enough for an LFE channel."""
    waves = "|".join(f"0.3*sin({40 + 10 * number}*2*PI*t)" for number in range(count))
    inputs = f"{video(0.4)} -f lavfi -i aevalsrc={waves}:d=0.4:s=48000:c={layout}"
    return ffmpeg(f"{inputs} -c:v mpeg2video -c:a {codec}", path)


def order_heard(path):
    return [round((np.argmax(abs(np.fft.rfft(row, 48000))) - 40) / 10) for row in sound(path)]


@pytest.mark.parametrize(
    ("layout", "count", "codec", "before", "after", "written", "is_named"),
    [
        ("7.1", 8, "pcm_s24le", "mov", "mp4", "flac", True),
        ("7.1", 8, "pcm_s16le", "mov", "mov", "pcm_s16le", True),
        ("7.1(wide)", 8, "pcm_s16le", "mov", "mp4", "alac", True),
        ("7.1", 8, "flac", "mkv", "mov", "pcm_s24le", True),
        ("7.1", 8, "libopus", "mkv", "mov", "aac", True),
        ("7.1", 8, "aac", "mp4", "webm", "opus", True),
        ("6.1", 7, "flac", "mkv", "webm", "opus", False),
        ("5.1(side)", 6, "pcm_bluray", "m2ts", "mxf", "pcm_s24le", True),
        ("downmix", 2, "pcm_s16le", "mov", "mp4", "alac", False),
        ("hexadecagonal", 16, "pcm_s24le", "mov", "mxf", "pcm_s24le", False),
        ("hexadecagonal", 16, "pcm_s24le", "mov", "webm", "opus", False),
    ],
)
def test_each_channel_keeps_its_place(tmp_path, layout, count, codec, before, after, written, is_named):
    source, target = tones(tmp_path / f"in.{before}", layout, count, codec), tmp_path / f"out.{after}"
    warnings = copy(source, target, codec="libvpx" if after == "webm" else None)
    assert order_heard(target) == list(range(count))
    assert streams(target, "audio")[0]["codec_name"] == written
    assert ("does not keep the channel layout" not in warnings) == is_named


def test_channels_that_must_move_to_keep_their_speakers_are_warned_of(tmp_path):
    source = tones(tmp_path / "in.mov", "7.1", 8, "pcm_s16le -fflags +bitexact")
    data = source.read_bytes()
    assert b"Lavf" not in data
    if (0x80 << 16 | 8).to_bytes(4) not in data:
        pytest.skip("this FFmpeg does not label 7.1 in Apple's order")
    assert "stores the channels as FL FR FC LFE BL BR SL SR" in copy(source, tmp_path / "out.mp4")
    assert order_heard(tmp_path / "out.mp4") == [0, 1, 2, 3, 6, 7, 4, 5]


def test_a_stems_speaker_is_named_where_it_is_lost(tmp_path):
    source = tones(tmp_path / "in.mov", "LFE", 1, "pcm_s16le")
    assert "does not keep the speaker of audio track 1 (pcm_s16le) (LFE)" in copy(source, tmp_path / "out.mkv")


@pytest.mark.parametrize(("layout", "count"), [("hexadecagonal", 16), ("2.1", 3)])
def test_a_layout_that_no_codec_holds_is_refused_before_the_work(tmp_path, layout, count):
    source = tones(tmp_path / "in.mov", layout, count, "pcm_s24le")
    with pytest.raises(UngrainError, match=f"no codec in mp4 holds the {count} channels .* write .mkv or .mov"):
        copy(source, tmp_path / "out.mp4")
    assert list(tmp_path.iterdir()) == [source]
