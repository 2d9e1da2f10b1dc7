import errno
import os
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import ungrain
from tests.video.y4m_files import bodies, y4m
from ungrain import OptionError, UngrainError, UngrainWarning
from ungrain.filters.options import Options
from ungrain.jobs import checks
from ungrain.jobs.output import AtomicOutput
from ungrain.jobs.run import run_job
from ungrain.jobs.span import Span
from ungrain.jobs.spec import Job, Listener
from ungrain.runtime.storage import DeviceFile
from ungrain.video.formats.y4m import Y4mSource

CLIP = y4m(40, 64, 48)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.y4m").write_bytes(CLIP)
    return tmp_path / "in.y4m"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "out.y4m"


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    stages = ("ungrain-read", "ungrain-write", "ungrain-y4m")
    assert not [thread.name for thread in threading.enumerate() if thread.name.startswith(stages)]


def denoise(source, target, **options):
    return ungrain.denoise_file(source, target, accelerators=["cpu"], **options)


def test_the_noise_is_measured_and_removed(source, target):
    result = denoise(source, target)
    before, after = (
        np.array([np.frombuffer(body, np.uint8) for body in bodies(path.read_bytes())]) for path in (source, target)
    )
    assert after.std(axis=0).mean() < before.std(axis=0).mean() / 2
    assert (result.frames, result.accelerator, result.warnings) == (40, "cpu", ())
    assert result.sigma == pytest.approx((6, 6, 6), rel=0.25)


def test_strength_zero_returns_the_very_file(source, target):
    denoise(source, target, strength=0)
    assert target.read_bytes() == CLIP


def test_a_range_gives_exactly_those_frames_of_the_full_run(tmp_path, target, cpu):
    (source := tmp_path / "long.y4m").write_bytes(y4m(150, 32, 24))
    run_job(Job(source, target), lambda: cpu, Listener())
    whole = bodies(target.read_bytes())
    for start, stop in [(9, 14), (101, 103), (147, None)]:
        run_job(Job(source, target, span=Span(start, stop), overwrite=True), lambda: cpu, Listener())
        assert bodies(target.read_bytes()) == whole[start:stop]


@pytest.mark.filterwarnings("ignore:y4m output does not keep the chroma siting")
def test_depth_writes_more_bits(source, target):
    denoise(source, target, strength=0, depth=10, frames=(0, 1))
    assert b" C420p10\n" in target.read_bytes()[:60]
    assert np.array_equal(np.frombuffer(bodies(target.read_bytes())[0], "<u2"), np.array(list(bodies(CLIP)[0])) * 4)


@pytest.mark.parametrize("frames", ["9:14", " 9 : 14 ", range(9, 14), slice(9, 14), (9, 14), [np.int64(9), 14]])
def test_a_range_may_be_given_in_any_usual_form(frames):
    assert Span.parse(frames) == (9, 14)


@pytest.mark.parametrize("frames", ["9", "9-14", "14:9", "5:5", "-1:3", "1:2:3", "a:b", range(0, 9, 2), (1.5, 3), 7])
def test_a_bad_range_is_refused(frames):
    with pytest.raises(OptionError, match="frames must be A:B"):
        Span.parse(frames)


def test_a_range_past_the_end_is_shortened_or_refused(source, target):
    with pytest.raises(UngrainError, match="ends before frame 40: it has 40 frames"):
        denoise(source, target, frames="40:")
    with pytest.warns(UngrainWarning, match="has only 40 frames"):
        assert denoise(source, target, frames="38:50", strength=0).frames == 2


def test_an_unknown_keyword_is_named(source, target):
    with pytest.raises(OptionError, match="no option named 'strenght'"):
        denoise(source, target, strenght=1)


def test_a_header_without_frames_is_no_success(source, target):
    source.write_bytes(y4m(0))
    with pytest.raises(UngrainError, match="has no frames"):
        denoise(source, target)


@pytest.mark.posix
def test_an_output_is_replaced_only_when_asked_and_keeps_its_mode(source, target):
    target.write_bytes(b"earlier")
    target.chmod(0o600)
    with pytest.raises(UngrainError, match="exists: add --overwrite"):
        denoise(source, target)
    assert target.read_bytes() == b"earlier"
    denoise(source, target, overwrite=True, strength=0)
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (CLIP, 0o600)


@pytest.mark.parametrize("link", [None, os.link, pytest.param(os.symlink, marks=pytest.mark.posix)])
def test_the_input_is_never_replaced_under_any_name(source, target, link):
    if link:
        link(source, target)
    with pytest.raises(UngrainError, match="is the input"):
        denoise(source, target if link else source, overwrite=True)
    assert source.read_bytes() == CLIP


def test_an_output_that_appears_during_the_run_is_not_replaced(source, target, cpu):
    listener = Listener()
    listener.advance = lambda done: target.write_bytes(b"theirs")
    with pytest.raises(UngrainError, match="exists"):
        run_job(Job(source, target, Options(strength=0)), lambda: cpu, listener)
    assert target.read_bytes() == b"theirs"


