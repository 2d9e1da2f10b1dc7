"""How much memory the process can have, and what to say when it is too little. Importing this loads nothing heavy."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import re
import sys
from numbers import Real
from pathlib import Path

from ungrain._errors import OptionError, UngrainError

# For `ulimit -v` and `ulimit -d`. Measured on Linux: a tiny clip needs 700 and 340 MB, and below these limits native
# code may end the process with no exception to catch.
_MIN_LIMITS = {"v": 600_000_000, "d": 300_000_000}
_NEAR_LIMIT = 200_000_000  # bytes: the largest library, LLVM, maps about this much at once
_M_ARENA_MAX = -8  # glibc's
_SIZE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)\s*(?:([kmgt])(i)?)?b?")
_SYMPTOMS = re.compile(
    "can't start new thread|failed to map segment|cannot map zero-fill|allocate memory|bad_alloc", re.I
)


def size_in_words(count: float) -> str:
    if 0 < count < 1e5:
        return f"{max(1, round(count / 1e3))} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def size_to_type(count: int) -> str:
    """Rounded up, so that `parse_size` gives no less."""
    return f"{-(-count // 10**7) / 100:g}GB" if count > 1e9 else f"{-(-count // 10**6)}MB"


def parse_size(name: str, size: object) -> int:
    """Bytes, from a number of them or from text such as 1.5G, 1500 MB or 4GiB."""
    count = math.nan
    if isinstance(size, Real):
        count = float(size)
    elif isinstance(size, str) and (found := _SIZE.fullmatch(size.strip().lower())):
        count = float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    if not 1e6 <= count < math.inf:  # a small number was meant in some unit, but there is no telling which
        raise OptionError(f"{name} must be a size of 1 MB or more with its unit, such as 1.5G or 800MB, not {size!r}")
    return round(count)


def available_memory(root: Path = Path("/")) -> int | None:
    """Bytes that the process could still have, where the system tells."""
    limits = []
    with contextlib.suppress(OSError):
        free = re.findall(r"(?:MemAvailable|SwapFree): *([0-9]+) kB", (root / "proc/meminfo").read_text())
        limits += [sum(map(int, free)) * 1024] if free else []
    with contextlib.suppress(OSError, ValueError):
        limit, used, details = (
            (root / f"sys/fs/cgroup/memory.{name}").read_text() for name in ("max", "current", "stat")
        )
        page_cache = re.findall(r"^(?:in)?active_file ([0-9]+)$", details, re.MULTILINE)  # which gives way
        limits.append(max(0, int(limit) - int(used) + sum(map(int, page_cache))))
    limits += [max(0, limit - _in_use(kind)) for kind, limit in _limits().items()]
    return min(limits, default=None)


def has_memory_limit() -> bool:
    return bool(_limits())


def prepare_for_limits() -> None:
    """Refuse a hopeless `ulimit`, and make the most of any other. Call it before threads start and NumPy loads."""
    limits = _limits()
    for kind, limit in limits.items():
        if limit < _MIN_LIMITS[kind]:
            needed = size_in_words(_MIN_LIMITS[kind])
            raise UngrainError(f"not enough memory: {_describe(kind, limit)}, and ungrain needs more than {needed}")
    if limits:
        import ctypes  # for start-up time

        # OpenBLAS reserves tens of MB for each core, and malloc 64 MB for each thread. Workers inherit the variables.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("MALLOC_ARENA_MAX", "1")
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
        import numpy as np  # for start-up time

        np.linalg.inv(np.eye(2))  # OpenBLAS takes its buffer on first use, and exits if by then there is no room


def memory_advice(error: Exception) -> str | None:
    """What to do, if this failure came from a lack of memory. Libraries report that in many ways."""
    if isinstance(error, UngrainError):
        return None
    is_sure = (
        isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOMEM or _SYMPTOMS.search(str(error))
    )
    for kind, limit in _limits().items():
        if is_sure or _is_near(kind, limit):
            return f"{_describe(kind, limit)}, so raise that"
    return "close other programs, or try --preset fast" if is_sure else None


def with_limit_note(message: str) -> str:
    """For a failure near a limit, since a library may blame something else."""
    if "ulimit" in message:
        return message
    near = (_describe(kind, limit) for kind, limit in _limits().items() if _is_near(kind, limit))
    return next((f"{message} (memory is nearly used up: {each})" for each in near), message)


def _is_near(kind: str, limit: int) -> bool:
    return _in_use(kind, peak=True) > limit - _NEAR_LIMIT


def _describe(kind: str, limit: int) -> str:
    return f"`ulimit -{kind}` allows {size_in_words(limit)}{' of address space' * (kind == 'v')}"


def _limits() -> dict[str, int]:
    """By their letters in `ulimit`. Only Linux enforces them."""
    if sys.platform != "linux":
        return {}
    import resource  # not on every platform

    limits = {"v": resource.getrlimit(resource.RLIMIT_AS)[0], "d": resource.getrlimit(resource.RLIMIT_DATA)[0]}
    return {kind: limit for kind, limit in limits.items() if limit != resource.RLIM_INFINITY}


def _in_use(kind: str, *, peak: bool = False) -> int:
    name = "VmData" if kind == "d" else "VmPeak" if peak else "VmSize"
    with contextlib.suppress(OSError):
        return sum(
            int(size) * 1024 for size in re.findall(rf"{name}:\s*([0-9]+)", Path("/proc/self/status").read_text())
        )
    return 0
