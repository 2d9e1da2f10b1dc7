"""The noise map, and noise that is not white, on generated clips."""

import numpy as np
import pytest

from tests.filters.clips import denoise, engine_for, noisy, pan, psnr, scenes, texture
from tests.filters.plain.shrink import local_sigma
from tests.filters.support import footage
from ungrain._format import Layout
from ungrain.filters.analysis.noise_kernels import REGION, REGION_FACTS, REGIONS
from ungrain.filters.analysis.noise_model import MAP, MAP_START, coarseness, overall_sigma, white
from ungrain.filters.analysis.regions import texture_slopes
from ungrain.filters.analysis.scene_stats import Scene

Y, X = np.mgrid[0:1:144j, 0:1:192j]
INSET = (X > 0.5) & (X < 0.92) & (Y > 0.08) & (Y < 0.58)
FAST = {"preset": "veryfast"}


def measured(clip, x, y):
    return local_sigma(scenes(clip, **FAST)[0].model[0], 120, x, y)


def test_shaded_corners_are_measured_and_cleaned_like_even_noise_of_their_size():
    clean, sigma = pan(12, 144, 192), 4 + 16 * ((X - 0.5) ** 2 + (Y - 0.5) ** 2)
    clip, corners = noisy(clean, sigma), sigma > 9
    assert measured(clip, [0.5, 0.08, 0.92], [0.5, 0.08, 0.92]) == pytest.approx([4, 9.6, 9.6], rel=0.25)
    control = denoise(noisy(clean, 10), **FAST)
    assert psnr(clean[:, corners], denoise(clip, **FAST)[:, corners]) > psnr(clean[:, corners], control[:, corners]) - 1


@pytest.mark.parametrize("where", [X > 0.5, INSET], ids=["split", "inset"])
@pytest.mark.parametrize(("inside", "outside"), [(12, 3), (3, 12), (10, 0), (0, 10)])
def test_each_part_of_a_split_screen_is_cleaned_by_what_it_holds(where, inside, outside):
    clean = pan(12, 144, 192)
    result = denoise(noisy(clean, np.where(where, inside, outside)), **FAST)
    for part, sigma in ((np.s_[:, 30:56, 120:156], inside), (np.s_[:, :, :60], outside)):
        alone = denoise(noisy(clean, sigma), **FAST)
        assert psnr(clean[part], result[part]) > min(psnr(clean[part], alone[part]) - 1, 45)


@pytest.mark.parametrize("frames", [1, 12])
@pytest.mark.parametrize("speed", [0, 1])
def test_a_textured_region_is_not_read_as_noisy(frames, speed):
    fine = texture(4 * 144, 4 * 204, 3)[::4, ::4] - 120 + 8 * np.random.default_rng(0).standard_normal((144, 204))
    fine = np.stack([fine[:, speed * frame :][:, :192] for frame in range(frames)])
    fine = (fine + np.roll(fine, 1, 1) + np.roll(fine, 1, 2)) / 3
    clip = noisy(pan(frames, 144, 192, speed=speed, contrast=15) + fine * INSET, 5)
    assert scenes(clip, **FAST)[0].model[0, MAP] == pytest.approx(1, abs=0.1)


def test_a_stills_coarse_noise_is_measured():
    grain = np.random.default_rng(0).standard_normal((1, 144, 192))
    for axis in (1, 2):
        grain = grain + 0.5 * (np.roll(grain, 1, axis) + np.roll(grain, -1, axis))
    (scene,) = scenes(noisy(pan(1, 144, 192, contrast=20) + 7 * grain / grain.std(), 0), **FAST)
    assert scene.sigma[0] == pytest.approx(7, rel=0.3)  # low, since the lowest bands could be texture
    assert coarseness(scene.model)[0] > 0.4
    assert coarseness(white([7]))[0] == pytest.approx(0, abs=1e-6)


def test_a_still_that_is_textured_all_over_does_not_pass_for_coarse_noise():
    (scene,) = scenes(noisy(footage(np.random.default_rng(0), 1, 192, 144, noise=0), 8), **FAST)
    assert scene.sigma[0] == pytest.approx(8, rel=0.25)


def test_wide_blotches_of_colour_are_measured_in_the_lowest_band():
    frequency = np.hypot(np.fft.fftfreq(144)[:, None], np.fft.rfftfreq(192))
    blotches = np.fft.irfft2(
        np.fft.rfft2(np.random.default_rng(0).standard_normal((12, 144, 192))) * (frequency < 0.05)
    )
    colour = noisy(128 + 4 * blotches / blotches.std(), 2)
    engine = engine_for(Layout(192, 144, "yuv"), **FAST)
    list(engine.run(zip(noisy(pan(12, 144, 192), 3), colour, colour, strict=True)))
    bands = engine.scenes[0].model[1]
    assert bands[0] > 1.8 * bands[1] > 4 * bands[4]


def test_columns_that_stay_put_behind_a_moving_picture_are_measured_in_their_bands():
    columns = 4 * np.random.default_rng(0).standard_normal(192)
    bands = scenes(noisy(pan(12, 144, 192, speed=3, contrast=50) + columns, 5), **FAST)[0].model[0, :64].reshape(8, 8)
    assert bands[1:, 0].mean() > 1.3 * bands[0, 1:].mean()


def test_a_model_that_was_stored_with_no_map_gets_a_flat_one():
    assert np.array_equal(Scene(0, 1, white([3, 2])[:, :MAP_START]).model, white([3, 2]))


@pytest.mark.parametrize("speed", [0, 1])
@pytest.mark.parametrize("sigma", [1.5, 3])
def test_faint_noise_is_read_in_full_over_strong_texture_that_the_tracks_follow(sigma, speed):
    clip = noisy(pan(12, seed=4, speed=speed, contrast=60), sigma)
    assert overall_sigma(scenes(clip, **FAST)[0].model)[0] == pytest.approx(sigma, rel=0.07)


def test_the_reading_rises_with_texture_only_where_detail_leaks_into_it():
    regions = np.zeros((1, 4, REGIONS**2, REGION), np.float32)
    texture = np.geomspace(10, 1000, REGIONS**2)
    regions[..., REGION_FACTS], regions[:, :3, :, REGION_FACTS + 1] = 63 * texture, 1
    regions[0, 0, :, :64], regions[0, 1:, :, :64] = 4, texture[:, None] / 3
    regions[0, 2, :, REGION_FACTS + 3] = 1  # read within a frame; the last plane has no tracks at all
    assert texture_slopes(regions)[0] == pytest.approx([0, 1, 0, 0], abs=0.01)
