"""A set of candidates, and the choice among them for each key and device."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping
from time import perf_counter
from typing import Any, TypeAlias, TypeVar

from ungrain._errors import OptionError, UngrainWarning
from ungrain.runtime._backend import Backend, Buffer, DeviceLostError
from ungrain.runtime.tune import _store
from ungrain.runtime.tune._identity import describe, describe_device, describe_source, digest
from ungrain.runtime.tune._inputs import TrialInputs, share_memory, walk
from ungrain.runtime.tune._results import Result, Trial, all_failed, failure
from ungrain.runtime.tune._run import Budget, TuningRun

MODES = ("auto", "cached", "off")

Candidate: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Candidate)


class Choice:
    """The winner for one key and device, to be called directly. `TunableSet.resolve` makes it. Threads may share it.

    If the winner raises, the next best runs in its place from then on.
    """

    def __init__(self, name: str, order: dict[str, Candidate], result: Result | None, identity: str = "") -> None:
        self._set_name = name
        self._order = tuple(order.items())
        self._result = result
        self._identity = identity

    @property
    def name(self) -> str:
        """The name of the candidate that a call runs."""
        return self._order[0][0]

    @property
    def result(self) -> Result | None:
        """The trials behind the choice, or None if it is the default for want of any."""
        return self._result

    def __call__(self, *arguments: Any) -> Any:
        order = self._order
        try:
            return order[0][1](*arguments)
        except DeviceLostError:  # no fault of the candidate's
            raise
        except Exception as error:
            return self._fall_back(order, error, arguments)

    def _fall_back(self, order: tuple[tuple[str, Candidate], ...], first: Exception, arguments: tuple[Any, ...]) -> Any:
        failed = {order[0][0]: failure(order[0][0], first)}
        earlier = self._result.trials if self._result else ()
        for at, (name, candidate) in enumerate(order[1:], 1):
            try:
                returned = candidate(*arguments)
            except DeviceLostError:
                raise
            except Exception as error:
                failed[name] = failure(name, error)
                continue
            # Only now is it known that the arguments were not to blame.
            self._order = order[at:]
            if self._result:
                trials = tuple(failed.get(trial.name, trial) for trial in earlier)
                self._result = dataclasses.replace(self._result, winner=name, trials=trials)
                _store.save(self._identity, self._result)
            old = failed[order[0][0]]
            message = f"{self._set_name}: {old.name} failed ({old.reason}), so {name} runs instead"
            warnings.warn(message, UngrainWarning, stacklevel=3)
            return returned
        others = [trial for trial in earlier if trial.name not in failed]
        raise all_failed(self._set_name, [*failed.values(), *others]) from first


class TunableSet:
    """Functions that do the same job. Calling the set runs the fastest for that key and device. Threads may share it.

    Args:
        name: What results are stored under.
        key: Takes the arguments of a call, and returns what the best choice depends on: a hashable value whose `repr`
            is the same in every process. Its positional parameters are the set's signature.
        inputs: Takes the same arguments, and returns a tuple of trial inputs for the candidates to be tried on.
        groups: Each group's priority, as a number or a function of the key. Only the highest groups are tried, unless
            none of their candidates works. A negative priority rules a group out.
        backend: The device. By default it is that of the first buffer among the arguments, or else the host.
        source: What all candidates depend on besides their own code: see `add`.
        setup_seconds: About how long a candidate's first run takes, compiling included. With a budget too small for
            that, tuning does not start.
    """

    def __init__(
        self,
        name: str,
        *,
        key: Callable[..., Hashable],
        inputs: Callable[..., tuple[Any, ...]],
        groups: Mapping[str, float | Callable[[Any], float]] | None = None,
        backend: Backend | None = None,
        source: object = None,
        setup_seconds: float = 0.0,
    ) -> None:
        self.name = name
        self._count = _argument_count(key)
        self._check_fit("the key function", key)
        self._check_fit("the input generator", inputs)
        self._key = key
        self._inputs = inputs
        self._groups = dict(groups or {})
        self._backend = backend
        self._source = "" if source is None else describe_source(source)
        self._setup_seconds = setup_seconds
        self._candidates: dict[str, Candidate] = {}
        self._sources: dict[str, str] = {}
        self._group_of: dict[str, str] = {}
        self._choices: dict[tuple[str, Hashable], Choice] = {}
        self._lock = threading.RLock()

    def add(
        self, function: _Function, *, name: str | None = None, group: str | None = None, source: object = None
    ) -> _Function:
        """Add a candidate and return it, so that this serves as a decorator. The first is the default.

        Stored results hold only while each candidate's code and the constants that it captures stay the same.
        A `source`, here or on the set, takes the place of those constants: text, a module or package (its files),
        a kernel, a trace, a function, or a tuple of these.
        """
        self._check_fit(f"the candidate {name or _own_name(function)}", function)
        if group is not None and group not in self._groups:
            raise ValueError(f"{self.name} has no group {group!r}")
        code = describe(function, captured=source is None and not self._source)
        with self._lock:
            if name in self._candidates:
                raise ValueError(f"{self.name} already has a candidate named {name!r}")
            if name is None:
                own = _own_name(function)
                names = itertools.chain([own], (f"{own} {number}" for number in itertools.count(2)))
                name = next(free for free in names if free not in self._candidates)
            self._sources[name] = digest(name, code, describe_source(source))
            self._candidates[name] = function
            if group is not None:
                self._group_of[name] = group
            self._choices.clear()
        return function

    def __call__(self, *arguments: Any) -> Any:
        return self.resolve(*arguments)(*arguments)

    def resolve(self, *arguments: Any, mode: str = "auto", budget: Budget | None = None) -> Choice:
        """Choose for calls with the key and device of these arguments, which only `key` and `inputs` see.

        `off` takes the default. `cached` takes a stored winner if there is one. `auto` also tunes where there is
        none, as far as the budget goes, and carries on where an earlier budget ran out.
        """
        if mode not in MODES:
            raise OptionError(f"the tuning mode must be one of {', '.join(MODES)}, not {mode!r}")
        backend, key, slot = self._place(arguments)
        choice = self._choices.get(slot)
        if mode != "off" and choice and choice.result and choice.result.complete:
            return choice
        with self._lock:
            tiers = self._tiers(key)
            if mode == "off":
                return self._choose(tiers, None)
            choice = self._choices.get(slot)
            if choice is None:
                identity = self._identify(backend, key, tiers)
                choice = self._choices[slot] = self._choose(tiers, _store.load(identity, self._candidates), identity)
            if mode == "auto" and sum(map(len, tiers)) > 1 and self._worth_tuning(choice.result, budget):
                choice = self._choices[slot] = self._tune(arguments, tiers, choice.result, budget)
            return choice

    def tune(self, *arguments: Any) -> Result:
        """Tune now for the key and device of these arguments, whatever is stored."""
        _, key, slot = self._place(arguments)
        with self._lock:
            choice = self._choices[slot] = self._tune(arguments, self._tiers(key), None, None)
        assert choice.result
        return choice.result

    def _place(self, arguments: tuple[Any, ...]) -> tuple[Backend | None, Hashable, tuple[str, Hashable]]:
        backend = self._backend
        if backend is None:
            found = next((part for part in walk(arguments) if isinstance(part, Buffer | Backend)), None)
            backend = found.backend if isinstance(found, Buffer) else found
        key = self._key(*arguments)
        return backend, key, (backend.fingerprint if backend else "", key)

    def _tiers(self, key: Hashable) -> list[list[str]]:
        """Those that are always tried, then the groups' candidates by falling priority."""
        if not self._candidates:
            raise ValueError(f"{self.name} has no candidates")
        default, *others = self._candidates
        priorities = {group: given(key) if callable(given) else given for group, given in self._groups.items()}
        ranks = {name: priorities[self._group_of[name]] for name in others if name in self._group_of}
        levels = sorted({rank for rank in ranks.values() if rank >= 0}, reverse=True)
        always = [default, *(name for name in others if name not in ranks)]
        return [always, *([name for name, rank in ranks.items() if rank == level] for level in levels)]

    def _identify(self, backend: Backend | None, key: Hashable, tiers: list[list[str]]) -> str:
        if " at 0x" in repr(key):
            raise TypeError(f"{self.name}: a key must print the same in every process, and {key!r} does not")
        sources = self._sources.values()
        return digest(self.name, repr(key), repr(tiers), describe_device(backend), self._source, *sources)

    def _worth_tuning(self, earlier: Result | None, budget: Budget | None) -> bool:
        if earlier and earlier.complete:
            return False
        # The default, the last winner and one new candidate must be warmed, and then sampled.
        needed = 4 * max(self._setup_seconds, earlier.setup_seconds) if earlier else 3 * self._setup_seconds
        return budget is None or budget.left > needed

    def _tune(
        self, arguments: tuple[Any, ...], tiers: list[list[str]], earlier: Result | None, budget: Budget | None
    ) -> Choice:
        backend, key, _ = self._place(arguments)
        identity = self._identify(backend, key, tiers)
        settled = {}
        if earlier:
            again = (tiers[0][0], earlier.winner)
            tried = (trial for trial in earlier.trials if trial.outcome not in ("untried", "skipped"))
            settled = {trial.name: trial for trial in tried if trial.name not in again}
        started = perf_counter()
        try:
            deadline = started + (budget.left if budget else math.inf)
            run = TuningRun(self._candidates, self._trial_inputs(arguments), backend, deadline, self._setup_seconds)
            for level, tier in enumerate(tiers):
                passed = run.check([name for name in tier if name not in settled])
                if level and (passed or any(settled[name].seconds is not None for name in tier if name in settled)):
                    break
            winner = run.measure()
        finally:
            if budget:
                budget._spend(perf_counter() - started)
        found = settled | run.trials
        trials = tuple(found.get(name, Trial(name, "skipped")) for name in self._candidates)
        if winner is None:
            raise all_failed(self.name, trials)
        result = Result(self.name, repr(key), _device_name(backend), winner, trials, run.setup_seconds)
        _store.save(identity, result)
        return self._choose(tiers, result, identity)

    def _trial_inputs(self, arguments: tuple[Any, ...]) -> TrialInputs:
        made: object = self._inputs(*arguments)
        if not isinstance(made, tuple):
            raise TypeError(f"{self.name}: the input generator must return a tuple, not {type(made).__name__}")
        if share_memory(made, arguments):
            raise ValueError(f"{self.name}: the input generator must make new buffers, not return the caller's")
        return TrialInputs(made)

    def _choose(self, tiers: list[list[str]], result: Result | None, identity: str = "") -> Choice:
        """The winner, then the others that were checked, by speed. Unchecked ones are the last resort."""
        names = list(itertools.chain(*tiers))
        if result:
            times = {trial.name: math.inf if trial.seconds is None else trial.seconds for trial in result.trials}
            barred = {trial.name for trial in result.trials if trial.outcome in ("wrong", "failed")}
            names = [result.winner, *sorted((name for name in names if name not in barred), key=times.__getitem__)]
        return Choice(self.name, {name: self._candidates[name] for name in names}, result, identity)

    def _check_fit(self, role: str, function: object) -> None:
        if not callable(function):
            raise TypeError(f"{self.name}: {role} is not callable")
        signature = _signature(function)
        if signature is None or self._count is None:
            return
        try:
            signature.bind(*[None] * self._count)
        except TypeError as error:
            expected = f"{self._count} positional argument{'s' * (self._count != 1)}"
            raise TypeError(f"{self.name}: {role} does not fit the set's signature of {expected}: {error}") from None


def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=False)
    except (ValueError, TypeError):  # some built-in functions have none
        return None


def _argument_count(key: object) -> int | None:
    """How many arguments a call of the set has, unless the key function leaves that open."""
    signature = _signature(key)
    parameters = signature.parameters.values() if signature else ()
    if not signature or any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return sum(parameter.default is parameter.empty for parameter in positional)


def _own_name(function: object) -> str:
    if isinstance(function, functools.partial):
        return _own_name(function.func)
    return str(getattr(function, "__name__", type(function).__name__ if callable(function) else repr(function)))


def _device_name(backend: Backend | None) -> str:
    if backend is None:
        return "the host"
    accelerator = getattr(backend, "accelerator", None)
    return f"{backend.name} ({accelerator})" if accelerator else backend.name
