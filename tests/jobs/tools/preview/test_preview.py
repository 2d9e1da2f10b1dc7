import base64
import html
import io
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest

from tests.jobs.tools.measure.footage import noisy, run_examples, shot, spliced, write
from tests.library.clips import packed
from tests.video import clips
from tests.video.tools import X264, needs_ffmpeg, recording, video
from ungrain import OptionError
from ungrain._format import Layout
from ungrain._positions import Position, clock_time
from ungrain.cli import main
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.jobs.spec import Listener
from ungrain.jobs.tools.preview import rendering
from ungrain.jobs.tools.preview.commands import command_line, settings_of, windows_quoted
from ungrain.jobs.tools.preview.making import Preview, write_preview
from ungrain.jobs.tools.preview.pictures import Window, picture_of, pixel_aspect, png
from ungrain.jobs.tools.preview.variants import control_variants, strength_variants
from ungrain.video.containers import excerpts
from ungrain.video.containers.index import PacketIndex
from ungrain.video.formats.y4m import Y4mSource
from ungrain.video.info import VideoInfo
from ungrain.video.opening import open_source
from ungrain.video.options import InputOptions

QUICK = ["-A", "cpu", "--preset", "veryfast"]


def rgb(path):
    with av.open(path) as file:
        return next(file.decode()).to_ndarray(format="rgb24")


def film(path, *lengths, black=0):
    shots = [noisy(shot(seed, 16, 64, 48), 4 + seed, seed=seed) for seed in range(len(lengths))]
    shots = [[plane[abs(np.arange(n) % 30 - 15)] for plane in each] for each, n in zip(shots, lengths, strict=True)]
    leader = [np.full((black, *plane.shape[1:]), level) for plane, level in zip(shots[0], (16, 128, 128), strict=True)]
    return write(path, spliced(leader, *shots))


def chosen(source, cpu):
    return write_preview(
        Preview(source, source.with_suffix(".png"), Options(preset="veryfast")), lambda: cpu, Listener()
    )


def test_a_short_clip_shows_one_frame_of_each_scene_but_the_black_one(tmp_path, cpu):
    numbers = chosen(film(tmp_path / "in.y4m", 9, 30, 7, black=8), cpu)
    assert list(np.searchsorted([8, 17, 47], numbers, "right")) == [1, 2, 3]


def test_a_long_film_shows_different_scenes_and_is_mostly_not_read(tmp_path, cpu, monkeypatch):
    read, original = [], Y4mSource._read_frame
    monkeypatch.setattr(Y4mSource, "_read_frame", lambda *a: read.append(a[1]) or original(*a))
    numbers = chosen(film(tmp_path / "in.y4m", 2200, 400, 400, black=400), cpu)
    assert list(np.searchsorted([400, 2600, 3000], numbers, "right")) == [1, 2, 3]
    assert len(read) < 450


