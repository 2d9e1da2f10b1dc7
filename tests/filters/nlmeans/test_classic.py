"""The classic filter gives what FFmpeg's does, and pays for nothing that it does not use."""

import numpy as np
import pytest

from tests.filters.nlmeans import plain
from ungrain._format import Layout
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options

LIKE_FFMPEG = 55  # dB, edges included. The promise is 45.


def against_ffmpeg(backend, layout, pixel_format, arguments, sigma, **options):
    planes = tuple(plain.noisy(plain.scene(*shape, seed), sigma, seed) for seed, shape in enumerate(layout.shapes))
    (ours,) = Engine(backend, layout, Options(algorithm="nlmeans", **options)).run([planes])
    theirs = plain.ffmpeg(planes, pixel_format, arguments)
    assert plain.psnr(theirs[0], planes[0]) < LIKE_FFMPEG - 3, "doing nothing would pass"
    return min(plain.psnr(a, b) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("strength", [1, 1.5, 3, 6, 10, 20, 30])
def test_each_strength_is_ffmpegs_with_its_default_radii(cpu, strength):
    layout = Layout(75, 50, "yuv", 8, (1, 1))
    assert against_ffmpeg(cpu, layout, "yuv420p", f"s={strength}", strength, strength=strength) > LIKE_FFMPEG


@pytest.mark.parametrize(("patch", "search"), [(0, 1), (1, 15), (4, 2), (5, 5), (10, 3)])
def test_the_radii_are_ffmpegs_sizes(cpu, patch, search):
    arguments = f"s=20:p={2 * patch + 1}:r={2 * search + 1}"
    radii = {"patch_radius": patch, "search_radius": search}
    assert against_ffmpeg(cpu, Layout(75, 50), "gray", arguments, 4, strength=20, **radii) > LIKE_FFMPEG


def test_rgb_is_filtered_channel_by_channel_like_ffmpegs(cpu):
    assert against_ffmpeg(cpu, Layout(75, 50, "rgb"), "gbrp", "s=8", 8, strength=8) > LIKE_FFMPEG


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint16, 256), (np.float32, 1 / 255)])
def test_a_strength_means_the_same_at_every_depth(cpu, dtype, scale):
    clip = plain.noisy(plain.panning(1, 30, 40), 8)
    found = plain.gray(cpu, (clip * float(scale)).astype(dtype), algorithm="nlmeans", strength=8)
    assert plain.psnr(found[0] / scale, plain.classic(clip, clip, 0, 8, 3, 7)) > 65


def test_a_temporal_radius_adds_the_nearby_frames(cpu):
    clip = plain.noisy(plain.panning(6, 64, 96, (0, 1)), 8)
    found = plain.gray(cpu, clip, algorithm="nlmeans", strength=8, search_radius=2, temporal_radius=2)
    for frame in (0, 3, 5):
        nearby = clip[max(frame - 2, 0) : frame + 3]
        assert plain.psnr(found[frame], plain.classic(nearby, nearby, min(frame, 2), 8, 3, 2)) > LIKE_FFMPEG


def test_the_prefilters_are_what_patches_are_compared_on(cpu):
    clip = plain.noisy(plain.panning(1, 30, 40), 8)
    guides = {
        "bilateral:1.5,20": plain.bilateral(clip[0], 1.5, 20),
        "bilateral:1,0.1": plain.bilateral(clip[0], 1, 25.5),
        "nlm": plain.classic(clip, clip, 0, 5 * 0.7, 3, 3),
        "nlm:2": plain.classic(clip, clip, 0, 10, 3, 3),
    }
    for prefilter, guide in guides.items():
        found = plain.gray(cpu, clip, algorithm="nlmeans", strength=5, search_radius=3, prefilter=prefilter)
        assert plain.psnr(found[0], plain.classic(clip, [guide], 0, 5, 3, 3)) > LIKE_FFMPEG, prefilter


def test_a_reference_is_what_patches_are_compared_on(cpu):
    clip, other = (plain.noisy(plain.panning(6, 30, 40, seed=seed), 8) for seed in (0, 1))
    found = plain.gray(cpu, clip, other, algorithm="nlmeans", strength=8, search_radius=2)
    for frame in range(6):
        assert plain.psnr(found[frame], plain.classic([clip[frame]], [other[frame]], 0, 8, 3, 2)) > LIKE_FFMPEG


def test_a_given_strength_needs_no_analysis_and_no_other_frame(cpu):
    engine = Engine(cpu, Layout(16, 16), Options(algorithm="nlmeans", strength=3))
    assert {each.trace.name for each in engine.launcher.launches.values()} == {"unpack", "stretch", "blend", "pack"}
    assert engine.reach == 0


def test_a_given_strength_with_a_temporal_radius_measures_and_reports_no_noise(cpu):
    engine = Engine(cpu, Layout(16, 16), Options(algorithm="nlmeans", strength=3, temporal_radius=1))
    assert len(list(engine.run(zip(plain.noisy(plain.panning(3, 16, 16), 3))))) == 3
    assert "sample_noise" not in {each.trace.name for each in engine.launcher.launches.values()}
    assert engine.scenes == []
