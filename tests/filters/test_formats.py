import numpy as np
import pytest

from fitting.data.draws import Draws
from fitting.data.pictures import dead_leaves
from tests.filters.clips import denoise, engine_for, noisy, pan, planes_for, psnr
from ungrain import OptionError
from ungrain._format import Layout
from ungrain.filters.options import PRESETS

LAYOUTS = [
    Layout(48, 40, "yuv", 8, (1, 1)),
    Layout(61, 43, "yuv", 8, (1, 1)),
    Layout(61, 43, "yuv", 10, (1, 0)),
    Layout(48, 40, "yuv", 16, alpha=True),
    Layout(63, 40, "yuv", 8, (2, 0)),
    Layout(64, 63, "yuv", 8, (2, 2)),
    Layout(48, 43, "yuv", 8, (0, 1)),
    Layout(48, 62, "yuv", 8, (1, 1), interlaced=True),
    Layout(48, 40, "yuv", 32),
    Layout(45, 40, "rgb", 8),
    Layout(48, 40, "rgb", 32, alpha=True),
]


def channels(frames):
    return [np.stack(planes) for planes in zip(*frames, strict=True)]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda x: f"{x.width}x{x.height}-{x.color}{x.bits}-{x.subsampling}")
def test_every_plane_of_every_layout_is_cleaned_and_alpha_is_kept(layout):
    clean, dirty, step = planes_for(layout, 9, 10)
    result = channels(engine_for(layout, preset="veryfast").run(dirty))
    for truth, before, after in list(zip(channels(clean), channels(dirty), result, strict=True))[:3]:
        assert psnr(truth / step, after / step) > psnr(truth / step, before / step) + 6
        assert abs(after.mean(dtype=float) - before.mean(dtype=float)) < 0.05 * step
    assert not layout.alpha or np.array_equal(result[3], channels(dirty)[3])
    untouched = channels(engine_for(layout, strength=0).run(dirty))
    assert all(map(np.array_equal, untouched, channels(dirty)))


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 3), (7, 7), (8, 8), (9, 17), (300, 2)], ids=str)
@pytest.mark.parametrize("frames", [1, 10])
def test_sizes_from_one_pixel_up_work(size, frames):
    clip = noisy(np.full((frames, *size), 100.0), 6)
    result = denoise(clip, sigma=6)
    assert result.shape == clip.shape
    assert result.std() <= clip.std()
    assert np.abs(denoise(clip) - 100.0).max() <= np.abs(clip - 100.0).max() + 1


def test_fields_never_mix():
    top, bottom = (noisy(pan(9, 32, 48, seed), 8, seed) for seed in (0, 1))
    woven = np.stack([top, bottom], 2).reshape(9, 64, 48)
    engine = engine_for(Layout(48, 64, interlaced=True), preset="veryfast")
    (result,) = channels(engine.run((frame,) for frame in woven))
    assert np.array_equal(result[:, ::2], denoise(top, preset="veryfast"))


@pytest.mark.parametrize(("option", "kept"), [("luma_strength", [0]), ("chroma_strength", [1, 2])])
def test_a_plane_of_strength_zero_is_left_alone(option, kept):
    _, dirty, _ = planes_for(LAYOUTS[0], 5, 10)
    result = channels(engine_for(LAYOUTS[0], preset="veryfast", **{option: 0}).run(dirty))
    assert [at for at, same in enumerate(map(np.array_equal, result, channels(dirty))) if same] == kept


def test_more_strength_removes_more():
    clip = noisy(pan(9), 8)
    removed = [np.std(clip - denoise(clip, strength=each).astype(float)) for each in (0.3, 0.6, 1, 1.5, 3)]
    assert (np.diff(removed) > 0.1).all()


def test_a_given_sigma_replaces_the_measurement():
    clean = pan(9)
    clip = noisy(clean, 10)
    assert psnr(clean, denoise(clip, sigma=10)) == pytest.approx(psnr(clean, denoise(clip)), abs=0.2)
    assert psnr(clean, denoise(clip, sigma=3)) < psnr(clean, clip) + 2.5
    assert psnr(clean, denoise(clip, sigma=3, network=False)) < psnr(clean, clip) + 2


def test_depth_keeps_the_precision_that_rounding_would_lose_and_dither_keeps_the_mean():
    clip = noisy(np.full((12, 64, 64), 100.4), 2)
    assert abs(denoise(clip).mean() - clip.mean()) > 0.2
    assert denoise(clip, depth=16).mean() / 256 == pytest.approx(clip.mean(), abs=0.01)
    assert denoise(clip, dither=True).mean() == pytest.approx(clip.mean(), abs=0.02)


def test_depth_cannot_drop_bits():
    with pytest.raises(OptionError, match="would lose"):
        engine_for(Layout(8, 8, bits=10), depth=8)


def test_each_preset_is_better_than_the_one_before():
    ground = dead_leaves(Draws(1))[:96, :, 1]  # on a Gaussian texture, no prior can beat the first pass by much
    clean = np.stack([ground[:, 2 * frame :][:, :128] for frame in range(9)])
    scores = [psnr(clean, denoise(noisy(clean, 15), preset=preset)) for preset in PRESETS]
    assert scores == sorted(scores)


def test_each_frame_of_temporal_radius_helps_a_steady_shot():
    clean = pan(12)
    scores = [psnr(clean, denoise(noisy(clean, 15), temporal_radius=radius)) for radius in (0, 1, 2, 4)]
    assert (np.diff(scores) > 0.3).all()
