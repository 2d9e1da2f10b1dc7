"""`fit`, on made-up sums."""

import numpy as np
import pytest

from ungrain.filters.analysis.noise_kernels import BRIGHTNESS_BINS, RESULT, SUMS
from ungrain.filters.analysis.noise_model import CURVE_START, RADII, SHARES_START, fit, overall_sigma

LEVELS = np.arange(BRIGHTNESS_BINS)


def sums(variance, texture=None, groups=100):
    """One estimator's result. The arguments broadcast to (brightness, band)."""
    counts = np.broadcast_to(groups, BRIGHTNESS_BINS)
    terms = [counts[:, None] * np.ones(64) * each for each in (1, variance, variance if texture is None else texture)]
    result = np.zeros(RESULT, np.float32)
    result[:SUMS], result[SUMS : SUMS + BRIGHTNESS_BINS] = np.stack(terms, 1).ravel(), counts
    return result


def fitted(temporal, spatial, slope=1.0):
    model = fit(np.array([[temporal, spatial]]), np.array([False]), np.array([slope]))
    return model[0, :CURVE_START], model[0, CURVE_START:SHARES_START], overall_sigma(model)[0]


def test_white_noise_comes_from_the_temporal_estimator_whatever_one_frame_shows():
    bands, curve, sigma = fitted(sums(25), sums(400))
    assert bands == pytest.approx(1, abs=0.01)
    assert curve == pytest.approx(5, abs=0.01)
    assert sigma == pytest.approx(5, abs=0.01)


def test_white_offsets_that_stay_put_are_read_as_noise():
    assert fitted(sums(25), sums(25 + 9))[2] == pytest.approx(34**0.5, rel=0.1)


@pytest.mark.parametrize(
    ("noise", "still"), [(25, 9 * (7 / (RADII + 0.5)) ** 3), (25, 40), (1, 0.4)], ids=["rising", "strong", "faint"]
)
def test_other_detail_that_stays_put_is_picture(noise, still):
    assert fitted(sums(noise), sums(noise + still))[2] == pytest.approx(noise**0.5, rel=0.01)


def test_the_spectrum_and_the_curve_are_told_apart():
    spectrum, sigmas = np.linspace(1.5, 0.5, 64), 4 + LEVELS / 2
    bands, curve, _ = fitted(sums(sigmas[:, None] ** 2 * spectrum), sums(400))
    assert bands**2 == pytest.approx(spectrum, rel=0.01)
    assert curve[1:-1] == pytest.approx((sigmas[1:] + sigmas[:-1]) / 2, rel=0.05)


def test_with_no_tracks_one_frame_is_used():
    assert fitted(sums(0, groups=0), sums(49))[2] == pytest.approx(7, rel=0.01)


def test_a_brightness_that_is_all_texture_follows_its_neighbours():
    variance = np.where(LEVELS == 8, 200, 25)[:, None]
    assert fitted(sums(variance, np.where(variance > 25, 2000, 25)), sums(400))[1] == pytest.approx(5, rel=0.05)


@pytest.mark.parametrize(("texture", "expected"), [(50, 5), (75, 5 / 1.5**0.5), (2000, 5 / 2**0.5)])
def test_a_picture_that_is_all_strong_texture_reads_less_than_its_tracks_change(texture, expected):
    assert fitted(sums(25, texture), sums(400))[2] == pytest.approx(expected, rel=0.01)


def test_a_reading_that_does_not_rise_with_texture_is_believed():
    assert fitted(sums(4, 100), sums(400), slope=0.0)[2] == pytest.approx(2, rel=0.01)


def test_loud_noise_is_read_in_full_over_strong_texture():
    assert fitted(sums(64, 5000), sums(400))[2] == pytest.approx(8, rel=0.01)


def test_no_evidence_gives_a_finite_model_of_next_to_no_noise():
    bands, curve, sigma = fitted(sums(0, groups=0), sums(0, groups=0))
    assert np.isfinite(bands).all()
    assert (curve > 0).all()
    assert sigma < 0.05
