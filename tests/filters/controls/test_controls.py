"""Zones, tones, kept noise and masks, against NumPy's blend of the plain filter's output."""

import numpy as np
import pytest

from tests.filters.clips import noisy, pan, psnr
from tests.filters.stages import Echo
from ungrain._format import Layout
from ungrain._library.masks import ArrayMask
from ungrain.filters.controls.strengths import share_removed
from ungrain.filters.engine import Engine, Request
from ungrain.filters.graph import denoising_chain
from ungrain.filters.options import Options
from ungrain.filters.per_frame import PerFrame

GRAY, YUV = Layout(56, 40), Layout(45, 37, "yuv", 8, (1, 1))
LAYOUTS = {
    "420": YUV,
    "422-10-fields-alpha": Layout(45, 37, "yuv", 10, (1, 0), alpha=True, interlaced=True),
    "rgb": Layout(45, 37, "rgb"),
    "rgb-float": Layout(45, 37, "rgb", 32),
}


def clip_of(layout, count=16, sigma=8):
    """An array for each channel."""
    channels = [noisy(pan(count, *shape, seed=at), sigma, at) for at, shape in enumerate(layout.shapes)]
    return [
        (each * (1 / 255 if layout.bits == 32 else 2.0 ** (layout.bits - 8))).astype(layout.dtype) for each in channels
    ]


def engine_of(backend, layout, mask=None, network=None, batch=None, **keywords):
    options = Options.from_keywords({"preset": "veryfast", "tune": "off"} | keywords)
    chain = denoising_chain(layout, options, mask=mask and mask.layout, network=network)
    return Engine(backend, layout, options, batch=batch, chain=chain)


def filtered(backend, layout, channels, mask=None, **keywords):
    mask = None if mask is None else ArrayMask(mask)
    frames = engine_of(backend, layout, mask, **keywords).run(zip(*channels, strict=True), Request(mask=mask))
    return [np.stack(each) for each in zip(*frames, strict=True)]


def precisely(backend, layout, channels, **keywords):
    """In 8-bit units."""
    return [each / 256 for each in filtered(backend, layout, channels, depth=16, **keywords)]


def stages_of(engine):
    return {type(stage).__name__ for stage in engine.schedule.stages}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    "film", [{}, {"strength": 0}, {"luma_strength": 1.3, "chroma_strength": 0, "dither": True}], ids=str
)
def test_a_zone_changes_no_frame_outside_it_and_at_strength_0_none_inside(cpu, name, film):
    layout = LAYOUTS[name]
    clip = clip_of(layout)
    zones = [{"frames": "3:5", "strength": 0}, {"frames": "5:7", "strength": 2}, {"frames": "14:", "strength": 0.5}]
    plain, zoned = (filtered(cpu, layout, clip, **film, zones=each) for each in ([], zones))
    for source, before, after in list(zip(clip, plain, zoned, strict=True))[:3]:
        same = [np.array_equal(a, b) for a, b in zip(before, after, strict=True)]
        assert all(same[:3] + same[7:14])
        assert not any(same[5:7] + same[14:])
        assert after[3:5].tobytes() == source[3:5].tobytes()


@pytest.mark.parametrize(
    "film", [{"shadow_strength": 1.5}, {"strength": 1.3, "network": "echo"}, {"sigma": 12, "network": "echo"}], ids=str
)
def test_a_zone_above_1_changes_no_frame_of_a_neighbour_that_is_above_1_too(cpu, film):
    clip, film = clip_of(GRAY), film | {"network": echo if "network" in film else None}
    zones = [{"frames": "3:5", "strength": 2}, {"frames": "5:8", "strength": 4}, {"frames": "13:", "strength": 3}]
    (expected,), (together,) = (filtered(cpu, GRAY, clip, **film, zones=each) for each in ([], zones))
    for zone, frames in zip(zones, (slice(3, 5), slice(5, 8), slice(13, None)), strict=True):
        assert not np.array_equal(together[frames], expected[frames])
        expected[frames] = filtered(cpu, GRAY, clip, **film, zones=[zone])[0][frames]
    assert np.array_equal(together, expected)


