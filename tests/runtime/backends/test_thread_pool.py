import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ungrain import lanes
from ungrain.lanes import Memory
from ungrain.runtime._backends.cpu import CpuBackend
from ungrain.runtime._backends.thread_pool import COPY_CHUNK


@lanes.kernel
def count(totals: Memory):
    totals.view("int32").add(lanes.unit(), 1)


@pytest.fixture(scope="module")
def crowded():
    return CpuBackend(threads=6)


def test_every_unit_runs_once_whether_workers_are_awake_or_asleep(crowded, monkeypatch):
    monkeypatch.setattr("ungrain.runtime._backends.cpu._WORTH_SHARING", 0)
    program = crowded.compile(count)

    def caller(seed):
        totals = crowded.buffer(4 * 5000)
        for launch, pause in enumerate(np.random.default_rng(seed).choice([0, 0, 0, 0.004], 100), 1):
            program(5000, totals)
            assert (crowded.to_host(totals, np.int32) == launch).all()
            time.sleep(pause)

    with ThreadPoolExecutor(3) as callers:
        list(callers.map(caller, range(3)))


def test_idle_workers_go_to_sleep(crowded):
    crowded.to_device(np.zeros(8 * COPY_CHUNK, np.uint8))
    deadline = time.monotonic() + 30
    while crowded._pool._awake and time.monotonic() < deadline:
        time.sleep(0.01)
    assert crowded._pool._awake == 0


@pytest.mark.parametrize("nbytes", [4 * COPY_CHUNK, 5 * COPY_CHUNK + 1, 7 * COPY_CHUNK - 3])
def test_a_shared_copy_moves_exactly_its_bytes(crowded, nbytes):
    data, buffer = np.random.default_rng(0).integers(1, 256, nbytes, np.uint8), crowded.buffer(nbytes + 10)
    crowded.upload(buffer.slice(3), data).wait()
    assert np.array_equal(crowded.to_host(buffer), np.pad(data, (3, 7)))
