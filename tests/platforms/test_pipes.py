import os
import selectors
import subprocess
import sys
import threading

import pytest

from tests.video.y4m_files import bodies, y4m
from ungrain.video import handles

COPY = [sys.executable, "-m", "ungrain", "--strength", "0", "-A", "cpu", "-q"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_every_byte_passes_through_pipes_unchanged():
    clip = b"YUV4MPEG2 W16 H16 F25:1 Ip Cmono\n" + (b"FRAME\n" + bytes(range(256))) * 3  # with LF, CR and Ctrl-Z
    result = subprocess.run([*COPY, "-", "-"], input=clip, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert bodies(result.stdout) == bodies(clip)


def test_a_reader_that_leaves_is_named_though_the_input_is_still_open():
    with subprocess.Popen([*COPY, "-", "-"], **PIPES) as process:
        process.stdout.close()
        process.stdin.write(y4m(40, 8, 8))
        process.stdin.flush()
        assert b"the program reading it closed the pipe" in process.stderr.read()
        assert process.wait() == 1


def test_the_null_device_is_no_terminal():
    with open(os.devnull, "wb") as nowhere:
        assert not handles.is_terminal(nowhere.fileno())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_the_end_of_a_named_pipe_is_seen_by_the_selector_that_macos_uses(tmp_path, monkeypatch):
    monkeypatch.setattr(handles, "_Selector", selectors.SelectSelector)
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=(b"abc",)).start()
    handle = handles.Handle(path, "r")
    assert handle.read(memoryview(bytearray(10))) == 3
    handle.close()
