import numpy as np
import pytest

from tests.runtime import stand_in
from ungrain._format import Layout
from ungrain.filters.core import threads as workers
from ungrain.filters.engine import Engine, StableFrames
from ungrain.filters.options import Options


@pytest.mark.parametrize("shapes", [[(1, 1)], [(301, 50)], [(64, 90), (32, 45), (32, 45)] * 5, [(1, 9000), (700, 1)]])
def test_threads_share_a_copy_and_miss_no_row(monkeypatch, shapes):
    monkeypatch.setattr(workers, "_MIN_A_THREAD", 1000)
    monkeypatch.setattr("os.cpu_count", lambda: 5)
    sources = [np.random.default_rng(0).integers(1, 255, shape, np.uint8)[::-1] for shape in shapes]
    targets = [np.zeros(shape, np.uint8) for shape in shapes]
    workers.copy_planes(list(zip(targets, sources, strict=True)))
    assert all(map(np.array_equal, targets, sources))


@pytest.mark.parametrize("wrap", [iter, StableFrames])
def test_frames_pass_through_overlapping_copies_in_order(wrap):
    frames = [(np.full((8, 16), number, np.uint8),) for number in range(23)]
    engine = Engine(stand_in.cuda(), Layout(16, 8), Options(strength=0), batch=4)
    assert np.array_equal(list(engine.run(wrap(frames))), frames)
