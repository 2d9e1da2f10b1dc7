"""Launches are cut by measured time. The clocks here are made up, so nothing depends on this machine's speed."""

import numpy as np
import pytest

from tests.runtime import stand_in
from ungrain import lanes
from ungrain.lanes import Int, Memory
from ungrain.runtime import list_devices
from ungrain.runtime._backends import pacing
from ungrain.runtime._backends.pacing import MAX_SECONDS, MIN_UNITS, Pacer


@lanes.kernel
def count_turns(totals: Memory, frame: Int, turns: Int):
    for _ in lanes.loop(turns * 2):
        totals.view("int32").add(lanes.unit(), frame)


class Gpu:
    """A unit takes `rate` seconds a turn, and each piece has an overhead."""

    def __init__(self, monkeypatch, rate, first_run=0.0):
        self.rate, self.extra = rate, first_run
        self.now, self.waits, self.pieces = 0.0, 0, []
        self.pacer = Pacer(count_turns.trace(), self.time)
        monkeypatch.setattr(pacing, "monotonic", lambda: self.now)

    def time(self, work):
        started = self.now
        work()
        self.waits += 1
        return self.now - started

    def launch(self, units, turns=1, frame=0):
        covered = []

        def run(first, stop, expected):
            covered.append((first, stop))
            self.pieces.append((stop - first) * turns * self.rate + 1e-4)
            self.now, self.extra = self.now + self.pieces[-1] + self.extra, 0

        self.pacer.launch(units, [None, frame, turns], run)
        assert [0, *(stop for _, stop in covered)] == [*(first for first, _ in covered), units]
        return len(covered)


@pytest.mark.parametrize("rate", [1e-9, 1e-7, 1e-5])
def test_no_piece_is_too_long_and_few_are_needlessly_short(monkeypatch, rate):
    gpu = Gpu(monkeypatch, rate)
    for units in 100, 5_000_000, 100:
        gpu.launch(units)
    assert gpu.launch(5_000_000) <= 1.1 * 5_000_000 * rate / MAX_SECONDS + 1
    assert max(gpu.pieces) < 1.1 * MAX_SECONDS


def test_once_rates_are_known_the_host_seldom_waits(monkeypatch):
    gpu = Gpu(monkeypatch, 1e-8)
    for frame in range(10_000):
        gpu.launch(100_000, frame=frame)
    assert gpu.waits < 10


def test_an_argument_that_makes_units_dearer_is_timed_apart(monkeypatch):
    gpu = Gpu(monkeypatch, 1e-8)
    for turns in 1, 1, 1000:
        gpu.launch(1_000_000, turns)
    assert max(gpu.pieces) < 1.1 * MAX_SECONDS


def test_a_slow_first_run_is_not_taken_for_the_rate(monkeypatch):
    assert Gpu(monkeypatch, 1e-9, first_run=3).launch(1_000_000) < 8


def test_a_device_that_slows_down_is_timed_again(monkeypatch):
    gpu = Gpu(monkeypatch, 1e-7)
    gpu.launch(1_000_000)
    gpu.rate *= 5
    gpu.launch(20_000_000)
    assert max(gpu.pieces[-20:]) < 1.1 * MAX_SECONDS


def run_slowly(backend, monkeypatch):
    """Three launches of 2,000 units, on a device whose clock gives the smallest piece 40% of the limit."""

    def time(work):
        work()
        return (work.args[1] - work.args[0]) / MIN_UNITS * 0.4 * MAX_SECONDS

    monkeypatch.setattr(backend, "time", time)
    program, totals = backend.compile(count_turns), backend.buffer(4 * 2100)
    for frame in 1, 2, 3:
        program(2000, totals, frame, 1)
    assert backend.to_host(totals, np.int32).tolist() == [12] * 2000 + [0] * 100


def test_wgpu_submits_pieces_of_a_launch_apart(monkeypatch):
    found = [each for each in list_devices().devices if each.accelerator in ("vulkan", "metal", "dx12")]
    if not found:
        pytest.skip("needs a device that wgpu can open")
    from ungrain.runtime._backends.wgpu import WgpuBackend

    backend, expected = WgpuBackend(found[0]), []
    submit = backend._queue.submit
    monkeypatch.setattr(backend._queue, "submit", lambda *all: (expected.append(backend._queue._seconds), submit(*all)))
    run_slowly(backend, monkeypatch)
    assert len(expected) >= 8
    assert 0.9 * MAX_SECONDS < max(expected) <= MAX_SECONDS


@pytest.mark.parametrize(("ordinal", "is_cut"), [(0, False), (1, True)])
def test_cuda_cuts_launches_only_on_a_gpu_with_a_watchdog(monkeypatch, ordinal, is_cut):
    backend, calls = stand_in.cuda(ordinal), []
    for name in "launch", "query_stream":
        real = getattr(backend._driver, name)
        monkeypatch.setattr(backend._driver, name, lambda *all, name=name, real=real: (calls.append(name), real(*all)))
    run_slowly(backend, monkeypatch)
    assert (calls.count("launch") > 10, calls.count("query_stream") > 5) == (is_cut, is_cut)
