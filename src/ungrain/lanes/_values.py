"""Symbolic values and the arithmetic on them."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from numbers import Integral, Real
from typing import NoReturn, TypeAlias

from ungrain.lanes._ir import KernelError, Kind, Op, Spread
from ungrain.lanes._recorder import recorder

Operand: TypeAlias = "Value | float"

NUMBERS = (Kind.INT, Kind.FLOAT)
_INTS, _FLOATS, _BITS = (Kind.INT,), (Kind.FLOAT,), (Kind.INT, Kind.BOOL)
_NEUTRAL_ON_THE_RIGHT = {"add": 0, "sub": 0, "mul": 1, "div": 1, "shl": 0, "shr": 0}


def _natural_kind(operand: Operand) -> Kind:
    if isinstance(operand, Value):
        return operand._kind
    if isinstance(operand, bool):
        return Kind.BOOL
    if isinstance(operand, Real):
        return Kind.INT if isinstance(operand, Integral) else Kind.FLOAT
    raise KernelError(f"expected a number or a traced value, not {type(operand).__name__}")


def as_op(operand: Operand, kind: Kind | None = None) -> Op:
    """The operation behind an operand. A Python integer serves as a float too; nothing else converts by itself."""
    found = _natural_kind(operand)
    kind = kind or found
    if found is not kind and (isinstance(operand, Value) or (found, kind) != (Kind.INT, Kind.FLOAT)):
        raise KernelError(
            f"expected {kind.value} but got {found.value}: convert with to_float, round, truncate or where"
        )
    if isinstance(operand, Value):
        return operand._op
    number: float
    if kind is Kind.FLOAT:
        if not (math.isfinite(operand) and abs(operand) < 3.4e38):
            raise KernelError(f"the constant {operand} is not a finite float32")
        number = struct.unpack("f", struct.pack("f", operand))[0]
    else:
        if not -(2**31) <= operand < 2**31:
            raise KernelError(f"the constant {operand} does not fit 32 bits")
        number = int(operand) if kind is Kind.INT else operand
    return recorder().emit("constant", (), kind, detail=number)


def shared_op(operand: Operand, kind: Kind, role: str) -> Op:
    op = as_op(operand, kind)
    if op.spread is Spread.LANE:
        raise KernelError(f"{role} must be the same in all lanes: reduce it first, or choose with where")
    return op


def _matched(code: str, allowed: tuple[Kind, ...], operands: tuple[Operand, ...]) -> tuple[Op, ...]:
    kinds = [each._kind for each in operands if isinstance(each, Value)]
    if not kinds:
        kinds = [_natural_kind(each) for each in operands]
        kinds = [Kind.FLOAT] if Kind.FLOAT in kinds else kinds
    if kinds[0] not in allowed:
        raise KernelError(f"{code} takes {' or '.join(kind.value for kind in allowed)}, not {kinds[0].value}")
    return tuple(as_op(each, kinds[0]) for each in operands)


def _apply(code: str, allowed: tuple[Kind, ...], *operands: Operand, result: Kind | None = None) -> Value:
    args = _matched(code, allowed, operands)
    if args[-1].code == "constant" and _NEUTRAL_ON_THE_RIGHT.get(code) == args[-1].detail:
        return Value(args[0])
    return Value(recorder().emit(code, args, result or args[0].kind))


def _operator(
    code: str, allowed: tuple[Kind, ...], *, swapped: bool = False, result: Kind | None = None
) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return _apply(code, allowed, *((other, self) if swapped else (self, other)), result=result)

    return method


class Value:
    """A bool, an int32 or a float32 in a kernel, either the same in all eight lanes or not.

    Python's operators work. `//` and `%` are for integers that are not negative; `&`, `|` and `~` join conditions.
    """

    __slots__ = ("_kind", "_op")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us

    def __init__(self, op: Op) -> None:
        assert op.kind is not None
        self._op = op
        self._kind = op.kind

    __add__ = __radd__ = _operator("add", NUMBERS)
    __mul__ = __rmul__ = _operator("mul", NUMBERS)
    __sub__ = _operator("sub", NUMBERS)
    __rsub__ = _operator("sub", NUMBERS, swapped=True)
    __truediv__ = _operator("div", _FLOATS)
    __rtruediv__ = _operator("div", _FLOATS, swapped=True)
    __floordiv__ = _operator("div", _INTS)
    __rfloordiv__ = _operator("div", _INTS, swapped=True)
    __mod__ = _operator("mod", _INTS)
    __rmod__ = _operator("mod", _INTS, swapped=True)
    __and__ = __rand__ = _operator("and", _BITS)
    __or__ = __ror__ = _operator("or", _BITS)
    __xor__ = __rxor__ = _operator("xor", _BITS)
    __lshift__ = _operator("shl", _INTS)
    __rlshift__ = _operator("shl", _INTS, swapped=True)
    __rshift__ = _operator("shr", _INTS)
    __rrshift__ = _operator("shr", _INTS, swapped=True)
    __lt__ = _operator("lt", NUMBERS, result=Kind.BOOL)
    __le__ = _operator("le", NUMBERS, result=Kind.BOOL)
    __gt__ = _operator("lt", NUMBERS, swapped=True, result=Kind.BOOL)
    __ge__ = _operator("le", NUMBERS, swapped=True, result=Kind.BOOL)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _apply("eq", NUMBERS, self, other, result=Kind.BOOL)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _apply("ne", NUMBERS, self, other, result=Kind.BOOL)

    def __neg__(self) -> Value:
        return _apply("neg", NUMBERS, self)

    def __abs__(self) -> Value:
        return _apply("abs", NUMBERS, self)

    def __invert__(self) -> Value:
        return self ^ -1 if self._kind is Kind.INT else _apply("not", (Kind.BOOL,), self)

    def __bool__(self) -> NoReturn:
        raise KernelError("a traced value is not known yet: use lanes.when or lanes.where in place of if, and, or")

    def __index__(self) -> NoReturn:
        raise KernelError("a traced value is not known yet: use lanes.loop for range, and lanes.Local for a list")

    def to_float(self) -> Value:
        """This integer as a float. A float stays as it is."""
        return self if self._kind is Kind.FLOAT else _apply("to_float", _INTS, self, result=Kind.FLOAT)

    def round(self) -> Value:
        """The nearest integer, ties to even. It must fit 32 bits."""
        return _apply("round", _FLOATS, self, result=Kind.INT)

    def truncate(self) -> Value:
        """The next integer toward zero. It must fit 32 bits."""
        return _apply("truncate", _FLOATS, self, result=Kind.INT)

    def bits(self) -> Value:
        """This float's bit pattern, as an integer."""
        return _apply("bits", _FLOATS, self, result=Kind.INT)

    def from_bits(self) -> Value:
        """The float that has this integer's bit pattern."""
        return _apply("from_bits", _INTS, self, result=Kind.FLOAT)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Choose lane by lane. Both sides are computed."""
    sides = _matched("where", tuple(Kind), (if_true, if_false))
    return Value(recorder().emit("where", (as_op(condition, Kind.BOOL), *sides), sides[0].kind))


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller. With a NaN, backends may give either operand."""
    return _apply("min", NUMBERS, a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger. With a NaN, backends may give either operand."""
    return _apply("max", NUMBERS, a, b)


def clamp(value: Operand, low: Operand, high: Operand) -> Value:
    return minimum(maximum(value, low), high)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c in one step. Nothing else is fused on purpose."""
    return _apply("fma", _FLOATS, a, b, c)


def sqrt(value: Value) -> Value:
    return _apply("sqrt", _FLOATS, value)


def exp2(value: Value) -> Value:
    """Two to this power, for powers from -126 to 126. The last bits differ between backends."""
    return _apply("exp2", _FLOATS, value)
