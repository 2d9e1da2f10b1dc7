import pytest

from tests.video.clips import copy, packets_of, times_of
from tests.video.tools import ffmpeg, needs_ffmpeg, streams, video
from ungrain import OptionError

pytestmark = needs_ffmpeg


def coding(path):
    stream = streams(path)[0]
    return [stream.get(key) for key in ("codec_name", "profile", "pix_fmt")]


@pytest.mark.parametrize(
    ("words", "size", "before", "after"),
    [
        ("prores_ks -profile:v 0 -pix_fmt yuv422p10le", "64x48", "mov", "mxf"),
        ("prores_ks -profile:v 1 -pix_fmt yuv422p10le", "64x48", "mov", "mkv"),
        ("prores -profile:v 3", "64x48", "mxf", "mov"),
        ("prores_ks -profile:v 5 -pix_fmt yuva444p10le", "64x48", "mov", "mov"),
        ("dnxhd -profile:v dnxhr_lb -pix_fmt yuv422p", "256x128", "mxf", "mov"),
        ("dnxhd -profile:v dnxhr_444 -pix_fmt gbrp10le", "256x128", "mov", "mxf"),
        ("dnxhd -b:v 60M -pix_fmt yuv422p", "1280x720", "mxf", "mxf"),
        ("ffv1 -pix_fmt gbrp12le", "64x48", "mkv", "mkv"),
        ("libx264 -profile:v baseline", "64x48", "mp4", "mp4"),
        ("libx264 -pix_fmt yuv422p10le -g 1", "64x48", "mxf", "mxf"),
        ("libx265 -x265-params log-level=none -pix_fmt yuv420p", "64x64", "mp4", "mkv"),
        ("libaom-av1 -cpu-used 8 -pix_fmt yuv420p10le", "64x64", "mp4", "mp4"),
    ],
)
def test_the_codec_profile_depth_and_subsampling_are_the_inputs(tmp_path, words, size, before, after):
    source, target = ffmpeg(f"{video(0.08, size)} -c:v {words}", tmp_path / f"in.{before}"), tmp_path / f"out.{after}"
    warnings = copy(source, target, codec="same")
    assert coding(target) == coding(source)
    assert "the lowest 2 of the 12 are rounded away" in warnings if "yuva444" in words else not warnings
    if "dnxhd" in words:  # whose frames have one size for each bit rate
        assert len(packets_of(target, 0)[0][2]) == len(packets_of(source, 0)[0][2])


@pytest.mark.parametrize(("order", "stated"), [("tff", "tb"), ("bff", "bt")])
def test_interlaced_prores_is_stated_as_quicktime_does(tmp_path, order, stated):
    source = ffmpeg(f"{video(0.08)} -vf setfield={order} -c:v prores_ks -flags +ildct", tmp_path / "in.mov")
    assert not copy(source, tmp_path / "out.mov", codec="same")
    assert streams(tmp_path / "out.mov")[0]["field_order"] == stated
    assert "does not keep the field order" in copy(source, tmp_path / "same.mxf", codec="same")
    assert not copy(source, tmp_path / "usual.mxf")
    assert streams(tmp_path / "usual.mxf")[0]["field_order"][0] == stated[0]


def test_h264_in_mxf_is_shown_in_order(tmp_path):
    copy(ffmpeg(f"{video(0.4)} -c:v libx264", tmp_path / "in.mp4"), tmp_path / "out.mxf", codec="same")
    assert times_of(tmp_path / "out.mxf") == pytest.approx([n / 25 for n in range(10)])


@pytest.mark.parametrize(
    ("words", "name", "options", "message"),
    [
        ("-c:v mpeg2video", "out.mkv", {}, "the input is mpeg2video"),
        ("-c:v prores_ks", "out.mov", {"depth": 16}, "keeps the input's 10 bits"),
        ("-c:v prores_ks", "out.mp4", {}, "mp4 cannot hold prores"),
        ("-c:v prores_ks -r 18", "out.mxf", {}, "mxf cannot hold 18 frames a second"),
        ("-c:v libaom-av1 -cpu-used 8 -pix_fmt yuv444p", "out.mkv", {}, "cannot write 8-bit 4:4:4"),
    ],
)
def test_the_error_says_why_it_cannot(tmp_path, words, name, options, message):
    source = ffmpeg(f"{video(0.2, '64x64')} {words}", tmp_path / "in.mkv")
    with pytest.raises(OptionError, match=message):
        copy(source, tmp_path / name, codec="same", **options)
    assert list(tmp_path.iterdir()) == [source]
