import pytest

from tests.video.clips import make, pixels_of, times_of
from ungrain.video.containers.decoder import Decoder
from ungrain.video.opening import open_source

COUNT = 60
UNEVEN = [10_030 + 40 * number + 13 * (number % 3) + 500 * (number > 20) for number in range(COUNT)]
OPEN_GOP = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:open-gop=1:bframes=3:b-adapt=0"}
OPEN_HEVC = {"x265-params": "log-level=none:keyint=12:min-keyint=12:scenecut=0:open-gop=1:bframes=4:b-adapt=0"}
SEEKABLE = {
    "open-gop.mkv": {"options": OPEN_GOP, "times": UNEVEN},
    "open-gop.mp4": {"options": OPEN_GOP, "times": UNEVEN},
    "open-gop.ts": {"options": OPEN_GOP, "times": UNEVEN},
    "edit-list.mp4": {"options": OPEN_GOP, "times": [40 * number for number in range(-5, COUNT)]},
    "hevc.mp4": {"codec": "libx265", "options": OPEN_HEVC},
    "mpeg2.ts": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "ffv1.avi": {"codec": "ffv1"},
}
OTHERS = {
    "raw.h264": {"options": OPEN_GOP},
    "b-frames.avi": {"codec": "mpeg4", "options": {"g": "12", "bf": "2"}},
    "refresh.mkv": {"options": {"x264-params": "keyint=12:intra-refresh=1:bframes=0"}},
}


def read(source, *span):
    return [([plane.tobytes() for plane in frame.planes], frame.pts) for frame in source.frames(*span)]


@pytest.mark.parametrize("name", [*SEEKABLE, *OTHERS])
def test_any_range_is_that_of_the_full_read(tmp_path, name, monkeypatch):
    path = make(tmp_path / name, COUNT, **(SEEKABLE | OTHERS)[name])
    with open_source(path) as source:
        whole = read(source)
        assert [planes for planes, _ in whole] == pixels_of(path)
        for start in (58, 1, 11, 12, 13, 22, 23, 24, 35, 47, 60, 70):
            assert read(source, start, start + 3) == whole[start : start + 3]
        if name in SEEKABLE:
            assert [float(pts * source.info.time_base) for _, pts in whole] == pytest.approx(times_of(path))
            assert source.exact_count() == COUNT
            seen, events = [], Decoder._events
            monkeypatch.setattr(Decoder, "_events", lambda *a: (seen.append(1) or e for e in events(*a)))
            assert read(source, 50, 52) == whole[50:52]
            assert 2 <= len(seen) <= 16


def test_a_recording_that_begins_between_keyframes_is_read_from_the_first_whole_frame(tmp_path):
    data = make(tmp_path / "whole.ts", COUNT, options=OPEN_GOP).read_bytes()
    (path := tmp_path / "late.ts").write_bytes(data[len(data) // 188 // 4 * 188 :])
    with open_source(path) as source:
        whole = read(source)
        assert 24 <= len(whole) < COUNT
        assert [planes for planes, _ in whole] == pixels_of(tmp_path / "whole.ts")[-len(whole) :]
        assert read(source, 15, 18) == whole[15:18]
        assert "the first" in source.info.unkept[0]
