"""Whole clips held in one array of NumPy, PyTorch or CuPy. Neither framework is imported here."""

from __future__ import annotations

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError
from ungrain._format import FLOAT_BITS, Layout, Planes, output_layout
from ungrain._library.array_formats import (
    AXES,
    FormatHints,
    axes_of,
    check_bits,
    check_float_scale,
    check_largest,
    has_spare_bits,
)
from ungrain._library.keywords import Keywords, backend_from
from ungrain.filters.engine import Engine, Request, StableFrames
from ungrain.filters.engine_cache import EngineCache
from ungrain.filters.graph import changes_picture
from ungrain.filters.options import Options
from ungrain.runtime import Accelerator, Backend, Buffer, NoDeviceError, open_backend
from ungrain.runtime.internal import named_accelerators

_NAMES = ("the array", "the reference")


class _OnCuda(ABC):
    """The few operations that we need of a framework, all queued on its current stream."""

    @abstractmethod
    def stream(self, array: Any) -> contextlib.AbstractContextManager[int]:
        """Make the array's device current, and give the handle of the caller's stream on it."""

    @abstractmethod
    def arranged(self, array: Any, order: Sequence[int], dtype: str) -> Any:
        """Contiguous, with its axes in this order. No copy is made if it is so already."""

    @abstractmethod
    def empty(self, like: Any, dtype: str) -> Any: ...

    @abstractmethod
    def as_bytes(self, array: Any) -> Any: ...

    @abstractmethod
    def largest(self, array: Any) -> int:
        """Of contiguous uint16 samples. This waits for the stream."""


class _Torch(_OnCuda):
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    @contextlib.contextmanager
    def stream(self, array: Any) -> Iterator[int]:
        with self._torch.cuda.device(array.device):
            yield self._torch.cuda.current_stream().cuda_stream

    def arranged(self, array: Any, order: Sequence[int], dtype: str) -> Any:
        permuted = array.detach().permute(*order)
        return permuted.to(getattr(self._torch, dtype), memory_format=self._torch.contiguous_format).contiguous()

    def empty(self, like: Any, dtype: str) -> Any:
        return like.new_empty(like.shape, dtype=getattr(self._torch, dtype))

    def as_bytes(self, array: Any) -> Any:
        # Flat with a stride of 1 even for one element, and a type that every version exports.
        return array.as_strided((array.numel(),), (1,)).view(self._torch.uint8)

    def largest(self, array: Any) -> int:
        # PyTorch has no maximum of uint16. As int16, samples from 32768 on are negative, in the same order.
        signed = array.view(self._torch.int16)
        lowest, highest = (int(each) for each in signed.aminmax())
        return highest if lowest >= 0 else int(signed[signed < 0].max()) + (1 << 16)


class _CuPy(_OnCuda):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    @contextlib.contextmanager
    def stream(self, array: Any) -> Iterator[int]:
        with array.device:
            yield self._cupy.cuda.get_current_stream().ptr

    def arranged(self, array: Any, order: Sequence[int], dtype: str) -> Any:
        return array.transpose(*order).astype(dtype, order="C", copy=False)

    def empty(self, like: Any, dtype: str) -> Any:
        return self._cupy.empty(like.shape, dtype)

    def as_bytes(self, array: Any) -> Any:
        return array

    def largest(self, array: Any) -> int:
        return int(array.max())


def _is_a(array: Any, module: str, name: str) -> bool:
    """A framework that has not been imported cannot have made the array."""
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def _cuda_framework(array: Any) -> _OnCuda | None:
    """Builds for ROCm say "cuda" too."""
    if _is_a(array, "torch", "Tensor"):
        return _Torch() if array.is_cuda and not sys.modules["torch"].version.hip else None
    if _is_a(array, "cupy", "ndarray"):
        return None if sys.modules["cupy"].cuda.runtime.is_hip else _CuPy()
    return None


def _dtype_of(array: Any) -> str:
    return str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")


def _as_array(array: Any) -> Any:
    if _is_a(array, "torch", "Tensor") or _is_a(array, "cupy", "ndarray"):
        return array
    if hasattr(array, "__cuda_array_interface__"):
        raise OptionError("an array on a GPU must be PyTorch's or CuPy's: torch.as_tensor or cupy.asarray wraps it")
    try:
        result = np.asarray(array)
    except (TypeError, ValueError) as error:
        raise OptionError(f"cannot make one array of this {type(array).__name__}: {error}") from None
    if not result.ndim:
        raise OptionError(f"expected an array, not a {type(array).__name__}; denoise_file takes the names of files")
    return result


def _to_numpy(array: Any) -> NDArray[Any]:
    if _is_a(array, "torch", "Tensor"):
        array = (array.float() if _dtype_of(array) == "bfloat16" else array).numpy(force=True)
    return np.asarray(array.get() if _is_a(array, "cupy", "ndarray") else array)


def _from_numpy(result: NDArray[Any], like: Any) -> Any:
    if _is_a(like, "torch", "Tensor"):
        tensor = sys.modules["torch"].from_numpy(result)
        return tensor.to(like.device, like.dtype if result.dtype.kind == "f" else tensor.dtype)
    if _is_a(like, "cupy", "ndarray"):
        with like.device:
            return sys.modules["cupy"].asarray(result)
    return result


