"""The IR and its printers, for the runtime's backends. Not a public interface: it may change in any release."""

from ungrain.lanes._cuda import ENTRY_PREFIX, print_cuda
from ungrain.lanes._ir import Element, Kind, Op, Parameter, Spread
from ungrain.lanes._llvm import LOCK_BYTES, LOCK_COUNT, print_llvm
from ungrain.lanes._llvm_builder import Builder, Register, float_constant, function_text, integer
from ungrain.lanes._wgsl import needs_barriers, print_wgsl

__all__ = [
    "ENTRY_PREFIX",
    "LOCK_BYTES",
    "LOCK_COUNT",
    "Builder",
    "Element",
    "Kind",
    "Op",
    "Parameter",
    "Register",
    "Spread",
    "float_constant",
    "function_text",
    "integer",
    "needs_barriers",
    "print_cuda",
    "print_llvm",
    "print_wgsl",
]
