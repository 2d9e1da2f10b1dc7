from fractions import Fraction
from functools import partial

import pytest

from ungrain import OptionError
from ungrain.filters.options import Options
from ungrain.filters.zones import Zone, frame_at_rate

AT_25 = partial(frame_at_rate, Fraction(25))

LOOK = """version = 1
preset = "fast"  # café
keep-noise = 0.25
dither = true

[[zone]]
frames = "8:12"
strength = 0
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **keywords):
        (tmp_path / "look.toml").write_bytes(text.encode(encoding))
        return Options.from_keywords({"settings": tmp_path / "look.toml", **keywords})

    return load


@pytest.mark.parametrize(("text", "encoding"), [(LOOK, "utf-8"), (LOOK.replace("\n", "\r\n").strip(), "utf-8-sig")])
def test_a_file_holds_options_and_zones_as_an_editor_or_notepad_saves_it(load, text, encoding):
    assert load(text, encoding) == Options(
        preset="fast", keep_noise=0.25, dither=True, zones=(Zone("8:12", strength=0),)
    )


def test_keywords_win_unless_they_are_none(load):
    options = load(LOOK, keep_noise=0, dither=False, preset=None, zones=[])
    assert options == Options(preset="fast", keep_noise=0)


def test_a_mask_is_found_beside_the_file(load, tmp_path):
    assert load("mask = 'face.png'").mask == str(tmp_path / "face.png")


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ("8:12", range(8, 12)),
        (" 8 : 12 ", range(8, 12)),
        (":12", range(12)),
        ("8s:12s", range(200, 300)),
        ("0:08 - 0:12.5", range(200, 313)),
        ("1m-1:00:00", range(1500, 90000)),
        ("0-2s", range(50)),
        ("100:8s", range(100, 200)),
        ("1:05-", range(1625, 2**60)),
        ((8, 12), range(8, 12)),
        (range(8, 12), range(8, 12)),
    ],
)
def test_a_range_is_frames_or_times(frames, expected):
    options = Options.from_keywords({"zones": [{"frames": frames, "strength": 0}]})
    assert options.in_frames(AT_25).zones[0].numbers == expected


def zone(frames='"20:30"', body="strength = 2"):
    return f"{LOOK}\n[[zone]]\nframes = {frames}\n{body}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nstrenght = 1", "line 2: there is no option named 'strenght': did you mean strength?"),
        ("crf = 20", "line 1: there is no option named 'crf'"),
        ("[[zones]]\nframes = '1:2'", "line 1: there is no option named 'zones': did you mean zone?"),
        ("strength = 1\nluma-strength = -1", "line 2: luma strength must be a number from 0 to 100, not -1"),
        ("dither = true\nstrength = '0.5'", "line 2: strength must be a number"),
        ("keep_noise = 25", "line 1: keep noise must be a number from 0 to 1"),
        ("keep_noise = 0\nkeep-noise = 1", "keep-noise is given twice"),
        ("preset = ['fast']", "line 1: preset must be one of"),
        ("\nstrength = 0,5", "line 2: expected newline"),
        ("preset = \u201cfast\u201d", "line 1: invalid value"),
        ('mask = "masks\\face.png"', "line 1: put the mask's name in 'single quotes'"),
        ("mask = 3", "line 1: mask must be the name of a file"),
        ("version = 2", "line 1: this ungrain reads settings of version 1, not version 2"),
        ("zone = 3", "must start with a line that reads [[zone]]"),
        (zone('"11:30"'), "line 10, zone 2: it overlaps zone 1, from frame 11"),
        (zone('"30:20"'), "line 11, zone 2: frames must end after they start"),
        (zone('"20-30"'), "line 11, zone 2: frames must be like"),
        (zone('"1:05"'), "line 11, zone 2: frames '1:05' looks like one time"),
        (zone("20"), "line 11, zone 2: it needs a range"),
        (zone(body="strength = true"), "line 12, zone 2: strength must be a number"),
        (zone(body="strenth = 1"), "line 12, zone 2: there is no option named 'strenth': did you mean strength?"),
        (zone(body="preset = 'slow'"), "line 12, zone 2: preset cannot vary by zone"),
        (zone(body=""), "line 10, zone 2: it changes nothing"),
        ("zone = [{frames = '1:2', strength = -1}]", "look.toml, zone 1: strength must be"),
        (
            "algorithm = 'nlmeans'\n[zone]\nframes = '1:2'\nstrength = 2",
            "line 4, zone 1: nlmeans can vary its strength only",
        ),
    ],
)
def test_an_error_names_the_place(load, text, message):
    with pytest.raises(OptionError, match=r"look\.toml") as raised:
        load(text)
    assert message in str(raised.value)


def test_a_bad_keyword_is_not_blamed_on_the_file(load):
    with pytest.raises(OptionError, match=r"^keep noise must be"):
        load(LOOK, keep_noise=7)


def test_a_file_that_is_missing_or_in_another_encoding_says_so(load, tmp_path):
    with pytest.raises(OptionError, match=r"cannot read the settings in .*absent\.toml"):
        Options.from_keywords({"settings": tmp_path / "absent.toml"})
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(OptionError, match="is not UTF-8 text"):
            load(LOOK, encoding)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ("0.4s-1s", "look.toml, zone 2: it overlaps zone 1"),
        ("1s-1.01s", "zone 2: .* holds no frame"),
        ("01:00:00:00-01:00:01:00", "zone 2: only a file has a timecode"),
    ],
)
def test_zones_in_time_are_checked_once_the_rate_is_known(load, frames, message):
    options = load(zone(f'"{frames}"'))
    with pytest.raises(OptionError, match=message):
        options.in_frames(AT_25)


@pytest.mark.parametrize("word", ["True", "FALSE", "yes", "off"])
def test_a_switch_that_is_spelled_another_way_is_told_how(tmp_path, word):
    (tmp_path / "look.toml").write_text(f"dirt = {word}\n")
    with pytest.raises(OptionError, match=r"line 1: .*true or false, in lower case"):
        Options.from_keywords({"settings": tmp_path / "look.toml"})
