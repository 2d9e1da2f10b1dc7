"""The folder `cache` was written by 0.1.0, with one entry in each store."""

import shutil
from pathlib import Path

import pytest

from ungrain.runtime import Accelerator, Device
from ungrain.runtime._cache import compiled
from ungrain.runtime._probing import probe_cache
from ungrain.runtime.tune import stored_results


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("UNGRAIN_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(Path(__file__).parent / "cache", tmp_path / "cache", copy_function=shutil.copy)


def test_a_compiled_kernel_is_found():
    assert compiled("source", "device", lambda: b"built again") == b"machine code"


def test_a_probe_is_not_repeated(monkeypatch, cache):
    (path,) = cache.glob("probes-2/*")
    monkeypatch.setattr(probe_cache, "_key", lambda accelerator, device: path.name)  # it names the machine
    monkeypatch.setattr(probe_cache, "_in_memory", {})
    result = probe_cache.cached_probe(Accelerator.VULKAN, Device("cpu"))
    assert (result.cached, result.reason) == (True, None)
    assert [(info.selector, info.capabilities.subgroup_size) for info in result.devices] == [(Device("cpu"), 8)]


def test_a_tuning_result_is_read():
    (result,) = stored_results()
    assert (result.name, result.key, [trial.name for trial in result.trials]) == ("doubling", "3", ["product", "sum"])