def test_a_frame_that_is_left_alone_keeps_floats_that_are_not_numbers(cpu):
    layout = Layout(45, 37, "gray", 32)
    (clip,) = clip_of(layout, 4)
    clip[:, 9, 9] = np.nan
    (result,) = filtered(cpu, layout, [clip], zones=[{"frames": "1:2", "strength": 0}])
    assert result[1].tobytes() == clip[1].tobytes()
    assert np.isfinite(result[2]).all()


def test_kept_noise_and_gentle_zones_are_shares_of_the_filters_change(backend):
    clip, zones = clip_of(YUV, 8), [{"frames": "2:4", "luma_strength": 0.4}, {"frames": "6:7", "keep_noise": 0}]
    clean, found = precisely(backend, YUV, clip), precisely(backend, YUV, clip, keep_noise=0.25, zones=zones)
    for plane, (source, whole, part) in enumerate(zip(clip, clean, found, strict=True)):
        shares = np.array([0.75] * 6 + [1, 0.75])
        shares[2:4] *= 1 if plane else share_removed(np.array(0.4))
        assert np.abs(part - (source + shares[:, None, None] * (whole - source))).max() <= 0.51 / 256


def test_the_share_rises_from_exactly_0_to_exactly_1():
    shares = share_removed(np.linspace(0, 2, 201))
    assert (shares[0], *set(shares[100:])) == (0, 1)
    assert (np.diff(shares[:101]) > 0).all()


def test_shadows_and_highlights_have_their_own_strengths_and_no_step_between(backend):
    layout = Layout(239, 24, "yuv", 8, (1, 1))
    ramp = np.broadcast_to(np.linspace(20, 235, 239), (8, 24, 239))
    clip = [noisy(ramp, 5), *(noisy(np.full((8, 12, 120), 128), 5, seed) for seed in (2, 3))]
    clean = precisely(backend, layout, clip)
    found = precisely(backend, layout, clip, shadow_strength=0, highlight_strength=0.5)
    for source, whole, part, step in zip(clip, clean, found, (1, 2, 2), strict=True):
        change = whole - source
        shares, levels = ((part - source) * change).sum((0, 1)) / (change**2).sum((0, 1)), ramp[0, 0, ::step]
        assert np.array_equal(part[..., levels < 42], source[..., levels < 42])
        assert np.array_equal(part[..., abs(levels - 128) < 10], whole[..., abs(levels - 128) < 10])
        assert shares[levels > 214] == pytest.approx(share_removed(np.array(0.5)), abs=0.01)
        assert np.abs(np.diff(shares)).max() < 0.06 * step


