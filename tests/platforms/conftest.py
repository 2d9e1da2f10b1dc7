"""What differs between Windows, macOS and Linux. CI runs this folder on Windows' Python too, so it is kept short."""

import pytest

from tests.video.y4m_files import y4m


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "in.y4m").write_bytes(y4m(6, 32, 16))
    return path
