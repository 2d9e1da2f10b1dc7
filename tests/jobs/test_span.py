"""--start and --end give the frames of the matching --frames."""

from fractions import Fraction

import pytest

from tests.jobs.support import content, report_in
from tests.video.clips import pixels_of, times_of
from tests.video.y4m_files import y4m
from ungrain import OptionError, UngrainError, denoise_file
from ungrain.cli import main
from ungrain.jobs.span import frames_of, range_of
from ungrain.video.opening import open_source
from ungrain.video.options import InputOptions

COPY = {"strength": 0, "accelerators": "cpu"}


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "in.y4m").write_bytes(y4m(12, 16, 16))
    return path


@pytest.mark.parametrize(
    ("rate", "start", "end", "frames"),
    [
        ("25", "2", None, (50, None)),
        ("25", None, 0.2, (0, 5)),
        ("25", " 1:02.04 ", "1h", (1551, 90000)),
        ("25", "00:00:01:05", Fraction(3, 2) + Fraction(1, 50), (30, 38)),
        ("23.976", "0.042", "1001s", (1, 24000)),
        ("29.97", "00:01:00;02", "00:10:00;00", (1800, 17982)),
    ],
)
def test_a_time_or_a_timecode_names_its_frame(source, rate, start, end, frames):
    with open_source(source, InputOptions(rate=rate)) as opened:
        assert frames_of(range_of(None, start, end), opened) == frames


@pytest.mark.parametrize("resume", [False, True])
def test_times_follow_an_uneven_videos_own_timestamps(film, tmp_path, resume):
    times = times_of(film)
    start, end = (times[number] - times[0] for number in (46, 61))
    report = tmp_path / "report.json"
    denoise_file(film, tmp_path / "a.mkv", start=start, end=end, resume=resume, report=report, lossless=True, **COPY)
    denoise_file(film, tmp_path / "b.mkv", frames="46:61", lossless=True, **COPY)
    assert content(tmp_path / "a.mkv") == content(tmp_path / "b.mkv")
    assert float(report_in(tmp_path)["settings"]["end"]) == pytest.approx(end)


def test_the_commands_take_a_rate_and_times(source, tmp_path, capsys):
    flags = ["--rate", "4", "--start", "0.5", "--end", "00:00:02:01", "-A", "cpu"]
    assert main([str(source), str(tmp_path / "out.y4m"), "--strength", "0", *flags]) == 0
    assert main(["batch", str(source), "--to", str(tmp_path / "all"), "--strength", "0", *flags]) == 0
    assert pixels_of(tmp_path / "out.y4m") == pixels_of(tmp_path / "all" / "in.y4m") == pixels_of(source)[2:9]
    assert b" F4:1 " in (tmp_path / "out.y4m").read_bytes()[:60]
    assert main(["measure", str(source), "--json", *flags]) == 0
    assert '"start": 2' in capsys.readouterr().out


def test_a_start_beyond_the_end_is_named_as_it_was_given(source, tmp_path):
    with pytest.raises(UngrainError, match="ends before --start 1:40, which would be frame 2500: it has 12"):
        denoise_file(source, tmp_path / "out.y4m", start="1:40", rate=25, **COPY)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"start": "1", "frames": "1:2"}, "not both"),
        ({"start": -1}, "--start takes seconds"),
        ({"start": True}, "--start takes seconds"),
        ({"end": float("nan")}, "--end takes seconds"),
        ({"end": ""}, "--end takes seconds"),
        ({"end": 0}, "no frame lies"),
        ({"start": "2", "end": "0:01"}, "no frame lies"),
        ({"start": 0.1, "end": 0.101}, "no frame lies"),
        ({"start": "00:00:00:99"}, "has the timecode"),
    ],
)
def test_a_wrong_time_is_named(source, tmp_path, keywords, message):
    with pytest.raises(OptionError, match=message):
        denoise_file(source, tmp_path / "out.y4m", **keywords, **COPY)
