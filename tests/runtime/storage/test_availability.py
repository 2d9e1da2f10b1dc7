import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.storage import stand_in
from ungrain.runtime import storage
from ungrain.runtime.storage import CuFileError, DeviceFile, _availability, _library, why_unavailable


def answers():
    return storage.is_cufile_library_available(), storage.is_cufile_available(), storage.is_batch_and_stream_available()


def test_asking_loads_the_library_once_and_does_not_open_the_driver(cufile):
    assert answers() == (True, True, True)
    assert why_unavailable() is None
    assert (_library._search.cache_info().misses, cufile.seen.opens) == (1, 0)


def test_an_old_library_lacks_only_batches_and_streams(install):
    install("OLD")
    assert answers() == (True, True, False)
    assert "lacks cuFileBatchIOSetUp" in why_unavailable("batch_and_stream")


def test_a_library_without_a_basic_call_is_not_available(install):
    install("BROKEN")
    assert answers() == (False, False, False)
    assert why_unavailable("library").endswith("lacks cuFileWrite")


def test_a_file_that_is_no_library_is_a_reason_and_not_an_exception(cufile, monkeypatch):
    monkeypatch.setenv("UNGRAIN_CUFILE", __file__)
    assert answers() == (False, False, False)
    assert "invalid ELF header" in why_unavailable()


def test_cufile_needs_udev_and_says_so_before_a_file_is_emptied(cufile, monkeypatch, tmp_path):
    monkeypatch.setattr(_availability, "UDEV", tmp_path / "missing")
    assert answers() == (True, False, True)
    (tmp_path / "kept").write_text("kept")
    with pytest.raises(CuFileError, match="needs udev"):
        DeviceFile(tmp_path / "kept", "w", storage="cufile")
    assert (tmp_path / "kept").read_text() == "kept"


def test_cufile_is_not_available_under_wsl(cufile, monkeypatch):
    monkeypatch.setattr(_availability.platform, "release", lambda: "5.15.90.1-microsoft-standard-WSL2")
    assert answers() == (True, False, True)
    assert "WSL" in why_unavailable()


@pytest.mark.parametrize("place", ["nvidia/cu13/lib", "nvidia/cufile/lib", "old", None])
def test_the_wheels_and_the_old_names_are_tried(cufile, monkeypatch, tmp_path, place):
    monkeypatch.delenv("UNGRAIN_CUFILE")
    monkeypatch.setattr(_library, "NAME", "libcufile-of-this-test.so")
    monkeypatch.setattr(_library, "OLD_NAMES", [str(tmp_path / "old" / _library.NAME)])
    monkeypatch.syspath_prepend(tmp_path)
    if place:
        (tmp_path / place).mkdir(parents=True)
        shutil.copy(stand_in.build(), tmp_path / place / _library.NAME)
    assert why_unavailable() == (None if place else "libcufile is not installed; pip install nvidia-cufile")


PROGRAM = """
import pathlib, sys
import ungrain, ungrain.runtime.storage as storage
assert "cufile-NEW" not in pathlib.Path("/proc/self/maps").read_text()

import ctypes, os
from tests.runtime.storage import stand_in
storage._availability.UDEV = pathlib.Path()
storage._availability.platform.release = lambda: "6.1.0"
left_open = storage.DeviceFile("data", "w", storage="cufile")
left_open.write_on_stream(stand_in.cuda().buffer(10))
stand_in._Plan.in_dll(ctypes.CDLL(os.environ["UNGRAIN_CUFILE"]), "plan").close = int(sys.argv[1])
"""


@pytest.mark.parametrize("code", [0, 5006])
def test_the_driver_is_closed_at_exit_and_logs_elsewhere_than_the_working_folder(tmp_path, code):
    work, cache = tmp_path / "work", tmp_path / "cache"
    work.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "CUFILE_LOGFILE_PATH"}
    paths = [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path)]
    environment |= {"UNGRAIN_CUFILE": str(stand_in.build()), "PYTHONPATH": os.pathsep.join(paths)}
    program = PROGRAM.replace("left_open =", f"os.environ['UNGRAIN_CACHE'] = {str(cache)!r}\nleft_open =")
    run = subprocess.run(
        [sys.executable, "-c", program, str(code)], cwd=work, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert ("did not close cleanly" in run.stderr) if code else not run.stderr
    assert os.listdir(work) == ["data"]
    assert (cache / "cufile.log").read_text() == "open\nclose\n"
