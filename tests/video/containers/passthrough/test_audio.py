from fractions import Fraction

import numpy as np
import pytest

from tests.video.clips import copy
from tests.video.tools import ffmpeg, needs_ffmpeg, sound, streams, video

pytestmark = needs_ffmpeg

NOISE = "-f lavfi -i anoisesrc=r=48000:d=1.5:seed=1"


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [("mov", "mov", {}), ("mov", "mxf", {"resume": True}), ("mxf", "mkv", {}), ("mkv", "mov", {})],
)
def test_pcm_stays_pcm_and_is_cut_at_the_sample(tmp_path, before, after, options):
    words = f"{video(1.5, rate='30000/1001')} {NOISE} -map 0 -map 1 -map 1 -c:v mpeg2video -c:a pcm_s24le"
    source, target = ffmpeg(words, tmp_path / f"in.{before}"), tmp_path / f"out.{after}"
    assert "audio" not in copy(source, target, frames="13:34", **options)
    first, stop = (round(number * Fraction(1001, 30000) * 48000) for number in (13, 34))
    assert [stream["codec_name"] for stream in streams(target, "audio")] == ["pcm_s24le"] * 2
    assert np.array_equal(sound(target, 1), sound(source, 1)[:, first : first + round(21 * 1601.6)])
    assert abs(first + sound(target, 0).shape[1] - stop) <= 1


def test_mxf_takes_only_48_khz_and_only_sound_beside_the_video(tmp_path):
    source = ffmpeg(f"{video(0.4)} {NOISE} -ar 44100 -c:v mpeg2video -c:a pcm_s16le", tmp_path / "in.mov")
    warnings = copy(source, tmp_path / "out.mxf")
    assert "converting to pcm_s16le at 48000 Hz" in warnings
    assert "what lies before or after it is left out" in warnings
    assert sound(tmp_path / "out.mxf").shape == (1, 19200)
