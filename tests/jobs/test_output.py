"""What reaches the disk, and in which order."""

import errno
import os
import sys
from pathlib import Path

import pytest

from tests.video.y4m_files import y4m
from ungrain import UngrainError, denoise_file

COPY = {"strength": 0, "accelerators": "cpu"}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names descriptors through /proc")


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "in.y4m").write_bytes(y4m(3, 16, 16))
    return path


@pytest.fixture
def events(monkeypatch):
    log = []

    def record(name, describe):
        original = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, **k: (log.append((name, *describe(*a))), original(*a, **k))[1])

    record("fsync", lambda descriptor: [Path(os.readlink(f"/proc/self/fd/{descriptor}"))])
    record("replace", lambda old, new: [Path(old), Path(new)])
    record("unlink", lambda path: [Path(path).suffix])
    return log


@pytest.mark.filterwarnings("ignore::ungrain.UngrainWarning")
@pytest.mark.parametrize("name", ["out.y4m", "out.mkv", "%d.png"])
def test_each_output_is_on_the_disk_before_it_is_named_and_named_before_the_parts_go(source, tmp_path, events, name):
    sides = {"report": tmp_path / "report.json", "grain_table": tmp_path / "grain.tbl"}
    denoise_file(source, tmp_path / name, resume=True, **sides, **COPY)
    outputs = set(tmp_path.iterdir()) - {source}
    renames = {event[2]: place for place, event in enumerate(events) if event[0] == "replace" and event[2] in outputs}
    assert renames.keys() == outputs
    for output, place in renames.items():
        assert ("fsync", events[place][1]) in events[:place]
        end = len(events) if output in sides.values() else events.index(("unlink", ".part"))
        assert ("fsync", tmp_path) in events[place:end]


@pytest.mark.parametrize(("number", "is_fatal"), [(errno.EIO, True), (errno.EINVAL, False)])
def test_a_failed_flush_fails_the_job_unless_the_file_system_has_none(source, tmp_path, monkeypatch, number, is_fatal):
    def fail(descriptor):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fail)
    if is_fatal:
        with pytest.raises(UngrainError, match="input/output error"):
            denoise_file(source, tmp_path / "out.y4m", **COPY)
    else:
        denoise_file(source, tmp_path / "out.y4m", **COPY)
    assert (tmp_path / "out.y4m").exists() != is_fatal


@pytest.mark.filterwarnings("ignore::ungrain.UngrainWarning")
@pytest.mark.parametrize("resume", [False, True])
def test_a_sequences_folder_is_made_and_stays_only_if_the_job_succeeds(source, tmp_path, resume):
    target = tmp_path / "new" / "deeper" / "%d.png"
    denoise_file(source, target, resume=resume, **COPY)
    assert len(list(target.parent.iterdir())) == 3
    with pytest.raises(UngrainError, match="discrete"):
        denoise_file(source, tmp_path / "other" / "deeper" / "%d.png", resume=resume, device="discrete:9", **COPY)
    assert not (tmp_path / "other").exists()
