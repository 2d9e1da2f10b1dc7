"""Tuning results in the cache, as JSON."""

from __future__ import annotations

import dataclasses
import json
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import get_args

from ungrain._errors import UngrainWarning
from ungrain.runtime._cache import DAY, Store
from ungrain.runtime.tune._results import Outcome, Result, Trial

RESULTS = Store("tuning-1", max_age=90 * DAY, max_entries=2000)


def stored_results() -> list[Result]:
    """Every result in the store, ordered by device, name and key."""
    results = (_read(path.name) for path in _files() if path.suffix == ".json")
    return sorted(filter(None, results), key=lambda result: (result.device, result.name, result.key))


def clear_results() -> int:
    """Empty the store, and return how many results it held. Sets that are in use keep the winners they have."""
    removed = 0
    for path in _files():
        try:
            path.unlink(missing_ok=True)
            removed += path.suffix == ".json"
        except OSError as error:
            _warn(f"cannot clear the tuning store at {path.parent}: {error.strerror}")
    return removed


def load(identity: str, names: Collection[str]) -> Result | None:
    result = _read(f"{identity}.json", names)
    if result:
        RESULTS.touch(f"{identity}.json")
    return result


def save(identity: str, result: Result) -> None:
    try:
        RESULTS.write(f"{identity}.json", json.dumps(dataclasses.asdict(result), indent=1).encode())
    except OSError as error:
        _warn(f"cannot write to the tuning store at {RESULTS.folder}: {error.strerror}")


def _files() -> list[Path]:
    try:
        return RESULTS.files()
    except OSError as error:
        _warn(f"cannot read the tuning store at {RESULTS.folder}: {error.strerror}")
        return []


def _read(key: str, names: Collection[str] | None = None) -> Result | None:
    try:
        data = RESULTS.read(key)
        return None if data is None else _parse(data, names)
    except OSError as error:
        _warn(f"cannot read the tuning store at {RESULTS.folder}: {error.strerror}")
    except (ValueError, TypeError, KeyError, RecursionError):
        _warn(f"dropped a damaged entry from the tuning store: {RESULTS.path(key)}")
        RESULTS.remove(key)
    return None


def _parse(data: bytes, names: Collection[str] | None) -> Result:
    fields = json.loads(data)
    result = Result(**{**fields, "trials": tuple(Trial(**trial) for trial in fields["trials"])})
    trials = {trial.name: trial for trial in result.trials}
    texts = [result.name, result.key, result.device, *trials, *(trial.reason for trial in result.trials)]
    numbers = [result.setup_seconds, *(trial.seconds for trial in result.trials if trial.seconds is not None)]
    if not (
        all(isinstance(text, str) for text in texts)
        and all(number >= 0 for number in numbers)
        and all(trial.outcome in get_args(Outcome) for trial in result.trials)
        and trials[result.winner].outcome not in ("wrong", "failed")
        and (names is None or set(names) == set(trials))
    ):
        raise ValueError("not a result")
    return result


def _warn(message: str) -> None:
    warnings.warn(message, UngrainWarning, stacklevel=2)
