from fractions import Fraction

import pytest

from tests.video.clips import copy, times_of
from tests.video.tools import X264, ffmpeg, needs_ffmpeg, sine, streams, video

pytestmark = needs_ffmpeg


@pytest.mark.parametrize(("rate", "options"), [("24/1", {}), ("30000/1001", {"frames": "7:27", "resume": True})])
def test_matroskas_rounded_times_become_exact_in_mov(tmp_path, rate, options):
    source = ffmpeg(f"{video(1.1, rate=rate)} {sine(1.1)} {X264} -c:a pcm_s16le", tmp_path / "in.mkv")
    assert not copy(source, tmp_path / "out.mov", **options)
    times = times_of(tmp_path / "out.mov")
    assert times == pytest.approx([float(n / Fraction(rate)) for n in range(len(times))], abs=1e-6)
    assert streams(tmp_path / "out.mov")[0]["avg_frame_rate"] == rate
