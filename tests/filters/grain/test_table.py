import contextlib
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests.jobs.support import Recorder
from tests.jobs.tools.measure.footage import field, noisy, shot, spliced, write
from ungrain import OptionError, UngrainError, denoise_file
from ungrain._format import Layout
from ungrain.cli import main
from ungrain.filters.analysis.scene_stats import joined
from ungrain.filters.engine import Engine, Request
from ungrain.filters.grain import evidence
from ungrain.filters.grain.fit import fit
from ungrain.filters.options import Options
from ungrain.jobs.grain import GrainFile, GrainSampler
from ungrain.jobs.run import run_job
from ungrain.jobs.spec import Job
from ungrain.jobs.workers.context import WorkerContext
from ungrain.video.info import FULL_RANGE, VideoInfo
from ungrain.video.opening import open_source

QUICK = {"accelerators": ["cpu"], "preset": "veryfast"}


def entries(path):
    """Each entry's lines by their tags, checked against what the format allows."""
    first, *lines, last = path.read_bytes().decode("ascii").split("\n")
    assert (first, last) == ("filmgrn1", "")
    found = []
    for at in range(0, len(lines), 8):
        entry = {line.split(" ")[0]: [int(word) for word in line.split(" ")[1:]] for line in lines[at : at + 8]}
        assert list(entry) == ["E", "\tp", "\tsY", "\tsCb", "\tsCr", "\tcY", "\tcCb", "\tcCr"]
        entry = {tag.strip(): values for tag, values in entry.items()}
        assert entry["E"][2] == entry["E"][4] == 1
        assert 0 < entry["E"][3] < 65536
        for name, most, taps in (("Y", 14, 24), ("Cb", 10, 25), ("Cr", 10, 25)):
            count, *points = entry["s" + name]
            assert len(points) == 2 * count <= 2 * most
            assert all(0 <= each <= 255 for each in points)
            assert points[::2] == sorted(set(points[::2]))
            assert len(entry["c" + name]) == taps
            assert all(-128 <= each <= 127 for each in entry["c" + name])
        found.append(entry)
    return found


def strength(entry):
    """The mean deviation that an entry gives luma, if its grain is white."""
    return np.mean(entry["sY"][2::2]) * 32 / 2 ** (entry["p"][2] + entry["p"][3])


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    shots = (noisy(shot(seed, count, 96, 72), sigma, seed=seed) for seed, count, sigma in ((0, 13, 3), (1, 22, 9)))
    return write(tmp_path_factory.mktemp("film") / "film.y4m", spliced(*shots), rate="25:1")


def table_of(source, folder, **options):
    denoise_file(source, folder / "out.y4m", grain_table=folder / "grain.tbl", **QUICK | options)
    return entries(folder / "grain.tbl")


def test_each_scene_has_an_entry_that_begins_half_a_frame_early(film, tmp_path):
    first, second = table_of(film, tmp_path)
    assert [first["E"][:2], second["E"][:2]] == [[0, 5_000_000], [5_000_000, 2**63 - 1]]
    assert [strength(first), strength(second)] == pytest.approx([3, 9], rel=0.15)


def test_the_times_of_a_range_start_at_zero(film, tmp_path):
    assert [entry["E"][0] for entry in table_of(film, tmp_path, frames="10:20")] == [0, 1_000_000]


def test_a_range_between_two_samples_still_gets_its_grain(film, tmp_path):
    (only,) = table_of(film, tmp_path, frames="18:20")
    assert strength(only) == pytest.approx(9, rel=0.15)


def test_the_command_writes_a_single_entry_if_asked(film, tmp_path):
    table = tmp_path / "grain.tbl"
    flags = ["-A", "cpu", "--preset", "veryfast", "--grain-table", str(table), "--grain-table-single"]
    assert main([str(film), str(tmp_path / "out.y4m"), *flags]) == 0
    (only,) = entries(table)
    assert only["E"][:2] == [0, 2**63 - 1]
    assert 4 < strength(only) < 8.5


def test_asking_for_a_table_does_not_change_the_video(film, tmp_path):
    table_of(film, tmp_path)
    denoise_file(film, tmp_path / "plain.y4m", **QUICK)
    assert (tmp_path / "plain.y4m").read_bytes() == (tmp_path / "out.y4m").read_bytes()


def test_frames_too_large_to_hold_give_the_same_table(film, tmp_path, monkeypatch):
    held = table_of(film, tmp_path)
    monkeypatch.setattr("ungrain.jobs.grain._LARGEST_HELD", 0)
    assert table_of(film, tmp_path, overwrite=True) == held


def test_strength_zero_gives_no_grain(film, tmp_path):
    (only,) = table_of(film, tmp_path, strength=0)
    assert {y for name in ("sY", "sCb", "sCr") for y in only[name][2::2]} == {0}


def test_a_job_in_pieces_gives_the_table_and_the_scenes_of_a_whole_one(film, tmp_path, cpu):
    whole = denoise_file(film, tmp_path / "out.y4m", grain_table=tmp_path / "whole.tbl", **QUICK)
    job = Job(film, tmp_path / "out.y4m", Options(preset="veryfast"), grain_table=tmp_path / "pieces.tbl")
    parts, scenes = [], []
    with open_source(film) as source, contextlib.ExitStack() as stack:
        table = GrainFile(job, source, stack)
        engine = Engine(cpu, source.info.layout, job.options)
        grain = GrainSampler(source.info, job)
        for start, stop in ((0, 5), (5, 13), (13, 19), (19, 35)):
            run = engine.run((frame.planes for frame in source.frames()), Request(0, start, stop, observers=[grain]))
            for end, _ in enumerate(run, start + 1):
                if end in (stop, 21, 22, 30):
                    parts.append(grain.take_evidence())
                    scenes += engine.take_scenes()
                    assert scenes[-1].end == end
        table.commit(parts)
    assert (tmp_path / "pieces.tbl").read_text() == (tmp_path / "whole.tbl").read_text()
    assert [(scene.start, scene.end) for scene in joined(scenes)] == [(0, 13), (13, 35)]
    assert np.allclose([scene.sigma for scene in joined(scenes)], [scene.sigma for scene in whole.scenes], rtol=1e-5)


