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
from ungrain.runtime._cache import cache_folder, write_atomically
from ungrain.runtime._probing.probe import LONGEST_LIFETIME, ProbeResult, probe
from ungrain.runtime._selectors import Accelerator, Device

_FORMAT = "probes-2"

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
    """All that is quick to read and that a verdict may depend on."""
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


def _recall(key: str) -> ProbeResult | None:
    entry = _in_memory.get(key)
    if entry is None and (folder := cache_folder()):
        with contextlib.suppress(OSError, ValueError):
            path = folder / _FORMAT / key
            entry = path.stat().st_mtime, ProbeResult.from_json(path.read_bytes())
    if entry and abs(time.time() - entry[0]) < entry[1].lifetime:
        return replace(entry[1], remembered=True)
    return None


def _remember(key: str, verdict: ProbeResult) -> None:
    _in_memory[key] = time.time(), verdict
    if folder := cache_folder():
        with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
            write_atomically(folder / _FORMAT / key, verdict.to_json().encode())
            for path in (folder / _FORMAT).iterdir():
                if time.time() - path.stat().st_mtime > LONGEST_LIFETIME:
                    path.unlink()


def verdict_on(accelerator: Accelerator, device: Device, *, refresh: bool = False) -> ProbeResult:
    key = _key(accelerator, device)
    if not refresh and (verdict := _recall(key)):
        return verdict
    verdict = probe(accelerator, device)
    _remember(key, verdict)
    return verdict


@contextlib.contextmanager
def crash_guard(accelerator: Accelerator, device: Device) -> Iterator[None]:
    """Set the stored verdict aside meanwhile. If the driver now kills this process, the next one probes again."""
    with contextlib.ExitStack() as undo:
        if folder := cache_folder():
            path = folder / _FORMAT / _key(accelerator, device)
            undo.callback(_rename, path.with_suffix(".aside"), path)
            _rename(path, path.with_suffix(".aside"))
        yield


def _rename(old: Path, new: Path) -> None:
    with contextlib.suppress(OSError):
        old.replace(new)
