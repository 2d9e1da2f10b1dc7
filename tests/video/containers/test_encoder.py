import pytest

from tests.video.clips import copy, make, streams_of
from ungrain import UngrainError


@pytest.mark.parametrize(("size", "codec"), [((48, 48), "h264"), ((50, 16), "hevc"), ((64, 14), "h264")])
def test_frames_too_small_for_x265_get_h264(tmp_path, size, codec):
    copy(make(tmp_path / "in.mkv", 4, size=size), tmp_path / "out.mkv", depth=10)
    assert streams_of(tmp_path / "out.mkv") == [codec]


@pytest.mark.parametrize(
    ("size", "name", "options", "message"),
    [
        ((48, 48), "out.mkv", {"codec": "libx265"}, "libx265 needs frames of at least 49x16"),
        ((64, 48), "out.mkv", {"codec": "libx265", "crf": 60}, "from 0 to 51 for libx265"),
        ((64, 48), "out.mkv", {"codec": "png"}, "choose another codec$"),
        ((64, 48), "out.webm", {"codec": "libx264"}, "choose another codec, or .mkv"),
    ],
)
def test_what_an_encoder_cannot_do_is_refused_with_the_real_cause(tmp_path, size, name, options, message):
    with pytest.raises(UngrainError, match=message):
        copy(make(tmp_path / "in.mkv", 2, size=size), tmp_path / name, **options)
