import pytest

from tests.video.clips import copy, decoded, times_of
from tests.video.tools import X264, ffmpeg, needs_ffmpeg, recording, runs, sine, sound, streams, video
from ungrain import UngrainError

pytestmark = needs_ffmpeg

PLAIN = f"{video(0.4)} {X264} -colorspace bt709"
TFF, BFF = (f"-vf setfield={order} -flags +ildct -top {top}" for order, top in (("tff", 1), ("bff", 0)))
CHANGES = {
    "field order": ([TFF, BFF], ("interlaced_frame", "top_field_first")),
    "colour tags": (["-colorspace bt470bg -color_range pc"], ("color_space", "color_range")),
    "pixel aspect": (["-vf setsar=4/3"], ("sample_aspect_ratio",)),
}


@pytest.fixture(scope="module")
def changing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changing")
    return {
        kind: recording(folder / f"{kind}.ts", PLAIN, *(f"{PLAIN} {words}" for words in later), PLAIN)
        for kind, (later, _) in CHANGES.items()
    }


@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        ("field order", "out.mkv", {}),
        ("field order", "out.mp4", {}),
        ("field order", "out.mp4", {"resume": True}),
        ("field order", "out.mkv", {"lossless": True}),
        ("field order", "out.mov", {"codec": "prores_ks"}),
        ("colour tags", "out.mkv", {}),
    ],
)
def test_a_change_is_carried_where_the_output_can_hold_it(tmp_path, changing, kind, name, options):
    assert "states one" not in copy(changing[kind], tmp_path / name, **options)
    assert runs(tmp_path / name, *CHANGES[kind][1]) == runs(changing[kind], *CHANGES[kind][1])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((kind, name) for kind in CHANGES for name in ("out.y4m", "out.mxf")),
        ("pixel aspect", "out.mkv"),
        ("colour tags", "out.mp4"),
    ],
)
def test_a_change_is_warned_of_where_it_cannot(tmp_path, changing, kind, name):
    warnings = copy(changing[kind], tmp_path / name).splitlines()
    assert sum("states one" in line and kind in line for line in warnings) == 1
    assert len(decoded(tmp_path / name)) == len(decoded(changing[kind]))


@pytest.mark.parametrize("kind", CHANGES)
def test_a_range_takes_the_properties_of_its_own_frames(tmp_path, changing, kind):
    assert not copy(changing[kind], tmp_path / "out.mp4", frames="12:18")
    assert runs(tmp_path / "out.mp4", *CHANGES[kind][1]) == [(6, *runs(changing[kind], *CHANGES[kind][1])[1][1:])]


def test_a_late_change_of_rate_is_kept_by_timestamps_and_warned_of_without_them(tmp_path):
    source = recording(tmp_path / "in.ts", f"{video(6)} {X264}", f"{video(0.2, rate=50)} {X264}")
    assert not copy(source, tmp_path / "out.mp4")
    assert times_of(tmp_path / "out.mp4") == pytest.approx(
        [n / 25 for n in range(150)] + [6 + n / 50 for n in range(10)]
    )
    assert "uneven timing at 6.0" in copy(source, tmp_path / "out.y4m")


def test_mpeg2_loses_no_frame_where_the_scan_changes(tmp_path):
    words = f"{video(0.4)} -c:v mpeg2video -bf 2"
    copy(recording(tmp_path / "in.m2v", words, f"{words} {TFF}", words), tmp_path / "out.mkv")
    assert runs(tmp_path / "out.mkv", "interlaced_frame") == [(10, 0), (10, 1), (10, 0)]


@pytest.mark.parametrize("codec", [X264, "-c:v mpeg2video"])
def test_the_ranges_that_a_change_of_size_advises_hold_all_frames(tmp_path, codec):
    source = recording(tmp_path / "in.ts", f"{video(0.4)} {codec}", f"{video(0.4, '96x64')} {codec}")
    with pytest.raises(UngrainError, match=r"--frames :10 and then --frames 10: \(--keep-going stops there"):
        copy(source, tmp_path / "out.mkv")
    for span, width in ((":10", 64), ("10:", 96)):
        assert not copy(source, tmp_path / f"{width}.mkv", frames=span)
        assert [frame.width for frame in decoded(tmp_path / f"{width}.mkv")] == [width] * 10


@pytest.mark.parametrize(("name", "resume"), [("out.mkv", False), ("out.mp4", True)])
def test_keep_going_ends_the_sound_with_the_picture_at_a_change_of_size(tmp_path, name, resume):
    pieces = (f"{video(1, size)} {sine(1)} {X264} -c:a ac3" for size in ("64x48", "96x64"))
    warnings = copy(recording(tmp_path / "in.ts", *pieces), tmp_path / name, keep_going=True, resume=resume)
    assert len(warnings.splitlines()) == 1
    assert len(decoded(tmp_path / name)) == 25
    assert sound(tmp_path / name).shape[1] / 48000 == pytest.approx(1, abs=0.05)


def telecined(folder, name, film):
    """48 frames of MPEG-2, of which those numbered in `film` have the repeat flags of 3:2 pulldown."""
    words = f"{video(1.6, '192x112', '30000/1001')} -vf noise=alls=12:allf=t -c:v mpeg2video -q:v 3 -bf 2"
    data = bytearray(ffmpeg(words, folder / "in.m2v").read_bytes())
    at = count = first = number = 0
    while (at := data.find(b"\0\0\1", at) + 3) > 2:
        code, extension = data[at], data[at + 1] >> 4
        if code == 0xB8:  # a group of pictures
            first = count
        elif code == 0:  # a picture
            number, count = first + (int.from_bytes(data[at + 1 : at + 3]) >> 6), count + 1
        elif (code, extension) == (0xB5, 1):
            data[at + 2] &= ~0x08  # progressive_sequence
        elif (code, extension) == (0xB5, 8) and number in film:
            data[at + 4] = (data[at + 4] & ~0x82) | (0x82, 0, 0x02, 0x80)[number % 4]
    (folder / "in.m2v").write_bytes(data)
    return (
        folder / name if name == "in.m2v" else ffmpeg("-fflags +genpts -i {} -c copy", folder / "in.m2v", folder / name)
    )


@pytest.mark.parametrize(
    ("name", "suffix"), [("in.vob", "y4m"), ("in.ts", "mxf"), ("in.mkv", "y4m"), ("in.m2v", "mp4")]
)
def test_soft_telecine_gives_the_films_rate(tmp_path, name, suffix):
    warnings = copy(telecined(tmp_path, name, range(48)), target := tmp_path / f"out.{suffix}")
    assert "rate" not in warnings
    assert streams(target)[0]["r_frame_rate"] == "24000/1001"
    assert times_of(target) == pytest.approx([n * 1001 / 24000 for n in range(48)], abs=0.001)


def test_video_followed_by_film_keeps_both_rates(tmp_path):
    source = telecined(tmp_path, "in.vob", range(32, 48))
    copy(source, tmp_path / "out.mp4")
    times = times_of(tmp_path / "out.mp4")
    assert (times[30] - times[0], times[46] - times[34]) == pytest.approx((1.001, 0.5005), abs=0.001)
    assert "uneven timing" in copy(source, tmp_path / "out.y4m")
