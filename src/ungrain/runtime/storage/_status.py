"""cuFile's ways of failing, as exceptions."""

from __future__ import annotations

import errno
import os

from ungrain._errors import UngrainError

_FIRST_CODE = 5001  # anything lower is an errno

# The library exports no function for these: its header holds them.
_REASONS = {
    5001: "nvidia-fs driver is not loaded",
    5002: "invalid property",
    5003: "property range error",
    5004: "nvidia-fs driver version mismatch",
    5005: "nvidia-fs driver version read error",
    5006: "driver shutdown in progress",
    5007: "GPUDirect Storage not supported on current platform",
    5008: "GPUDirect Storage not supported on current file",
    5009: "GPUDirect Storage not supported on current GPU",
    5010: "nvidia-fs driver ioctl error",
    5011: "CUDA Driver API error",
    5012: "invalid device pointer",
    5013: "invalid pointer memory type",
    5014: "pointer range exceeds allocated address range",
    5015: "cuda context mismatch",
    5016: "access beyond maximum pinned size",
    5017: "access beyond mapped size",
    5018: "unsupported file type",
    5019: "unsupported file open flags",
    5020: "fd direct IO not set",
    5022: "invalid arguments",
    5023: "device pointer already registered",
    5024: "device pointer lookup failure",
    5025: "driver or file access error",
    5026: "driver is already open",
    5027: "file descriptor is not registered",
    5028: "file descriptor is already registered",
    5029: "GPU device not found",
    5030: "internal error",
    5031: "failed to obtain new file descriptor",
    5033: "NVFS driver initialization error",
    5034: "GPUDirect Storage disabled by config on current file",
    5035: "failed to submit batch operation",
    5036: "failed to allocate pinned GPU Memory",
    5037: "queue full for batch operation",
    5038: "cuFile stream operation not supported",
    5039: "batch setup internal error",
    5040: "batch submit internal error",
    5041: "batch get status internal error",
    5042: "batch cancel internal error",
    5043: "cufile no memory error",
    5044: "cufile io error",
    5045: "cufile buf registration error",
    5046: "cufile hash operation error",
    5047: "cufile invalid context error",
    5048: "nvfs internal driver error",
    5049: "compat mode off error",
}


class CuFileError(UngrainError):
    """cuFile cannot be had, or refuses a call. `code` is its own number for that, or 0 if it gave none."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


def refusal(call: str, code: int, cuda_code: int = 0) -> CuFileError:
    reason = _REASONS.get(code) or (os.strerror(code) if 0 < code < _FIRST_CODE else "unknown cufile error")
    detail = f", CUDA error {cuda_code}" if cuda_code and code == 5011 else ""
    return CuFileError(f"{call} failed: {reason} (cuFile error {code}{detail})", code)


def checked_count(call: str, count: int, error_number: int = 0) -> int:
    """Transfers return a count, -1 with errno, or minus a code. The system's errors stay OSError, as on any path."""
    if count >= 0:
        return count
    if -count >= _FIRST_CODE:
        raise refusal(call, -count)
    number = (error_number or errno.EIO) if count == -1 else -count
    raise OSError(number, os.strerror(number))
