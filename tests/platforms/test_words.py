import os
import sys
from pathlib import Path

import pytest

from tests.jobs.support import names_in
from ungrain import OptionError, UngrainError
from ungrain.cli import main, windows


@pytest.fixture
def clips(source):
    for name in "[Group] 1.y4m", "G 1.y4m":
        Path(name).write_bytes(source.read_bytes())


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere the shell expands them")
def test_a_batch_expands_wildcards(clips):
    assert main(["batch", "* ?.y4m", "--to", "clean", "--strength", "0", "-A", "cpu"]) == 0
    assert names_in(Path("clean")) == ["G 1.y4m", "[Group] 1.y4m"]


@pytest.mark.parametrize("word", ["[Group] 1.y4m", "[Group] ?.y4m", "[Group]*"])
def test_brackets_are_part_of_a_name(clips, word):
    assert windows.expand_one(word) == "[Group] 1.y4m"


def test_a_pattern_with_too_few_or_too_many_matches_is_named(clips, capsys):
    assert windows.expand_all(["*.mov", "i*"]) == ("in.y4m",)
    assert "no file matches *.mov" in capsys.readouterr().err
    with pytest.raises(UngrainError, match=r"no file matches \*\.mov"):
        windows.expand_all(["*.mov"])
    with pytest.raises(OptionError, match="matches 3 files"):
        windows.expand_one("*.y4m")


def test_what_the_shells_leave_is_tidied():
    words = ['my folder"', 'x="a"', "~/a.mkv", "~a.mkv"]
    assert windows.tidied([*words, "#", "a comment"]) == [
        "my folder",
        'x="a"',
        os.path.expanduser("~") + "/a.mkv",
        "~a.mkv",
    ]
