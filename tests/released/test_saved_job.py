"""Today's code opens what 0.1.0 (commit 0f0df98) left on disk. Never make these fixtures again with later code.

In resume/, in.y4m is a generated ramp with noise. `WORDS` ran on it with one frame to a part: once to the end, which
gave finished.y4m and report.json, and once killed as its third part was to be named, which left the hidden files.
"""

import json
import os
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import ungrain

FIXTURES = Path(__file__).parent / "resume"
WORDS = ["in.y4m", "out.y4m", "--preset", "veryfast", "-A", "cpu", "--tune", "off", "--report", "report.json"]
INPUT_TIME = 1_700_000_000  # the manifest covers the input's time of change, which git does not keep
SAVED = 2
FOOTER = struct.Struct("<QII12sI")  # bytes of units, their CRC-32, the description's CRC-32, the magic, the format
RELEASED = json.loads((FIXTURES / "report.json").read_text())


def run(folder, *words):
    done = subprocess.run([sys.executable, "-m", "ungrain", *WORDS, *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return frames_of(folder / "out.y4m"), json.loads((folder / "report.json").read_text()), done.stderr


def frames_of(path):
    return path.read_bytes().split(b"FRAME\n")[1:]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """A plain run, which finds the released report in its way."""
    folder = tmp_path_factory.mktemp("fresh")
    for name in ("in.y4m", "report.json"):
        shutil.copy(FIXTURES / name, folder)
    return run(folder)


@pytest.fixture
def killed(tmp_path):
    folder = shutil.copytree(FIXTURES, tmp_path / "job", ignore=shutil.ignore_patterns("finished.y4m"))
    os.utime(folder / "in.y4m", (INPUT_TIME, INPUT_TIME))
    return folder


def check_resumes(folder, fresh, *, version, maker):
    """Parts of another version are done again. Those of another device are kept, with a note."""
    frames, report, messages = run(folder, "--resume")
    fresh_frames, fresh_report, _ = fresh
    assert (report["status"], report["frames"]) == ("done", RELEASED["frames"])
    assert sorted(os.listdir(folder)) == ["in.y4m", "out.y4m", "report.json"]
    assert "damaged" not in messages
    if version != ungrain.__version__:
        assert report["reused_frames"] == 0
        assert "changed since the parts were saved" in messages
        assert frames == fresh_frames
        return
    assert (report["reused_frames"], report["warnings"]) == (SAVED, [])
    assert frames == frames_of(FIXTURES / "finished.y4m")[:SAVED] + fresh_frames[SAVED:]
    assert [(scene["start"], scene["stop"]) for scene in report["scenes"]] == [(0, RELEASED["frames"])]
    is_same_maker = maker.items() <= fresh_report["devices"][0].items()
    assert ("a few pixels may differ" in messages) != is_same_maker
    if is_same_maker:
        assert frames == fresh_frames
        assert report["noise"] == pytest.approx(fresh_report["noise"], rel=1e-4)


def test_a_job_that_the_release_began_is_finished(killed, fresh):
    check_resumes(killed, fresh, version=RELEASED["version"], maker=RELEASED["devices"][0])


def test_a_job_from_another_device_is_finished(killed, fresh):
    maker = RELEASED["devices"][0] | {"device": "Another processor"}
    for path in killed.glob(".*/*.part"):
        data = path.read_bytes()
        size, crc, _, *rest = FOOTER.unpack(data[-FOOTER.size :])
        text = json.dumps(json.loads(data[size : -FOOTER.size]) | {"maker": list(maker.values())}).encode()
        path.write_bytes(data[:size] + text + FOOTER.pack(size, crc, zlib.crc32(text), *rest))
    check_resumes(killed, fresh, version=RELEASED["version"], maker=maker)


def test_a_job_from_another_version_is_done_again(killed, fresh):
    (path,) = killed.glob(".*/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": "0.0.1"}))
    check_resumes(killed, fresh, version="0.0.1", maker=RELEASED["devices"][0])


def test_a_released_report_is_recognised_and_replaced_by_one_that_reads_the_same(fresh):
    _, report, _ = fresh
    assert report["timings"] != RELEASED["timings"]
    assert report.keys() >= RELEASED.keys()
    assert report["settings"].items() >= RELEASED["settings"].items()
    for key in ("ungrain_report", "status", "input", "output", "frames", "reused_frames", "damaged"):
        assert report[key] == RELEASED[key]
