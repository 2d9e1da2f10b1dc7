"""Jobs on a device that cannot compile the real kernels, or that is lost part way."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs.support import environment, names_in, saved_parts, ungrain
from tests.runtime import losing_driver, stand_in
from tests.video.y4m_files import bodies, y4m

# Loses the device once a few parts are saved.
LOSE = """
import os, pathlib, ungrain.jobs.segments.parts as parts
finish = parts.PartWriter.finish
def losing(self, part, **rest):
    if part.start == 3: pathlib.Path(os.environ["LOSE_FILE"]).touch()
    return finish(self, part, **rest)
parts.PartWriter.finish = losing
"""
REFUSE = """
import ungrain.runtime._backends.streams as s
compile = s.StreamBackend._compile
def refuse(self, trace, size):
    if trace.name == "pack": raise s.UngrainError("no registers left")
    return compile(self, trace, size)
s.StreamBackend._compile = refuse
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Path("in.y4m").write_bytes(y4m(300, 8, 8))
    return Path("in.y4m")


def stand_in_gpu():
    return {"UNGRAIN_ACCELERATORS": "rocm", "ROCM_PATH": str(stand_in.root())}


@pytest.mark.parametrize("accelerator", ["vulkan", "rocm"])
def test_a_lost_device_is_one_line_and_the_parts_stay_good(source, tmp_path, accelerator):
    variables = stand_in_gpu() | {"LOSE_FILE": str(tmp_path / "lost")}
    if accelerator == "vulkan":
        variables = losing_driver.environment(tmp_path) | {"UNGRAIN_ACCELERATORS": "vulkan", "UNGRAIN_DEVICE": "cpu"}
    words = [source, "out.y4m", "--strength", 0, "--resume", "-q"]
    status, messages = ungrain(*words, launch=LOSE, **variables)
    assert (status, len(messages.splitlines()), "was lost" in messages) == (1, 1, True), messages
    assert not Path("out.y4m").exists()
    assert 0 < len(saved_parts(Path())) < 300
    assert ungrain(*words) == (0, "")
    assert bodies(Path("out.y4m").read_bytes()) == bodies(source.read_bytes())


def test_a_device_that_cannot_compile_is_passed_over_with_its_reason(source):
    status, messages = ungrain(source, "out.y4m", "--strength", 0, launch=REFUSE, **stand_in_gpu())
    assert (status, names_in(Path())) == (1, ["in.y4m"])
    assert "rocm cannot be used: Stand-in A cannot compile the kernel pack: no registers left" in messages
    status, messages = ungrain(source, "out.y4m", "--strength", 0, "-A", "rocm,cpu", launch=REFUSE, **stand_in_gpu())
    assert (status, "rocm is passed over" in messages, "no registers left" in messages) == (0, True, True)
    assert bodies(Path("out.y4m").read_bytes()) == bodies(source.read_bytes())


def test_the_library_passes_it_over_too():
    call = "import numpy, ungrain; print(ungrain.denoise(numpy.ones((8, 8), 'u1'), strength=0).sum())"
    variables = environment(**stand_in_gpu() | {"UNGRAIN_ACCELERATORS": "rocm,cpu"})
    result = subprocess.run([sys.executable, "-c", REFUSE + call], env=variables, capture_output=True, text=True)
    assert (result.stdout, "rocm is passed over" in result.stderr) == ("64\n", True), result.stderr
