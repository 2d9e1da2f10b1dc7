"""An option that would be ignored, or cannot be understood, is one clear error."""

import numpy as np
import pytest

from ungrain._errors import OptionError
from ungrain._format import Layout
from ungrain.filters.engine import Engine, Request
from ungrain.filters.options import Options
from ungrain.filters.prefilters import parse_prefilter


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"patch_radius": 1}, "patch radius"),
        ({"search_radius": 1}, "search radius"),
        ({"prefilter": "nlm"}, "prefilter"),
        ({"algorithm": "nlmeans", "preset": "base"}, "preset"),
        ({"algorithm": "nlmeans-hq", "preset": "slow"}, "preset"),
        ({"algorithm": "nlmeans", "strength": 3, "sigma": 5}, "sigma"),
        ({"algorithm": "nlmeans", "luma_strength": 3, "chroma_strength": 2, "sigma": 5}, "sigma"),
    ],
)
def test_an_ignored_option_is_refused_by_name(options, name):
    with pytest.raises(OptionError, match=f"would ignore {name}"):
        Options(**options)


@pytest.mark.parametrize(
    "text",
    [
        *("", "median", "nlm:", "nlm:x", "nlm:1,2", "nlm:0", "nlm:nan", "nlm:inf", "nlm\n:1", 3),
        *("bilateral", "bilateral:2", "bilateral:2,3,4", "bilateral:0,5", "bilateral:2,-1", "bilateral:99,5"),
    ],
)
def test_a_bad_prefilter_is_refused_in_one_line(text):
    with pytest.raises(OptionError, match=r"\A.*prefilter.*\Z"):
        Options(algorithm="nlmeans", prefilter=text)


@pytest.mark.parametrize("options", [{}, {"algorithm": "nlmeans", "prefilter": "nlm"}])
def test_a_reference_is_refused_where_it_or_the_prefilter_would_be_ignored(cpu, options):
    with pytest.raises(OptionError, match="ignore"):
        Engine(cpu, Layout(8, 8), Options(**options), reference=True)


FRAMES = [(np.zeros((8, 8), np.uint8),)] * 3


@pytest.mark.parametrize(
    ("declared", "references", "message"),
    [
        (True, None, "if, and only if"),
        (False, FRAMES, "if, and only if"),
        (True, FRAMES[:2], "ends before frame 2"),
        (True, [(np.zeros((8, 9), np.uint8),)], "shapes"),
    ],
)
def test_references_must_match_the_frames(cpu, declared, references, message):
    engine = Engine(cpu, Layout(8, 8), Options(algorithm="nlmeans", strength=3), reference=declared)
    with pytest.raises(OptionError, match=message):
        list(engine.run(FRAMES, Request(references=references)))


@pytest.mark.parametrize("wrong", [{"algorithm": None}, {"tune": None}, {"dither": "no"}], ids=str)
def test_a_value_of_the_wrong_kind_is_refused(wrong):
    with pytest.raises(OptionError, match=next(iter(wrong))):
        Options(**wrong)


def test_a_prefilter_may_have_capitals():
    assert parse_prefilter("Bilateral:2, 10") == parse_prefilter("bilateral:2,10")