class ArrayCall:
    """One call of `denoise`. Everything that can be checked without a device is checked on creation."""

    def __init__(self, array: Any, reference: Any, axes: str | None, hints: FormatHints, options: Options) -> None:
        array = _as_array(array)
        self._inputs = [array] if reference is None else [array, _as_array(reference)]
        self._options = options
        shape, dtype = tuple(array.shape), _dtype_of(array)
        for other in self._inputs[1:]:
            options.check_reference()
            if (found := (tuple(other.shape), _dtype_of(other))) != (shape, dtype):
                raise OptionError(f"the reference is {found[1]} {found[0]}, but the array is {dtype} {shape}")
        axes = axes_of(shape, axes)
        self._order = [axes.index(letter) for letter in AXES if letter in axes]
        self._shape = tuple(shape[axes.index(letter)] if letter in axes else 1 for letter in AXES)
        self._clips, self._length, channels, height, width = self._shape
        self._layout = hints.layout([(height, width)] * channels, dtype, "rgb")
        self._output = output_layout(self._layout, options.depth)
        self._dtype = dtype if self._output.bits == FLOAT_BITS else self._output.dtype.name

    def run(self, engines: EngineCache, keywords: Keywords) -> Any:
        array = self._inputs[0]
        if self._dtype == "float64" and not changes_picture(self._layout, self._options):
            # A copy, since the engine would round it to float32.
            return array.detach().clone() if _is_a(array, "torch", "Tensor") else array.copy()
        if framework := _cuda_framework(array):
            if any(_cuda_framework(each) is None or each.device != array.device for each in self._inputs):
                raise OptionError("the reference must be of the same kind as the array, and on the same device")
            with framework.stream(array) as stream:
                return self._on_cuda(framework, stream, engines, keywords)
        return _from_numpy(self._on_host(engines, keywords), array)

    def _engine(self, engines: EngineCache, backend: Backend) -> contextlib.AbstractContextManager[Engine]:
        frames = self._clips * self._length
        return engines.lend(backend, self._layout, self._options, frames, reference=len(self._inputs) > 1)

    def _on_host(self, engines: EngineCache, keywords: Keywords) -> NDArray[Any]:
        arrays = [_to_numpy(each) for each in self._inputs]
        result = np.empty(arrays[0].shape, "float32" if self._dtype == "bfloat16" else self._dtype)
        if not result.size:
            return result
        # Only axes of length 1 are added, so these are views.
        target, *sources = (each.transpose(self._order).reshape(self._shape) for each in (result, *arrays))
        check_float_scale(sources[0][0, 0, 0], self._layout)
        for source, whose in zip(sources, _NAMES, strict=False):
            for clip, number in np.ndindex(self._clips, self._length) if has_spare_bits(self._layout) else ():
                check_bits(tuple(source[clip, number]), self._layout, f"frame {number} of {whose}")
        with self._engine(engines, backend_from(keywords)) as engine:
            for clip in range(self._clips):
                frames, *references = (_planes(each[clip], self._layout) for each in sources)
                run = engine.run(StableFrames(frames), Request(references=references[0] if references else None))
                for number, planes in enumerate(run):
                    for channel, plane in enumerate(planes):
                        target[clip, number, channel] = plane
        return result

    def _on_cuda(self, framework: _OnCuda, stream: int, engines: EngineCache, keywords: Keywords) -> Any:
        sources = [framework.arranged(each, self._order, self._layout.dtype.name) for each in self._inputs]
        result = framework.empty(sources[0], self._output.dtype.name)
        if self._clips and self._length:
            for source, whose in zip(sources, _NAMES, strict=False) if has_spare_bits(self._layout) else ():
                check_largest(framework.largest(source), self._layout, whose)
            arrays = [framework.as_bytes(each) for each in (result, *sources)]
            backend = _backend_holding(arrays[0], keywords)
            # The caller's stream then waits for ours, so its allocator may reuse the temporaries at once.
            with self._engine(engines, backend) as engine, backend.ordered_on(stream):
                target, *buffers = (backend.wrap(each) for each in arrays)
                for clip in range(self._clips):
                    frames, *references = (self._slices(each, clip, self._layout) for each in buffers)
                    finished = engine.run_on_device(frames, Request(references=references[0] if references else None))
                    for frame, place in zip(finished, self._slices(target, clip, self._output), strict=True):
                        backend.copy(place, frame)
        return framework.arranged(result, np.argsort(self._order).tolist(), self._dtype)

    def _slices(self, buffer: Buffer, clip: int, layout: Layout) -> Iterator[Buffer]:
        for number in range(clip * self._length, (clip + 1) * self._length):
            yield buffer.slice(number * layout.nbytes, layout.nbytes)


def _planes(clip: NDArray[Any], layout: Layout) -> Iterator[Planes]:
    for frame in clip:
        yield tuple(frame.astype(layout.dtype, copy=False))


def _backend_holding(array: Any, keywords: Keywords) -> Any:
    from ungrain.runtime.internal import cuda_backend_of  # CUDA is optional

    backend = cuda_backend_of(array)
    accelerators, device = keywords.get("accelerators"), keywords.get("device")
    try:
        allowed = not accelerators or Accelerator.CUDA in (named_accelerators(accelerators) or [])
        allowed = allowed and (not device or open_backend(Accelerator.CUDA, device) is backend)
    except NoDeviceError:
        allowed = False
    if not allowed:
        raise OptionError(
            f"the array is on {backend.name} and is filtered there: leave out accelerators and device, or move it"
        )
    return backend
