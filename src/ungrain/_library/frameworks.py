"""Arrays of NumPy, PyTorch and CuPy alike. Neither framework is imported here."""

from __future__ import annotations

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError


class OnCuda(ABC):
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


class _Torch(OnCuda):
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


class _CuPy(OnCuda):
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


def is_a(array: Any, module: str, name: str) -> bool:
    """A framework that has not been imported cannot have made the array."""
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def cuda_framework(array: Any) -> OnCuda | None:
    """Builds for ROCm say "cuda" too."""
    if is_a(array, "torch", "Tensor"):
        return _Torch() if array.is_cuda and not sys.modules["torch"].version.hip else None
    if is_a(array, "cupy", "ndarray"):
        return None if sys.modules["cupy"].cuda.runtime.is_hip else _CuPy()
    return None


def dtype_of(array: Any) -> str:
    return str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")


def as_array(array: Any) -> Any:
    if is_a(array, "torch", "Tensor") or is_a(array, "cupy", "ndarray"):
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


def to_numpy(array: Any) -> NDArray[Any]:
    if is_a(array, "torch", "Tensor"):
        array = (array.float() if dtype_of(array) == "bfloat16" else array).numpy(force=True)
    return np.asarray(array.get() if is_a(array, "cupy", "ndarray") else array)


def from_numpy(result: NDArray[Any], like: Any) -> Any:
    if is_a(like, "torch", "Tensor"):
        tensor = sys.modules["torch"].from_numpy(result)
        return tensor.to(like.device, like.dtype if result.dtype.kind == "f" else tensor.dtype)
    if is_a(like, "cupy", "ndarray"):
        with like.device:
            return sys.modules["cupy"].asarray(result)
    return result
