import pytest

from tests.video.clips import copy, decoded
from tests.video.tools import ffmpeg, frames, labels, needs_ffmpeg, streams, video

pytestmark = needs_ffmpeg


def scan(folder, pixels="gbrp10le"):
    words = f"{video(0.08)} -vf scale=63:47,format=gbrp16le,noise=alls=9 -pix_fmt {pixels} -start_number 86400"
    return ffmpeg(words, folder / "%07d.dpx")


@pytest.mark.parametrize("pixels", ["rgb24", "gbrp10le", "gbrp12le", "rgb48be", "rgba64be", "gray16be"])
def test_a_sequence_keeps_its_depth_and_every_sample_in_a_folder_that_is_made(tmp_path, pixels):
    assert not copy(scan(tmp_path, pixels), tmp_path / "clean" / "reel" / "%07d.dpx")
    before, after = tmp_path / "0086401.dpx", tmp_path / "clean" / "reel" / "0086401.dpx"
    assert streams(after)[0]["pix_fmt"] == pixels
    assert (decoded(after)[0].to_ndarray() == decoded(before)[0].to_ndarray()).all()


def test_rate_and_timecode_go_into_each_header_and_come_back(tmp_path):
    words = f"{video(0.1, rate='30000/1001')} -c:v prores -timecode 00:00:59;28"
    copy(ffmpeg(words, tmp_path / "in.mov"), tmp_path / "%d.dpx")
    assert frames(tmp_path / "2.dpx")[0]["tags"]["timecode"] == "00:01:00;02"
    copy(tmp_path / "%d.dpx", target := tmp_path / "out.mov", codec="prores_ks")
    assert (streams(target)[0]["r_frame_rate"], labels(target)[0]) == ("30000/1001", "00:00:59;28")


def test_the_log_encoding_is_kept_and_the_key_code_is_named(tmp_path):
    scan(tmp_path)
    copy(tmp_path / "0086400.dpx", source := tmp_path / "whole.dpx")  # FFmpeg writes no film header
    data = bytearray(source.read_bytes())
    data[801:803], data[1664:1680] = b"\1\1", b"0122041234567890"
    source.write_bytes(data)
    assert "does not keep the film's key code" in copy(source, tmp_path / "out.dpx")
    assert (tmp_path / "out.dpx").read_bytes()[801:803] == b"\1\1"


def test_a_break_in_the_timecode_is_named_and_a_range_after_it_has_its_own(tmp_path):
    for first, label in ((0, "01:00:00:00"), (3, "02:00:00:00")):
        shot = ffmpeg(f"{video(0.24)} -c:v prores -timecode {label}", tmp_path / f"{first}.mov")
        copy(shot, source := tmp_path / "%d.dpx", frames=(first, first + 3))
    for resume in (False, True):
        warnings = copy(source, tmp_path / f"{resume}" / "%d.dpx", resume=resume)
        assert "does not keep a break in the timecode, first met at 0.12 s" in warnings
    for span in ({"frames": "4:"}, {"start": "02:00:00:04"}):
        assert not copy(source, target := tmp_path / "out.mkv", lossless=True, overwrite=True, **span)
        assert (labels(target)[0], len(decoded(target))) == ("02:00:00:04", 2)
