import os

import pytest

from tests.runtime.storage import stand_in


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Puts a variant of the stand-in in place of libcufile."""
    yield lambda variant="NEW": stand_in.StandIn(monkeypatch, tmp_path, variant)
    stand_in.forget()


@pytest.fixture
def cufile(install):
    return install()


@pytest.fixture
def cuda():
    return stand_in.cuda()


@pytest.fixture
def uncached_folder(tmp_path):
    try:
        os.close(os.open(tmp_path / "probe", os.O_CREAT | os.O_RDWR | os.O_DIRECT))
    except (OSError, AttributeError):
        pytest.skip("this file system has no O_DIRECT")
