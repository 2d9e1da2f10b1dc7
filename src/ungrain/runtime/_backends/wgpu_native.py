"""A thin layer over wgpu-native, the C library inside the `wgpu` package.

The package's Python classes cost too much a call, cannot wait for one submission alone, and cannot turn off the bounds
checks in shaders. The C interface changes between releases, which is why pyproject.toml names one.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from types import TracebackType
from typing import Any, NamedTuple, TypeAlias

from wgpu.backends.wgpu_native import ffi, lib, lib_path, lib_version_info

from ungrain._errors import UngrainError
from ungrain.runtime._backend import DeviceLostError, DeviceMemoryError
from ungrain.runtime._selectors import Accelerator

__all__ = [
    "LIBRARY",
    "VERSION",
    "Adapter",
    "Gpu",
    "Handle",
    "adapters",
    "address_of",
    "callback",
    "checked",
    "ffi",
    "lib",
]

Handle: TypeAlias = Any

LIBRARY: str = lib_path
VERSION = "wgpu " + ".".join(map(str, lib_version_info))

_BACKENDS = {Accelerator.VULKAN: 1 << 0, Accelerator.METAL: 1 << 2, Accelerator.DX12: 1 << 3}
_KINDS = {
    lib.WGPUAdapterType_DiscreteGPU: "discrete",
    lib.WGPUAdapterType_IntegratedGPU: "integrated",
    lib.WGPUAdapterType_CPU: "cpu",
}
_WHOLE_TEXT = 2 ** (8 * ffi.sizeof("size_t")) - 1


class _Errors(threading.local):
    """wgpu reports an error by a callback, on the thread whose call failed."""

    first: BaseException | None = None


_errors = _Errors()


def _text(view: Any) -> str:
    if not view.data:
        return ""
    raw: bytes = ffi.string(view.data) if view.length == _WHOLE_TEXT else ffi.unpack(view.data, view.length)
    return " ".join(raw.decode(errors="replace").split())


def address_of(pointer: Handle) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def callback(signature: str, function: Callable[..., object]) -> Handle:
    """Ctrl-C during a call is raised in the first callback after it. That is then run again, and `checked` raises."""

    def entry(*arguments: object) -> object:
        return function(*arguments)

    def recover(kind: type, error: BaseException, traceback: TracebackType) -> object:
        result = function(*traceback.tb_frame.f_locals["arguments"])
        _errors.first = error
        return result

    return ffi.callback(signature, entry, onerror=recover)


def checked(handle: Handle = None) -> Handle:
    """Raise what went wrong in this thread's calls since it last asked, or else return the argument."""
    error, _errors.first = _errors.first, None
    if error:
        raise error
    return handle


@contextlib.contextmanager
def _silence_stderr() -> Iterator[None]:
    """Mesa's drivers and layers print notes that mean nothing to our users."""
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
            saved = os.dup(2)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, 2)
            os.dup2(nowhere.fileno(), 2)
        yield


class Adapter(NamedTuple):
    instance: Handle
    handle: Handle
    name: str
    kind: str
    driver: str
    model: tuple[int, int]  # vendor and device
    limits: Any

    def has(self, feature: int) -> bool:
        return bool(lib.wgpuAdapterHasFeature(self.handle, feature))


@cache
def adapters(accelerator: Accelerator) -> list[Adapter]:
    extras = ffi.new("WGPUInstanceExtras *", {"chain": {"sType": lib.WGPUSType_InstanceExtras}})
    extras.backends = _BACKENDS[accelerator]
    with _silence_stderr():
        instance = lib.wgpuCreateInstance(ffi.new("WGPUInstanceDescriptor *", [ffi.addressof(extras.chain)]))
        handles = ffi.new("WGPUAdapter[]", lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, ffi.NULL))
        lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, handles)
    found = []
    for handle in handles:
        info, limits = ffi.new("WGPUAdapterInfo *"), ffi.new("WGPULimits *")
        lib.wgpuAdapterGetInfo(handle, info)
        lib.wgpuAdapterGetLimits(handle, limits)
        name, kind = _text(info.device), _KINDS.get(info.adapterType, "virtual")
        driver = f"{_text(info.vendor)} {_text(info.description)}".strip()
        found.append(Adapter(instance, handle, name, kind, driver, (info.vendorID, info.deviceID), limits))
        lib.wgpuAdapterInfoFreeMembers(info[0])
    return found


