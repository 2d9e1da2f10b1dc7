"""Passes over a device that passed the probe, but cannot compile the real kernels."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

from ungrain._errors import UngrainWarning
from ungrain.runtime import Backend
from ungrain.runtime.internal import CompileError, pass_over

T = TypeVar("T")


def first_that_compiles(open_backend: Callable[[], Backend], make: Callable[[Backend], T]) -> T:
    """`make` builds an engine. `open_backend` is called for each attempt, and raises when no device is left."""
    backend = open_backend()
    while True:
        try:
            return make(backend)
        except CompileError as error:
            pass_over(backend, f"{error}; update its driver, and report this with `ungrain devices --check`")
            refused, backend = backend, open_backend()
            if backend is refused:
                raise
            message = f"{refused.accelerator} is passed over, and {backend.name} ({backend.accelerator}) runs: {error}"
        warnings.warn(message, UngrainWarning, stacklevel=2)


@contextlib.contextmanager
def lent_by_first_that_compiles(
    open_backend: Callable[[], Backend], lend: Callable[[Backend], contextlib.AbstractContextManager[T]]
) -> Iterator[T]:
    with contextlib.ExitStack() as loan:
        yield first_that_compiles(open_backend, lambda backend: loan.enter_context(lend(backend)))
