"""Operations that tell lanes apart or move values between them."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain.lanes._ir import LANES, KernelError, Kind, Op, Spread
from ungrain.lanes._recorder import recorder
from ungrain.lanes._values import NUMBERS, Operand, Value, as_op, shared_op


def unit() -> Value:
    """This unit's number in the launch, from 0."""
    return Value(recorder().emit("unit", (), Kind.INT, Spread.UNIT))


def lane() -> Value:
    """This lane's number in its unit, 0 to 7."""
    return Value(recorder().emit("lane", (), Kind.INT, Spread.LANE))


def _number(value: Value) -> Op:
    op = as_op(value)
    if op.kind not in NUMBERS:
        raise KernelError("only numbers move between lanes: turn a condition into one with where")
    return op


def permute(value: Value, sources: Sequence[int]) -> Value:
    """Lane i takes the value of lane `sources[i]`."""
    if len(sources) != LANES or not all(isinstance(each, int) and 0 <= each < LANES for each in sources):
        raise KernelError(f"permute needs {LANES} lane numbers from 0 to {LANES - 1}")
    op = _number(value)
    return Value(recorder().emit("permute", (op,), op.kind, Spread.LANE, tuple(sources)))


def from_lane(value: Value, number: Operand) -> Value:
    """The value of one lane, in all of them."""
    op = _number(value)
    return Value(recorder().emit("from_lane", (op, shared_op(number, Kind.INT, "the lane")), op.kind, Spread.UNIT))


def _reduce(value: Value, how: str) -> Value:
    op = _number(value)
    return Value(recorder().emit("reduce", (op,), op.kind, Spread.UNIT, how))


def sum_across(value: Value) -> Value:
    """The sum over the lanes, added in the same order on every backend."""
    return _reduce(value, "add")


def min_across(value: Value) -> Value:
    return _reduce(value, "min")


def max_across(value: Value) -> Value:
    return _reduce(value, "max")


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose the 8x8 block whose rows are these eight values and whose columns are the lanes."""
    ops = tuple(_number(row) for row in rows)
    if len(ops) != LANES or len({op.kind for op in ops}) != 1:
        raise KernelError(f"transpose needs {LANES} values of one kind")
    block = recorder().emit("transpose", ops, None, Spread.LANE)
    return [Value(recorder().emit("part", (block,), ops[0].kind, detail=row)) for row in range(LANES)]
