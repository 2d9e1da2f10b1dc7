import os
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest

from tests.video.y4m_files import y4m
from ungrain.cli import interrupts, main

COPY = ["--strength", "0", "-A", "cpu", "--overwrite", "--quiet"]
# A job whose thread never comes back to Python, as inside a compiler or a driver.
STUCK = """
import signal, sys, time
import ungrain.jobs.api
from ungrain.cli import main
from ungrain.jobs.output import AtomicOutput

def stuck(job, *_):
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    AtomicOutput(job.target, overwrite=True).path.write_text("begun")
    time.sleep(600)

ungrain.jobs.api.run_job = stuck
main(sys.argv[1:])
"""


def interrupted(folder, number, launch=("-m", "ungrain")):
    """Signal a run that has begun to write, and now waits for more input. Returns its status and its messages."""
    (folder / "out.y4m").write_bytes(b"earlier")
    command = [sys.executable, *launch, "-", "out.y4m", *COPY]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdin.write(y4m(200, 8, 8))
            process.stdin.flush()
            while not any(file.stat().st_size for file in folder.glob(".*")):
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(number)
            status = process.wait(30)
        finally:
            process.kill()
        assert (folder / "out.y4m").read_bytes() == b"earlier"
        return status, process.stderr.read()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.posix
def test_a_signal_stops_the_run_and_leaves_no_trace(tmp_path, number):
    assert interrupted(tmp_path, number) == (-number, b"ungrain: interrupted\n")
    assert os.listdir(tmp_path) == ["out.y4m"]


@pytest.mark.posix
def test_a_signal_stops_a_run_that_python_cannot_interrupt(tmp_path):
    assert interrupted(tmp_path, signal.SIGTERM, ("-c", STUCK)) == (128 + signal.SIGTERM, b"ungrain: interrupted\n")
    assert os.listdir(tmp_path) == ["out.y4m"]


def test_a_signal_that_arrives_in_a_finalizer_is_not_lost(capsys):
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def work():
        Doomed()
        for _ in range(1000):
            time.sleep(0.01)

    with mock.patch.object(interrupts.Interrupts, "_watch"), interrupts.Interrupts(), pytest.raises(KeyboardInterrupt):
        work()
    assert capsys.readouterr().err == ""


@pytest.mark.posix
def test_a_killed_run_leaves_only_a_hidden_draft_which_the_next_run_clears(tmp_path):
    assert interrupted(tmp_path, signal.SIGKILL)[0] == -signal.SIGKILL
    assert len(os.listdir(tmp_path)) == 2
    (tmp_path / "in.y4m").write_bytes(y4m(2, 8, 8))
    assert main([str(tmp_path / "in.y4m"), str(tmp_path / "out.y4m"), *COPY]) == 0
    assert sorted(os.listdir(tmp_path)) == ["in.y4m", "out.y4m"]
