"""An input that changes during a job never gives a mixed output."""

import os
import time

import pytest

from tests.jobs.support import COPY, InTurn, Recorder, names_in, part_every, saved_parts
from tests.video.y4m_files import y4m
from ungrain import UngrainError, denoise_file
from ungrain.jobs.api import dispatch_job
from ungrain.jobs.spec import Job
from ungrain.jobs.workers.context import WorkerContext
from ungrain.jobs.workers.pool import InProcessPool

CLIP = y4m(6, 16, 16)
OTHER = CLIP[:-9] + b"different"


def replace(path):
    path.with_name("new").write_bytes(y4m(4, 16, 16))
    path.with_name("new").replace(path)


def rewrite_with_the_same_size_and_time(path):
    status = path.stat()
    path.write_bytes(OTHER)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def append(path):
    with path.open("ab") as file:
        file.write(b"FRAME\n")


def run(source, cpu, change, *, workers=0, resume=False):
    """Makes the change when the job has opened its files."""
    listener = Recorder()
    listener.begin = lambda *_: (time.sleep(0.02), change())  # longer than a tick of the file system's clock
    pool = InTurn(cpu, workers) if workers else InProcessPool(WorkerContext(lambda: cpu))
    return dispatch_job(Job(source, source.with_name("out.y4m"), COPY), pool, listener, resume=resume)


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "in.y4m").write_bytes(CLIP)
    return path


@pytest.mark.parametrize("way", [{}, {"workers": 2}, {"resume": True}], ids=str)
@pytest.mark.parametrize(
    "change", [pytest.param(replace, marks=pytest.mark.posix), rewrite_with_the_same_size_and_time, append]
)
def test_a_changed_input_fails_the_job_and_leaves_nothing(source, cpu, change, way):
    with pytest.raises(UngrainError, match=r"in\.y4m changed while it was being read"):
        run(source, cpu, lambda: change(source), **way)
    assert names_in(source.parent) == ["in.y4m"]


@pytest.mark.posix
def test_no_part_is_saved_of_a_file_that_came_after_its_range_began(source, cpu, monkeypatch):
    from ungrain.jobs.segments import task

    part_every(monkeypatch, 2)
    opening = task.open_source
    monkeypatch.setattr(task, "open_source", lambda *arguments: (replace(source), opening(*arguments))[1])
    with pytest.raises(UngrainError, match="changed while"):
        run(source, cpu, lambda: None, resume=True)
    assert not saved_parts(source.parent)


def test_a_changed_image_fails_its_sequence(source, cpu, tmp_path):
    with pytest.warns(match="converted|does not keep|RGB"):
        denoise_file(source, tmp_path / "%d.png", strength=0, accelerators="cpu")
    with pytest.raises(UngrainError, match=r"4\.png changed"):
        run(tmp_path / "%d.png", cpu, lambda: (tmp_path / "4.png").write_bytes((tmp_path / "1.png").read_bytes()))


@pytest.mark.posix
def test_a_file_that_was_moved_and_put_back_gives_a_warning(source, cpu):
    (warning,) = run(source, cpu, lambda: source.rename(source.with_name("away")).rename(source)).warnings
    assert "was moved" in warning
