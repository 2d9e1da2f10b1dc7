import pytest

from tests.video.clips import copy, decoded
from tests.video.tools import ffmpeg, needs_ffmpeg, streams, video

pytestmark = needs_ffmpeg


@pytest.mark.parametrize(
    ("codec", "profile", "pixels"),
    [("prores_ks", "3", "yuv422p10le"), ("prores_ks", "4444", "yuv444p12le"), ("dnxhd", "dnxhr_sq", "yuv422p")],
)
def test_a_chosen_profile_gets_the_pixels_that_it_allows(tmp_path, codec, profile, pixels):
    source = ffmpeg(f"{video(0.04, '256x128')} -c:v ffv1 -pix_fmt gbrp10le", tmp_path / "in.mkv")
    assert "cannot take" in copy(source, tmp_path / "out.mov", codec=codec, codec_options={"profile": profile})
    assert streams(tmp_path / "out.mov")[0]["pix_fmt"] == pixels


def test_a_long_shot_of_h264_fits_the_index_of_mxf(tmp_path):
    copy(ffmpeg(video(6), tmp_path / "in.y4m"), tmp_path / "out.mxf", codec="libx264")
    assert len(decoded(tmp_path / "out.mxf")) == 150
