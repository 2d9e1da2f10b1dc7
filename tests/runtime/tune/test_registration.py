import functools
import operator
from pathlib import Path

import numpy as np
import pytest

from ungrain.runtime.tune import TunableSet


def double(number):
    return number * 2


class Doubler:
    def __call__(self, number):
        return number * 2

    def method(self, number):
        return number * 2


def test_any_callable_is_a_tunable_under_its_own_name(bench):
    tunables = bench.empty()
    assert tunables.add(double) is double
    others = [lambda n: n + n, lambda n: 2 * n, functools.partial(operator.mul, 2), Doubler(), Doubler().method]
    for function in [*others, functools.cache(double)]:
        tunables.add(function)
    tunables.add(double, name="given")
    trials = tunables.tune(1).trials
    names = ["double", "<lambda>", "<lambda> 2", "mul", "Doubler", "method", "double 2", "given"]
    assert [(trial.name, trial.outcome) for trial in trials] == [(name, "timed") for name in names]
    assert tunables(21) == 42


@pytest.mark.parametrize("count", [0, 1, 2, 13, 40])
def test_a_set_takes_any_number_of_arguments(store, count):
    tunables = TunableSet("sum", key=lambda *numbers: len(numbers), inputs=lambda *numbers: (1,) * len(numbers))
    tunables.add(lambda *numbers: sum(numbers))
    tunables.add(lambda *numbers: int(np.sum(numbers)))
    assert tunables(*range(count)) == count * (count - 1) // 2
    assert all(trial.seconds is not None for trial in tunables.resolve(*range(count)).result.trials)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (3, "the candidate 3 is not callable"),
        (lambda: 0, "does not fit the set's signature of 1 positional argument"),
        (lambda one, two: 0, "does not fit the set's signature.*'two'"),
        (lambda one, *, flag: 0, "does not fit the set's signature.*'flag'"),
    ],
)
def test_a_misfit_is_refused_at_registration(bench, function, message):
    with pytest.raises(TypeError, match=message):
        bench.empty().add(function)


def test_mistakes_in_building_a_set_are_named(bench):
    with pytest.raises(TypeError, match="the input generator does not fit"):
        bench.empty(inputs=lambda: ())
    with pytest.raises(TypeError, match="the key function is not callable"):
        bench.empty(key="size")
    with pytest.raises(TypeError, match="a source must be"):
        bench.empty(source=object())
    with pytest.raises(ValueError, match="has no candidates"):
        bench.empty()(1)
    with pytest.raises(ValueError, match="has no group 'big'"):
        bench.empty().add(double, group="big")
    with pytest.raises(ValueError, match="already has a candidate named 'a'"):
        bench.set({"a": 1}).add(double, name="a")
    with pytest.raises(TypeError, match="must return a tuple"):
        bench.set({"a": 1, "b": 1}, inputs=lambda number: 7)(1)
    with pytest.raises(TypeError, match="must print the same in every process"):
        bench.set({"a": 1}, key=lambda number: object())(1)
    with pytest.raises(ValueError, match="must be one of auto, cached, off"):
        bench.set({"a": 1}).resolve(1, mode="fast")


def test_the_manuals_example_runs(store, capsys):
    manual = (Path(__file__).parents[3] / "docs" / "tuning.md").read_text()
    exec(manual.split("```python")[1].split("```")[0], {})
    assert "winner" in capsys.readouterr().out
