import itertools

import pytest

from tests.video.clips import MS, av, copy, packets_of
from tests.video.tools import X264, ffmpeg, needs_ffmpeg, recording, sine, sound, streams, video
from ungrain.video.containers.passthrough import interleave

pytestmark = needs_ffmpeg

DVD = "-c:v mpeg2video -b:v 8M -minrate 8M -maxrate 8M -bufsize 1835k"  # which fills all that FFmpeg probes
SUBPICTURE = bytes.fromhex("002000080000000000000008 01 033210 04fff0 05000007000001 0600040006 ff")


@pytest.fixture(scope="module")
def dvd(tmp_path_factory):
    """Its only sound begins after 7 s, and nothing announces it."""
    words = f"{video(9)} -itsoffset 7 {sine(1)} {DVD} -c:a ac3"
    path = ffmpeg(words, tmp_path_factory.mktemp("dvd") / "in.vob")
    with av.open(path) as container:
        assert not container.streams.audio
    return path


@pytest.mark.parametrize(("name", "options"), [("out.mkv", {}), ("out.mp4", {"resume": True})])
def test_sound_that_starts_late_is_kept(tmp_path, dvd, name, options):
    assert not copy(dvd, tmp_path / name, **options)
    packets = packets_of(tmp_path / name, 1)
    assert (len(packets), packets[0][0]) == (32, pytest.approx(7, abs=0.01))


def test_each_track_that_is_converted_is_named_once(tmp_path):
    inputs = f"{video(9)} {sine(9)} -itsoffset 7 {sine(1)} -map 0 -map 1 -map 2"
    source = ffmpeg(f"{inputs} {DVD} -c:a ac3", tmp_path / "in.vob")
    warnings = copy(source, tmp_path / "out.mxf", codec="libx264")
    assert [warnings.count(f"audio track {number}") for number in (1, 2)] == [1, 1], warnings


def test_a_range_keeps_its_share_of_it(tmp_path, dvd):
    assert not copy(dvd, tmp_path / "out.mkv", frames="170:185")
    packets = packets_of(tmp_path / "out.mkv", 1)
    assert (len(packets), packets[0][0]) == (13, pytest.approx(0.2, abs=0.01))


def test_an_output_without_sound_names_it(tmp_path, dvd):
    assert "does not keep audio track 1 (ac3), which starts late" in copy(dvd, tmp_path / "out.y4m")


def test_a_subtitle_that_starts_late_is_kept_or_named(tmp_path, dvd):
    with av.open(dvd) as read, av.open(source := tmp_path / "in.vob", "w", "vob") as output:
        pictures = output.add_stream_from_template(read.streams[0])
        subtitles = output.add_mux_stream("dvd_subtitle", time_base=MS)
        for number, packet in enumerate(itertools.islice(read.demux(0), 220)):
            if number == 200:
                cue = av.Packet(SUBPICTURE)
                cue.pts, cue.dts, cue.time_base, cue.stream = packet.dts, packet.dts, packet.time_base, subtitles
                output.mux(cue)
            packet.stream = pictures
            output.mux(packet)
    assert not copy(source, tmp_path / "out.mkv")
    assert [(round(time), data) for time, _, data in packets_of(tmp_path / "out.mkv", 1)] == [(8, SUBPICTURE)]
    assert "does not keep subtitle track 1 (dvd_subtitle), which starts late" in copy(source, tmp_path / "out.mp4")


def test_a_track_that_a_broadcast_announces_early_keeps_its_language(tmp_path):
    inputs = f"{video(9)} {sine(9)} -itsoffset 7 {sine(1)} -map 0 -map 1 -map 2"
    source = ffmpeg(f"{inputs} {DVD} -c:a mp2 -metadata:s:a:1 language=fra", tmp_path / "in.ts")
    assert not copy(source, tmp_path / "out.mp4")
    late = streams(tmp_path / "out.mp4", "audio")[1]
    assert (late["tags"]["language"], float(late["start_time"])) == ("fra", pytest.approx(7, abs=0.02))


def test_a_recording_of_video_alone_is_not_read_again_for_other_tracks(tmp_path, monkeypatch):
    monkeypatch.setattr(interleave, "demux", lambda container: pytest.fail("read again"))
    assert not copy(ffmpeg(f"{video(1)} {X264}", tmp_path / "in.ts"), tmp_path / "out.mkv")


def changing(folder, first, second):
    return recording(folder / "in.ts", *(f"{video(1)} {sine(1)} {X264} {words}" for words in (first, second)))


@pytest.mark.parametrize("name", ["out.mkv", "out.mp4"])
def test_aac_that_goes_from_stereo_to_surround_plays_throughout(tmp_path, name):
    source = changing(tmp_path, "-c:a aac -ac 2", "-c:a aac -ac 6")
    assert "stereo at 48000 Hz and then 5.1" in copy(source, tmp_path / name)
    heard = abs(sound(tmp_path / name)) > 2**26
    assert heard[:, 4800:40000].any(axis=1).tolist() == [True, True, False, False, False, False]
    assert heard[:, 56000:90000].any(axis=1).tolist() == [False, False, True, False, False, False]


def test_ac3_follows_its_own_changes_but_mp4s_header_does_not(tmp_path):
    source = changing(tmp_path, "-c:a ac3 -ac 2", "-c:a ac3 -ac 6")
    assert not copy(source, tmp_path / "out.mkv")
    assert [p[2] for p in packets_of(tmp_path / "out.mkv", 1)] == [p[2] for p in packets_of(source, 1)]
    assert "changes from stereo at 48000 Hz to 5.1" in copy(source, tmp_path / "out.mp4")


@pytest.mark.parametrize("name", ["out.mkv", "out.mp4"])
def test_a_track_that_changes_its_codec_is_named_and_does_not_end_the_job(tmp_path, name):
    source = recording(
        tmp_path / "in.ts", f"{video(7)} {sine(7)} {DVD} -c:a ac3", f"{video(1)} {sine(1)} {DVD} -c:a mp2"
    )
    assert "audio track 1 (ac3) becomes mp2" in copy(source, tmp_path / name)
    assert len(packets_of(tmp_path / name, 0)) == 200
