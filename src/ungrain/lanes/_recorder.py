"""Collects the operations of the kernel that this thread is tracing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ungrain.lanes._ir import KernelError, Kind, Op, Spread, Trace

_active: ContextVar[Recorder] = ContextVar("recorder")


class Recorder:
    def __init__(self, name: str) -> None:
        self.trace = Trace(name)
        self._count = 0
        self._blocks: list[Op] = []
        self._visible: set[Op] = set()

    def emit(
        self, code: str, args: tuple[Op, ...], kind: Kind | None, spread: Spread | None = None, detail: Any = None
    ) -> Op:
        """Append an operation. Its spread is that of its widest operand unless given."""
        if not self._visible.issuperset(args):
            raise KernelError("a value is used outside the loop, branch or kernel that made it: keep it in a Variable")
        if spread is None:
            spread = max((arg.spread for arg in args), default=Spread.LAUNCH)
        op = Op(self._count, code, args, kind, spread, detail)
        self._count += 1
        self._visible.add(op)
        body = self._blocks[-1].body if self._blocks else self.trace.body
        assert body is not None
        body.append(op)
        return op

    def inside(self, code: str) -> bool:
        return any(block.code == code for block in self._blocks)

    def open_block(self, op: Op) -> None:
        op.body = []
        self._blocks.append(op)

    def close_block(self, op: Op | None) -> None:
        """End the body of `op`, or of the whole kernel if it is None."""
        if (self._blocks.pop() if self._blocks else None) is not op:
            raise KernelError("a traced loop cannot be left by break or return")
        if op is not None:
            self._visible.difference_update(op.body or (), (op,))


def recorder() -> Recorder:
    try:
        return _active.get()
    except LookupError:
        raise KernelError("this works only inside a function decorated with lanes.kernel") from None


@contextmanager
def recording(name: str) -> Iterator[Recorder]:
    current = Recorder(name)
    token = _active.set(current)
    try:
        yield current
        current.close_block(None)
    finally:
        _active.reset(token)
