import pytest

from tests.runtime.tune.bench import Bench
from ungrain.runtime.tune import _run, _set


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty store of this test's own."""
    monkeypatch.setenv("UNGRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tuning-1"


@pytest.fixture
def bench(store, monkeypatch):
    bench = Bench()
    for module in (_run, _set):
        monkeypatch.setattr(module, "perf_counter", lambda: bench.now[0])
    return bench
