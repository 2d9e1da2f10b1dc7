import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.jobs.support import COPY, InTurn, Recorder, content, lossless, names_in, report_in
from tests.video.clips import make, pixels_of
from tests.video.y4m_files import y4m
from ungrain import OptionError, UngrainError, denoise_file
from ungrain.cli import main
from ungrain.filters.engine import Engine
from ungrain.jobs.batch.inputs import jobs_for
from ungrain.jobs.batch.run import Batch
from ungrain.jobs.spec import Job

COPYING = ["--strength", "0", "-A", "cpu"]


@pytest.fixture
def tapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tapes/1999").mkdir(parents=True)
    make(Path("tapes/a.avi"), 5)
    Path("tapes/b.mp4").write_text("not a video")
    make(Path("tapes/1999/c.mp4"), 6)
    for name in ("notes.txt", "._a.avi"):
        Path("tapes", name).write_text("not wanted")


def test_a_batch_goes_on_past_a_bad_file_and_then_skips_those_done(tapes, tmp_path, capsys):
    words = ["batch", "tapes", "--to", "tapes/clean", *COPYING, "--report", "report.json"]
    assert main(words) == 1
    assert capsys.readouterr().err.endswith(f"2 done, 0 skipped as already done, 1 failed:\n  tapes{os.sep}b.mp4\n")
    assert names_in(Path("tapes/clean")) == ["1999", "a.mkv"]
    assert len(pixels_of("tapes/clean/1999/c.mp4")) == 6
    report = report_in(tmp_path)
    assert [report["status"], *(file["status"] for file in report["files"])] == ["failed", "done", "failed", "done"]
    assert "not a video" in report["files"][1]["error"]

    made = Path("tapes/clean/a.mkv").stat().st_mtime_ns
    make(Path("tapes/b.mp4"), 4)
    assert main(words) == 0
    assert capsys.readouterr().err.endswith("1 done, 2 skipped as already done, 0 failed\n")
    assert Path("tapes/clean/a.mkv").stat().st_mtime_ns == made
    assert main([*words, "--overwrite"]) == 0
    assert "3 done" in capsys.readouterr().err


def test_a_batch_takes_every_file_that_decodes_and_names_the_rest(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in/scan").mkdir(parents=True)
    for name in ("a.mkv", "a.LRV", "b.MOD", "c", "d.png"):
        make(Path("clip.mkv"), 3).rename(Path("in", name))
    with pytest.warns(match="png"):
        denoise_file("in/a.mkv", "in/still.png", frames=":1", strength=0, accelerators="cpu")
    for number in range(21):
        Path(f"in/scan/{number}.tif").touch()
    Path("in/notes.txt").write_text("some words\n" * 200)
    Path("in/empty").touch()
    assert main(["batch", "in", "--to", "out", *COPYING, "-q", "--report", "report.json"]) == 0
    assert names_in(Path("out")) == ["a.LRV.mkv", "a.mkv", "b.mkv", "c.mkv", "d.mkv"]
    others = [str(Path(name)) for name in ("in/empty", "in/notes.txt", "in/still.png", "in/scan/*.tif")]
    assert re.findall("passed over (.*?):", capsys.readouterr().err) == others
    assert [each["input"] for each in report_in(tmp_path)["passed_over"]] == others


def test_files_of_one_size_share_an_engine_and_each_equals_its_own_run(film, plain, tmp_path, monkeypatch):
    made, init = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda *a, **k: made.append(init(*a, **k)))
    other = make(tmp_path / "other.mp4", 9)
    words = ["--to", str(tmp_path / "out"), "--lossless", "--preset", "veryfast", "-A", "cpu"]
    assert main(["batch", str(other), str(film), *words]) == 0
    assert len(made) == 1
    assert content(tmp_path / "out" / "film.mkv") == plain


@pytest.mark.parametrize(("files", "is_split"), [(1, True), (3, False)])
def test_workers_take_whole_files_unless_there_are_too_few(film, cpu, tmp_path, files, is_split):
    copies = [shutil.copy(film, tmp_path / f"{number}.mp4") for number in range(files)]
    (jobs, _), listener = jobs_for(copies, tmp_path, "y4m", Job(Path(), Path(), COPY)), Recorder()
    Batch(jobs, tmp_path, InTurn(cpu, 2), listener, resume=False).run()
    assert [(result.frames, bool(result._details.parts)) for result in listener.outcomes] == [(130, is_split)] * files
    assert [warning.partition(": ")[0] for warning in listener.warnings] == list(map(str, copies))


@pytest.mark.parametrize(
    ("inputs", "folder", "extension", "message"),
    [
        (["x/a.mp4", "y/a.mp4"], "out", None, "would both become"),
        (["a.avi", "a.mov"], "out", None, "would both become"),
        (["a.mkv"], ".", None, "is an input"),
        (["-"], "out", None, "is a pipe"),
        (["a.mkv"], "out", "gif", "--format must be one of"),
        (["a.mkv"], "out", "mp4", "needs .mkv"),
    ],
)
def test_what_would_lose_a_file_is_refused_before_any_work(inputs, folder, extension, message):
    with pytest.raises(OptionError, match=message):
        jobs_for(list(map(Path, inputs)), Path(folder), extension, lossless(Path(), Path()))


def test_no_device_stops_a_batch_at_the_first_file(tapes, capsys):
    assert main(["batch", "tapes", "--to", "out", "-A", "cpu", "-d", "discrete:9"]) == 1
    assert capsys.readouterr().err.count("discrete:9:") == 1


def test_a_report_has_the_settings_device_scenes_noise_timings_and_warnings(film, tmp_path):
    keywords = {"preset": "veryfast", "frames": "5:25", "accelerators": "cpu", "report": tmp_path / "report.json"}
    with pytest.warns(match="does not keep") as warned:
        result = denoise_file(film, tmp_path / "out.y4m", **keywords)
    report = report_in(tmp_path)
    assert (report["ungrain_report"], report["status"], report["frames"]) == (1, "done", 20)
    assert (report["settings"]["preset"], report["settings"]["frames"]) == ("veryfast", [5, 25])
    assert (report["devices"][0]["accelerator"], report["devices"][0]["device"]) == ("cpu", result.device)
    assert (report["scenes"][0]["start"], report["scenes"][-1]["stop"]) == (5, 25)
    assert report["noise"] == list(result.sigma) != []
    assert report["timings"]["total"] >= report["timings"]["working"] > 0
    assert report["warnings"] == [str(each.message) for each in warned]


def test_a_report_tells_of_a_failure_and_replaces_only_a_report(tmp_path):
    source, target, report = tmp_path / "in.y4m", tmp_path / "out.y4m", tmp_path / "report.json"
    keywords = {"strength": 0, "accelerators": "cpu"}
    with pytest.raises(UngrainError, match="cannot read") as failure:
        denoise_file(source, target, report=report, **keywords)
    assert (report_in(tmp_path)["status"], report_in(tmp_path)["error"]) == ("failed", str(failure.value))
    source.write_bytes(y4m(3, 8, 8))
    denoise_file(source, target, report=report, **keywords)
    assert report_in(tmp_path)["status"] == "done"

    report.write_text(json.dumps({"precious": True}))
    for path, overwrite, message in [(report, False, "exists"), (source, True, "the input"), (target, True, "output")]:
        with pytest.raises(UngrainError, match=message):
            denoise_file(source, target, report=path, overwrite=overwrite, **keywords)
    assert report_in(tmp_path) == {"precious": True}
