"""What the shipped networks do for a picture."""

from functools import partial

import numpy as np
import pytest

from fitting.data.codecs import round_trip
from tests.filters.clips import denoise, fractal, noisy, pan, psnr, run
from ungrain import Denoiser, denoise_file
from ungrain._format import Layout
from ungrain.cli import main
from ungrain.filters.collaborative.presets import preset_for
from ungrain.filters.engine import Engine
from ungrain.filters.graph import denoising_chain
from ungrain.filters.neural.stages import refined
from ungrain.filters.neural.tensors import CORRECTION_UNIT, DIFFERENCE_UNIT
from ungrain.filters.neural.weights import FOLDER, Weights, shipped
from ungrain.filters.options import PRESETS, Options


def coarse(shape, sigma, seed=0):
    noise = np.random.default_rng(seed).standard_normal(shape)
    for axis in (1, 2, 1, 2):
        noise = noise + 0.5 * (np.roll(noise, 1, axis) + np.roll(noise, -1, axis))
    return sigma * noise / noise.std()


def test_larger_presets_have_larger_networks_and_all_fit_in_15_megabytes():
    names = [preset_for(Options(preset=preset)).network for preset in PRESETS]
    sizes = [sum(each.size for each in shipped(name).arrays.values()) if name else 0 for name in names]
    assert sizes == sorted(sizes)
    assert sizes[PRESETS.index("base")] > 0
    assert {path.stem for path in FOLDER.iterdir()} == set(names) - {None}
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 15e6


def test_the_network_removes_a_stills_smeared_noise_that_the_passes_leave():
    clean = pan(1, contrast=15)
    chroma = np.full((1, 48, 64), 128, np.uint8)
    clip = round_trip([noisy(clean + coarse(clean.shape, 6), 0), chroma, chroma], "libx264", {"crf": "24"})[0]
    assert psnr(clean, denoise(clip)) > psnr(clean, denoise(clip, network=False)) + 0.3


@pytest.mark.parametrize(("sigma", "ratio"), [(2, 1.03), (5, 1.02), (20, 0.6)])
def test_a_still_pictures_shimmer_is_bounded_by_that_without_the_network(sigma, ratio):
    clip = noisy(pan(16, speed=0), sigma)
    with_it, without = (np.diff(denoise(clip, network=each).astype(int), axis=0).std() for each in (True, False))
    assert with_it < ratio * without


@pytest.mark.parametrize("preset", ["fast", "base", "slow"])
def test_texture_like_noise_is_kept_where_the_frames_show_that_it_stays(preset):
    random = np.random.default_rng(0)
    field = np.stack([fractal(random, 96, 128, 1.5) for _ in range(3)])
    clean = [120 + 35 * field[0], *(128 + 8 * field[1:, ::2, ::2])]
    clip = [noisy(np.stack([plane] * 12), 3, seed) for seed, plane in enumerate(clean)]
    lumas = [frame[0] for frame in Denoiser(preset=preset, accelerators=["cpu"]).stream(list(zip(*clip, strict=True)))]
    assert psnr(clean[0], np.stack(lumas)) > psnr(clean[0], clip[0]) + 6


@pytest.mark.parametrize("preset", ["fast", "base", "slow"])
def test_a_dim_compressed_clip_keeps_its_level_and_its_colour(preset):
    levels = [40 + 0.1 * (pan(6) - 128), np.full((6, 48, 64), 134), np.full((6, 48, 64), 131)]
    planes = [noisy(each + coarse(each.shape, 5, seed), 0) for seed, each in enumerate(levels)]
    clip = round_trip(planes, "libx264", {"crf": "22"})
    frames = Denoiser(preset=preset, accelerators=["cpu"]).stream(list(zip(*clip, strict=True)))
    means = [np.mean(each) for each in zip(*frames, strict=True)]
    assert means == pytest.approx([each.mean() for each in clip], abs=0.25)


def test_a_deep_ramp_is_not_banded():
    ramp = np.broadcast_to(np.linspace(200, 201, 128), (8, 96, 128))
    clip = np.rint(256 * (ramp + np.random.default_rng(0).normal(0, 2, ramp.shape))).astype(np.uint16)
    result = denoise(clip)[4] / 256
    assert len(np.unique(result)) > 200  # half floats have 8 values in this range
    assert np.std(result.mean(0) - ramp[0, 0]) < 0.1


@pytest.mark.parametrize(
    ("option", "values"),
    [("strength", np.linspace(0, 2, 9)), ("sigma", np.linspace(0, 16, 9))],
    ids=["strength", "sigma"],
)
def test_what_is_removed_grows_smoothly_from_nothing(option, values):
    clip = noisy(pan(6, 40, 56), 8)
    removed = [np.std(denoise(clip, depth=16, **{option: each}) / 256 - clip) for each in values.tolist()]
    assert removed[0] == 0
    assert 0 < np.diff(removed).min() <= np.diff(removed).max() < 0.4 * 8


def test_one_flag_turns_the_network_off(tmp_path):
    clip = noisy(pan(4, 40, 56), 8)
    source, paths = tmp_path / "in.y4m", [tmp_path / f"{each}.y4m" for each in ("flag", "keyword")]
    source.write_bytes(b"YUV4MPEG2 W56 H40 F24:1 Cmono\n" + b"".join(b"FRAME\n" + each.tobytes() for each in clip))
    assert main([str(source), str(paths[0]), "--no-network", "-A", "cpu"]) == 0
    denoise_file(source, paths[1], network=False, accelerators="cpu")
    plain = denoise(clip, network=False)
    assert all(path.read_bytes().endswith(plain[-1].tobytes()) for path in paths)
    assert not np.array_equal(plain, denoise(clip))


def test_a_network_that_takes_all_noise_for_picture_puts_back_only_a_share(cpu):
    arrays = {name: np.zeros_like(each) for name, each in shipped("tiny").arrays.items()}
    for phase in range(4):  # from the noisy frame's difference straight to the correction
        arrays["stem.weight"][phase, 4 + phase] = 1
        arrays["head.weight"][phase, phase, 1, 1] = DIFFERENCE_UNIT / CORRECTION_UNIT
    undoing = partial(refined, Weights(shipped("tiny").shape, arrays), 0)
    clip, layout, options = noisy(pan(1), 8), Layout(128, 96), Options(preset="veryfast")
    result = run(Engine(cpu, layout, options, chain=denoising_chain(layout, options, network=undoing)), clip)
    removed, by_the_pass = (np.std(each - clip.astype(float)) for each in (result, denoise(clip, preset="veryfast")))
    assert removed == pytest.approx(0.75 * by_the_pass, rel=0.02)
