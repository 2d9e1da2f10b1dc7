import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runtime.tune.bench import outcomes
from ungrain._errors import UngrainWarning
from ungrain.runtime.tune import Budget, TuneError, stored_results


def test_the_fastest_wins_and_runs_alone_from_then_on(bench):
    tunables = bench.set({"a": 0.0012, "b": 0.001, "c": 0.0011})
    assert tunables(4) == 8
    bench.calls.clear()
    assert tunables(5) == 10
    assert bench.calls == ["b"]
    assert [trial.seconds for trial in tunables.resolve(5).result.trials] == pytest.approx([0.0012, 0.001, 0.0011])


def test_candidates_are_warmed_then_sampled_in_turn_and_slow_ones_drop_out(bench):
    result = bench.set({"a": 0.0012, "slow": 0.002, "b": 0.001}).tune(1)
    assert bench.calls == ["a", "slow", "b"] * 3 + ["a", "b"] * 8
    assert outcomes(result) == {"a": "timed", "slow": "dropped", "b": "timed"}


def test_a_slow_first_run_is_not_held_against_a_candidate(bench):
    tunables = bench.set({"a": 0.002})

    @tunables.add
    def compiles(number):
        bench.now[0] += 0.001 if "compiled" in bench.calls else 5
        bench.calls.append("compiled")
        return number * 2

    assert tunables.tune(1).winner == "compiles"


def test_the_default_keeps_its_place_against_a_gain_within_the_noise(bench):
    assert bench.set({"a": 0.001, "b": 0.00099}).tune(1).winner == "a"


def test_each_key_has_its_own_winner(bench):
    tunables = bench.empty(key=lambda number: number > 100, inputs=lambda number: (number,))

    def costing(fixed, each):
        def run(number):
            bench.now[0] += fixed + each * number

        return run

    tunables.add(costing(0, 1e-5), name="simple")
    tunables.add(costing(1e-3, 1e-7), name="clever")
    assert [tunables.resolve(number).name for number in (10, 1000, 20)] == ["simple", "clever", "simple"]


def test_a_fast_but_wrong_candidate_never_runs_for_the_caller(bench):
    tunables = bench.set({"a": 0.01})
    tunables.add(bench.candidate("wrong", 0.001, error=1))
    assert tunables(4) == 8
    assert tunables.resolve(4).result.trials[1].reason == "its return value differs from that of a"
    bench.broken.add("a")
    with pytest.raises(TuneError, match="wrong: its return value differs"):
        tunables(4)


def test_a_failure_is_recorded_with_its_reason_and_skipped(bench):
    bench.broken.add("b")
    result = bench.set({"a": 0.01, "b": 0.001, "c": 0.002}).tune(1)
    assert result.winner == "c"
    assert result.trials[1].reason == "RuntimeError: b is broken"
    assert str(result).splitlines() == [
        "double 'any' on the host",
        "  a     10.000 ms  dropped",
        "  b                failed: RuntimeError: b is broken",
        "  c      2.000 ms  winner",
    ]


def test_a_candidate_that_fails_while_being_timed_is_skipped(bench):
    tunables = bench.set({"a": 0.01})

    @tunables.add
    def leaks(number):
        bench.calls.append("leaks")
        if bench.calls.count("leaks") > 3:
            raise MemoryError
        return number * 2

    result = tunables.tune(1)
    assert (result.winner, result.trials[1].reason) == ("a", "MemoryError")


def test_the_next_candidate_is_the_reference_when_the_default_fails(bench):
    bench.broken.add("a")
    tunables = bench.set({"a": 0.001, "b": 0.01})
    tunables.add(bench.candidate("wrong", 0.001, error=1))
    assert outcomes(tunables.tune(1)) == {"a": "failed", "b": "timed", "wrong": "wrong"}


def test_when_all_fail_the_error_lists_each_reason_and_nothing_is_stored(bench):
    bench.broken.update("ab")
    with pytest.raises(TuneError, match=r"a: RuntimeError: a is broken; b: RuntimeError: b is broken"):
        bench.set({"a": 1, "b": 1})(1)
    assert stored_results() == []


