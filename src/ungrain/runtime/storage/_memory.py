"""Whatever a caller gives as a buffer, as either a `Buffer` or flat bytes on the host."""

from __future__ import annotations

import operator
import sys
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from ungrain.runtime._backend import Backend, Buffer, Event
from ungrain.runtime._backends.cuda import CudaBackend
from ungrain.runtime._interop import cuda_backend_of
from ungrain.runtime._selectors import Accelerator
from ungrain.runtime.storage._status import CuFileError

Memory: TypeAlias = Buffer | NDArray[np.uint8]


def resolve(buffer: Any, *, writable: bool) -> Memory:
    """No copy is made of anything that is to be filled. Work that another library has queued on it comes first."""
    if isinstance(buffer, Buffer):
        return buffer
    if hasattr(buffer, "__cuda_array_interface__"):
        return _wrap(buffer, writable)
    if not isinstance(buffer, np.ndarray):
        try:
            buffer = np.from_dlpack(buffer) if hasattr(buffer, "__dlpack__") else np.asarray(memoryview(buffer))
        except TypeError:
            raise TypeError(f"a buffer must be a Buffer or an array, not {type(buffer).__name__}") from None
    if buffer.dtype.hasobject:
        raise TypeError("an array of Python objects has no bytes to transfer")
    if writable and not (buffer.flags.c_contiguous and buffer.flags.writeable):
        raise ValueError("can read only into a contiguous, writable array")
    return np.ascontiguousarray(buffer).reshape(-1).view(np.uint8)


def _wrap(array: Any, writable: bool) -> Buffer:
    interface = array.__cuda_array_interface__
    if writable and interface["data"][1]:
        raise ValueError("can read only into a contiguous, writable array")
    backend = cuda_backend_of(array)
    buffer = backend.wrap(array)
    if "stream" not in interface:  # PyTorch's says nothing of streams
        torch = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(array, torch.Tensor)
        stream = torch.cuda.current_stream(array.device).cuda_stream if torch and is_tensor else 0
        backend._put_after(backend.cuda_stream, stream)
    return buffer


def part_of(memory: Memory, start: int, nbytes: int) -> Memory:
    return memory.slice(start, nbytes) if isinstance(memory, Buffer) else memory[start : start + nbytes]


def on_host(memory: Memory) -> NDArray[np.uint8] | None:
    """The bytes themselves, if the host can reach them."""
    if not isinstance(memory, Buffer):
        return memory
    if memory.backend.accelerator is Accelerator.CPU:
        return cast("NDArray[np.uint8]", cast(Any, memory.backend)._bytes(memory))
    return None


def is_cuda(memory: Memory) -> bool:
    return isinstance(memory, Buffer) and memory.backend.accelerator is Accelerator.CUDA


def as_cuda(backend: Backend) -> CudaBackend:
    if backend.accelerator is not Accelerator.CUDA:
        raise CuFileError(f"cuFile works only with CUDA, not with {backend.accelerator}")
    return cast(CudaBackend, backend)


def last_use(buffer: Buffer) -> Event:
    """The point after which nothing queued so far touches a CUDA buffer."""
    backend = as_cuda(buffer.backend)
    event: Event = buffer._allocation.last_use or backend._record(backend.cuda_stream)
    return event


def stream_handle(stream: Any) -> int:
    """Of a stream from PyTorch, CuPy or cuda.core, or of a handle."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    try:
        return operator.index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    except TypeError:
        raise TypeError(f"a stream must be a CUDA stream or its handle, not {type(stream).__name__}") from None
