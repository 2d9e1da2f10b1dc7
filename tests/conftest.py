"""Fixtures for all tests: `backend` is each backend present in turn, and `cpu` is the CPU's."""

import os
import signal
import sys
from pathlib import Path

import pytest

# One cache for all tests and runs, and never the user's. Child processes inherit it.
_CACHE = Path(__file__).parent.parent / ".pytest_cache" / "ungrain"
_chosen = os.environ.get("UNGRAIN_TEST_CACHE", "").strip() or _CACHE
# Tests change the current folder, so a relative path would scatter caches about.
os.environ["UNGRAIN_CACHE"] = "off" if str(_chosen).lower() == "off" else str(Path(_chosen).expanduser().absolute())
for name in ("UNGRAIN_ACCELERATORS", "UNGRAIN_DEVICE", "UNGRAIN_DUMP"):
    os.environ.pop(name, None)

# A shell starts background jobs with Ctrl-C ignored, and the tests of Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def backends_present():
    from ungrain.runtime import list_devices

    return [(str(info.accelerator), str(info.selector)) for info in reversed(list_devices().devices)]


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        present = backends_present()
        names = ["cpu" if accelerator == "cpu" else f"{accelerator}-{device}" for accelerator, device in present]
        metafunc.parametrize("backend", present, ids=names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def backend(request):
    from ungrain.runtime import open_backend

    return open_backend(*request.param)


@pytest.fixture(scope="session")
def cpu():
    from ungrain.runtime import open_backend

    return open_backend("cpu", "cpu")
