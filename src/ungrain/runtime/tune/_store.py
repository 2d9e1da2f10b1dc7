"""Results on disk: one small file each, replaced whole, so that processes need no lock to share them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import time
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import get_args

from ungrain._errors import UngrainWarning
from ungrain.runtime._cache import cache_folder, write_atomically
from ungrain.runtime.tune._results import Outcome, Result, Trial

_FORMAT = "tuning-1"
_DAY = 86400
KEPT_DAYS = 90  # since its last use
MAX_ENTRIES = 2000


def stored_results() -> list[Result]:
    """Every result in the store, ordered by device, name and key."""
    results = (_read(path) for path in _files() if path.suffix == ".json")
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
    path = _path(identity)
    result = _read(path, names) if path else None
    if path and result:
        with contextlib.suppress(OSError):  # a read-only store still serves
            os.utime(path)
    return result


def save(identity: str, result: Result) -> None:
    path = _path(identity)
    if path is None:
        return
    try:
        write_atomically(path, json.dumps(dataclasses.asdict(result), indent=1).encode())
    except OSError as error:
        _warn(f"cannot write to the tuning store at {path.parent}: {error.strerror}")
    else:
        _prune()


def _folder() -> Path | None:
    cache = cache_folder()
    return cache / _FORMAT if cache else None


def _path(identity: str) -> Path | None:
    folder = _folder()
    return folder / f"{identity}.json" if folder else None


def _files() -> list[Path]:
    folder = _folder()
    try:
        return [path for path in folder.iterdir() if path.suffix in (".json", ".partial")] if folder else []
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        _warn(f"cannot read the tuning store at {folder}: {error.strerror}")
        return []


def _read(path: Path, names: Collection[str] | None = None) -> Result | None:
    try:
        return _parse(path.read_bytes(), names)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        _warn(f"cannot read the tuning store at {path.parent}: {error.strerror}")
    except (ValueError, TypeError, KeyError, RecursionError):
        _warn(f"dropped a damaged entry from the tuning store: {path}")
        with contextlib.suppress(OSError):
            path.unlink()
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


def _prune() -> None:
    """Remove what has long been unused, such as the results of older code and drivers."""
    last_used = {}
    for path in _files():
        with contextlib.suppress(OSError):  # another process may be pruning too
            last_used[path] = path.stat().st_mtime
    oldest_kept = time.time() - KEPT_DAYS * _DAY
    for rank, path in enumerate(sorted(last_used, key=last_used.__getitem__, reverse=True)):
        if rank >= MAX_ENTRIES or last_used[path] < oldest_kept:
            with contextlib.suppress(OSError):
                path.unlink()


def _warn(message: str) -> None:
    warnings.warn(message, UngrainWarning, stacklevel=2)
