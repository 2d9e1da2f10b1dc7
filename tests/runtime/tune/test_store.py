import importlib.util
import json
import os
import subprocess
import sys
import time

import pytest

from ungrain import lanes
from ungrain._errors import UngrainWarning
from ungrain.runtime.tune import _store, clear_results, stored_results

TIMES = {"a": 0.002, "b": 0.001}


def is_stored(tunables):
    return tunables.resolve(1, mode="cached").result is not None


def test_a_stored_winner_is_used_without_trials(bench):
    result = bench.set(TIMES).tune(1)
    bench.calls.clear()
    assert bench.set(TIMES)(2) == 4
    assert bench.calls == ["b"]
    assert stored_results() == [result]
    assert clear_results() == 1
    assert stored_results() == []
    assert not is_stored(bench.set(TIMES))


SOURCE = """
FACTOR = 2
def helper(number):
    return number * FACTOR
def make(extra):
    def candidate(number):
        return helper(number) + extra - 0
    return candidate
candidate = make(0)
"""


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("FACTOR = 2", "# a comment\nFACTOR = 2", True),
        ("- 0", "+ 0", False),
        ("number * FACTOR", "FACTOR * number", False),
        ("FACTOR = 2", "FACTOR = 2.0", False),
        ("make(0)", "make(0.0)", False),
    ],
)
def test_results_follow_the_candidates_source_not_its_name(bench, old, new, kept):
    def build(text):
        tunables, names = bench.set(TIMES), {}
        exec(text, names)
        tunables.add(names["candidate"])
        return tunables

    build(SOURCE).tune(1)
    assert is_stored(build(SOURCE.replace(old, new))) == kept


@lanes.kernel
def fill(target: lanes.Memory, *, value: float) -> None:
    target[lanes.unit()] = value


def test_a_named_source_may_be_text_a_trace_or_a_module(bench, tmp_path):
    def module(text):
        (tmp_path / "kernels.py").write_text(text)
        return importlib.util.module_from_spec(importlib.util.spec_from_file_location("k", tmp_path / "kernels.py"))

    for make in (str, lambda number: ("fill", fill.trace(value=number)), lambda number: module(f"x = {number}")):
        bench.set(TIMES, source=make(1.0)).tune(1)
        assert is_stored(bench.set(TIMES, source=make(1.0)))
        assert not is_stored(bench.set(TIMES, source=make(2.0)))


def test_a_named_source_takes_the_place_of_captured_constants(bench):
    bench.set(TIMES, source="text").tune(1)
    assert is_stored(bench.set({"a": 1, "b": 2}, source="text"))


def test_results_are_for_one_device_driver_and_compiler(bench, cpu, monkeypatch):
    tunables = bench.set(TIMES, backend=cpu)
    tunables.tune(1)
    assert is_stored(bench.set(TIMES, backend=cpu))
    assert not is_stored(bench.set(TIMES))
    monkeypatch.setattr(cpu, "fingerprint", "a newer driver")
    assert not is_stored(tunables)


def edited(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: text.replace('"b"', '"gone"'),
        lambda text: text.replace('"timed"', '"wrong"'),
        edited(winner="gone"),
        edited(trials=[1]),
        edited(setup_seconds="long"),
        edited(device=None),
    ],
)
def test_a_damaged_entry_costs_one_warning_and_is_made_again(bench, store, damage):
    bench.set(TIMES).tune(1)
    (path,) = store.iterdir()
    path.write_text(damage(path.read_text()))
    with pytest.warns(UngrainWarning, match="damaged") as warned:
        assert bench.set(TIMES).resolve(1).name == "b"
    assert len(warned) == 1
    assert is_stored(bench.set(TIMES))


def test_an_unwritable_store_costs_one_warning(bench, store):
    store.parent.write_text("a file where the folder should be")
    tunables = bench.set(TIMES)
    with pytest.warns(UngrainWarning, match="cannot write to the tuning store") as warned:
        assert [tunables.resolve(1).name for _ in range(2)] == ["b", "b"]
    assert len(warned) == 1
    assert (stored_results(), clear_results()) == ([], 0)


def test_nothing_is_stored_when_the_cache_is_off(bench, monkeypatch):
    monkeypatch.setenv("UNGRAIN_CACHE", "off")
    assert bench.set(TIMES).resolve(1).name == "b"
    assert stored_results() == []


def test_entries_long_unused_are_cleared_away(bench, store):
    def keyed(key):
        return bench.set(TIMES, key=lambda number: key)

    for key in ("unused", "used"):
        keyed(key).tune(1)
    for path in store.iterdir():
        os.utime(path, (time.time() - 100 * 86400,) * 2)
    assert is_stored(keyed("used"))
    keyed("new").tune(1)
    assert [result.key for result in stored_results()] == ["'new'", "'used'"]


def test_the_store_holds_a_bounded_number_of_entries(bench, monkeypatch):
    monkeypatch.setattr(_store.RESULTS, "max_entries", 3)
    for number in range(6):
        bench.set(TIMES, key=lambda number: number).tune(number)
    assert len(stored_results()) == 3


PROCESS = """
import sys
from ungrain.runtime.tune import TunableSet
tunables = TunableSet("shared", key=lambda n: n, inputs=lambda n: (n,))
tunables.add(lambda n: n * 2 if "a" in {"a", "b", "c"} else 0)
tunables.add(lambda n: n + n)
assert all(tunables.resolve(n, mode=sys.argv[1]).result for n in range(20))
"""


def test_processes_share_the_store(store):
    def start(mode, seed):
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        return subprocess.Popen([sys.executable, "-W", "error", "-c", PROCESS, mode], env=environment)

    assert [process.wait() for process in [start("auto", seed) for seed in range(3)]] == [0, 0, 0]
    assert start("cached", 9).wait() == 0
    assert len(stored_results()) == len(list(store.iterdir())) == 20
