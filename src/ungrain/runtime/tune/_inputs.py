"""Trial inputs: put back as they were before each run, and compared after it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ungrain.lanes import Trace
from ungrain.runtime._backend import Buffer, Event


class TrialInputs:
    """Arguments from an input generator. Every candidate starts from the same bytes, whatever the last one wrote."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        self._restorers = [restorer for part in walk(arguments) if (restorer := _restorer(part))]

    def restore(self) -> None:
        for restorer in self._restorers:
            restorer()

    def output(self, returned: object) -> dict[str, object]:
        """All that a run has left behind, in a form that later runs cannot change and that `==` compares."""
        arguments = {f"argument {at + 1}": _freeze(argument) for at, argument in enumerate(self.arguments)}
        return {"its return value": _freeze(returned), **arguments}


def walk(value: object, seen: set[int] | None = None) -> Iterator[Any]:
    """The value, and all that it holds in tuples, lists, dictionaries and dataclasses."""
    seen = set() if seen is None else seen
    if id(value) not in seen:
        seen.add(id(value))
        yield value
        for part in _parts(value) or ():
            yield from walk(part, seen)


def share_memory(ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> bool:
    """Whether a run on our arguments could change theirs."""
    owned = [part for part in walk(theirs) if _is_memory(part)]
    return any(_overlap(part, other) for part in walk(ours) if _is_memory(part) for other in owned)


def _is_memory(value: object) -> bool:
    return isinstance(value, Buffer | bytearray | list | dict | set) or hasattr(value, "__dlpack__")


def _overlap(one: object, other: object) -> bool:
    if isinstance(one, Buffer) and isinstance(other, Buffer):
        return one._allocation is other._allocation
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return bool(one.flags.writeable and np.may_share_memory(one, other))
    return one is other


def _parts(value: object) -> list[Any] | None:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Buffer | Trace):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None


def _restorer(value: Any) -> Callable[[], object] | None:
    if isinstance(value, Buffer):
        saved = value.backend.buffer(value.nbytes)
        value.backend.copy(saved, value)
        return partial(value.backend.copy, value, saved)
    if isinstance(value, np.ndarray):
        return partial(np.copyto, value, value.copy()) if value.flags.writeable else None
    if hasattr(value, "__dlpack__"):  # another library's array
        return partial(value.__setitem__, ..., copy.deepcopy(value))
    if isinstance(value, list | bytearray):
        return partial(value.__setitem__, slice(None), value.copy())
    if isinstance(value, dict | set):
        return partial(_refill, value, value.copy())
    return None


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    container.update(contents)


def _freeze(value: Any) -> object:
    """Numbers compare by their bits, so NaN equals itself and -0 is not 0."""
    if isinstance(value, Buffer):
        return value.backend.to_host(value).tobytes()
    if isinstance(value, Event):
        return None
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, _freeze(value.tolist()) if value.dtype.hasobject else value.tobytes()
    if isinstance(value, float | np.floating):
        return float(value).hex()
    if hasattr(value, "__dlpack__"):
        return _freeze(value.tolist())
    if isinstance(value, dict):
        return {key: _freeze(part) for key, part in value.items()}
    if isinstance(value, bytearray | set):
        return value.copy()
    parts = _parts(value)
    return value if parts is None else [_freeze(part) for part in parts]
