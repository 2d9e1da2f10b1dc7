import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ungrain
from tests.library.clips import QUICK, clean, noisy, noisy_rgb
from ungrain import OptionError, UngrainWarning
from ungrain._library.array_formats import axes_of
from ungrain._library.frameworks import _Torch

denoise = partial(ungrain.denoise, **QUICK)


@pytest.fixture(scope="module")
def rgb():
    return noisy_rgb(6)


@pytest.fixture(scope="module")
def expected(rgb):
    return denoise(rgb)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 3), "HW"),
        ((1, 20, 30), "THW"),
        ((2, 20, 30), "THW"),
        ((4, 20, 30), "THW"),
        ((20, 30, 1), "HWC"),
        ((20, 30, 3), "HWC"),
        ((20, 30, 4), "HWC"),
        ((3, 20, 30, 3), "THWC"),
        ((3, 3, 20, 30), "TCHW"),
        ((9, 1, 20, 30), "TCHW"),
    ],
)
def test_the_usual_shapes_are_recognised(shape, axes):
    assert axes_of(shape, None) == axes


@pytest.mark.parametrize("shape", [(3, 20, 30), (3, 20, 3), (9, 3, 20, 3), (3, 9, 20, 30), (2, 9, 3, 20, 30), (9,)])
def test_any_other_shape_is_an_error_that_names_the_keyword(shape):
    with pytest.raises(OptionError, match='axes="'):
        denoise(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("axes", ["HW", "THWC", "HHW", "TCW", "XHW", 0])
def test_axes_must_fit_the_array(axes):
    with pytest.raises(OptionError, match="axes must give each axis"):
        denoise(noisy(3), axes=axes)


def test_clips_and_stills_are_denoised(rgb, expected):
    truth = clean(6)[..., None]
    assert (expected.shape, expected.dtype) == (rgb.shape, rgb.dtype)
    assert np.std(expected - truth) < 4
    assert np.std(denoise(rgb[0], sigma=8) - truth[0]) < 6
    assert np.std(denoise(rgb[0, ..., 0], sigma=8) - truth[0, ..., 0]) < 6


@pytest.mark.parametrize("axes", ["TCHW", "CTHW", "WHCT"])
def test_the_order_of_the_axes_does_not_change_the_pixels(rgb, expected, axes):
    order = ["THWC".index(letter) for letter in axes]
    assert_array_equal(denoise(rgb.transpose(order).copy(), axes=axes), expected.transpose(order))


def test_separate_clips_and_stills_do_not_affect_each_other(rgb, expected):
    assert_array_equal(denoise(np.stack([255 - rgb, rgb], 1), axes="TNHWC")[:, 1], expected)
    assert_array_equal(denoise(rgb, axes="NHWC")[2], denoise(rgb[2]))


def test_alpha_is_passed_through(rgb, expected):
    alpha = noisy(6, seed=9)[..., None]
    assert_array_equal(denoise(np.concatenate([rgb, alpha], -1)), np.concatenate([expected, alpha], -1))


@pytest.mark.parametrize(("dtype", "peak"), [("u2", 65280), (">u2", 65280), ("f2", 1), ("f4", 1), ("f8", 1)])
def test_each_type_comes_back_as_it_went_in(dtype, peak):
    clip = noisy(8)
    result = denoise((clip / 255 * peak).astype(dtype))
    assert result.dtype.name == np.dtype(dtype).name
    assert np.abs(result / peak * 255 - denoise(clip)).mean() < 0.5


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_strength_zero_returns_floats_exactly(dtype):
    clip = (noisy(2) / 255).astype(dtype)
    assert_array_equal(denoise(clip, strength=0), clip, strict=True)


def test_depth_gives_integers_of_that_many_bits(rgb):
    assert_array_equal(denoise(rgb, strength=0, depth=16), rgb * np.uint16(257), strict=True)
    assert_array_equal(denoise(rgb / 255, strength=0, depth=8), rgb, strict=True)


def test_the_input_is_left_alone_and_may_have_any_strides(rgb, expected):
    spaced = np.repeat(rgb[::-1], 2, axis=2)[::-1, :, ::2]
    spaced.flags.writeable = False
    assert_array_equal(denoise(spaced), expected)
    untouched = denoise(spaced, strength=0)
    assert_array_equal(untouched, rgb)
    assert not np.shares_memory(untouched, spaced)


@pytest.mark.parametrize("shape", [(0, 24, 32), (1, 1), (1, 1, 1), (2, 1, 5)])
def test_the_smallest_arrays_work(shape):
    assert_array_equal(denoise(np.full(shape, 77, np.uint8)), np.full(shape, 77, np.uint8), strict=True)


def test_floats_on_the_wrong_scale_get_a_warning_at_the_callers_line():
    with pytest.warns(UngrainWarning, match="from 0 to 1") as caught:
        ungrain.denoise(noisy(2).astype(np.float32), **QUICK)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("array", "keywords", "message"),
    [
        ("noisy.mkv", {}, "denoise_file"),
        ([np.zeros((8, 8)), np.zeros((4, 4))], {}, "cannot make one array"),
        (np.zeros((8, 8), bool), {}, "not bool"),
        (np.zeros((8, 8), complex), {}, "not complex128"),
        (np.zeros((8, 8)), {"bits": 10}, "does not fit float64"),
        (np.zeros((8, 8), np.uint16), {"depth": 10}, "would lose"),
        (np.zeros((7, 8, 8)), {"axes": "CHW"}, "1 to 4 planes or channels"),
        (np.zeros((8, 8)), {"reference": np.zeros((8, 9)), "algorithm": "nlmeans"}, "the reference is"),
        (np.zeros((8, 8)), {"crf": 20}, "no option named 'crf'"),
    ],
)
def test_bad_arrays_get_one_clear_line(array, keywords, message):
    with pytest.raises(OptionError, match=message):
        ungrain.denoise(array, **keywords)


