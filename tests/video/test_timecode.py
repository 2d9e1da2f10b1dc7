import struct
from fractions import Fraction

import pytest

from tests.video.clips import copy
from tests.video.tools import ffmpeg, labels, needs_ffmpeg, video
from ungrain.video.timecode import Timecode


@pytest.mark.parametrize(("base", "dropped"), [(24, 0), (30, 0), (30, 2), (60, 4)])
def test_labels_count_as_smpte_says(base, dropped):
    counted = [
        f"00:{minute:02}:{second:02}{';' if dropped else ':'}{frame:02}"
        for minute in range(12)
        for second in range(60)
        for frame in range(dropped * (minute % 10 > 0 and second == 0), base)
    ]
    rate = Fraction(base * 1000, 1001)
    zero = Timecode.parse(counted[0], rate)
    assert [str(zero + number) for number in range(len(counted))] == counted
    assert [Timecode.parse(label, rate).frames for label in counted[::7]] == list(range(0, len(counted), 7))


@pytest.mark.parametrize("text", ["00:01:00;01", "00:00:00:30", "24:00:00:00", "01:00:00"])
def test_a_label_that_no_frame_has_is_not_a_timecode(text):
    assert Timecode.parse(text, Fraction(30000, 1001)) is None


@needs_ffmpeg
@pytest.mark.parametrize(
    ("rate", "first", "fourth", "before", "after"),
    [
        ("30000/1001", "00:00:59;28", "00:01:00;03", "mov", "mxf"),
        ("30000/1001", "00:09:59;28", "00:10:00;01", "mxf", "mov"),
        ("24000/1001", "23:59:59:22", "00:00:00:01", "mov", "mov"),
        ("50", "01:00:00:45", "01:00:00:48", "mxf", "mxf"),
    ],
)
def test_timecode_and_reel_are_kept_and_a_range_has_its_own(tmp_path, rate, first, fourth, before, after):
    reel = f"-metadata{':s:v' * (before == 'mov')} reel_name=A001C003"
    source = ffmpeg(
        f"{video(0.3, rate=rate)} -c:v prores -profile:v 2 -timecode {first} {reel}", tmp_path / f"in.{before}"
    )
    for span, expected in ((None, first), ("3:6", fourth)):
        assert not copy(source, target := tmp_path / f"out.{after}", codec="same", frames=span, overwrite=True)
        assert labels(target) == (expected, "A001C003")


@needs_ffmpeg
def test_outputs_that_cannot_hold_them_say_so(tmp_path):
    words = f"{video(0.08)} -c:v libx264 -timecode 01:00:00:00 -metadata:s:v reel_name=A001"
    source = ffmpeg(words, tmp_path / "in.mov")
    assert "does not keep the reel name" in copy(source, tmp_path / "out.mp4")
    assert "the timecode and the reel name" in copy(source, tmp_path / "out.y4m")


def with_second_label(path, frames):
    """The timecode track, which is the last, gets a second sample half way. `frames` has the count for each."""
    data = bytearray(path.read_bytes())
    times = data.rindex(b"stts") + 12
    struct.pack_into(">2I", data, times, 2, struct.unpack_from(">2I", data, times)[1] // 2)
    for box, offset, value in ((b"stsc", 16, 2), (b"stsz", 12, 2), (b"stco", 12, len(data) + 8)):
        struct.pack_into(">I", data, data.rindex(box) + offset, value)
    path.write_bytes(data + struct.pack(">I4s2I", 16, b"free", *frames))
    return path


@needs_ffmpeg
@pytest.mark.parametrize(("second", "is_broken"), [(90005, False), (180000, True)])
def test_a_break_in_a_timecode_track_is_named(tmp_path, second, is_broken):
    source = ffmpeg(f"{video(0.4)} -c:v prores -timecode 01:00:00:00", tmp_path / "in.mov")
    warnings = copy(with_second_label(source, (90000, second)), tmp_path / "out.mov", codec="same")
    assert warnings == f"{tmp_path / 'out.mov'} does not keep a break in the timecode" * is_broken
