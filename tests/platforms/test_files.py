import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.jobs.support import names_in
from tests.video.y4m_files import bodies
from ungrain import UngrainError, denoise_file
from ungrain.jobs import output
from ungrain.jobs.input_watch import InputWatch
from ungrain.jobs.output import AtomicOutput, check_targets
from ungrain.runtime._cache import write_atomically
from ungrain.video.opening import open_source

COPY = {"strength": 0, "accelerators": "cpu"}
pytestmark = pytest.mark.filterwarnings("ignore::ungrain.UngrainWarning")


def samples(path):
    with open_source(Path(path)) as source:
        return np.concatenate([plane.ravel() for frame in source.frames() for plane in frame.planes]).tolist()


@pytest.fixture
def hold_open(monkeypatch):
    """As a player does. Only Windows then refuses to replace the file, so elsewhere that is acted."""
    files, replace = [], os.replace

    def refusing(old, new):
        if any(Path(file.name).resolve() in (old, new) for file in files):
            raise PermissionError(13, "Permission denied")
        replace(old, new)

    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", refusing)
    monkeypatch.setattr(output, "_RENAME_PAUSES", ())
    yield lambda path: files.append(open(path, "rb"))  # noqa: SIM115
    for file in files:
        file.close()


def test_a_name_with_spaces_brackets_and_other_scripts_goes_through_a_container(source, tmp_path):
    name = "[Gruppe] Ünï 粒子 50%.mkv"
    denoise_file(source, name, lossless=True, **COPY)
    assert samples(name) == samples(source)
    assert names_in(tmp_path) == [name, "in.y4m"]


def test_a_finished_job_is_kept_if_a_player_has_the_old_output(source, tmp_path, hold_open):
    Path("out.y4m").write_text("old")
    hold_open("out.y4m")
    for kept in "out.kept.y4m", "out.kept-2.y4m":
        with pytest.raises(UngrainError, match=f"cannot write .*the finished output is kept as .*{kept}$"):
            denoise_file(source, "out.y4m", overwrite=True, **COPY)
        assert bodies(Path(kept).read_bytes()) == bodies(source.read_bytes())
    assert names_in(tmp_path) == ["in.y4m", "out.kept-2.y4m", "out.kept.y4m", "out.y4m"]
    assert Path("out.y4m").read_text() == "old"


def test_only_the_image_that_a_viewer_has_is_kept_apart(source, hold_open):
    Path("2.png").write_text("old")
    hold_open("2.png")
    with pytest.raises(UngrainError, match=r"2\.png.* kept in .*images\.kept$"):
        denoise_file(source, "%d.png", overwrite=True, **COPY)
    assert (len(list(Path().glob("*.png"))), names_in(Path("images.kept"))) == (6, ["2.png"])


def test_work_is_kept_if_its_name_was_taken_meanwhile(source):
    with AtomicOutput(Path("out.mkv"), overwrite=False) as draft:
        draft.path.write_text("ours")
        Path("out.mkv").write_text("theirs")
        with pytest.raises(UngrainError, match=r"exists.*kept as .*out\.kept\.mkv$"):
            draft.commit()
    assert [Path(name).read_text() for name in ("out.mkv", "out.kept.mkv")] == ["theirs", "ours"]


def test_work_that_cannot_be_renamed_at_all_stays_where_it_is(source, hold_open):
    with AtomicOutput(Path("out.mkv"), overwrite=False) as draft:
        draft.path.write_text("ours")
        hold_open(draft.path)
        with pytest.raises(UngrainError, match=f"kept as .*{draft.path.name}: rename that"):
            draft.commit()
    assert draft.path.read_text() == "ours"


@pytest.mark.parametrize("folder", [False, True])
def test_a_second_run_is_refused_and_harms_nothing(source, tmp_path, folder):
    target = Path("%d.png" if folder else "1.png")
    with AtomicOutput(target, overwrite=True, folder=folder) as first:
        (first.path / "1.png" if folder else first.path).write_text("first")
        with pytest.raises(UngrainError, match="another run is writing"):
            AtomicOutput(target, overwrite=True, folder=folder)
        first.commit()
    assert (names_in(tmp_path), Path("1.png").read_text()) == (["1.png", "in.y4m"], "first")


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere an open file can be replaced")
def test_a_cache_entry_that_another_process_reads_is_left_as_it_is(source, tmp_path):
    with source.open("rb"):
        write_atomically(source, b"new")
    assert (names_in(tmp_path), source.read_bytes()[:9]) == (["in.y4m"], b"YUV4MPEG2")


@pytest.mark.parametrize(
    ("names", "cause"), [((".", "a.y4m"), "is a directory"), (("in.y4m", "x" * 300 + ".y4m"), "long")]
)
def test_a_name_that_cannot_be_used_gets_its_cause(source, tmp_path, names, cause):
    with pytest.raises(UngrainError, match=cause):
        denoise_file(*names, **COPY)
    assert names_in(tmp_path) == ["in.y4m"]


def test_an_input_that_is_rewritten_with_the_same_size_and_time_is_noticed(source):
    watch, status = InputWatch(source), source.stat()
    time.sleep(0.02)  # longer than a tick of the file system's clock
    source.write_bytes(source.read_bytes()[::-1])
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(UngrainError, match="changed while"):
        watch.check()


def test_files_without_numbers_are_not_all_taken_for_the_input(source, monkeypatch):
    Path("out.y4m").touch()
    monkeypatch.setattr(Path, "stat", lambda path, **_: os.stat_result((os.stat(path).st_mode, *[0] * 9)))
    check_targets([Path("out.y4m")], [source], overwrite=True)
    with pytest.raises(UngrainError, match="is the input"):
        check_targets([Path("in.y4m")], [source], overwrite=True)
