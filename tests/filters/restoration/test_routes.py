"""Restoration gives the same bytes by any route, and stays inside its memory in any format."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from fitting.dirt.wear import with_specks
from tests.filters.clips import noisy, pan, run
from tests.filters.restoration.damage import with_flicker, with_line
from tests.jobs.support import InTurn, Recorder, lossless, part_every
from tests.jobs.tools.measure.footage import write
from tests.library.clips import examples
from tests.video.clips import pixels_of
from ungrain import OptionError, UngrainError, denoise, denoise_file
from ungrain._format import Layout
from ungrain.cli import main
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.jobs.api import dispatch_job

BOTH = {"dirt": True, "deflicker": True}
LAYOUT, OPTIONS = Layout(72, 48), Options(preset="veryfast", tune="off", **BOTH)


def worn(frames, rows=48, columns=72, seed=0):
    """With cuts, and with repeats in some shots."""
    random, shots = np.random.default_rng(seed), []
    while sum(map(len, shots)) < frames:
        length = (31, 1, 14, 2)[len(shots) % 4]
        luma = with_flicker(pan(length, rows, columns, random.integers(1000), contrast=25), random)
        luma = with_line(with_specks(luma, random, 1), random.normal(columns / 2, 1, length), 2, 250, 0.4)
        shots.append(noisy(luma, 4, len(shots)).repeat(random.integers(1, 4 if length == 14 else 2, length), 0))
    return np.concatenate(shots)[:frames]


@pytest.fixture(scope="module")
def whole(cpu):
    clip = worn(140)
    return clip, run(Engine(cpu, LAYOUT, OPTIONS), clip)


@pytest.mark.parametrize("batch", [1, 3, 16])
def test_the_batch_size_changes_nothing(cpu, whole, batch):
    assert np.array_equal(run(Engine(cpu, LAYOUT, OPTIONS, batch=batch), whole[0]), whole[1])


@pytest.mark.parametrize("more", [{}, {"dirt": True}, {"deflicker": True}], ids=str)
def test_a_range_is_exactly_that_part_of_the_whole_run(cpu, whole, more):
    """Without the filter, no reach is to spare."""
    clip, engine = whole[0], Engine(cpu, LAYOUT, Options(strength=0, **more) if more else OPTIONS)
    expected = run(engine, clip)
    for start in range(0, len(clip) - 2, 5 if more else 23):
        first = max(start - engine.reach, 0)
        part = run(engine, clip[first : start + 2 + engine.reach], first=first, start=start, stop=start + 2)
        assert np.array_equal(part, expected[start : start + 2])


def test_a_resumed_job_and_one_in_parts_give_the_same_pixels_and_the_same_summary(cpu, tmp_path, monkeypatch, capsys):
    luma = worn(40)
    source = write(tmp_path / "in.y4m", [luma, *[luma[:, ::2, ::2] // 4 + 96] * 2])
    flags = ["-A", "cpu", "--preset", "veryfast", "--lossless", "--report", str(tmp_path / "report.json")]
    assert main([str(source), str(tmp_path / "whole.mkv"), "--dirt", "--deflicker", *flags]) == 0
    share = json.loads((tmp_path / "report.json").read_text())["dirt"]
    assert 0.02 < share < 0.15  # the scratch alone covers a twentieth
    assert f"; {share:.3%} of the picture was replaced as dirt" in capsys.readouterr().err

    def fail(*arguments):
        raise UngrainError("stopped")

    part_every(monkeypatch, 7)
    job = lossless(source, tmp_path / "parts.mkv", options=OPTIONS)
    with monkeypatch.context() as patch, pytest.raises(UngrainError, match="stopped"):  # noqa: PT012
        patch.setattr("ungrain.jobs.segments.run.splice", fail)
        dispatch_job(job, InTurn(cpu), Recorder(), resume=True)
    sorted(tmp_path.glob(".*/*.part"))[2].unlink()
    result = dispatch_job(job, InTurn(cpu), Recorder(), resume=True)
    assert (result.reused, result.dirt) == (33, share)
    assert pixels_of(tmp_path / "parts.mkv") == pixels_of(tmp_path / "whole.mkv")
    assert denoise_file(source, tmp_path / "plain.y4m", strength=0, accelerators="cpu").dirt is None


def test_the_library_and_vapoursynth_take_the_same_keywords(whole):
    keywords = {"preset": "veryfast", "accelerators": "cpu", **BOTH}
    assert np.array_equal(denoise(whole[0], **keywords), whole[1])
    vs = pytest.importorskip("vapoursynth")
    from ungrain import vapoursynth

    def fill(n, f):
        np.copyto(np.asarray((frame := f.copy())[0]), whole[0][n])
        return frame

    blank = vs.core.std.BlankClip(width=72, height=48, format=vs.GRAY8, length=len(whole[0]))
    node = vapoursynth.denoise(blank.std.ModifyFrame(blank, fill), **keywords)
    for number in (100, 3, 70):
        assert np.array_equal(node.get_frame(number)[0], whole[1][number])


@pytest.mark.parametrize("bad", [{"dirt": "yes"}, {"deflicker": 2}, {"dirt_strength": -1}, {"dirt_strength": 5}])
def test_a_bad_value_is_named(bad):
    with pytest.raises(OptionError, match=next(iter(bad)).replace("_", ".")):
        Options(**bad)


@pytest.mark.parametrize(
    "layout",
    [
        Layout(1, 1),
        Layout(9, 3, "yuv", 8, (2, 2)),
        Layout(33, 17, "yuv", 8, (1, 1), interlaced=True),
        Layout(700, 9, "yuv", 8, (2, 0)),
        Layout(45, 1300, "yuv", 8, (1, 1)),
    ],
    ids=str,
)
def test_no_kernel_strays_at_any_size_or_in_bands_of_rows(cpu, checked, layout):
    luma = worn(9, max(layout.height, 32), max(layout.width, 32))
    frames = [[np.ascontiguousarray(frame[:rows, :columns]) for rows, columns in layout.shapes] for frame in luma]
    options = Options(strength=0, dirt_strength=4, **BOTH)
    checked.largest_binding = (700 << 10) if layout.height > 1000 else 2**62
    found, expected = (
        [b"".join(frame) for frame in Engine(each, layout, options).run(frames)] for each in (checked, cpu)
    )
    assert found == expected
    assert layout.height < 1000 or checked.windowed >= {"correct", "column_means", "find_spikes", "fill_specks"}


def test_the_guide_takes_a_scan_to_a_master(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    luma = worn(12, 120, 256)
    chroma = np.full((12, 60, 128), 128, np.uint8)
    write(tmp_path / "film.mkv", [luma, chroma, chroma])  # files are known by what they hold
    assert main(["film.mkv", "scan/%07d.dpx", "--strength", "0", "--depth", "10", "-A", "cpu"]) == 0
    (tmp_path / "reel1.toml").write_text(*examples("film-scans.md", "toml"))
    for line in "".join(examples("film-scans.md", "sh") + examples("restoration.md", "sh")).splitlines():
        quick = [] if "measure" in line else ["--preset", "veryfast", "--overwrite"]
        assert main([*shlex.split(line, comments=True)[1:], "-A", "cpu", *quick]) == 0
    scans, results = ([pixels_of(each) for each in sorted(Path(name).iterdir())] for name in ("scan", "restored"))
    assert [scan == result for scan, result in zip(scans, results, strict=True)] == [True] * 8 + [False] * 4