CONTAINERS = {
    "a.mkv": {"options": {"g": "30", "preset": "veryfast"}},
    "a.mp4": {"options": {"x264-params": "keyint=30:open-gop=1", "preset": "veryfast"}},
    "a.ts": {"options": {"g": "30", "preset": "veryfast"}, "times": [10_000 + 40 * n for n in range(400)]},
    "a.avi": {"codec": "mpeg4", "options": {"g": "30", "bf": "2"}},
    "a.mpg": {"codec": "mpeg2video", "options": {"g": "15", "bf": "2"}},
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_time_is_reached_by_seeking_and_gives_the_frames_of_a_full_read(tmp_path, monkeypatch, name):
    path = clips.make(tmp_path / name, 400, **CONTAINERS[name])
    with open_source(path) as source:
        every = [frame.planes[0] for frame in source.frames()]
        decoded, time_of = [], excerpts._time_of
        monkeypatch.setattr(excerpts, "_time_of", lambda picture: decoded.append(1) or time_of(picture))
        monkeypatch.setattr(PacketIndex, "__init__", None)
        for wanted in (12, 217, 300, 395):
            decoded.clear()
            number, first, frames = excerpts.around_time(source, Fraction(wanted, 25), 10, patient=False)
            assert (number, first) == (wanted, wanted - 10)
            assert np.array_equal([planes[0] for planes in frames], every[first : wanted + 11])
            assert len(decoded) < 110


def test_a_time_is_honoured_when_the_rate_varies(tmp_path):
    times = [*range(0, 2000, 40), *range(2000, 12000, 200)]
    with open_source(clips.make(tmp_path / "a.mkv", times=times, options={"g": "10"})) as source:
        number, first, frames = excerpts.around_time(source, Fraction(8), 3)
        assert np.array_equal(frames[number - first][0], list(source.frames())[times.index(8000)].planes[0])


def test_a_stream_that_cannot_seek_gets_a_preview_of_its_start(tmp_path, cpu):
    assert max(chosen(clips.make(tmp_path / "a.h264", 260, options={"preset": "ultrafast"}), cpu)) < 200


def test_the_picture_has_each_frame_before_and_after_as_the_command_gives_them(tmp_path):
    source, sheet = str(film(tmp_path / "in.y4m", 50, 50)), tmp_path / "sheet.png"
    assert main(["preview", source, str(sheet), "--at", "70, 0.5s", "--at", "70", "--strength", "0.8", *QUICK]) == 0
    assert rgb(sheet).shape == (2 * 48 + 8, 2 * 64 + 8, 3)
    for top, number in ((0, 70), (56, 12)):
        for left, strength in ((0, "0"), (72, "0.8")):
            flags = ["--frames", f"{number}:{number + 1}", "--strength", strength, "--overwrite", *QUICK]
            assert main([source, str(tmp_path / "one.png"), *flags]) == 0
            assert np.array_equal(rgb(sheet)[top : top + 48, left : left + 64], rgb(tmp_path / "one.png"))


@pytest.mark.parametrize("flags", [["--algorithm", "nlmeans"], ["--depth", "10"], ["--sigma", "5"]], ids=" ".join)
def test_a_still_gets_a_page_without_matplotlib(tmp_path, monkeypatch, flags):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["preview", str(film(tmp_path / "in.y4m", 1)), str(tmp_path / "a.html"), "-A", "cpu", *flags]) == 0
    page = (tmp_path / "a.html").read_text()
    assert page.count("<figure") == 2
    assert len({part.partition('"')[0] for part in page.split("base64,")[1:]}) >= 5
    assert "--dirt" not in page


@pytest.mark.parametrize(
    ("corner", "turns"), [((0, -1, 1, 0), 1), ((-1, 0, 0, -1), 2), ((0, 1, -1, 0), 3)], ids=["left", "half", "right"]
)
def test_a_rotated_video_is_shown_upright(corner, turns):
    a, b, c, d = (65536 * each for each in corner)
    layout, plane = Layout(3, 2), np.arange(6, dtype=np.uint8).reshape(2, 3)
    info = VideoInfo(layout=layout, rate=Fraction(1), time_base=Fraction(1), aspect=Fraction(2))
    info = replace(info, display_matrix=(a, b, 0, c, d, 0, 0, 0, 1 << 30))
    assert np.array_equal(picture_of((plane,), info, layout)[..., 0], np.rot90(plane, turns))
    assert pixel_aspect(info) == (2 if turns == 2 else 0.5)


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        (Options(), ["--strength 0.7", "", "--strength 1.4"]),
        (Options(strength=0.5, dither=True), [f"--strength {s} --dither" for s in (0.35, 0.5, 0.7)]),
        (
            Options(chroma_strength=2.0),
            ["--strength 0.7 --chroma-strength 1.4", "--chroma-strength 2", "--strength 1.4 --chroma-strength 2.8"],
        ),
        (Options(algorithm="nlmeans"), [f"--algorithm nlmeans{s}" for s in (" --sigma 3.5", "", " --sigma 7")]),
    ],
)
def test_the_three_commands_scale_the_strength_that_was_given(options, flags):
    lines = [command_line(Path("a"), Path("b"), s.options, InputOptions(), []) for s in strength_variants(options, 5.0)]
    assert [" ".join(shlex.split(line)[3:]) for line in lines] == flags


@pytest.mark.parametrize(
    "name",
    ['<b>"x"&.mkv', "it's $(a) `b`.mkv", "-n.mkv", "two\nlines'.mkv", *["\udcff.mkv"] * (sys.platform == "linux")],
)
@pytest.mark.posix
def test_a_shell_reads_the_command_back_as_the_files_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).touch()
    line = command_line(Path(name), Path("out.mkv"), Options(), InputOptions(), [])
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True).stdout.split(
        b"\0"
    )
    assert len(words) == 4
    assert os.path.samefile(words[1], name)
    assert not words[1].startswith(b"-")