class Gpu:
    """An open device, with the adapter's own limits but for those in `lowered`. It is never closed."""

    def __init__(self, adapter: Adapter, features: Sequence[int], lowered: Mapping[str, int]) -> None:
        self.name, self.is_software = f"the GPU ({adapter.name})", adapter.kind == "cpu"
        self.failure: DeviceLostError | None = None  # once set, the device is of no more use
        self.limits = ffi.new("WGPULimits *", adapter.limits[0])
        self.limits.maxImmediateSize = 0
        for name, value in lowered.items():
            setattr(self.limits, name, value)
        wanted = ffi.new("WGPUFeatureName[]", list(features))
        descriptor = ffi.new("WGPUDeviceDescriptor *")
        descriptor.requiredFeatureCount, descriptor.requiredFeatures = len(features), wanted
        descriptor.requiredLimits = self.limits
        self._on_error = callback("WGPUUncapturedErrorCallback", self._note_error)
        descriptor.uncapturedErrorCallbackInfo.callback = self._on_error
        descriptor.deviceLostCallbackInfo.mode = lib.WGPUCallbackMode_AllowSpontaneous
        descriptor.deviceLostCallbackInfo.callback = self._on_loss = callback("WGPUDeviceLostCallback", self._note_loss)
        answers = []

        def answer(status: int, device: Handle, message: Any, *unused: object) -> None:
            answers.append((device, _text(message)))

        on_answer = callback("WGPURequestDeviceCallback", answer)
        info = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": on_answer}
        with _silence_stderr():
            lib.wgpuAdapterRequestDevice(
                adapter.handle, descriptor, ffi.new("WGPURequestDeviceCallbackInfo *", info)[0]
            )
            lib.wgpuInstanceProcessEvents(adapter.instance)
        self.device, message = checked(answers[0])
        if not self.device:
            raise UngrainError(f"{adapter.name} cannot be opened: {message}")
        self.queue = lib.wgpuDeviceGetQueue(self.device)

    def _note_error(self, device: Handle, kind: int, message: Any, *unused: object) -> None:
        if self.failure or "device is lost" in _text(message):  # most calls report that as a validation error
            self._note_loss()
        failure = DeviceMemoryError if kind == lib.WGPUErrorType_OutOfMemory else UngrainError
        _errors.first = _errors.first or failure(f"wgpu failed: {_text(message)[:600]}")

    def _note_loss(self, *unused: object) -> None:
        self.failure = self.failure or DeviceLostError.of(self.name, "its driver was reset, or failed")
        _errors.first = DeviceLostError(str(self.failure))

    def buffer(self, size: int, usage: int, *, mapped: bool = False) -> Handle:
        descriptor = ffi.new("WGPUBufferDescriptor *", {"size": size, "usage": usage, "mappedAtCreation": mapped})
        return checked(lib.wgpuDeviceCreateBuffer(self.device, descriptor))

    def layout(self, written: Sequence[bool]) -> Handle:
        """A uniform at a dynamic offset, then a storage buffer for each flag."""
        types = [lib.WGPUBufferBindingType_ReadOnlyStorage, lib.WGPUBufferBindingType_Storage]
        buffers = [{"type": lib.WGPUBufferBindingType_Uniform, "hasDynamicOffset": True}]
        buffers += [{"type": types[each]} for each in written]
        entries = ffi.new(
            "WGPUBindGroupLayoutEntry[]",
            [
                {"binding": at, "visibility": lib.WGPUShaderStage_Compute, "buffer": each}
                for at, each in enumerate(buffers)
            ],
        )
        descriptor = ffi.new("WGPUBindGroupLayoutDescriptor *", {"entryCount": len(entries), "entries": entries})
        return checked(lib.wgpuDeviceCreateBindGroupLayout(self.device, descriptor))

    def module(self, source: str) -> Handle:
        """WGSL that is parsed and validated. The system's compiler sees it only in a pipeline."""
        code = ffi.new("char[]", source.encode())
        wgsl = ffi.new("WGPUShaderSourceWGSL *", [{"sType": lib.WGPUSType_ShaderSourceWGSL}, [code, len(code) - 1]])
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", [ffi.addressof(wgsl.chain)])
        return checked(
            lib.wgpuDeviceCreateShaderModuleTrusted(self.device, descriptor, lib.WGPUShaderRuntimeChecks_None)
        )

    def pipeline(self, source: str, layout: Handle) -> Handle:
        entry, layouts = ffi.new("char[]", b"main"), ffi.new("WGPUBindGroupLayout[]", [layout])
        with contextlib.ExitStack() as parts:
            parts.callback(lib.wgpuShaderModuleRelease, module := self.module(source))
            descriptor = ffi.new(
                "WGPUPipelineLayoutDescriptor *", {"bindGroupLayoutCount": 1, "bindGroupLayouts": layouts}
            )
            whole = lib.wgpuDeviceCreatePipelineLayout(self.device, descriptor)
            parts.callback(lib.wgpuPipelineLayoutRelease, checked(whole))
            stage = {"module": module, "entryPoint": [entry, len(entry) - 1]}
            descriptor = ffi.new("WGPUComputePipelineDescriptor *", {"layout": whole, "compute": stage})
            return checked(lib.wgpuDeviceCreateComputePipeline(self.device, descriptor))

    def bind_group(self, layout: Handle, ranges: Sequence[tuple[Handle, int, int]]) -> Handle:
        entries = ffi.new("WGPUBindGroupEntry[]", [(ffi.NULL, at, *each) for at, each in enumerate(ranges)])
        descriptor = ffi.new(
            "WGPUBindGroupDescriptor *", {"layout": layout, "entryCount": len(ranges), "entries": entries}
        )
        return checked(lib.wgpuDeviceCreateBindGroup(self.device, descriptor))

    def timestamps(self, count: int) -> Handle:
        descriptor = ffi.new("WGPUQuerySetDescriptor *", {"type": lib.WGPUQueryType_Timestamp, "count": count})
        return checked(lib.wgpuDeviceCreateQuerySet(self.device, descriptor))

    def submit(self, encoder: Handle) -> int:
        """Finish and release the encoder. Returns the submission's number. Only for a `DeviceThread`."""
        commands = lib.wgpuCommandEncoderFinish(encoder, ffi.NULL)
        try:  # submitting invalid commands would abort the process
            return int(lib.wgpuQueueSubmitForIndex(self.queue, 1, [checked(commands)]))
        finally:
            lib.wgpuCommandBufferRelease(commands)
            lib.wgpuCommandEncoderRelease(encoder)

    def poll(self, submission: int | None = None) -> None:
        """Deliver the mappings that are ready, after waiting for a submission if one is given. As `submit`."""
        index = ffi.NULL if submission is None else ffi.new("WGPUSubmissionIndex *", submission)
        checked(lib.wgpuDevicePoll(self.device, submission is not None, index))
