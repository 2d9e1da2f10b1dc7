"""Arrays on a GPU: with the real frameworks where there is one, and everywhere with stand-ins."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ungrain
from tests.library.clips import clean, noisy, noisy_rgb
from tests.runtime import stand_in
from ungrain import OptionError
from ungrain._library import arrays, frameworks
from ungrain.filters.engine import Engine

FAST = {"preset": "veryfast"}


def on_host(array, **keywords):
    return ungrain.denoise(array, accelerators="cuda", **keywords)


@contextlib.contextmanager
def without_host_frames():
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Engine, "run")
        patch.delattr(arrays, "to_numpy")
        yield


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or torch.version.hip:
        pytest.skip("needs an NVIDIA GPU")
    return torch


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return cupy


def samples():
    rgb, gray = noisy_rgb(20), noisy(20, 23, 31)
    return [rgb, rgb[0], gray, gray * np.uint16(257), *((rgb / 255).astype(each) for each in ("f2", "f4", "f8"))]


def test_a_cuda_tensor_stays_on_its_device(torch):
    for array in samples():
        expected, tensor = on_host(array, **FAST), torch.from_numpy(array).cuda()
        with without_host_frames():
            result = ungrain.denoise(tensor, **FAST)
        assert (result.device, result.is_contiguous()) == (tensor.device, True)
        assert_array_equal(result.cpu().numpy(), expected, strict=True)


def test_a_cuda_tensor_may_be_any_view(torch):
    array = noisy(21, 23, 31)
    tensor = torch.from_numpy(array).cuda()
    for view in (np.s_[1:], np.s_[:, ::2, 3:], np.s_[0, 1:2, 1:2], np.s_[:0]):
        assert_array_equal(ungrain.denoise(tensor[view], **FAST).cpu().numpy(), on_host(array[view], **FAST))
    assert ungrain.denoise((tensor / 255).bfloat16().requires_grad_(), **FAST).dtype == torch.bfloat16


def test_a_cuda_tensor_takes_a_reference_and_a_depth(torch):
    array, guide = noisy(12), clean(12).astype(np.uint8)
    keywords = {"algorithm": "nlmeans", "strength": 5, "depth": 10}
    result = ungrain.denoise(torch.from_numpy(array).cuda(), reference=torch.from_numpy(guide).cuda(), **keywords)
    assert_array_equal(result.cpu().numpy(), on_host(array, reference=guide, **keywords), strict=True)
    with pytest.raises(OptionError, match="on the same device"):
        ungrain.denoise(torch.from_numpy(array).cuda(), reference=guide, **keywords)
    with pytest.raises(OptionError, match="filtered there"):
        ungrain.denoise(torch.from_numpy(array).cuda(), accelerators="cpu")


@pytest.mark.parametrize("own_stream", [False, True])
def test_work_is_ordered_on_pytorchs_stream(torch, own_stream):
    array = noisy(40, 480, 640)
    expected, source = on_host(array, **FAST), torch.from_numpy(array).cuda()
    tensor = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        torch.cuda._sleep(300_000_000)
        tensor.copy_(source)
        result = ungrain.denoise(tensor, **FAST).clone()
        tensor.zero_()
        assert_array_equal(result.cpu().numpy(), expected)


def test_a_cupy_array_stays_on_its_device_and_its_stream(cupy):
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        for array in samples():
            expected = on_host(array, **FAST)
            with stream, without_host_frames():
                result = ungrain.denoise(cupy.asarray(array[::-1].copy())[::-1], **FAST)
                assert_array_equal(result.get(), expected, strict=True)


def test_tensors_are_arranged_as_packed_frames():
    torch = pytest.importorskip("torch")
    framework, array = frameworks._Torch(), noisy_rgb(3)
    for view in (np.s_[1:], np.s_[:1, :1, :1, 1:2]):
        for dtype in ("uint8", "uint16", "float32"):
            arranged = framework.arranged(torch.from_numpy(array)[view], [0, 3, 1, 2], dtype)
            expected = array[view].transpose(0, 3, 1, 2).astype(dtype)
            assert framework.as_bytes(arranged).numpy().tobytes() == expected.tobytes()
            assert framework.empty(arranged, "uint16").shape == expected.shape


@pytest.fixture
def fake_cupy(monkeypatch):
    """As much of CuPy as a contiguous clip needs, on a stream that runs nothing until it is waited for."""
    ours, theirs = stand_in.cuda(), stand_in.cuda()

    class Array:
        device = contextlib.nullcontext()

        def __init__(self, shape, dtype):
            self.shape, self.dtype = shape, np.dtype(dtype)
            self.buffer = theirs.buffer(int(np.prod(shape)) * self.dtype.itemsize)
            self.__cuda_array_interface__ = self.buffer.__cuda_array_interface__ | {"stream": None}

        def transpose(self, *order):
            assert list(order) == sorted(order)
            return self

        def astype(self, dtype, order, copy):
            assert self.dtype == dtype
            return self

    stream = SimpleNamespace(ptr=theirs.cuda_stream)
    cuda = SimpleNamespace(get_current_stream=lambda: stream, runtime=SimpleNamespace(is_hip=False))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, empty=Array, cuda=cuda, backend=theirs))
    monkeypatch.setattr("ungrain.runtime.internal.cuda_backend_of", lambda array: ours)
    return sys.modules["cupy"]


def test_work_is_ordered_on_the_stream_of_a_stand_in(fake_cupy):
    denoiser, clips = ungrain.Denoiser(strength=0, depth=10), noisy(22, 5, 7).reshape(2, 11, 5, 7)
    for values in (clips, 255 - clips):  # the second call finds the engine ready, and so waits for nothing
        array = fake_cupy.empty(clips.shape, "uint8")
        fake_cupy.backend.upload(array.buffer, values)
        with without_host_frames():
            result = denoiser.denoise(array, axes="NTHW")
        assert_array_equal(fake_cupy.backend.to_host(result.buffer, np.uint16), values.ravel() * np.uint16(4))


def test_single_frames_on_a_gpu_are_refused(fake_cupy):
    with pytest.raises(OptionError, match="give arrays on a GPU to denoise"):
        next(ungrain.Denoiser().stream([fake_cupy.empty((8, 8), "uint8")]))


def test_an_array_on_a_gpu_is_never_moved_to_suit_the_keywords(fake_cupy):
    array = fake_cupy.empty((11, 5, 7), "uint8")
    assert ungrain.Denoiser(strength=0, depth=10, accelerators="cpu,cuda").denoise(array).shape == array.shape
    for keywords in ({"accelerators": "cpu"}, {"device": "cpu"}):
        with pytest.raises(OptionError, match="filtered there"):
            ungrain.denoise(array, **keywords)
