"""Checks candidates against the default, then times them in turn."""

from __future__ import annotations

import math
import statistics
import threading
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

from ungrain._errors import OptionError
from ungrain.runtime._backend import Backend, DeviceLostError
from ungrain.runtime.tune._inputs import TrialInputs
from ungrain.runtime.tune._results import Trial, failure

# Chosen, not fitted. They bound the time that tuning takes, and cannot change a result.
MIN_ROUNDS = 3  # the fewest whose median ignores one outlier
MAX_ROUNDS = 10
ENOUGH_SECONDS = 0.25  # of samples from each candidate: long runs need fewer rounds
DROP_RATIO = 1.5  # this far behind the leader after two rounds, a candidate is timed no more
MARGIN = 0.02  # a smaller gain over the default is as likely to be noise

JOB_SHARE = 0.03
MIN_BUDGET = 1.0  # seconds; less would not compile a second candidate


class Budget:
    """The seconds that tuning may take. Sets and threads may share one."""

    def __init__(self, seconds: float) -> None:
        if not seconds >= 0:
            raise OptionError(f"a tuning budget must be 0 seconds or more, not {seconds}")
        self._left = seconds
        self._lock = threading.Lock()

    @classmethod
    def for_job(cls, expected_seconds: float | None) -> Budget:
        """3% of a job, which a small gain repays. Nothing if that is under a second, or the length is unknown."""
        seconds = (expected_seconds or 0) * JOB_SHARE
        return cls(seconds if seconds >= MIN_BUDGET else 0)

    @property
    def left(self) -> float:
        return max(self._left, 0)

    def _spend(self, seconds: float) -> None:
        with self._lock:
            self._left -= seconds


class TuningRun:
    """One tuning run. The first candidate that works is the reference for the others."""

    def __init__(
        self,
        candidates: Mapping[str, Callable[..., object]],
        inputs: TrialInputs,
        backend: Backend | None,
        deadline: float,
        setup_seconds: float,
    ) -> None:
        self.trials: dict[str, Trial] = {}
        self.setup_seconds = setup_seconds
        self._candidates = candidates
        self._inputs = inputs
        self._backend = backend
        self._deadline = deadline
        self._expected: tuple[str, dict[str, object]] | None = None
        self._samples: dict[str, list[float]] = {}  # of those that are still being timed, in the order of checking

    def check(self, names: Sequence[str]) -> bool:
        """Warm and check these candidates, as far as time allows. Return whether any passed."""
        for name in names:
            # Once to warm it, and as long again for its samples.
            if self._expected and perf_counter() + 2 * self.setup_seconds >= self._deadline:
                self.trials[name] = Trial(name, "untried")
            else:
                self._check_one(name)
        return any(name in self._samples for name in names)

    def measure(self) -> str | None:
        """Time those that passed, and return the winner's name."""
        for finished in range(1, MAX_ROUNDS + 1):
            for name in list(self._samples):
                self._sample(name)
            if finished >= 2:
                self._drop_slow()
            spent = min(map(sum, self._samples.values()), default=math.inf)
            settled = finished >= MIN_ROUNDS and (len(self._samples) < 2 or spent > ENOUGH_SECONDS)
            if settled or (finished >= 2 and perf_counter() >= self._deadline):
                break
        medians = {name: statistics.median(samples) for name, samples in self._samples.items()}
        self.trials.update({name: Trial(name, "timed", seconds) for name, seconds in medians.items()})
        if not medians:  # those ahead have all failed since
            medians = {name: trial.seconds for name, trial in self.trials.items() if trial.seconds is not None}
        default = next(iter(self._candidates))
        return min(medians, key=lambda name: medians[name] * (1 - MARGIN * (name == default)), default=None)

    def _check_one(self, name: str) -> None:
        started = perf_counter()
        try:
            self._inputs.restore()
            returned = self._candidates[name](*self._inputs.arguments)
            if self._backend:
                self._backend.synchronize()
            output = self._inputs.output(returned)
            reference, expected = self._expected = self._expected or (name, output)
            differing = next((part for part in expected if output[part] != expected[part]), None)
        except DeviceLostError:  # no fault of the candidate's
            raise
        except Exception as error:
            self.trials[name] = failure(name, error)
        else:
            if differing:
                self.trials[name] = Trial(name, "wrong", reason=f"{differing} differs from that of {reference}")
            else:
                self._samples[name] = []
        self.setup_seconds = max(self.setup_seconds, perf_counter() - started)

    def _sample(self, name: str) -> None:
        candidate, arguments = self._candidates[name], self._inputs.arguments
        try:
            self._inputs.restore()
            if self._backend:
                self._backend.synchronize()  # a device with no clock would be charged for the restoring
                seconds = self._backend.time(lambda: candidate(*arguments))
            else:
                started = perf_counter()
                candidate(*arguments)
                seconds = perf_counter() - started
        except DeviceLostError:  # no fault of the candidate's
            raise
        except Exception as error:
            self.trials[name] = failure(name, error)
            del self._samples[name]
        else:
            self._samples[name].append(seconds)

    def _drop_slow(self) -> None:
        # Other work only ever adds time, so each is judged here by its best sample.
        best = {name: min(samples) for name, samples in self._samples.items()}
        for name, seconds in best.items():
            if seconds > DROP_RATIO * min(best.values()):
                self.trials[name] = Trial(name, "dropped", statistics.median(self._samples.pop(name)))
