import numpy as np
import pytest

from tests.filters.clips import noisy, pan, run
from ungrain._format import Layout
from ungrain.cli import main
from ungrain.filters.core import launcher
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.runtime.tune import clear_results, stored_results


@pytest.fixture
def own_store(tmp_path, monkeypatch):
    """Results go to a folder of this test's, while compiled kernels stay shared."""
    monkeypatch.setattr("ungrain.runtime.tune._store.RESULTS.name", str(tmp_path))


def test_every_variant_of_every_hot_kernel_gives_the_same_bytes(backend, own_store, monkeypatch):
    monkeypatch.setattr(backend, "group_sizes", backend.group_sizes[:2])
    clip, layout = noisy(pan(10, 40, 56), 9), Layout(56, 40)
    expected = run(Engine(backend, layout, Options(preset="veryfast", tune="off")), clip)
    engine = Engine(backend, layout, Options(preset="veryfast"))
    engine.launcher.mode = "now"
    assert np.array_equal(run(engine, clip), expected)
    assert {result.name for result in engine.launcher.results} == {"follow", "shrink", "resolve"}
    assert all(trial.seconds is not None for result in engine.launcher.results for trial in result.trials)


@pytest.mark.parametrize(
    ("mode", "frames", "tunes"),
    [
        ("auto", 10**9, True),
        ("auto", 100, False),
        ("auto", None, False),
        ("cached", 10**9, False),
        ("off", 10**9, False),
    ],
)
def test_only_a_long_job_tunes_by_itself(cpu, own_store, mode, frames, tunes):
    run(Engine(cpu, Layout(56, 40), Options(preset="veryfast", tune=mode), frames), noisy(pan(10, 40, 56), 9))
    assert bool(stored_results()) == tunes


def test_the_command_tunes_shows_and_clears_and_jobs_use_its_winners(cpu, own_store, capsys):
    assert main(["tune", "--size", "64x48", "--preset", "veryfast", "-A", "cpu"]) == 0
    capsys.readouterr()
    assert main(["tune", "--show"]) == 0
    assert capsys.readouterr().out.count("winner") == len(stored_results()) == 4
    launches = Engine(cpu, Layout(64, 48, "yuv", 8, (1, 1)), Options(preset="veryfast")).launcher.launches.values()
    choices = [each._tuned.choice for each in launches if isinstance(each, launcher.TunedLaunch)]
    used = [choice.name for choice in choices if choice.result]
    assert sorted(used) == sorted(result.winner for result in stored_results())
    assert main(["tune", "--clear"]) == 0
    assert clear_results() == 0


@pytest.mark.parametrize("flags", [["--size", "big"], ["--size", "0x0"], ["--bits", "7"], ["--show", "--clear"]])
def test_wrong_flags_get_one_line(flags, capsys):
    assert main(["tune", *flags]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
