"""Masks and settings as files, from the command."""

import shlex
from fractions import Fraction

import numpy as np
import pytest

from tests.jobs.support import FLAGS, InTurn, Recorder, lossless, part_every
from tests.library.clips import QUICK, as_y4m, examples, noisy_yuv, packed, y4m_pixels
from tests.video.clips import av, make, pixels_of
from ungrain import Denoiser, UngrainError
from ungrain.cli import main
from ungrain.filters.options import Options
from ungrain.jobs.api import dispatch_job

FRAMES = noisy_yuv(12)
MASKS = np.random.default_rng(0).integers(256, size=(12, 24, 32), dtype=np.uint8)
CORNER = np.pad(np.full((8, 12), 255, np.uint8), ((0, 16), (0, 20)))
LOOK = "preset = 'veryfast'\nkeep-noise = 0.25\n\n[[zone]]\nframes = '0.2s-0.32s'\nstrength = 0\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.y4m").write_bytes(as_y4m(FRAMES))
    (tmp_path / "look.toml").write_text(LOOK)
    return tmp_path


def save(name, pictures, form="gray"):
    with av.open(str(name), "w") as file:
        stream = file.add_stream("png" if str(name).endswith(".png") else "ffv1", Fraction(25))
        stream.height, stream.width, stream.pix_fmt = *pictures[0].shape[:2], form
        stream.codec_context.color_range = 2
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), form)))
        file.mux(stream.encode())


def result(folder, *flags, count=12):
    assert main(["in.y4m", "out.y4m", "--overwrite", "-A", "cpu", "--preset", "veryfast", *flags]) == 0
    return y4m_pixels((folder / "out.y4m").read_bytes(), count)


def test_the_command_a_range_and_the_library_give_the_same_bytes(folder):
    save("mask.mkv", MASKS)
    flags = ["--settings", "look.toml", "--mask", "mask.mkv", "--keep-noise", "0.1"]
    denoiser = Denoiser(**QUICK, keep_noise=0.1, zones=[{"frames": "5:8", "strength": 0}])
    expected = list(denoiser.stream(iter(FRAMES), mask=iter(MASKS)))
    assert packed(expected[5:8]) == packed(FRAMES[5:8])
    assert result(folder, *flags) == packed(expected)
    assert result(folder, *flags, "--frames", "7:10", count=3) == packed(expected[7:10])
    opened = Denoiser(settings="look.toml", rate="25/1", keep_noise=0.1, accelerators="cpu").open(FRAMES, mask=MASKS)
    assert packed(opened[::-1]) == packed(expected[::-1])


@pytest.mark.parametrize(
    ("form", "picture"),
    [
        ("gray", CORNER),
        ("gray16be", CORNER * np.uint16(257)),
        ("rgb24", np.dstack([CORNER] * 3)),
        ("rgba", np.dstack([np.full((24, 32, 3), 255, np.uint8), CORNER])),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_image_is_the_same_mask_however_it_was_saved(folder, form, picture):
    save("mask.png", [picture], form)
    assert result(folder, "--mask", "mask.png") == packed(Denoiser(**QUICK).stream(FRAMES, mask=CORNER > 0))


@pytest.mark.parametrize(("turns", "shown"), [(1, 1), (2, 2), (3, 3), (1, 0)])
def test_a_mask_lies_over_a_turned_clip_as_players_show_it_unless_it_fits_only_as_stored(folder, turns, shown):
    turn = {"size": (32, 24), "prepare": lambda file: file.streams.video[0].set_display_rotation(90 * turns)}
    make(folder / "phone.mp4", 3, **turn)
    save("mask.png", [np.rot90(CORNER, shown)])
    assert main(["phone.mp4", "out.mkv", "--mask", "mask.png", "-A", "cpu", *FLAGS]) == 0
    before, after = (np.frombuffer(pixels_of(folder / name)[1][0], np.uint8) for name in ("phone.mp4", "out.mkv"))
    changed = (before != after).reshape(CORNER.shape)
    assert changed.any()
    assert not changed[CORNER == 0].any()


@pytest.mark.parametrize("frames", ["0.4s-1.2s", "00:00:00:10-00:00:00:14"])
def test_a_zone_in_time_follows_the_files_own_timestamps(folder, frames):
    make(folder / "in.mkv", times=[*range(0, 400, 40), *range(400, 1700, 200)], video={"framerate": 25})
    (folder / "look.toml").write_text(f"[[zone]]\nframes = '{frames}'\nstrength = 0")
    assert main(["in.mkv", "out.mkv", "--settings", "look.toml", "-A", "cpu", *FLAGS]) == 0
    same = [a == b for a, b in zip(pixels_of(folder / "in.mkv"), pixels_of(folder / "out.mkv"), strict=True)]
    assert np.flatnonzero(same).tolist() == [10, 11, 12, 13]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("out.y4m --mask small.png", "small.png is 16x24, but the frames are 32x24"),
        ("out.y4m --mask short.mkv", "short.mkv has 11 frames, but the clip has 12"),
        ("out.y4m --mask long.mkv", "long.mkv has 13 frames, but the clip has 12"),
        ("out.y4m --mask absent.png", "absent.png"),
        ("mask.mkv --mask mask.mkv --overwrite", "mask.mkv"),
        ("out.y4m --settings absent.toml", "cannot read the settings in absent.toml"),
    ],
)
def test_a_file_that_does_not_suit_gets_one_line_and_nothing_is_written(folder, capsys, words, message):
    save("small.png", MASKS[:1, :, :16])
    save("mask.mkv", MASKS)
    save("short.mkv", MASKS[:11])
    save("long.mkv", [*MASKS, CORNER])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["in.y4m", *words.split(), "-A", "cpu"]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(("count", "message"), [(11, "no more than 11 frames"), (13, "more than 12 frames")])
def test_a_stream_of_masks_must_end_with_the_clip(count, message):
    with pytest.raises(UngrainError, match=message):
        list(Denoiser(**QUICK).stream(iter(FRAMES), mask=(CORNER for _ in range(count))))


@pytest.mark.parametrize("changed", ["", "zones", "mask"])
def test_resume_notices_a_changed_file_or_mask(folder, cpu, monkeypatch, changed):
    def run(listener):
        options = Options.from_keywords({"settings": "look.toml", "mask": "mask.png"})
        job = lossless(folder / "in.y4m", folder / "out.mkv", options=options)
        return dispatch_job(job, InTurn(cpu), listener, resume=True)

    def fail(*arguments):
        raise UngrainError("stopped")

    save("mask.png", [CORNER])
    part_every(monkeypatch, 4)
    with monkeypatch.context() as patch:
        patch.setattr("ungrain.jobs.segments.run.splice", fail)
        with pytest.raises(UngrainError, match="stopped"):
            run(Recorder())
    (folder / "look.toml").write_text(LOOK.replace("0.32", "0.4") if changed == "zones" else f"# A remark\n{LOOK}")
    if changed == "mask":
        save("mask.png", [255 - CORNER])
    assert run(listener := Recorder()).reused == (0 if changed else 12)
    assert [f"({changed}) changed" in each for each in listener.warnings] == [True] * bool(changed)


def test_the_docs_examples_run(folder):
    (folder / "noisy.mkv").write_bytes(as_y4m(FRAMES))  # files are known by what they hold
    (folder / "look.toml").write_text(*examples("controls.md", "toml"))
    save("face.png", [CORNER])
    for line in examples("controls.md", "sh")[0].splitlines():
        assert main([*shlex.split(line, comments=True)[1:], "-A", "cpu", "--preset", "veryfast"]) == 0
    exec(*examples("controls.md"), {})
