"""Real schedulers and workers, each a process of its own, on loopback."""

import contextlib
import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.jobs.support import (
    FLAGS,
    KILLED,
    content,
    environment,
    names_in,
    report_in,
    saved_parts,
    start,
    ungrain,
    wait_until,
)
from tests.video.y4m_files import y4m
from ungrain import UngrainError, denoise_file

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextlib.contextmanager
def dask(program, *words, folder, **variables):
    command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *ON_LOOPBACK, *map(str, words)]
    variables = environment(DASK_TEMPORARY_DIRECTORY=str(folder), **variables)
    with subprocess.Popen(command, env=variables, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


class Dask:
    def __init__(self, stack, folder):
        self._stack, self._folder, file = stack, folder, folder / "scheduler.json"
        self.scheduler = stack.enter_context(dask("scheduler", "--port", 0, "--scheduler-file", file, folder=folder))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False)
        stack.callback(self.client.close, timeout=5)

    def add_worker(self, name, **variables):
        words = [self.address, "--name", name, "--nthreads", 1, "--no-nanny", "--memory-limit", 0]
        process = self._stack.enter_context(dask("worker", *words, folder=self._folder, **variables))
        wait_until(lambda: name in [worker["name"] for worker in self.client.scheduler_info()["workers"].values()])
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        cluster = Dask(stack, tmp_path_factory.mktemp("dask"))
        cluster.add_worker("steady")
        yield cluster


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    """Far more parts than a test waits for."""
    path = tmp_path_factory.mktemp("long") / "long.y4m"
    path.write_bytes(y4m(10, 8, 8).partition(b"FRAME")[0] + (b"FRAME\n" + bytes(96)) * 50_000)
    return path


def test_a_worker_that_is_killed_costs_only_a_retry(cluster, film, plain, tmp_path):
    doomed = cluster.add_worker("doomed", DIE_AT="os.rename .unfinished 21")
    words = [film, tmp_path / "out.mkv", *FLAGS, "--cluster", cluster.address, "--report", tmp_path / "report.json"]
    status, messages = ungrain(*words)
    assert status == 0, messages
    assert doomed.poll() == KILLED
    assert content(tmp_path / "out.mkv") == plain
    assert [part["worker"] for part in report_in(tmp_path)["parts"]].count("doomed") == 20
    assert names_in(tmp_path) == ["out.mkv", "report.json"]
    assert "distributed" not in messages


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_that_cannot_see_the_input_says_so(cluster, film, tmp_path, monkeypatch):
    monkeypatch.chdir(film.parent)  # the path leads to another folder in each process
    with pytest.raises(UngrainError, match=r"the worker steady cannot take part: it cannot see /proc/self/cwd/film"):
        denoise_file(f"/proc/self/cwd/{film.name}", tmp_path / "out.mkv", cluster=cluster.address)
    assert not names_in(tmp_path)


def test_a_batch_on_a_cluster_goes_on_past_a_bad_file(cluster, film, plain, tmp_path):
    (tmp_path / "bad.mp4").write_text("not a video")
    words = ["batch", tmp_path / "bad.mp4", film, "--to", tmp_path / "out", *FLAGS, "--cluster", cluster.address]
    status, messages = ungrain(*words)
    assert status == 1
    assert "1 done, 0 skipped as already done, 1 failed" in messages
    assert names_in(tmp_path / "out") == ["film.mkv"]
    assert content(tmp_path / "out" / "film.mkv") == plain


def test_workers_drop_the_job_of_a_command_that_is_killed(cluster, long_clip, tmp_path):
    words = [long_clip, tmp_path / "out.y4m", "--strength", 0, "--resume", "--cluster", cluster.address]
    with start(
        *words, launch="import ungrain.jobs.segments.scheduler as p; p._TRIAL = 10**6; "
    ) as process:  # one range
        try:
            wait_until(lambda: saved_parts(tmp_path))
        finally:
            process.kill()
    wait_until(lambda: not any(cluster.client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))
    assert len(saved_parts(tmp_path)) < 50_000


@pytest.mark.posix
def test_a_local_cluster_listens_only_on_loopback_and_ctrl_c_ends_it(long_clip, tmp_path):
    with start(long_clip, tmp_path / "out.y4m", "--strength", 0, "--cluster", "local") as process:
        try:
            wait_until(lambda: saved_parts(tmp_path) or process.poll() is not None)
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            ports = [each for member in family for each in member.net_connections() if each.status == "LISTEN"]
            process.send_signal(signal.SIGINT)
            assert process.stderr.read() == "ungrain: interrupted\n"
        finally:
            process.kill()
    assert [port.laddr.ip for port in ports] == ["127.0.0.1"] * 2  # the scheduler and the worker, with no dashboard
    assert not names_in(tmp_path)


def test_a_local_cluster_replaces_its_only_worker(film, plain, tmp_path):
    words = [film, tmp_path / "out.mkv", *FLAGS, "--cluster", "local", "--quiet"]
    assert ungrain(*words, DIE_AT="os.rename .unfinished 50", DIE_ONCE=str(tmp_path / "died")) == (0, "")
    assert content(tmp_path / "out.mkv") == plain
    assert names_in(tmp_path) == ["died", "out.mkv"]


def test_a_scheduler_that_dies_ends_the_job_in_one_line(film, tmp_path):
    with contextlib.ExitStack() as stack:
        cluster = Dask(stack, tmp_path)
        cluster.client.close()
        impatient = "import ungrain.jobs.workers.dask as c; c._CONNECT_SECONDS = 4; "
        process = stack.enter_context(start(film, tmp_path / "out.mkv", "--cluster", cluster.address, launch=impatient))
        stack.callback(process.kill)
        assert "waiting for a worker" in process.stderr.readline()
        cluster.scheduler.kill()
        assert process.wait() == 1
        messages = process.stderr.read()
    assert messages.startswith(f"ungrain: lost the Dask scheduler at {cluster.address}"), messages
    assert messages.count("\n") == 1, messages


def test_an_address_with_no_scheduler_is_named(film, tmp_path, monkeypatch):
    monkeypatch.setattr("ungrain.jobs.workers.dask._CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(UngrainError, match=f"cannot reach a Dask scheduler at {address}"):
            denoise_file(film, tmp_path / "out.mkv", cluster=address)
    assert not names_in(tmp_path)


def test_without_dask_the_extra_is_named(film, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UngrainError, match=r"ungrain\[cluster\]"):
        denoise_file(film, tmp_path / "out.mkv", cluster="local", accelerators="cpu")


def test_the_command_exits_after_a_failure_to_connect(film, tmp_path):
    command = [sys.executable, "-m", "ungrain", film, tmp_path / "out.mkv", "--cluster", "tcp://127.0.0.1"]  # no port
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot reach a Dask scheduler" in done.stderr
