import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.library.clips import as_y4m, examples, noisy_yuv, packed, y4m_pixels
from ungrain import Denoiser

pytest.importorskip("vapoursynth")

LENGTH = 70
ROOT = Path(__file__).parents[3]
SOURCE = f"node_of(noisy_yuv({LENGTH}), vs.YUV420P8)"
PREAMBLE = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
import vapoursynth as vs
from tests.library.clips import noisy_yuv
from tests.library.vapoursynth.nodes import node_of
from ungrain.vapoursynth import denoise
"""
# conda's Python ships a shared library but names only its static one, and vspipe has to load the shared one.
CONFIGURE = """
import runpy, sysconfig
build = sysconfig.get_config_vars()
if build.get("LDLIBRARY", "").endswith(".a"):
    build["LDLIBRARY"] = build["LDLIBRARY"].removesuffix(".a") + ".so"
runpy.run_module("vapoursynth", run_name="__main__")
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """vspipe finds Python through a file that `vapoursynth config` writes, so it gets a home of its own."""
    home, programs = str(tmp_path_factory.mktemp("home")), str(Path(sys.executable).parent)
    path = programs + os.pathsep + os.environ["PATH"]
    environment = os.environ | {"HOME": home, "XDG_CONFIG_HOME": home, "PATH": path, "UNGRAIN_ACCELERATORS": "cpu"}
    subprocess.run([sys.executable, "-c", CONFIGURE, "config"], env=environment, check=True, capture_output=True)
    return environment


@pytest.fixture
def run(environment, tmp_path):
    def run(program, *arguments, script=None, status=0):
        if script:
            (tmp_path / "clean.vpy").write_text(PREAMBLE + script, encoding="utf-8")
        command = [shutil.which(program, path=environment["PATH"]), *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=200)
        assert done.returncode == status, done.stderr.decode()
        return done

    return run


def complaints(done):
    return [line for line in done.stderr.decode().splitlines() if line and not line.startswith(("Output ", "Script "))]


def test_vspipe_gives_the_commands_bytes_whole_or_in_chunks(run, tmp_path):
    (tmp_path / "noisy.y4m").write_bytes(as_y4m(noisy_yuv(LENGTH)))
    expected = y4m_pixels(run("ungrain", "noisy.y4m", "-", "--preset", "veryfast").stdout, LENGTH)
    whole = run("vspipe", "clean.vpy", "-", script=f"denoise({SOURCE}, preset='veryfast').set_output()")
    chunks = [run("vspipe", "-s", start, "-e", end, "clean.vpy", "-") for start, end in [("0", "6"), ("7", "69")]]
    assert whole.stdout == b"".join(chunk.stdout for chunk in chunks) == expected
    assert [complaints(done) for done in (whole, *chunks)] == [[], [], []]


@pytest.mark.parametrize("threads", [1, 16])
def test_chained_filters_run_and_exit_cleanly(run, threads):
    script = f"""
vs.core.num_threads = {threads}
denoise(denoise({SOURCE}, preset="veryfast"), preset="veryfast").set_output()
"""
    done = run("vspipe", "clean.vpy", "-", script=script)
    denoiser = Denoiser(preset="veryfast", accelerators="cpu")
    assert done.stdout == packed(denoiser.stream(denoiser.stream(noisy_yuv(LENGTH))))
    assert complaints(done) == []


def test_python_exits_cleanly_in_the_middle_of_a_clip(run):
    script = f"clip = denoise({SOURCE}, preset='veryfast')\nframe = clip.get_frame(3)"
    assert complaints(run(sys.executable, "clean.vpy", script=script)) == []


def test_a_device_that_is_missing_fails_the_script(run):
    done = run("vspipe", "--info", "clean.vpy", script=f"denoise({SOURCE}, device='discrete:9').set_output()", status=1)
    assert b"discrete:9" in done.stderr


@pytest.mark.parametrize(("number", "dtype", "scale"), [(0, np.uint16, 4), (1, np.uint8, 1)])
def test_the_examples_in_the_docs_run(run, tmp_path, number, dtype, scale):
    scripts, (command,) = examples("vapoursynth.md"), examples("vapoursynth.md", "sh")
    assert len(scripts) == 2
    script = scripts[number].replace('vs.core.bs.VideoSource("noisy.mkv")', SOURCE)  # the wheel has no source filter
    assert complaints(run(*shlex.split(command), script=script)) == []
    result = np.frombuffer(y4m_pixels((tmp_path / "clean.y4m").read_bytes(), LENGTH), dtype) / scale
    assert 2 < np.std(result - np.frombuffer(packed(noisy_yuv(LENGTH)), np.uint8)) < 9
