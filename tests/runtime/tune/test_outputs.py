import numpy as np
import pytest

from tests.runtime.tune.bench import outcomes
from ungrain import lanes
from ungrain.runtime.tune import TunableSet, stored_results


def right(result):
    return [trial.name for trial in result.trials if trial.seconds is not None]


def random_arrays(total, part):
    rng = np.random.default_rng()  # unseeded: the tuner must not count on equal inputs from each call
    return rng.random(total.shape), rng.random(part.shape)


def test_candidates_that_accumulate_are_compared_from_the_same_start(store):
    tunables = TunableSet("add", key=lambda total, part: total.shape, inputs=random_arrays)
    tunables.add(lambda total, part: np.add(total, part, out=total) is None, name="numpy")
    tunables.add(lambda total, part: total.__iadd__(part) is None, name="operator")
    tunables.add(lambda total, part: False, name="idle")
    tunables.add(lambda total, part: bool(total.__iadd__(part) is None or part.fill(0)), name="spoils its input")
    total, part = np.ones(50), np.ones(50)
    tunables(total, part)
    assert (total == 2).all()
    assert (part == 1).all()
    result = tunables.resolve(total, part).result
    assert right(result) == ["numpy", "operator"]
    assert [trial.reason[:10] for trial in result.trials[2:]] == ["argument 1", "argument 2"]


def test_outputs_are_compared_by_their_bits_at_any_depth(store):
    tunables = TunableSet("nested", key=lambda: 0, inputs=lambda: ())
    scratch = np.empty(2)

    def returning(*numbers, dtype=float):
        def run():
            scratch[:] = numbers  # the same array each time, so the expected output must be a copy
            return {"planes": [scratch.view(dtype)], "mean": float("nan")}

        return run

    tunables.add(returning(np.nan, 0.0), name="default")
    tunables.add(returning(np.nan, 0.0), name="same")
    tunables.add(returning(np.nan, -0.0), name="sign")
    tunables.add(returning(np.nan, 0.0, dtype=np.int64), name="type")
    assert right(tunables.tune()) == ["default", "same"]


def test_a_list_changed_in_place_is_put_back_before_each_run(store):
    seen = []
    tunables = TunableSet("sort", key=lambda items: len(items), inputs=lambda items: ([3, 1, 2],))
    tunables.add(lambda items: seen.append(items.copy()) or items.sort(), name="sort")
    tunables.add(lambda items: None, name="idle")
    assert right(tunables.tune([1, 2, 3])) == ["sort"]
    assert seen == [[3, 1, 2]] * 4


def test_tensors_are_compared_too(store):
    torch = pytest.importorskip("torch")
    tunables = TunableSet("double", key=lambda values: 0, inputs=lambda values: (torch.arange(4),))
    tunables.add(lambda values: values.mul_(2), name="mul")
    tunables.add(lambda values: values.add_(values), name="add")
    tunables.add(lambda values: values * 2, name="copy")
    assert right(tunables.tune(torch.ones(4))) == ["mul", "add"]


def test_a_generator_that_returns_the_callers_memory_is_refused(store, cpu):
    for argument, view in ((np.ones(8), lambda array: array[::2]), (cpu.buffer(8), lambda buffer: buffer.slice(4))):
        tunables = TunableSet("leak", key=lambda data: 0, inputs=lambda data, view=view: ([view(data)],))
        tunables.add(lambda data: pytest.fail("ran on the caller's memory"))
        with pytest.raises(ValueError, match="must make new buffers"):
            tunables.tune(argument)


@lanes.kernel
def accumulate(totals: lanes.Memory, parts: lanes.Memory, *, times: int) -> None:
    start = lanes.unit() * 8
    totals.view("int32").add_row(start, parts.view("int32").row(start) * times)


def test_kernels_are_checked_on_buffers_and_a_stored_winner_compiles_alone(backend, store):
    compiled = []

    def variant(times, group_size):
        def launch(totals, parts):
            compiled.append((times, group_size))
            backend.compile(accumulate.trace(times=times), group_size=group_size)(totals.nbytes // 32, totals, parts)

        return launch

    def ramps(totals, parts):
        return tuple(backend.to_device(np.arange(totals.nbytes // 4, dtype=np.int32)) for _ in range(2))

    def build():
        tunables = TunableSet("accumulate", key=lambda totals, parts: totals.nbytes, inputs=ramps)
        for group_size in backend.group_sizes[:2]:
            tunables.add(variant(2, group_size), name=f"group {group_size}")
        tunables.add(variant(3, backend.group_sizes[0]), name="wrong")
        return tunables

    totals, parts = (backend.to_device(np.ones(4096, np.int32)) for _ in range(2))
    build()(totals, parts)
    (result,) = stored_results()
    assert outcomes(result)["wrong"] == "wrong"
    assert right(result) == [f"group {size}" for size in backend.group_sizes[:2]]
    assert backend.name in result.device
    compiled.clear()
    build()(totals, parts)
    assert len(compiled) == 1
    assert (backend.to_host(totals, np.int32) == 5).all()


def test_times_come_from_the_devices_clock(bench, cpu, monkeypatch):
    monkeypatch.setattr(cpu, "time", lambda work: work() and {"a": 0.004, "b": 0.003}[bench.calls[-1]])
    result = bench.set({"a": 0.001, "b": 0.1}, backend=cpu).tune(1)
    assert (result.winner, result.trials[1].seconds) == ("b", 0.003)