@pytest.mark.parametrize("size", [(1, 1), (7, 3), (25, 23), (51, 33)], ids=str)
def test_any_size_gets_a_valid_table(tmp_path, size):
    assert table_of(write(tmp_path / "in.y4m", noisy(shot(0, 3, *size), 5)), tmp_path)


def test_gray_gets_no_colour_grain(tmp_path):
    (only,) = table_of(write(tmp_path / "in.y4m", noisy(shot(0, 8, 96, 72)[:1], 5)), tmp_path)
    assert only["sCb"] == only["sCr"] == [0]
    assert strength(only) == pytest.approx(5, rel=0.15)


@pytest.mark.parametrize(("target", "averaged"), [("out.y4m", 1), ("out.mkv", 16 / 3)])
def test_rgb_is_measured_as_the_yuv_that_will_be_encoded(cpu, target, averaged):
    layout = Layout(96, 72, "rgb", full_range=True)
    info = VideoInfo(layout=layout, rate=Fraction(25), time_base=Fraction(1, 25), range=FULL_RANGE)
    job = Job(Path("in.tif"), Path(target), Options(preset="veryfast"))
    grain = GrainSampler(info, job)
    channels = [np.rint(each).astype(np.uint8) for each in noisy([np.full((8, 72, 96), 128.0)] * 3, 10)]
    run = Engine(cpu, layout, job.options).run(zip(*channels, strict=True), Request(observers=[grain]))
    assert len(list(run)) == 8
    sums = grain.take_evidence()[0, -3 * evidence.SUMS :].reshape(3, -1)
    y, u, _ = np.sqrt(sums[:, evidence.ENERGIES].sum(1) / sums[:, evidence.COUNTS].sum(1))
    assert y == pytest.approx(10 * np.linalg.norm([0.2126, 0.7152, 0.0722]) * 219 / 255, rel=0.1)
    assert u == pytest.approx(10 * np.linalg.norm([0.1146, 0.3854, 0.5]) * 224 / 255 / averaged**0.5, rel=0.1)


def test_a_worker_measures_each_job_for_its_own_output(cpu, tmp_path):
    np.random.default_rng(0).integers(100, 140, (4, 3, 72, 96), np.uint8).tofile(tmp_path / "in.yuv")

    def table(target, context):
        keywords = {"raw": "96x72:gbrp:25", "preset": "veryfast", "overwrite": True, "grain_table": tmp_path / "a.tbl"}
        run_job(Job.from_keywords(tmp_path / "in.yuv", tmp_path / target, **keywords), context, Recorder())
        return (tmp_path / "a.tbl").read_text()

    worker = WorkerContext(lambda: cpu)
    assert table("out.y4m", worker) != table("out.mkv", worker) == table("out.mkv", WorkerContext(lambda: cpu))


@pytest.mark.parametrize("blur", [0.7, 2, 4, (0, 4), (4, 0)], ids=str)
def test_the_filter_dies_away_however_coarse_the_grain(blur):
    layout = Layout(240, 192, bits=16)
    clean = np.full((192, 240), 30000, np.uint16)
    grain = 1500 * field(np.random.default_rng(0), (1, 192, 240), blur)[0]
    sums = evidence.sums_of((grainy := (clean + grain).astype(np.uint16),), (clean,), layout)
    sums[0] += evidence.luma_sums_of(grainy, clean, layout.bits)
    fitted = fit(sums, replace(layout, bits=8))
    taps = np.append(fitted.coefficients[0], [0] * 4).reshape(4, 7) / 2**fitted.ar_coeff_shift
    response = np.zeros((70, 90))
    response[3, 45] = 1
    for y, x in np.ndindex(67, 84):
        response[y + 3, x + 3] += (response[y : y + 4, x : x + 7] * taps).sum()
    assert (response[3:20, 25:65] ** 2).sum() > 0.98 * (response**2).sum() > 1.5


def test_a_table_replaces_nothing_and_fails_before_the_work(film, tmp_path):
    (tmp_path / "taken.tbl").write_text("mine")
    for name, message in {
        tmp_path / "taken.tbl": "exists",
        film: "is the input",
        tmp_path / "out.y4m": "is the output",
        tmp_path / "missing" / "grain.tbl": "cannot write",
        "-": "needs a file",
    }.items():
        with pytest.raises(UngrainError, match=message):
            denoise_file(film, tmp_path / "out.y4m", grain_table=name, **QUICK)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"taken.tbl": "mine"}


def test_a_failed_job_leaves_no_table(film, tmp_path):
    with pytest.raises(UngrainError):
        denoise_file(film, tmp_path / "out.y4m", grain_table=tmp_path / "grain.tbl", depth=8, device="discrete:99")
    assert list(tmp_path.iterdir()) == []


def test_a_single_entry_needs_a_table(film, tmp_path):
    with pytest.raises(OptionError, match="needs --grain-table"):
        denoise_file(film, tmp_path / "out.y4m", grain_table_single=True)
