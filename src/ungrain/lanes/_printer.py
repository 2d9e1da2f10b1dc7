"""What the printers for GPUs share. A lane is a thread, and each operation becomes a statement or a few."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

from ungrain.lanes._ir import LANES, Kind, Op, Spread, Trace

READS = frozenset({"load", "load_row", "load_quad", "block", "sad"})
WRITES = frozenset({"store", "store_row", "atomic_add", "add_row"})
_BUTTERFLY = (1, 2, 4)


def memory_of(op: Op) -> Op:
    return op.args[1 if op.code == "sad" else 0]


class Printer(ABC):
    """Prints one trace. An operation is an entry of `expressions`, or else a method `_op_<code>`."""

    expressions: ClassVar[Mapping[str | tuple[str, Kind], str]]  # by code, or by code and the last operand's kind

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.lines: list[str] = []
        self.divergent = False  # whether neighbouring units may be on different paths here
        self.accesses: dict[int, list[Op]] = defaultdict(list)  # by the parameter's position
        self._depth = 1
        self._count = 0
        self._names: dict[Op, str] = {}
        self._rows: dict[Op, list[str]] = {}
        self._blocks: dict[tuple[Op, bool], list[str]] = {}
        self._sads: dict[Op, list[Op]] = defaultdict(list)
        for op in trace.walk():
            if op.code in READS or op.code in WRITES:
                self.accesses[memory_of(op).detail].append(op)
            if op.code == "sad":
                self._sads[op.args[0]].append(op)

    def print_body(self, body: Sequence[Op] | None) -> None:
        for op in body or ():
            if method := getattr(self, f"_op_{op.code}", None):
                if name := method(op):
                    self._names[op] = name
            else:
                expression = self.apply(op.code, op.args[-1].kind, *map(self.name, op.args))
                self._names[op] = self.let(op.kind, expression)

    def name(self, op: Op) -> str:
        return self._names[op]

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def apply(self, code: str, kind: Kind | None, *operands: str) -> str:
        assert kind is not None
        return (self.expressions.get((code, kind)) or self.expressions[code]).format(*operands)

    @contextmanager
    def scope(self, opening: str, op: Op) -> Iterator[None]:
        before = self.divergent
        self.divergent = before or op.spread is not Spread.LAUNCH
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
        self.divergent = before

    def reduce(self, how: str, kind: Kind | None, value: str) -> str:
        for step in _BUTTERFLY:
            value = self.let(kind, self.apply(how, kind, value, self.shuffle_xor(kind, value, step)))
        return value

    def transpose(self, kind: Kind | None, rows: list[str]) -> list[str]:
        """Swap the off-diagonal blocks of size 1, 2 and 4: twelve shuffles."""
        for step in _BUTTERFLY:
            upper = self.let(Kind.BOOL, f"(lane & {step}) != 0")
            for first in (row for row in range(LANES) if not row & step):
                a, b = rows[first], rows[first | step]
                got = self.shuffle_xor(kind, self.let(kind, self.apply("where", kind, upper, a, b)), step)
                rows[first] = self.let(kind, self.apply("where", kind, upper, got, a))
                rows[first | step] = self.let(kind, self.apply("where", kind, upper, b, got))
        return rows

    def _op_unit(self, op: Op) -> str:
        return "unit"

    def _op_lane(self, op: Op) -> str:
        return "lane"

    def _op_parameter(self, op: Op) -> str:
        return f"p{op.detail}"

    def _op_permute(self, op: Op) -> str:
        value, sources = self.name(op.args[0]), op.detail
        if all(source == lane ^ sources[0] for lane, source in enumerate(sources)):
            return self.shuffle_xor(op.kind, value, sources[0])
        table = self.constant(Kind.INT, sum(source << (3 * lane) for lane, source in enumerate(sources)))
        return self.shuffle(op.kind, value, f"(({self.apply('shr', Kind.INT, table, '(lane * 3)')}) & 7)")

    def _op_from_lane(self, op: Op) -> str:
        return self.shuffle(op.kind, *map(self.name, op.args))

    def _op_reduce(self, op: Op) -> str:
        return self.reduce(op.detail, op.kind, self.name(op.args[0]))

    def _op_transpose(self, op: Op) -> None:
        self._rows[op] = self.transpose(op.args[0].kind, [self.name(row) for row in op.args])

    def _op_part(self, op: Op) -> str:
        row: int = op.detail
        return self._rows[op.args[0]][row]

    def _op_prefetch(self, op: Op) -> None:  # noqa: B027
        """A GPU hides its waits for memory behind other units."""

    def _op_constant(self, op: Op) -> str:
        return self.constant(op.kind, op.detail)

    def _cell(self, op: Op) -> str:
        local, index = op.args[:2]
        return self.name(local) if local.detail == 1 else f"{self.name(local)}[{self.name(index)}]"

    def _op_get(self, op: Op) -> str:
        return self.let(op.kind, self._cell(op))

    def _op_set(self, op: Op) -> None:
        self.line(f"{self._cell(op)} = {self.name(op.args[2])};")

    def _op_when(self, op: Op) -> None:
        with self.scope(f"if ({self.name(op.args[0])})", op):
            self.print_body(op.body)

    def _op_owning(self, op: Op) -> None:
        self.print_body(op.body)

    def _op_block(self, op: Op) -> None:
        for shared_out in sorted({_is_shared_out(sad) for sad in self._sads[op]}):
            self._blocks[op, shared_out] = self._rectangle(op.args, op.detail, shared_out)

    def _op_sad(self, op: Op) -> str:
        block, shared_out = op.args[0], _is_shared_out(op)
        total = self.sad(self._blocks[block, shared_out], self._rectangle(op.args[1:], block.detail, shared_out))
        return self.reduce("add", Kind.INT, total) if shared_out else total

    def _rectangle(self, args: Sequence[Op], shape: tuple[int, int], shared_out: bool) -> list[str]:
        memory, index, stride = args[0], self.name(args[1]), self.name(args[2])
        width, height = shape
        if shared_out:
            index = self.let(Kind.INT, f"{index} + lane * {stride}")
        return self.words(memory, index, stride, range(0, height, LANES if shared_out else 1), width // 4)

    @abstractmethod
    def let(self, kind: Kind | None, expression: str) -> str:
        """Give the expression's value a name."""

    @abstractmethod
    def constant(self, kind: Kind | None, number: float) -> str: ...

    @abstractmethod
    def shuffle(self, kind: Kind | None, value: str, lane: str) -> str:
        """The name of that lane's value."""

    @abstractmethod
    def shuffle_xor(self, kind: Kind | None, value: str, step: int) -> str:
        """The name of the value of lane `lane ^ step`."""

    @abstractmethod
    def words(self, memory: Op, index: str, stride: str, rows: range, count: int) -> list[str]:
        """Load `count` words from each row of bytes, wherever the rows start."""

    @abstractmethod
    def sad(self, held: list[str], other: list[str]) -> str:
        """The name of the sum of the absolute differences of these words' bytes."""


def _is_shared_out(sad: Op) -> bool:
    """Where all lanes want the same sum, each takes an eighth of the rows."""
    return sad.spread is not Spread.LANE and sad.args[0].detail[1] % LANES == 0
