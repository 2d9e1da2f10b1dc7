"""The kernel language: write a kernel once in Python, and any backend of `ungrain.runtime` runs it.

A launch runs many *units*. A unit is eight *lanes*: neighbouring threads on a GPU, one vector on a CPU.
"""

from ungrain.lanes._across import from_lane, lane, max_across, min_across, permute, sum_across, transpose, unit
from ungrain.lanes._control import Local, Variable, loop, owning, when
from ungrain.lanes._ir import LANES, KernelError, Trace
from ungrain.lanes._kernel import Float, Int, Kernel, kernel
from ungrain.lanes._memory import Block, Memory
from ungrain.lanes._values import Value, clamp, exp2, fma, maximum, minimum, sqrt, where

__all__ = [
    "LANES",
    "Block",
    "Float",
    "Int",
    "Kernel",
    "KernelError",
    "Local",
    "Memory",
    "Trace",
    "Value",
    "Variable",
    "clamp",
    "exp2",
    "fma",
    "from_lane",
    "kernel",
    "lane",
    "loop",
    "max_across",
    "maximum",
    "min_across",
    "minimum",
    "owning",
    "permute",
    "sqrt",
    "sum_across",
    "transpose",
    "unit",
    "when",
    "where",
]
