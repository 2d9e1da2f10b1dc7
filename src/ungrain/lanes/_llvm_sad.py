"""Sums of absolute differences for the CPU: x86's instruction, or a form that other targets' compilers know."""

from __future__ import annotations

from collections.abc import Sequence

from ungrain.lanes._llvm_builder import Builder, Register, integer


def _sixteen_bytes(code: Builder, rows: Sequence[Register], index: Register) -> Register:
    """One row of 16 bytes, or two rows of 8."""
    pointers = [code.offset(row, "i8", index) for row in rows]
    if len(rows) == 1:
        return code.load(pointers[0], "i8", 16)
    return code.cast("bitcast", code.gather([code.load(pointer, "i64") for pointer in pointers]), "i8", 16)


def _row_groups(code: Builder, memory: Register, stride: Register, width: int, height: int) -> list[list[Register]]:
    rows = [code.offset(memory, "i8", code.binary("mul nsw", stride, integer(row))) for row in range(height)]
    step = 16 // width
    return [rows[first : first + step] for first in range(0, height, step)]


def load_block(
    code: Builder, memory: Register, index: Register, stride: Register, size: tuple[int, int]
) -> list[Register]:
    return [_sixteen_bytes(code, rows, index) for rows in _row_groups(code, memory, stride, *size)]


def _partial_sums(code: Builder, a: Register, b: Register, x86: bool) -> Register:
    if x86:
        return code.call("llvm.x86.sse2.psad.bw", Register("", "i64", 2), a, b)
    difference = code.binary("sub", code.intrinsic("umax", a, b), code.intrinsic("umin", a, b))
    return code.cast("zext", difference, "i16")


def sad(
    code: Builder,
    block: list[Register],
    size: tuple[int, int],
    memory: Register,
    indices: list[Register],
    stride: Register,
    x86: bool,
) -> Register:
    """A scalar for one index, a vector for eight."""
    sums: list[Register] = []
    for held, rows in zip(block, _row_groups(code, memory, stride, *size), strict=True):
        parts = [_partial_sums(code, held, _sixteen_bytes(code, rows, index), x86) for index in indices]
        sums = [code.binary("add", *pair) for pair in zip(sums, parts, strict=True)] if sums else parts
    if x86 and len(sums) > 1:
        words = [code.cast("bitcast", each, "i32", 4) for each in sums]
        pairs = [code.shuffle(words[at], words[at + 1], (0, 2, 4, 6)) for at in range(0, 8, 2)]
        first, second = (code.shuffle(pairs[at], pairs[at + 2], range(8)) for at in (0, 1))
        low = code.shuffle(first, second, (0, 2, 8, 10, 4, 6, 12, 14))
        return code.binary("add", low, code.shuffle(first, second, (1, 3, 9, 11, 5, 7, 13, 15)))
    wide = [code.cast("trunc" if x86 else "zext", each, "i32") for each in sums]
    totals = [code.call(f"llvm.vector.reduce.add.v{each.count}i32", integer(0), each) for each in wide]
    return code.gather(totals) if len(totals) > 1 else totals[0]
