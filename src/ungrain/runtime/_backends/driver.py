"""The calls that CUDA's driver library and HIP's runtime have in common, under one set of names."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from typing import Any, ClassVar, NamedTuple

from ungrain._errors import UngrainError
from ungrain.runtime._backend import DeviceLostError
from ungrain.runtime._devices import Capabilities, DeviceInfo, Unavailable, numbered
from ungrain.runtime._selectors import Accelerator, Device

OUT_OF_MEMORY, NO_DEVICE = 2, 100  # the same in both
_IN_USE = 46  # CUDA's answer when another process has the device to itself
# Faults after which the context is unusable: memory errors, a bad access, the watchdog, a failed launch, the unknown.
_FATAL = frozenset({214, 220, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 999})


class Call(NamedTuple):
    cuda: str | None
    hip: str | None
    arguments: str  # letters of _TYPES
    quick: bool = False  # keeps the GIL: getting it back from a busy thread takes far longer than the call


_TYPES: dict[str, Any] = {"p": c_void_p, "i": c_int, "u": c_uint, "z": c_size_t, "b": c_ubyte, "s": c_char_p}

CALLS = {
    "init": Call("cuInit", "hipInit", "u"),
    "version": Call("cuDriverGetVersion", "hipDriverGetVersion", "p"),
    "device_count": Call("cuDeviceGetCount", "hipGetDeviceCount", "p"),
    "device": Call("cuDeviceGet", "hipDeviceGet", "pi"),
    "device_name": Call("cuDeviceGetName", "hipDeviceGetName", "pii"),
    "pci_address": Call("cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId", "pii"),
    "attribute": Call("cuDeviceGetAttribute", "hipDeviceGetAttribute", "pii"),
    "total_memory": Call("cuDeviceTotalMem_v2", "hipDeviceTotalMem", "pi"),
    "can_access_peer": Call("cuDeviceCanAccessPeer", "hipDeviceCanAccessPeer", "pii"),
    "memory": Call("cuMemGetInfo_v2", "hipMemGetInfo", "pp"),
    "allocate": Call("cuMemAlloc_v2", "hipMalloc", "pz"),
    "free": Call("cuMemFree_v2", "hipFree", "p"),
    "allocate_pinned": Call("cuMemHostAlloc", "hipHostMalloc", "pzu"),
    "free_pinned": Call("cuMemFreeHost", "hipHostFree", "p"),
    "upload": Call("cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync", "ppzp", quick=True),
    "download": Call("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", "ppzp", quick=True),
    "download_pageable": Call("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", "ppzp"),
    "copy": Call("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync", "ppzp", quick=True),
    "fill": Call("cuMemsetD8Async", "hipMemsetD8Async", "pbzp", quick=True),
    "create_stream": Call("cuStreamCreate", "hipStreamCreateWithFlags", "pu"),
    "wait_for_stream": Call("cuStreamSynchronize", "hipStreamSynchronize", "p"),
    "query_stream": Call("cuStreamQuery", "hipStreamQuery", "p"),
    "follow_event": Call("cuStreamWaitEvent", "hipStreamWaitEvent", "ppu", quick=True),
    "create_event": Call("cuEventCreate", "hipEventCreateWithFlags", "pu"),
    "destroy_event": Call("cuEventDestroy_v2", "hipEventDestroy", "p"),
    "record_event": Call("cuEventRecord", "hipEventRecord", "pp", quick=True),
    "wait_for_event": Call("cuEventSynchronize", "hipEventSynchronize", "p"),
    "elapsed": Call("cuEventElapsedTime", "hipEventElapsedTime", "ppp"),
    "load_module": Call("cuModuleLoadData", "hipModuleLoadData", "ps"),
    "unload_module": Call("cuModuleUnload", "hipModuleUnload", "p"),
    "function": Call("cuModuleGetFunction", "hipModuleGetFunction", "pps"),
    "launch": Call("cuLaunchKernel", "hipModuleLaunchKernel", "puuuuuuuppp", quick=True),
    "set_function_attribute": Call("cuFuncSetAttribute", None, "pii"),
    "retain_context": Call("cuDevicePrimaryCtxRetain", None, "pi"),
    "push_context": Call("cuCtxPushCurrent_v2", None, "p", quick=True),
    "pop_context": Call("cuCtxPopCurrent_v2", None, "p", quick=True),
    "set_context": Call("cuCtxSetCurrent", None, "p", quick=True),
    "pointer_attribute": Call("cuPointerGetAttribute", None, "pip", quick=True),
    "get_device": Call(None, "hipGetDevice", "p", quick=True),
    "set_device": Call(None, "hipSetDevice", "i", quick=True),
    "properties": Call(None, "hipGetDeviceProperties", "pi"),
}


class DriverError(UngrainError):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.is_busy = code in (OUT_OF_MEMORY, _IN_USE)


def load_first(names: Iterable[str]) -> ctypes.CDLL | None:
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


class Driver(ABC):
    """A loaded and initialised library. Each key of `CALLS` is a method that raises `UngrainError`."""

    accelerator: ClassVar[Accelerator]
    attributes: ClassVar[Mapping[str, int]]  # the library's numbers for what `ask` takes
    no_device: ClassVar[str]
    cure: ClassVar[str]  # for a library that fails to start

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        with_gil = ctypes.PyDLL(library._name, handle=library._handle)
        for name, call in CALLS.items():
            if symbol := call.cuda if self.accelerator is Accelerator.CUDA else call.hip:
                try:
                    function: Any = (with_gil if call.quick else library)[symbol]
                except AttributeError:
                    raise Unavailable(f"{library._name} lacks {symbol}; update the driver") from None
                function.argtypes = [_TYPES[letter] for letter in call.arguments]
                function.errcheck = self._check
                setattr(self, name, function)
        try:
            self.init(0)
        except DriverError as error:
            if error.code == NO_DEVICE:
                raise Unavailable(self.no_device) from None
            raise DriverError(f"{error}; {self.cure}", error.code) from None

    def __getattr__(self, name: str) -> Callable[..., int]:  # types the methods that __init__ sets
        raise AttributeError(name)

    def _check(self, code: int, function: Any, arguments: object) -> int:
        if code:
            message = f"{function.__name__} failed: {self.explain(code)} (error {code})"
            if code in _FATAL and function is not self.init:
                raise DeviceLostError.of(f"the GPU ({self.accelerator})", message)
            raise DriverError(message, code)
        return code

    def get(self, call: Callable[..., int], *arguments: object, kind: Any = c_void_p) -> int:
        """Make a call that leaves its result in its first argument."""
        result = kind()
        call(ctypes.byref(result), *arguments)
        return int(result.value or 0)

    def ask(self, attribute: str, ordinal: int) -> int:
        return self.get(self.attribute, self.attributes[attribute], self.handle(ordinal), kind=c_int)

    def handle(self, ordinal: int) -> int:
        return self.get(self.device, ordinal, kind=c_int)

    def _text(self, call: Callable[..., int], ordinal: int) -> str:
        text = ctypes.create_string_buffer(256)
        call(text, len(text), self.handle(ordinal))
        return text.value.decode(errors="replace")

    def selectors(self) -> list[Device]:
        ordinals = range(self.get(self.device_count, kind=c_int))
        return numbered("integrated" if self.ask("integrated", each) else "discrete" for each in ordinals)

    def devices(self) -> list[DeviceInfo]:
        selectors = self.selectors()
        ordinals = range(len(selectors))
        return [
            DeviceInfo(
                self.accelerator,
                selectors[each],
                self._text(self.device_name, each),
                self.capabilities(each, [peer for peer in ordinals if peer != each]),
                self._text(self.pci_address, each).lower() or None,
                each,
            )
            for each in ordinals
        ]

    def capabilities(self, ordinal: int, peers: list[int]) -> Capabilities:
        handle = self.handle(ordinal)
        return Capabilities(
            async_compute=bool(self.ask("concurrent_kernels", ordinal)),
            async_transfer=True,
            peer_to_peer=any(self.get(self.can_access_peer, handle, self.handle(each), kind=c_int) for each in peers),
            max_workgroup_size=tuple(self.ask(f"block_{axis}", ordinal) for axis in "xyz"),
            max_workgroup_invocations=self.ask("block_threads", ordinal),
            subgroup_size=self.ask("warp", ordinal),
            subgroup_shuffles=True,
            shared_memory=self.ask("shared_memory", ordinal),
            total_memory=self.get(self.total_memory, handle, kind=c_size_t),
            driver_version=self.describe_version(),
        )

    @abstractmethod
    def explain(self, code: int) -> str: ...

    @abstractmethod
    def describe_version(self) -> str: ...
