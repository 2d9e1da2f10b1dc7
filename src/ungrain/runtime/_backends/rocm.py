"""AMD GPUs, through HIP and hipRTC as ROCm installs them."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import ClassVar

from ungrain._errors import UngrainError
from ungrain.runtime._backends.driver import Driver, load_first
from ungrain.runtime._backends.streams import StreamBackend
from ungrain.runtime._devices import DeviceInfo, Unavailable
from ungrain.runtime._selectors import Accelerator

_OPTIONS = ("-O3", "-ffp-contract=off")
_INSTALL = "for an AMD card use vulkan, or else install ROCm (and set ROCM_PATH if it is not in /opt/rocm)"


def _candidates(stem: str) -> Iterator[str]:
    """Where a library may be. A folder that the user names comes first."""
    windows = sys.platform == "win32"

    def inside(root: str) -> list[str]:
        found = Path(root).glob(f"bin/{stem}*.dll" if windows else f"lib*/lib{stem}.so*")
        return sorted(str(path) for path in found if "builtins" not in path.name)

    for variable in ("ROCM_PATH", "HIP_PATH"):
        yield from inside(root) if (root := os.environ.get(variable)) else ()
    yield from (f"{stem}_{major}.dll" if windows else f"lib{stem}.so.{major}" for major in (7, 6, 5))
    yield from inside("/opt/rocm")


class HipDriver(Driver):
    accelerator = Accelerator.ROCM
    cure = "check that rocminfo lists your GPU, and that you may open /dev/kfd"
    no_device = f"ROCm finds no GPU; {cure}"
    attributes: ClassVar[Mapping[str, int]] = {
        "concurrent_kernels": 8,
        "integrated": 16,
        "watchdog": 18,
        "block_x": 26,
        "block_y": 27,
        "block_z": 28,
        "block_threads": 56,
        "shared_memory": 74,
        "warp": 87,
    }

    def explain(self, code: int) -> str:
        self.library.hipGetErrorString.restype = ctypes.c_char_p
        return bytes(self.library.hipGetErrorString(code) or b"unknown error").decode(errors="replace")

    def describe_version(self) -> str:
        version = self.get(self.version, kind=ctypes.c_int)
        return f"HIP {version // 10_000_000}.{version // 100_000 % 100}.{version % 100_000}"

    def architecture(self, ordinal: int) -> str:
        """Such as gfx1100. Its place among the properties changes between versions, so it is searched for."""
        properties = ctypes.create_string_buffer(8192)
        self.properties(properties, ordinal)
        names: list[bytes] = re.findall(rb"gfx[0-9][0-9a-f]{2,}(?::[a-z]+[+-])*", properties.raw)
        if not names:
            raise UngrainError("HIP does not name the GPU's architecture; update ROCm, or use vulkan")
        return names[-1].decode()


@cache
def load_driver() -> HipDriver:
    library = load_first(_candidates("amdhip64"))
    if library is None:
        raise Unavailable(f"there is no HIP runtime; {_INSTALL}")
    return HipDriver(library)


class Hiprtc:
    """Compiles for one architecture. It needs no GPU."""

    def __init__(self, architecture: str) -> None:
        library = load_first([*_candidates("hiprtc"), *_candidates("amdhip64")])  # they were one until ROCm 5.4
        if library is None or not hasattr(library, "hiprtcCompileProgram"):
            raise Unavailable(f"there is no hipRTC; {_INSTALL}")
        self._library = library
        self._options = [f"--offload-arch={architecture}", *_OPTIONS]
        major, minor = ctypes.c_int(), ctypes.c_int()
        library.hiprtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.description = f"hipRTC {major.value}.{minor.value} {' '.join(self._options)}"

    def build(self, source: str) -> bytes:
        library, program = self._library, ctypes.c_void_p()
        if status := library.hiprtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.hip", 0, None, None):
            raise UngrainError(f"hipRTC failed to start (error {status})")
        try:
            options = (ctypes.c_char_p * len(self._options))(*(each.encode() for each in self._options))
            if status := library.hiprtcCompileProgram(program, len(options), options):
                log = self._fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise UngrainError(f"hipRTC failed (error {status}): {' '.join(log.split())[:400]}")
            return self._fetch(program, "Code")
        finally:
            library.hiprtcDestroyProgram(ctypes.byref(program))

    def _fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._library[f"hiprtcGet{what}Size"](program, ctypes.byref(size))
        result = ctypes.create_string_buffer(size.value + 1)
        self._library[f"hiprtcGet{what}"](program, result)
        return result.raw[: size.value]


class _CurrentDevice(threading.local):
    """Current while entered. The thread's own device comes back after."""

    def __init__(self, driver: HipDriver, ordinal: int) -> None:
        self._driver, self._ordinal = driver, ordinal
        self._before: list[int] = []

    def __enter__(self) -> None:
        before = self._driver.get(self._driver.get_device, kind=ctypes.c_int)
        if before != self._ordinal:
            self._driver.set_device(self._ordinal)
        self._before.append(before)

    def __exit__(self, *error: object) -> None:
        if (before := self._before.pop()) != self._ordinal:
            self._driver.set_device(before)


class RocmBackend(StreamBackend):
    def __init__(self, info: DeviceInfo, driver: HipDriver) -> None:
        self._compiler = Hiprtc(driver.architecture(info._ordinal))
        super().__init__(info, driver, _CurrentDevice(driver, info._ordinal), self._compiler.description)

    def _build(self, source: str) -> bytes:
        return self._compiler.build(source)


def find_devices(accelerator: Accelerator) -> list[DeviceInfo]:
    return load_driver().devices()


def open_device(info: DeviceInfo) -> RocmBackend:
    return RocmBackend(info, load_driver())
