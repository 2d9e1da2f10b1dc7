"""The table goes through the real encoder and decoder, and what they add is compared with what was removed."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.jobs.tools.measure.footage import field, noisy, read, run_examples, shot, spliced, write
from ungrain import denoise_file
from ungrain.jobs.grain import GrainSampler

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ("aomenc", "dav1d"))), reason="needs aomenc and dav1d")

AREAS = {"dark": (0, 85), "middle": (85, 170), "bright": (170, 256)}


def round_trip(folder, clip, *, quick=False, bits=8, rate="24:1", **options):
    """The denoised planes, what was removed from them, and what the decoder adds."""
    source = write(folder / "in.y4m", clip, bits=bits, rate=rate)
    clean, table, coded = folder / "clean.y4m", folder / "grain.tbl", folder / "out.ivf"
    denoise_file(source, clean, grain_table=table, accelerators=["cpu"], preset="veryfast", **options)
    if quick:
        denoise_file(source, table, overwrite=True, accelerators=["cpu"], preset="veryfast", **options)
    depth = options.get("depth", bits)
    flags = ["--cpu-used=6", "--end-usage=q", "--cq-level=10", "--passes=1", "--threads=1", f"--bit-depth={depth}"]
    subprocess.run(["aomenc", "-q", *flags, f"--film-grain-table={table}", "-o", coded, clean], check=True)
    decoded = []
    for grain in "10":
        subprocess.run(["dav1d", "-q", "--filmgrain", grain, "-i", coded, "-o", folder / f"{grain}.y4m"], check=True)
        decoded.append(read(folder / f"{grain}.y4m"))
    denoised, frames = read(clean), options.get("frames", slice(None))
    removed = [before[frames] - after for before, after in zip(read(source), denoised, strict=True)]
    return denoised, removed, [grainy - plain for grainy, plain in zip(*decoded, strict=True)]


def correlation(a, b):
    return float((a * b).mean() / np.sqrt((a * a).mean() * (b * b).mean()))


def neighbours(noise):
    return correlation(noise[:, :, 1:], noise[:, :, :-1]), correlation(noise[:, 1:], noise[:, :-1])


def assert_alike(denoised, removed, added):
    for taken, given in zip(removed, added, strict=True):
        step = denoised[0].shape[1] // taken.shape[1]
        brightness = denoised[0][:, ::step, ::step]
        for name, (low, high) in AREAS.items():
            area = (low <= brightness) & (brightness < high)
            assert given[area].std() == pytest.approx(taken[area].std(), rel=0.15), name
        assert neighbours(given) == pytest.approx(neighbours(taken), abs=0.1)


def ramp(frames=10):
    luma, *chroma = shot(0, frames)
    return [np.linspace(45, 210, luma.shape[2]) + (luma - luma.mean()) * 0.3, *chroma]


def film(level):
    return 2 + 36 * level * (1 - level)


NOISES = {
    "white": (lambda level: 6, 4, 0, 0),
    "faint": (lambda level: 1.5, 1.5, 0, 0),
    "faint and coarse": (lambda level: 1, 1, 0.9, 0.9),
    "film": (film, 4, 0.7, 0.7),
    "strongest in the dark": (lambda level: 14 - 13 * level, 3, 0.4, 0),
    "very coarse": (lambda level: 8, 5, 1.3, 1.0),
    "streaks": (lambda level: 6, 3, (0, 1.2), (0, 0.8)),
    "heavier, with blotchy colour": (lambda level: 22, 7, 0, 0.9),
    "heavy": (lambda level: 22, 20, 0, 0),
    "heavy and fine, with blotchy colour": (lambda level: 17, 7, 0, 1.2),
}


def grainy(kind, clip=None):
    clip = clip or ramp()
    luma, chroma, luma_blur, chroma_blur = NOISES[kind]
    return noisy(clip, (luma(clip[0] / 255), chroma, 0.7 * chroma), (luma_blur, chroma_blur, chroma_blur))


@pytest.mark.parametrize("kind", NOISES)
def test_the_decoder_puts_back_grain_like_that_removed(tmp_path, kind):
    assert_alike(*round_trip(tmp_path, grainy(kind)))


@pytest.mark.parametrize("options", [{"bits": 10}, {"depth": 10}], ids=str)
def test_a_table_serves_ten_bits(tmp_path, options):
    assert_alike(*round_trip(tmp_path, grainy("film"), **options))


def test_a_table_serves_full_size_chroma(tmp_path):
    luma, *chroma = ramp()
    assert_alike(*round_trip(tmp_path, grainy("film", [luma, *(each.repeat(2, 1).repeat(2, 2) for each in chroma)])))


def test_noise_that_was_left_in_is_not_added_again(tmp_path):
    denoised, removed, added = round_trip(tmp_path, grainy("white"), luma_strength=0.4, chroma_strength=0)
    assert removed[0].std() < 0.7 * 6
    assert_alike(denoised, removed[:1], added[:1])
    assert not added[1].any()


def test_colour_noise_that_follows_brightness_noise_still_does(tmp_path):
    clip = noisy(ramp(), (0, 4, 4))
    common = field(np.random.default_rng(1), clip[0].shape)
    shared = common.reshape(-1, 72, 2, 96, 2).mean((2, 4))
    denoised, removed, added = round_trip(tmp_path, [clip[0] + 7 * common, clip[1] - 4 * shared, clip[2] + 2 * shared])
    assert_alike(denoised, removed, added)

    def ties(noise):
        return [correlation(noise[0].reshape(-1, 72, 2, 96, 2).mean((2, 4)), each) for each in noise[1:]]

    assert ties(removed)[0] < -0.3
    assert ties(added) == pytest.approx(ties(removed), abs=0.1)


def test_black_bars_get_no_grain(tmp_path):
    clip = grainy("white")
    for plane, black, rows in zip(clip, (16, 128, 128), (32, 16, 16), strict=True):
        plane[:, :rows] = black
    _, removed, added = round_trip(tmp_path, clip)
    assert added[0][:, :24].std() < 0.5
    assert added[0][:, 40:].std() == pytest.approx(removed[0][:, 40:].std(), rel=0.15)


def test_the_scale_multiplies_the_grain(tmp_path):
    denoised, removed, added = round_trip(tmp_path, grainy("film"), grain_scale=0.5)
    assert_alike(denoised, [each / 2 for each in removed], added)


@pytest.mark.parametrize("switches", [("dirt",), ("deflicker",), ("dirt", "deflicker")], ids=" and ".join)
def test_dirt_and_flicker_do_not_come_back_as_grain(tmp_path, switches):
    clip, random = noisy(ramp(16), (3, 2, 2), (0.7, 0.7, 0.7)), np.random.default_rng(0)
    denoised, removed, _ = round_trip(tmp_path, clip)
    if "deflicker" in switches:
        clip[0] *= 1 + random.normal(0, 0.04, (16, 1, 1)) * np.linspace(0.5, 1.5, 144)[:, None]
        clip[1] += random.normal(0, 2, (16, 1, 1))
    for frame, y, x in random.integers(0, (16, 140, 188), (160 * ("dirt" in switches), 3)):
        clip[0][frame, y : y + 4, x : x + 4] = 255 * (x < 96)
    (folder := tmp_path / "old").mkdir()
    assert_alike(denoised, removed, round_trip(folder, clip, **dict.fromkeys(switches, True))[2])


def test_a_small_bright_area_in_a_large_frame_gets_its_own_faint_grain(tmp_path):
    luma, chroma = np.full((4, 400, 640), 100.0), np.full((4, 200, 320), 128.0)
    luma[:, 296:344, 24:72] = 220
    denoised, removed, added = round_trip(tmp_path, noisy([luma, chroma, chroma], (np.where(luma > 200, 1.5, 4), 0, 0)))
    bright = denoised[0] > 200
    assert added[0][bright].std() == pytest.approx(removed[0][bright].std(), rel=0.15)


def test_the_quick_pass_samples_the_very_frames_that_the_job_makes(tmp_path, monkeypatch):
    source = write(tmp_path / "in.y4m", noisy(shot(0, 70, 64, 48), [np.linspace(3, 6, 70)[:, None, None]] * 3))
    mask = write(tmp_path / "mask.y4m", [np.full((70, 48, 64), 200)])
    options = {"accelerators": ["cpu"], "preset": "veryfast", "mask": mask}
    denoise_file(source, tmp_path / "out.y4m", **options)
    seen = {}
    monkeypatch.setattr("ungrain.jobs.grain.table_text", lambda *_, **__: "")
    monkeypatch.setattr(GrainSampler, "on_output", lambda self, info, frame: seen.update({info.number: frame[0] + 0}))
    denoise_file(source, tmp_path / "a.tbl", **options)
    assert list(seen) == list(range(16, 24))
    assert np.array_equal(list(seen.values()), read(tmp_path / "out.y4m")[0][16:24])


def test_the_quick_pass_gives_a_table_like_the_jobs_and_no_video(tmp_path, monkeypatch):
    assert_alike(*round_trip(tmp_path, grainy("film", ramp(14)), quick=True))
    filtered = []
    monkeypatch.setattr(GrainSampler, "on_output", lambda self, info, frame: filtered.append(info.number))
    (folder := tmp_path / "alone").mkdir()
    monkeypatch.setattr("ungrain.jobs.grain.table_text", lambda *_, **__: "")
    assert denoise_file(tmp_path / "in.y4m", folder / "a.tbl", accelerators=["cpu"], preset="veryfast").frames == 14
    assert (filtered, list(folder.iterdir())) == (list(range(6, 14)), [folder / "a.tbl"])


@pytest.mark.parametrize(("frames", "quick"), [(slice(0, 21), False), (slice(3, 19), False), (slice(3, 19), True)])
def test_each_frame_gets_its_own_scenes_grain(tmp_path, frames, quick):
    clip = spliced(*(noisy(shot(seed, 7), sigma, seed=seed) for seed, sigma in enumerate((3, 10, 5))))
    _, removed, added = round_trip(tmp_path, clip, rate="24000:1001", frames=frames, quick=quick)
    assert added[0].std((1, 2)) == pytest.approx(removed[0].std((1, 2)), rel=0.15)


def test_the_docs_examples_run(tmp_path):
    write(tmp_path / "noisy.mkv", noisy(shot(0, 4, 64, 64), 6))  # files are known by what they hold
    run_examples("grain-tables.md", tmp_path, None if shutil.which("SvtAv1EncApp") else "^SvtAv1EncApp")
    assert (tmp_path / "film.ivf").stat().st_size > 0