def test_windows_shells_get_a_name_as_text():
    names = [r"C:\films\a.mkv", r"C:\a&b (1).mkv", "$(a)`.mkv"]
    assert [windows_quoted(name) for name in names] == [names[0], f'"{names[1]}"', '"`$(a)``.mkv"']


@pytest.mark.posix
def test_the_commands_run_one_after_another_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    film(Path("in.y4m"), 3)
    Path("in-clean.mkv").write_text("an earlier result")
    assert main(["preview", "in.y4m", "a.html", *QUICK]) == 0
    commands = re.findall('data-command="(.*?)"', Path("a.html").read_text())
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert [main(shlex.split(html.unescape(each))[1:]) for each in commands[:3]] == [0, 0, 0]
    assert len(list(tmp_path.glob("*.mkv"))) == 4
    assert len({shlex.split(html.unescape(each))[2] for each in commands}) == len(commands)


def test_commands_and_settings_hold_every_variant_of_a_look_that_came_from_a_file(tmp_path):
    look = tmp_path / "look.toml"
    look.write_text(
        "keep-noise = 0.3\nshadow-strength = 2\ndirt = true\nmask = 'é \"a\".png'\n"
        "[[zone]]\nframes = '1s-2s'\ndirt = false",
        "utf-8",
    )
    options = Options.from_keywords({"settings": look, "deflicker": True})
    variants = strength_variants(options, 5.0) + control_variants(options, still=False)
    assert [each.name for each in variants[3:]] == [
        "Keep no noise",
        "Plain shadows",
        "Gentler highlights",
        "Keep dirt",
        "Keep flicker",
    ]
    for variant in variants:
        (tmp_path / "saved.toml").write_text(settings_of(variant.options), "utf-8")
        assert Options.from_keywords({"settings": tmp_path / "saved.toml"}) == variant.options
    flags = [
        shlex.split(command_line(Path("a"), Path("b"), variants[at].options, InputOptions(), []))[3:]
        for at in (3, 6, 7)
    ]
    assert flags == [
        ["--settings", str(look), *each.split()] for each in ("--keep-noise 0 --deflicker", "--no-dirt --deflicker", "")
    ]


def test_a_page_tints_the_noisier_side_more(tmp_path):
    source = write(tmp_path / "in.y4m", noisy(shot(1, 8), [np.repeat([4, 12], half) for half in (96, 48, 48)]))
    assert main(["preview", str(source), str(tmp_path / "a.html"), "--at", "4", *QUICK]) == 0
    found = re.search(r'to ([\d.]+)" class="heatmap" src="[^,]*,([^"]*)', (tmp_path / "a.html").read_text())
    with av.open(io.BytesIO(base64.b64decode(found[2]))) as file:
        left, _, right = np.split(next(file.decode()).to_ndarray(format="rgba")[..., 3], 3, 1)
    assert right.mean() > 3 * left.mean()
    assert float(found[1]) == pytest.approx(12, rel=0.3)


def test_linear_light_is_shown_through_a_gamma():
    info = VideoInfo(layout=Layout(2, 1, "rgb", 32), rate=Fraction(1), time_base=Fraction(1), transfer=8, range=2)
    assert picture_of((np.float32([[0.18, 9]]),) * 3, info, info.layout)[0, :, 1].tolist() == [117, 255]


def test_a_page_shows_the_mask_and_names_the_zone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    film(Path("in.y4m"), 4)
    Path("mask.png").write_bytes(png(np.pad(np.full((48, 16, 3), 255, np.uint8), ((0, 0), (0, 48), (0, 0)))))
    Path("look.toml").write_text("mask = 'mask.png'\n[[zone]]\nframes = '0.08s-'\nstrength = 0")
    assert main(["preview", "in.y4m", "a.html", "--at", "1,2", "--settings", "look.toml", *QUICK]) == 0
    page = Path("a.html").read_text()
    assert (page.count("The mask spares 75% of this frame"), page.count("is in zone 1")) == (2, 1)
    assert page.count('class="dirt"') == 1


