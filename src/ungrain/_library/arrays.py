"""Whole clips held in one array of NumPy, PyTorch or CuPy."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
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
from ungrain._library.frameworks import OnCuda, as_array, cuda_framework, dtype_of, from_numpy, is_a, to_numpy
from ungrain._library.keywords import Keywords, backend_from
from ungrain._library.masks import mask_from
from ungrain.filters.engine import Engine, Frame, Request, StableFrames
from ungrain.filters.engine_cache import EngineCache
from ungrain.filters.fallback import lent_by_first_that_compiles
from ungrain.filters.graph import changes_picture
from ungrain.filters.options import Options
from ungrain.runtime import Accelerator, Backend, Buffer, NoDeviceError, open_backend
from ungrain.runtime.internal import named_accelerators

_NAMES = ("the array", "the reference")


class ArrayCall:
    """One call of `denoise`. Everything that can be checked without a device is checked on creation."""

    def __init__(
        self, array: Any, reference: Any, mask: Any, axes: str | None, hints: FormatHints, options: Options
    ) -> None:
        array = as_array(array)
        self._inputs = [array] if reference is None else [array, as_array(reference)]
        self._options = options
        shape, dtype = tuple(array.shape), dtype_of(array)
        for other in self._inputs[1:]:
            options.check_reference()
            if (found := (tuple(other.shape), dtype_of(other))) != (shape, dtype):
                raise OptionError(f"the reference is {found[1]} {found[0]}, but the array is {dtype} {shape}")
        axes = axes_of(shape, axes)
        self._order = [axes.index(letter) for letter in AXES if letter in axes]
        self._shape = tuple(shape[axes.index(letter)] if letter in axes else 1 for letter in AXES)
        self._clips, self._length, channels, height, width = self._shape
        self._layout = hints.layout([(height, width)] * channels, dtype, "rgb")
        self._output = output_layout(self._layout, options.depth)
        self._dtype = dtype if self._output.bits == FLOAT_BITS else self._output.dtype.name
        self._mask = mask_from(mask, options)
        if self._mask:
            self._mask.check(self._layout, self._length)

    def run(self, engines: EngineCache, keywords: Keywords) -> Any:
        array = self._inputs[0]
        if self._dtype == "float64" and not changes_picture(self._layout, self._options):
            # A copy, since the engine would round it to float32.
            return array.detach().clone() if is_a(array, "torch", "Tensor") else array.copy()
        if framework := cuda_framework(array):
            if any(cuda_framework(each) is None or each.device != array.device for each in self._inputs):
                raise OptionError("the reference must be of the same kind as the array, and on the same device")
            with framework.stream(array) as stream:
                return self._on_cuda(framework, stream, engines, keywords)
        return from_numpy(self._on_host(engines, keywords), array)

    def _engine(self, engines: EngineCache, backend: Backend) -> contextlib.AbstractContextManager[Engine]:
        frames = self._clips * self._length
        mask = self._mask.layout if self._mask else None
        return engines.lend(backend, self._layout, self._options, frames, reference=len(self._inputs) > 1, mask=mask)

    def _request(self, references: Sequence[Iterable[Frame]]) -> Request:
        return Request(references=references[0] if references else None, mask=self._mask)

    def _on_host(self, engines: EngineCache, keywords: Keywords) -> NDArray[Any]:
        arrays = [to_numpy(each) for each in self._inputs]
        result = np.empty(arrays[0].shape, "float32" if self._dtype == "bfloat16" else self._dtype)
        if not result.size:
            return result
        # Only axes of length 1 are added, so these are views.
        target, *sources = (each.transpose(self._order).reshape(self._shape) for each in (result, *arrays))
        check_float_scale(sources[0][0, 0, 0], self._layout)
        for source, whose in zip(sources, _NAMES, strict=False):
            for clip, number in np.ndindex(self._clips, self._length) if has_spare_bits(self._layout) else ():
                check_bits(tuple(source[clip, number]), self._layout, f"frame {number} of {whose}")
        with lent_by_first_that_compiles(partial(backend_from, keywords), partial(self._engine, engines)) as engine:
            for clip in range(self._clips):
                frames, *references = (_planes(each[clip], self._layout) for each in sources)
                run = engine.run(StableFrames(frames), self._request(references))
                for number, planes in enumerate(run):
                    for channel, plane in enumerate(planes):
                        target[clip, number, channel] = plane
        return result

    def _on_cuda(self, framework: OnCuda, stream: int, engines: EngineCache, keywords: Keywords) -> Any:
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
                    finished = engine.run_on_device(frames, self._request(references))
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
