"""The training data and the training command, on pictures that the tests draw."""

import cv2
import numpy as np
import pytest

from fitting.data.draws import Draws
from fitting.data.pairs import pair
from fitting.data.pictures import Material
from fitting.network.samples import samples_of
from tests.filters.clips import texture
from ungrain.filters.neural.weights import FOLDER, Weights, shipped


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for seed in range(3):
        picture = texture(120, 160, seed)[..., None] + np.dstack([texture(120, 160, 9 + at, 10, 0) for at in range(3)])
        cv2.imwrite(str(folder / f"{seed}.png"), picture.clip(0, 255).astype(np.uint8))
    return folder


def test_a_seed_gives_one_pair_and_the_seeds_give_every_kind(pictures):
    material, held_out = Material.read(pictures)
    assert (len(material.stills), len(held_out.stills)) == (2, 1)
    pairs = [pair(material, 64, Draws(seed)) for seed in range(60)]
    for seed in (seed for seed in range(12) if "codec" not in pairs[seed].kind):  # x264 does not repeat itself
        assert all(map(np.array_equal, pair(material, 64, Draws(seed)).noisy, pairs[seed].noisy))
    assert {each.kind for each in pairs} >= {"white", "grain", "grain+codec", "sensor", "sensor+codec"}
    assert {each.layout.color for each in pairs} == {"gray", "yuv", "rgb"}
    for layout, clean, noisy, _ in pairs:
        assert tuple(plane.shape[1:] for plane in noisy) == layout.shapes
        errors = [np.abs(a / 2 ** (layout.bits - 8) - b).mean() for a, b in zip(noisy, clean, strict=True)]
        assert max(errors) < 64  # the heaviest noise, in a corner that shading has raised


@pytest.mark.parametrize("colour", ["gray", "yuv", "rgb"])
def test_a_sample_asks_for_the_correction_that_makes_the_estimate_clean(pictures, colour, monkeypatch):
    torch = pytest.importorskip("torch")
    from fitting.network.pool import split

    monkeypatch.setattr("fitting.network.samples._PRESETS", {"veryfast": 1})
    material, _ = Material.read(pictures)
    made = (pair(material, 64, Draws(seed)) for seed in range(999))
    example = next(each for each in made if (each.layout.color, each.layout.bits, each.kind) == (colour, 8, "white"))
    inputs, wanted = split(
        torch.from_numpy(samples_of(example._replace(clean=[x.astype(np.float32) for x in example.noisy]), Draws(0)))
    )
    # With the noisy clip as the truth, the correction is the noisy frame's own difference from the estimate.
    assert (wanted * 8 - inputs[:, [4, 5, 6, 7, 33, 41]] * 16).abs().median() < 0.02
    assert wanted.abs().mean() * 8 > 0.1


def test_every_flip_of_a_crop_is_a_flip_of_the_whole_picture():
    torch = pytest.importorskip("torch")
    from fitting.network.pool import Pool, cut

    picture = torch.arange(64, dtype=torch.int16).view(1, 1, 8, 8)
    pool = Pool(1, 4, torch.device("cpu"))
    pool.add(torch.nn.functional.pixel_unshuffle(picture, 2).repeat(1, 14, 1, 1)[:, :54].permute(0, 2, 3, 1))
    chances = torch.zeros(5, 8)
    chances[1] = torch.arange(8) / 8
    inputs, _ = cut(pool.samples, pool.orders, chances, pool.filled, 4)
    turned = [np.rot90(each, turns) for each in (picture[0, 0].numpy(), picture[0, 0].numpy().T) for turns in range(4)]
    for first in 0, 20:
        found = torch.nn.functional.pixel_shuffle(inputs[:, first : first + 4] * 2048, 2)
        assert sorted(each.flatten().tolist() for each in found) == sorted(each.ravel().tolist() for each in turned)


def test_the_means_of_lines_turn_with_their_crop():
    torch = pytest.importorskip("torch")
    from fitting.network.pool import Pool, cut

    def with_lines(picture):
        columns, rows = (
            torch.nn.functional.pixel_unshuffle(picture.sum(axis, True).expand_as(picture), 2) for axis in (2, 3)
        )
        return torch.cat([columns[:, :2], rows[:, ::2]], 1)

    picture = torch.arange(64).view(1, 1, 8, 8)
    sample = torch.zeros(1, 54, 4, 4, dtype=torch.int16)
    sample[:, 4:8], sample[:, 24:28] = torch.nn.functional.pixel_unshuffle(picture, 2), with_lines(picture)
    pool = Pool(1, 4, torch.device("cpu"))
    pool.add(sample.permute(0, 2, 3, 1))
    chances = torch.zeros(5, 8)
    chances[1] = torch.arange(8) / 8
    inputs = cut(pool.samples, pool.orders, chances, pool.filled, 4)[0] * 2048
    assert torch.equal(inputs[:, 24:28], with_lines(torch.nn.functional.pixel_shuffle(inputs[:, 4:8], 2)))


def test_the_command_trains_and_goes_on_from_its_checkpoint(pictures, tmp_path, capsys, monkeypatch):
    pytest.importorskip("torch")
    from fitting.__main__ import main

    monkeypatch.setattr("fitting.network.samples._PRESETS", {"veryfast": 1})

    def trained(steps, *start):
        places = ["--checkpoint", str(tmp_path / "state.pt"), "--networks", str(tmp_path)]
        main([str(pictures), "--quick", "--only", "tiny", "small", "--steps", str(steps), *places, *start])
        counts = [int(line.split()[2]) for line in capsys.readouterr().out.splitlines()]
        return counts, Weights.load(tmp_path / "tiny.npz").arrays["encoder.1.0.first.weight"]

    (early, first), (late, second) = trained(6, "--start-from", str(FOLDER)), trained(9)
    assert (early[-1], late) == (6, [7, 8, 9])
    assert 0 < np.abs(second - first).mean() < 0.2 * np.abs(first).mean()
    assert np.abs(first - shipped("tiny").arrays["encoder.1.0.first.weight"]).mean() < 0.2 * np.abs(first).mean()


def test_a_deeper_network_starts_out_as_the_trained_one():
    torch = pytest.importorskip("torch")
    from fitting.network.unet import SIZES, UNet

    trained, inputs = UNet.load(FOLDER / "tiny.npz"), torch.randn(1, 48, 16, 16, generator=torch.manual_seed(0))
    deeper = UNet(trained.shape._replace(encoder=(2, 1, 3, 1), decoder=(1, 1, 1)))
    deeper.take_over(trained)
    assert torch.equal(deeper(inputs), trained(inputs))
    for unfit in deeper, UNet(SIZES["small"]):
        with pytest.raises(ValueError, match="cannot start"):
            trained.take_over(unfit)


def test_fine_tuning_moves_every_layer_and_none_far(pictures, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from fitting.__main__ import main

    monkeypatch.setattr("fitting.network.samples._PRESETS", {"veryfast": 1})
    words = [str(pictures), "--quick", "--only", "tiny", "--steps", "5", "--fine-tune", "--networks", str(tmp_path)]
    with pytest.raises(SystemExit):
        main(words)
    main([*words, "--checkpoint", str(tmp_path / "state.pt"), "--start-from", str(FOLDER)])
    for name, tuned in Weights.load(tmp_path / "tiny.npz").arrays.items():
        if name.endswith("weight"):
            assert 0 < np.abs(tuned - shipped("tiny").arrays[name]).max() < 6e-4