def test_a_stored_winner_that_fails_falls_back_to_the_next_best_for_good(bench):
    times = {"a": 0.003, "b": 0.001, "c": 0.002}
    bench.set(times).tune(1)
    bench.broken.add("b")
    bench.calls.clear()
    choice = bench.set(times).resolve(1)
    with pytest.warns(UngrainWarning, match="b failed .* so c runs instead"):
        assert choice(4) == 8
    assert (choice(5), bench.set(times)(6)) == (10, 12)
    assert bench.calls == ["b", "c", "c", "c"]


def test_arguments_that_no_candidate_takes_do_not_unseat_the_winner(bench):
    choice = bench.set({"a": 0.003, "b": 0.001}).resolve(1)
    with pytest.raises(TuneError):
        choice(None)
    assert (choice.name, stored_results()[0].winner) == ("b", "b")


@pytest.mark.parametrize(
    ("broken", "expected"),
    [
        ((), {"a": "dropped", "high": "timed", "low": "skipped", "never": "skipped"}),
        (("high",), {"a": "dropped", "high": "failed", "low": "timed", "never": "skipped"}),
        (("high", "low"), {"a": "timed", "high": "failed", "low": "failed", "never": "skipped"}),
    ],
)
def test_lower_groups_are_tried_only_when_higher_ones_fail(bench, broken, expected):
    bench.broken.update(broken)
    tunables = bench.set({"a": 0.01}, groups={"low": 0, "high": lambda key: len(key), "never": -1})
    for name, seconds in {"low": 0.001, "high": 0.002, "never": 0.0001}.items():
        tunables.add(bench.candidate(name, seconds), group=name)
    assert outcomes(tunables.tune(1)) == expected


def test_off_ignores_the_store_and_cached_never_tunes(bench):
    times = {"a": 0.002, "b": 0.001}
    tunables = bench.set(times)
    assert [tunables.resolve(1, mode=mode).name for mode in ("off", "cached")] == ["a", "a"]
    assert bench.calls == []
    assert [tunables.resolve(1, mode=mode).name for mode in ("auto", "off", "cached")] == ["b", "a", "b"]
    assert bench.set(times).resolve(1, mode="cached").name == "b"


@pytest.mark.parametrize("seconds", [None, 0, 5, 30])
def test_a_short_job_spends_nothing_on_tuning(bench, seconds):
    assert bench.set({"a": 0.002, "b": 0.001}).resolve(1, budget=Budget.for_job(seconds)).name == "a"
    assert bench.calls == []


def test_tuning_does_not_start_on_a_budget_too_small_to_compile(bench):
    assert bench.set({"a": 0.002, "b": 0.001}, setup_seconds=2).resolve(1, budget=Budget(5)).result is None
    assert bench.calls == []


def test_long_jobs_stay_within_their_share_and_each_carries_on_from_the_last(bench):
    def job():
        tunables, compiled = bench.empty(setup_seconds=1), set()

        def variant(number):
            def run(value):
                bench.now[0] += 0.01 - number * 0.0005 + (number not in compiled)
                compiled.add(number)

            return run

        for number in range(9):
            tunables.add(variant(number), name=str(number))
        started, budget = bench.now[0], Budget.for_job(200)
        result = tunables.resolve(1, budget=budget).result
        assert budget.left == pytest.approx(6 - (bench.now[0] - started))
        return result

    results = [job() for _ in range(4)]
    assert [result.winner for result in results] == ["3", "5", "7", "8"]
    assert [result.complete for result in results] == [False, False, False, True]


def test_threads_that_share_a_set_tune_it_once(bench):
    generated, barrier = [], threading.Barrier(8)
    tunables = bench.set({"a": 0.002, "b": 0.001}, inputs=lambda number: generated.append(number) or (7,))

    def call(number):
        barrier.wait()
        return tunables(number)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == list(range(0, 16, 2))
    assert len(generated) == 1
