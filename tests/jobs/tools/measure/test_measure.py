import gc
import json
import subprocess
import sys
import tracemalloc

import av
import numpy as np
import pytest

from tests.jobs.tools.measure.footage import noisy, run_examples, shot, spliced, write
from ungrain import denoise_file
from ungrain._format import Layout
from ungrain.cli import main
from ungrain.filters.analysis.noise_model import white
from ungrain.filters.analysis.profile import Profile
from ungrain.filters.analysis.scene_stats import Scene, joined
from ungrain.filters.meter import Meter


@pytest.fixture
def measured(capsys):
    def scenes(path, *flags):
        assert main(["measure", str(path), "--json", "-A", "cpu", *flags]) == 0
        return json.loads(capsys.readouterr().out)["scenes"]

    return scenes


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    shots = (noisy(shot(seed, count), sigma, seed=seed) for seed, count, sigma in ((0, 13, 3), (1, 12, (9, 4, 6))))
    return write(tmp_path_factory.mktemp("film") / "noisy.mkv", spliced(*shots))  # files are known by what they hold


def frames_of(clip):
    return zip(*(np.rint(plane).clip(0, 255).astype(np.uint8) for plane in clip), strict=True)


@pytest.mark.parametrize("sigma", [3, 5, 10, 20, 30])
@pytest.mark.parametrize("seed", [0, 1])
def test_white_noise_is_measured_within_a_tenth(tmp_path, measured, sigma, seed):
    (scene,) = measured(write(tmp_path / "in.y4m", noisy(shot(seed, 12), sigma, seed=seed)))
    assert scene == {"start": 0, "end": 12, "sigma": pytest.approx([sigma] * 3, rel=0.1)}


@pytest.mark.parametrize(
    ("planes", "frames", "form"), [(1, 8, {}), (3, 8, {"bits": 10}), (3, 8, {"fields": "t"})], ids=str
)
def test_gray_deep_and_interlaced_clips_are_measured_alike(tmp_path, measured, planes, frames, form):
    (scene,) = measured(write(tmp_path / "in.y4m", noisy(shot(0, frames)[:planes], 6), **form))
    assert scene["sigma"] == pytest.approx([6] * planes, rel=0.1)


def test_a_still_is_measured_less_closely(tmp_path, measured):
    (scene,) = measured(write(tmp_path / "in.y4m", noisy(shot(0, 1), 6)))
    assert scene["sigma"] == pytest.approx([6] * 3, rel=0.25)  # one frame cannot tell all texture from noise


def test_rgb_is_measured_in_the_units_of_one_channel(cpu):
    clip = noisy([shot(0, 8)[0]] * 3, 5)
    (scene,) = joined(Meter(cpu, Layout(192, 144, "rgb")).run(frames_of(clip)))
    assert scene.sigma == pytest.approx([5, 5, 5], rel=0.1)


def test_each_scene_has_its_own_noise(film, measured):
    assert measured(film) == [
        {"start": 0, "end": 13, "sigma": pytest.approx([3, 3, 3], rel=0.1)},
        {"start": 13, "end": 25, "sigma": pytest.approx([9, 4, 6], rel=0.1)},
    ]


def test_a_range_has_the_figures_that_denoising_it_finds(film, measured, tmp_path):
    result = denoise_file(film, tmp_path / "out.y4m", frames="6:19", accelerators=["cpu"])
    expected = [{"start": s.start, "end": s.end, "sigma": pytest.approx(s.sigma, abs=1e-3)} for s in result.scenes]
    assert measured(film, "--frames", "6:19") == expected


def test_every_backend_measures_the_same(backend, cpu):
    clip, layout = noisy(shot(0, 10, 64, 48)[:1], 6), Layout(64, 48)
    (found,), (expected,) = (joined(Meter(each, layout).run(frames_of(clip))) for each in (backend, cpu))
    assert found.sigma == pytest.approx(expected.sigma, rel=0.01)


def test_a_pipe_is_measured(film, measured):
    command = [sys.executable, "-m", "ungrain", "measure", "-", "--json", "-A", "cpu"]
    done = subprocess.run(command, input=film.read_bytes(), capture_output=True, check=True)
    assert json.loads(done.stdout)["scenes"] == measured(film)


