"""Remembers what probing found, for as long as the machine stays the same."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import platform
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ungrain import __version__
from ungrain.runtime._cache import Store
from ungrain.runtime._probing.probe import MAX_LIFETIME, ProbeResult, probe
from ungrain.runtime._selectors import Accelerator, Device

PROBES = Store("probes-2", max_age=MAX_LIFETIME, max_entries=1000)

_VARIABLES = (
    *("CUDA_", "NVIDIA_", "__NV_", "__GL", "HIP_", "HSA_", "ROCR_", "ROCM_", "GPU_"),
    *("VK_", "MESA_", "DRI_", "AMD_", "RADV_", "WGPU_", "XDG_DATA_DIRS", "DISPLAY"),
    *("LD_", "DYLD_", "PYTHONPATH", "UNGRAIN_PROBE_"),
)
_DEVICE_FILES = ("/dev/nvidia[0-9]*", "/dev/dri/*", "/dev/kfd", "/dev/dxg")
_INSTALLED = (
    "/etc/ld.so.cache",
    "/etc/vulkan/icd.d",
    "/usr/share/vulkan/icd.d",
    "/opt/rocm",
    os.path.expandvars(r"%SystemRoot%\System32\DriverStore\FileRepository"),
)
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "ROCM_PATH", "HIP_PATH", "VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_STATE = ("/proc/sys/kernel/random/boot_id", "/proc/driver/nvidia/version")

_in_memory: dict[str, tuple[float, ProbeResult]] = {}


def _machine() -> list[object]:
    """All that is quick to read and that a probe's result may depend on."""
    facts: list[object] = [__version__, sys.prefix, sys.version, platform.node(), platform.version()]
    facts += sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    devices = sorted(path for pattern in _DEVICE_FILES for path in glob.glob(pattern))
    facts += [(path, os.access(path, os.R_OK | os.W_OK)) for path in devices]
    packages = sorted({str(folder) for folder in sys.path if str(folder).endswith("-packages")})
    searched = [path for name in _SEARCH_PATHS for path in os.environ.get(name, "").split(os.pathsep)]
    for path in (*_INSTALLED, *packages, *searched):
        with contextlib.suppress(OSError):
            facts.append((path, os.stat(path).st_mtime_ns))
    for path in _STATE:
        with contextlib.suppress(OSError):
            facts.append(Path(path).read_bytes())
    return facts


def _key(accelerator: Accelerator, device: Device) -> str:
    return f"{accelerator}-{hashlib.sha256(repr((str(device), _machine())).encode()).hexdigest()[:32]}.json"


def _load(key: str) -> ProbeResult | None:
    entry = _in_memory.get(key)
    if entry is None and (path := PROBES.path(key)):
        with contextlib.suppress(OSError, ValueError):
            entry = path.stat().st_mtime, ProbeResult.from_json(path.read_bytes())
    if entry and abs(time.time() - entry[0]) < entry[1].lifetime:
        return replace(entry[1], cached=True)
    return None


def _save(key: str, result: ProbeResult) -> None:
    _in_memory[key] = time.time(), result
    with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
        PROBES.write(key, result.to_json().encode())


def cached_probe(accelerator: Accelerator, device: Device, *, refresh: bool = False) -> ProbeResult:
    key = _key(accelerator, device)
    if not refresh and (result := _load(key)):
        return result
    result = probe(accelerator, device)
    _save(key, result)
    return result


@contextlib.contextmanager
def crash_guard(accelerator: Accelerator, device: Device) -> Iterator[None]:
    """Set the stored result aside meanwhile. If the driver now kills this process, the next one probes again."""
    with contextlib.ExitStack() as undo:
        if path := PROBES.path(_key(accelerator, device)):
            undo.callback(_rename, path.with_suffix(".aside"), path)
            _rename(path, path.with_suffix(".aside"))
        yield


def _rename(old: Path, new: Path) -> None:
    with contextlib.suppress(OSError):
        old.replace(new)