def test_repeated_calls_share_an_engine_and_only_two_are_kept(engines_made):
    for width in (41, 42, 41, 42, 43, 41):
        denoise(noisy(2, 8, width))
    assert [layout.width for layout in engines_made] == [41, 42, 43, 41]


def test_threads_may_call_at_once():
    clips = [noisy(9, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(denoise, clips)), [denoise(clip) for clip in clips])


def test_no_framework_is_imported():
    script = (
        f"import sys, numpy, ungrain; ungrain.denoise(numpy.zeros((8, 8), 'u1'), strength=0, **{QUICK}); "
        "assert not {'torch', 'cupy', 'vapoursynth', 'av'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_tensor_comes_back_as_a_tensor(rgb, expected):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(rgb).permute(0, 3, 1, 2)
    assert torch.equal(denoise(tensor), torch.from_numpy(expected).permute(0, 3, 1, 2))
    assert denoise(tensor, strength=0, depth=10).dtype == torch.uint16
    gray = noisy(8) / 255
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        given = torch.tensor(gray, dtype=dtype, requires_grad=True)
        result = denoise(given)
        assert (result.dtype, result.requires_grad) == (dtype, False)
        assert_allclose(result.float(), denoise(given.detach().float().numpy()), atol=torch.finfo(dtype).eps)


@pytest.mark.parametrize("place", [(0, 0, 0, 0), (5, 2, 7, 9)])
def test_a_sample_beyond_the_bits_is_refused_wherever_it_lies(place):
    clean = np.full((6, 3, 8, 10), 1023, np.uint16)
    wrong = clean.copy()
    wrong[place] = 1024
    denoiser = ungrain.Denoiser(algorithm="nlmeans", strength=0, accelerators="cpu")
    calls = [
        lambda clip, **keywords: denoiser.denoise(clip, axes="TCHW", **keywords),
        lambda clip, **keywords: list(denoiser.stream(clip, **keywords)),
        lambda clip, **keywords: list(denoiser.open(clip, **keywords)),
    ]
    for call in calls:
        assert np.array_equal(call(clean, bits=10), clean)
        for clip, reference in ((wrong, None), (clean, wrong)):
            with pytest.raises(OptionError, match=f"a sample of 1024 in frame {place[0]}"):
                call(clip, bits=10, reference=reference)


@pytest.mark.parametrize("largest", [0, 1024, 32768, 65535])
def test_the_largest_sample_of_a_tensor_is_found_without_uint16_arithmetic(largest):
    torch = pytest.importorskip("torch")
    assert _Torch().largest(torch.from_numpy(np.array([0, largest, largest * 3 // 4], np.uint16))) == largest