def test_a_ratio_above_1_smooths_more_in_just_those_tones(cpu):
    ground = np.where(np.arange(96) < 48, 35, 130) + pan(10, 48, 96, contrast=3, mean=0)
    layout, clip = Layout(96, 48), [noisy(ground, 8)]
    (plain,), (found,) = (precisely(cpu, layout, clip, **more) for more in ({}, {"shadow_strength": 2.5}))
    assert np.abs(np.diff(found[..., :40])).mean() < 0.7 * np.abs(np.diff(plain[..., :40])).mean()
    assert np.abs(found - plain)[..., 60:].max() < 0.1


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_mask_returns_black_exactly_and_filters_white_fully(cpu, name):
    layout = LAYOUTS[name]
    clip, masks = clip_of(layout, 6), np.zeros((6, 37, 45), np.uint8)
    masks[:4, :, 20:], masks[4:, 16:] = 255, 255
    clean, found = filtered(cpu, layout, clip), filtered(cpu, layout, clip, masks)
    for source, whole, part in zip(clip, clean, found, strict=True):
        white = masks[:, :: -(-37 // source.shape[1]), :: -(-45 // source.shape[2])] > 0
        assert np.where(white, whole, source).tobytes() == part.tobytes()


@pytest.mark.parametrize(("dtype", "peak"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_a_gray_mask_blends_and_chroma_takes_its_mean(backend, random, dtype, peak):
    clip, mask = clip_of(YUV, 3), (random.random((37, 45)) * peak).astype(dtype)
    halved = np.pad(mask / peak, (0, 1), "edge").reshape(19, 2, 23, 2).mean((1, 3))
    clean, found = precisely(backend, YUV, clip), precisely(backend, YUV, clip, mask=mask)
    for source, whole, part, share in zip(clip, clean, found, (mask / peak, halved, halved), strict=True):
        assert np.abs(part - (source + share * (whole - source))).max() <= 0.51 / 256


def test_no_batch_start_or_band_changes_a_byte(checked, random):
    layout = Layout(21, 2202, "yuv", 8, (1, 1), interlaced=True)
    clip, masks = clip_of(layout, 12), random.integers(256, size=(12, 2202, 21), dtype=np.uint8)
    controls = {"highlight_strength": 0.3, "zones": [{"frames": "5:8", "shadow_strength": 2, "keep_noise": 0.2}]}
    whole = filtered(checked, layout, clip, masks, batch=5, **controls)
    checked.largest_binding, mask = 1_600_000, ArrayMask(masks)
    engine = engine_of(checked, layout, mask, batch=3, **controls)
    part = list(engine.run(zip(*clip, strict=True), Request(0, 7, 9, mask=mask)))
    assert all(np.array_equal(each[7:9], found) for each, found in zip(whole, zip(*part, strict=True), strict=True))
    assert checked.windowed >= {"blend_change", "merge"}


def test_controls_that_are_not_used_add_no_stage(cpu):
    plain = stages_of(engine_of(cpu, YUV))
    assert stages_of(engine_of(cpu, YUV, strength=1.5, shadow_strength=1.5, keep_noise=0)) == plain
    assert stages_of(engine_of(cpu, YUV, zones=[{"frames": "1:2", "strength": 0.5}])) == plain | {"Blend"}
    assert stages_of(engine_of(cpu, YUV, network=lambda noisy, clean, analysis: clean)) == plain


def test_nlmeans_has_zones_too(cpu):
    clip, classic = clip_of(GRAY, 6), {"algorithm": "nlmeans", "preset": None, "strength": 4, "search_radius": 2}
    zones = [{"frames": "1:2", "strength": 0}, {"frames": "2:3", "strength": 8}]
    (plain,), (found,) = (filtered(cpu, GRAY, clip, **classic, zones=each) for each in ([], zones))
    assert np.array_equal(found[[0, 3, 4, 5]], plain[[0, 3, 4, 5]])
    assert np.array_equal(found[1], clip[0][1])
    assert np.abs(np.diff(found[2].astype(int))).mean() < np.abs(np.diff(plain[2].astype(int))).mean()


def echo(noisy, clean, analysis):
    """Stands in for a network: it changes the estimate, and is told no strength."""
    return Echo(clean[0], 1, PerFrame(0.25)).output


def test_after_a_blind_stage_the_strength_is_a_share_of_its_change(cpu):
    clip = clip_of(GRAY, 8)
    (whole,), (part,) = (precisely(cpu, GRAY, clip, network=echo, strength=each) for each in (1, 0.5))
    assert not np.array_equal(whole, precisely(cpu, GRAY, clip)[0])
    assert np.abs(part - (clip[0] + share_removed(np.array(0.5)) * (whole - clip[0]))).max() <= 0.51 / 256


def test_after_a_blind_stage_a_given_sigma_counts_against_the_measured_one(cpu):
    ground = pan(8, 40, 56)
    clip = [noisy(ground, 8)]
    (plain,), (less,), (same,), (more,) = (
        precisely(cpu, GRAY, clip, network=echo, sigma=each) for each in (None, 4, 8, 24)
    )
    share = ((less - clip[0]) * (plain - clip[0])).sum() / ((plain - clip[0]) ** 2).sum()
    assert share == pytest.approx(share_removed(np.array(0.5)), abs=0.05)
    assert psnr(plain, same) > 50
    assert np.abs(np.diff(more)).mean() < 0.97 * np.abs(np.diff(plain)).mean()
