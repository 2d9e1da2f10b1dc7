"""Scene-linear floats, and footage in other curves than gamma."""

from dataclasses import replace

import numpy as np
import pytest

import ungrain
from tests.filters.clips import pan, psnr
from tests.filters.support import read
from tests.filters.transfer.test_pack import COUNT, FRAMES, unpacked
from ungrain._format import Layout
from ungrain.cli import main
from ungrain.filters.core.launcher import Launcher
from ungrain.filters.core.planes import TO_OPPONENT, planes_of
from ungrain.filters.transfer.linear import GAIN, SHOULDER, TOE, ToLight
from ungrain.video.ffmpeg import av

QUICK = {"preset": "veryfast", "accelerators": "cpu"}
CLEAN = np.stack([pan(8, 72, 96, contrast=30) + tint for tint in (10, 0, -15)], -1).clip(16, 255) / 255
NOISY = (CLEAN + np.random.default_rng(0).normal(0, 6 / 255, CLEAN.shape)).clip(1e-3).astype(np.float32)


def score(clip):
    return psnr(255 * CLEAN, 255 * clip)


@pytest.fixture(scope="module")
def control():
    return score(ungrain.denoise(NOISY, **QUICK))


@pytest.mark.parametrize("layout", [Layout(19, 11, "gray", 32), Layout(19, 11, "rgb", 32, interlaced=True)])
def test_unpack_applies_the_curve_and_to_light_undoes_it(backend, layout):
    layout, random = replace(layout, linear=True), np.random.default_rng(0)
    shape = (len(layout.shapes), COUNT, 11, 19)
    light = (random.choice([-1, 0, 1, 1], shape) * 10 ** random.uniform(-5, 4.8, shape)).astype(np.float32)
    coded = np.sign(light) * GAIN * ((1 + (np.sqrt(abs(light) + TOE**2, dtype=float) - TOE) / SHOULDER) ** 0.25 - 1)
    mixed = np.tensordot(TO_OPPONENT, coded, 1) if layout.color == "rgb" else coded
    pictures = [unpacked(backend, layout, plane, light, plane.samples) for plane in planes_of(layout)]
    stage = ToLight(pictures)
    for each in stage.output:
        each.allocate(backend, COUNT + 2)
    stage.prepare(Launcher(backend), COUNT)
    stage.run(FRAMES, None)
    for picture, output in zip(pictures, stage.output, strict=True):
        plane = picture.plane
        own, inside = (
            np.s_[plane.channel, :, plane.first_row :: plane.row_step],
            np.s_[:COUNT, 8 : 8 + plane.height, 8:27],
        )
        assert read(picture)[inside] == pytest.approx(mixed[own], abs=5e-6)
        assert read(output)[inside] == pytest.approx(light[own], rel=5e-5, abs=1e-7)


@pytest.mark.parametrize("white", [1 / 16, 1, 16])
def test_linear_light_is_cleaned_as_well_as_gamma_at_any_exposure(control, white):
    result = ungrain.denoise(white * NOISY**2.4, linear=True, **QUICK)
    assert score((result.clip(0) / white) ** (1 / 2.4)) > control - 1.5


def test_a_lamp_far_above_white_and_negative_values_survive():
    light = NOISY**2.4
    light[:, 20:40, 20:40], light[:, 50:, 60:] = (900, 500, 40), -0.02
    result = ungrain.denoise(light, linear=True, **QUICK)
    for part in (np.s_[:, 22:38, 22:38], np.s_[:, 54:, 64:]):
        assert result[part] == pytest.approx(light[part], rel=0.1)
    assert result[:, 42:46, 20:40].mean() == pytest.approx(light[:, 42:46, 20:40].mean(), rel=0.03)  # no halo


def test_a_mask_and_a_strength_of_0_keep_the_inputs_bits():
    light, mask = 4 * NOISY**2.4, np.broadcast_to(np.arange(96) >= 48, (72, 96))
    whole = ungrain.denoise(light, linear=True, **QUICK)
    assert np.array_equal(
        ungrain.denoise(light, linear=True, mask=mask, **QUICK), np.where(mask[..., None], whole, light)
    )
    assert np.array_equal(ungrain.denoise(light, linear=True, strength=0, **QUICK), light)


def test_a_given_sigma_stays_in_the_inputs_units():
    assert np.array_equal(*(ungrain.denoise(NOISY, linear=each, sigma=6, **QUICK) for each in (True, False)))


def test_integers_cannot_be_linear():
    with pytest.raises(ungrain.OptionError, match="gray or RGB floats"):
        ungrain.denoise(np.zeros((8, 8), np.uint16), linear=True)


def test_an_exr_file_is_linear_with_no_flag(tmp_path):
    light, encoder = 8 * NOISY[0] ** 2.4, av.CodecContext.create("exr", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 96, 72, "gbrpf32le"
    (tmp_path / "in.exr").write_bytes(bytes(encoder.encode(av.VideoFrame.from_ndarray(light, "gbrpf32le"))[0]))
    assert (
        main([*(str(tmp_path / each) for each in ("in.exr", "out.exr")), *(f"--{a}={b}" for a, b in QUICK.items())])
        == 0
    )
    with av.open(tmp_path / "out.exr") as file:
        assert np.array_equal(next(file.decode()).to_ndarray(), ungrain.denoise(light, linear=True, **QUICK))


def pq(light):
    """SMPTE ST 2084, with white at 203 nits."""
    power = (light * 0.0203) ** (2610 / 16384)
    return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)


def hlg(light):
    """BT.2100, with white at 75%."""
    light = 12 * 0.265 * light
    return np.where(light < 1, np.sqrt(light) / 2, 0.17883277 * np.log(np.maximum(light, 1) - 0.28466892) + 0.55991073)


def cineon(light):
    return (685 + 300 * np.log10(light * 0.9892 + 0.0108)) / 1023


@pytest.mark.parametrize("curve", [pq, hlg, cineon])
def test_10_bit_hdr_and_log_are_cleaned_as_well_as_gamma(control, curve):
    result = ungrain.denoise(np.rint(1023 * curve(NOISY**2.4)).astype(np.uint16), bits=10, **QUICK)
    levels = np.linspace(0, 1.3, 2000)
    assert score(np.interp(result / 1023, curve(levels**2.4), levels)) > control - 1