def test_two_runs_cannot_write_one_output(source, target):
    with AtomicOutput(target, overwrite=False), pytest.raises(UngrainError, match="another run is writing"):
        denoise(source, target)


def never():
    pytest.fail("the device was asked for")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing/out.y4m", "no such file"),
        ("in.y4m/out.y4m", "(not a directory|no such file)"),
        ("x" * 300 + ".y4m", "too long"),
    ],
    ids=["missing", "file", "long"],
)
def test_an_output_that_cannot_be_made_is_refused_before_the_work(source, name, message):
    with pytest.raises(UngrainError, match=f"cannot write .*{message}"):
        run_job(Job(source, source.parent / name), never, Listener())


def test_an_unwritable_folder_is_refused_before_the_work(source, tmp_path):
    (folder := tmp_path / "locked").mkdir(0o500)
    if os.access(folder, os.W_OK):  # as root, whom only the kernel's own folders refuse
        folder = type(folder)("/sys")
    with pytest.raises(UngrainError, match=r"cannot write .*(permission denied|read-only|not permitted)"):
        run_job(Job(source, folder / "out.y4m"), never, Listener())


def test_a_file_that_is_cut_short_is_refused_before_the_work(source, target):
    source.write_bytes(CLIP[:-1])
    with pytest.raises(UngrainError, match="cut short at frame 39"):
        run_job(Job(source, target), never, Listener())
    with pytest.warns(UngrainWarning, match="cut short at frame 39"):
        result = denoise(source, target, keep_going=True, strength=0)
    assert (result.frames, result.damaged) == (39, True)


@pytest.mark.parametrize(
    ("name", "options", "size"), [("out.y4m", {}, "0.2 MB"), ("out.mkv", {"lossless": True}, "74 kB")]
)
def test_too_little_space_is_refused_with_the_estimate(source, monkeypatch, name, options, size):
    monkeypatch.setattr(checks.shutil, "disk_usage", lambda path: SimpleNamespace(total=10**9, free=1000))
    with pytest.raises(UngrainError, match=f"will take about {size}, and its disk has 1 kB free"):
        denoise(source, source.with_name(name), **options)
    assert list(source.parent.iterdir()) == [source]


def test_a_job_too_large_for_memory_says_so(source, target, monkeypatch):
    monkeypatch.setattr(checks, "available_memory", lambda: 10_000)
    with pytest.raises(UngrainError, match="not enough memory: frames of 64x48 need"):
        run_job(Job(source, target), never, Listener())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_named(source):
    with pytest.raises(UngrainError, match="the disk is full"):
        denoise(source, "/dev/full", strength=0)


@pytest.mark.parametrize(
    ("owner", "method", "error", "message"),
    [
        (Y4mSource, "locate", OSError(errno.EIO, "Input/output error"), "cannot read .*input/output error"),
        (Y4mSource, "locate", MemoryError(), "not enough memory"),
        (DeviceFile, "write_async", UngrainError("the sink failed"), "the sink failed"),
    ],
)
def test_a_failure_midway_gives_its_cause_and_spares_the_earlier_output(
    source, target, monkeypatch, owner, method, error, message
):
    calls, real = iter(range(100)), getattr(owner, method)

    def failing(*arguments):
        if next(calls) == 20:
            raise error
        return real(*arguments)

    monkeypatch.setattr(owner, method, failing)
    target.write_bytes(b"earlier")
    with pytest.raises(UngrainError, match=message):
        denoise(source, target, overwrite=True, strength=0)
    assert sorted(source.parent.iterdir()) == [source, target]
    assert target.read_bytes() == b"earlier"


def test_a_slow_writer_holds_the_reader_back_and_is_named(tmp_path, target, monkeypatch, cpu):
    (source := tmp_path / "long.y4m").write_bytes(y4m(400, 8, 8))
    read, lead, real = [], [], Y4mSource.locate
    monkeypatch.setattr(Y4mSource, "locate", lambda *arguments: read.append(1) or real(*arguments))
    listener = Listener()
    listener.advance = lambda done: (lead.append(len(read) - done), time.sleep(0.003))
    result = run_job(Job(source, target, Options(strength=0)), lambda: cpu, listener)
    assert max(lead) < 100
    assert result.limited_by == "writing the output"


@pytest.mark.filterwarnings("ignore:png cannot take")
@pytest.mark.parametrize("keyword", ["report", "grain_table"])
def test_a_side_file_may_lie_in_the_folder_that_is_made_for_a_sequence(source, tmp_path, keyword):
    folder = tmp_path / "clean" / "reel"
    denoise(source, folder / "%d.png", frames=":2", preset="veryfast", **{keyword: folder / "side"})
    assert sorted(path.name for path in folder.iterdir()) == ["0.png", "1.png", "side"]