def test_memory_does_not_grow_with_the_clip(cpu):
    frames, layout = list(frames_of(noisy([np.full((16, 32, 32), 100.0)], 5))), Layout(32, 32)
    held = []
    tracemalloc.start()
    try:
        for frame in Meter(cpu, layout).run(frames[number % 16] for number in range(700)):
            if frame.start in (200, 600):
                gc.collect()
                held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 40_000  # a noise model for each frame would take 200 kB


def test_a_long_films_chart_is_bounded_and_covers_all_of_it():
    profile = Profile(Layout(8, 8))
    for frame in range(5000):
        profile.add(Scene(frame, frame + 1, white([2 if frame < 4000 else 7])))
    chart = profile.charts()[0]
    assert 1000 < len(chart.x) <= 2048
    assert np.interp([10, 3990, 4010, 4990], chart.x, chart.lines["Y"]) == pytest.approx([2, 2, 7, 7])


def test_the_charts_show_how_noise_varies_with_brightness_and_frequency(cpu):
    luma, u, v = shot(0, 12)
    luma = np.linspace(50, 200, 192) + 0.2 * (luma - luma.mean())
    profile = Profile(layout := Layout(192, 144, "yuv", subsampling=(1, 1)))
    for frame in Meter(cpu, layout).run(frames_of(noisy([luma, u, v], (luma / 20, 4, 4), (0, 0, 0.7)))):
        profile.add(frame)
    _, brightness, frequency = profile.charts()
    assert 30 < brightness.x.min() < 60 < 190 < brightness.x.max() < 220
    assert np.interp([80, 170], brightness.x, brightness.lines["Y"]) == pytest.approx([4, 8.5], rel=0.15)
    assert frequency.lines["U"] == pytest.approx(np.full(8, 4), rel=0.25)
    assert frequency.lines["V"][1] > 3 * frequency.lines["V"][6]


def test_the_plot_shows_the_map_over_the_noisiest_frame(tmp_path, measured, monkeypatch):
    figures = []
    monkeypatch.setattr(
        pytest.importorskip("matplotlib.figure").Figure, "savefig", lambda own, *_, **__: figures.append(own)
    )
    split = noisy(shot(1, 8), [np.repeat([4, 12], half) for half in (96, 48, 48)])
    path = write(tmp_path / "in.y4m", clip := spliced(noisy(shot(0, 8), 3), split))
    measured(path, "--frames", "3:16", "--plot", str(tmp_path / "a.png"))
    (axes,) = (each for each in figures[0].axes if each.images)
    picture, sigmas = (each.get_array() for each in axes.images)
    assert np.array_equal(picture, list(frames_of(clip))[int(axes.get_title("left").split()[-1])][0])
    assert [sigmas[:, :4].mean(), sigmas[:, 8:].mean()] == pytest.approx([4, 12], rel=0.35)


def test_the_docs_examples_run(film):
    pytest.importorskip("matplotlib")
    table, as_json, _ = run_examples("measure.md", film.parent)
    assert [line.split()[:3] for line in table.splitlines()] == [
        ["scene", "frames", "time"],
        ["1", "0:13", "0:00.000"],
        ["2", "13:25", "0:00.542"],
    ]
    assert [(scene["start"], scene["end"]) for scene in json.loads(as_json)["scenes"]] == [(4, 13), (13, 20)]
    with av.open(film.parent / "noise.png") as file:
        picture = next(file.decode()).to_ndarray(format="rgb24")
    assert (picture == (0x2B, 0x7B, 0xD6)).all(2).sum() > 500  # the lines of U


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--plot", "noise.png"], 'pip install "ungrain[plot]"'),
        (["--plot", "noise.pdf"], "must end in .png"),
        (["--frames", "30:"], "ends before frame 30"),
    ],
)
def test_what_cannot_be_done_gets_one_line(film, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.chdir(tmp_path)
    assert main(["measure", str(film), "-A", "cpu", *flags]) != 0
    out, error = capsys.readouterr()
    assert (out, error.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])
    assert message in error