def test_variants_share_a_run_if_they_differ_only_after_the_filter(tmp_path, cpu, monkeypatch):
    engines, options = [], Options(preset="veryfast", depth=10, dither=True)
    variants = [options, *(each.options for each in control_variants(options, still=True))]
    monkeypatch.setattr(rendering, "Engine", lambda *given, **named: engines.append(1) or Engine(*given, **named))
    with open_source(film(tmp_path / "in.y4m", 9)) as source:
        run = partial(
            rendering.filtered, excerpts.around_frame(source, 4, 9), range(2, 8), source.info, get_backend=lambda: cpu
        )
        together = sorted(run(variants), key=lambda each: each[:2])
        assert len(engines) == 1
        assert packed(each.planes for each in together) == packed(
            each.planes for one in variants for each in run([one])
        )


def test_a_window_of_a_picture_is_that_part_of_the_whole():
    layout, random = Layout(48, 600, "yuv", subsampling=(1, 1)), np.random.default_rng(0)
    planes = tuple(random.integers(60, 200, shape, np.uint8) for shape in layout.shapes)
    info = VideoInfo(layout=layout, rate=Fraction(1), time_base=Fraction(1))
    window = Window(slice(8, 40), slice(16, 48))
    assert np.array_equal(
        picture_of(planes, info, layout, window)[:, 2:], picture_of(planes, info, layout)[window][:, 2:]
    )


def test_places_are_frames_or_times():
    texts = {"12": 12, " 12s": 12.0, ".5S": 0.5, "1:23.5": 83.5, "1:02:03": 3723.0, "1h02m": 3720.0, "90:00": 5400.0}
    for text, place in texts.items():
        assert (Position.parse(text).place, isinstance(Position.parse(text).place, int)) == (
            place,
            isinstance(place, int),
        )
    for seconds in (Fraction(0), Fraction(59999, 1000), Fraction(3723042, 1000)):
        assert Position.parse(clock_time(seconds)).place == seconds
    for text in ("", "1.5", "-3", "1:75", "10:2", "s", "1e9", "00:01:02:03"):
        with pytest.raises(OptionError, match="--at takes"):
            Position.parse(text)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["in.y4m", "a.jpg"], "end its name in .html or .png"),
        (["-", "a.html"], "pipe"),
        (["in.y4m", "mine.html"], "exists"),
        (["in.y4m", "a.png", "--at", "6"], "ends before frame 6: it has 6 frames"),
        (["in.y4m", "a.png", "--at", "1:00"], "ends before 1:00"),
        (["in.y4m", "a.html", "--strength", "0"], "nothing to preview"),
    ],
)
def test_what_cannot_be_done_gets_one_line_and_leaves_nothing(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    film(Path("in.y4m"), 6)
    Path("mine.html").write_text("mine")
    assert main(["preview", *words, *QUICK]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (sorted(os.listdir()), Path("mine.html").read_text()) == (["in.y4m", "mine.html"], "mine")


def test_the_demo_writes_a_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ungrain.jobs.tools.demo.FRAMES", 3)
    assert main(["demo", "-A", "cpu"]) == 0
    assert "demo-preview.html" in capsys.readouterr().out
    assert Path("demo-preview.html").read_text().count("data:image/png") == 11  # the original, 8 variants, 2 overlays


def test_the_docs_examples_run(tmp_path):
    film(tmp_path / "noisy.mkv", 10, 10)  # files are known by what they hold
    run_examples("preview.md", tmp_path)
    assert (tmp_path / "look.html").read_text().count('name="frame"') == 2
    assert rgb(tmp_path / "look.png").shape == (104, 136, 3)


@needs_ffmpeg
def test_each_size_of_a_recording_can_be_previewed(tmp_path, capsys):
    source = recording(tmp_path / "in.ts", f"{video(0.4)} {X264}", f"{video(0.4, '96x64')} {X264}")

    def preview(name, *flags):
        return main(["preview", str(source), str(tmp_path / name), "--overwrite", *QUICK, *flags])

    for flags, height in (([], 48), (["--at", "9"], 48), (["--at", "10"], 64), (["--at", "0.6s"], 64)):
        assert preview("out.png", *flags) == 0
        assert len(rgb(tmp_path / "out.png")) == height
    assert preview("out.html", "--at", "12") == 0
    assert "shows frame 12" in capsys.readouterr().err
    assert preview("out.png", "--at", "2,12") == 1
    assert "is 96x64 yuv420p at frame 12, and not 64x48 yuv420p: a preview shows one size" in capsys.readouterr().err
