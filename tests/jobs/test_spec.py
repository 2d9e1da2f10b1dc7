import inspect
from dataclasses import MISSING, fields
from importlib import import_module

import pytest

from tests.video.y4m_files import y4m
from ungrain import OptionError, denoise_file
from ungrain._library.keywords import Keywords
from ungrain.cli.parser import build
from ungrain.filters.options import TUNE_MODES, Options
from ungrain.jobs.spec import Job
from ungrain.runtime.tune._set import MODES
from ungrain.video.options import EncoderOptions, InputOptions


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"source": None}, "the input needs a name"),
        ({"target": "a\0.y4m"}, "the output needs a name"),
        ({"report": 5}, "the report needs a name"),
        ({"grain_table": True}, "the grain table needs a name"),
        ({"raw": (64, 48)}, "raw must be text"),
        ({"codec": 5}, "codec must be an encoder's name"),
        ({"codec_options": ["preset=slow"]}, "codec_options must be a dict"),
        ({"span": (0, 1)}, "no option named 'span'"),
        ({"grain_scale": "half", "grain_table": "a.tbl"}, "grain scale must be a number"),
        ({"grain_scale": 0.5}, "needs --grain-table"),
        ({"target": "a.tbl", "grain_table": "b.tbl"}, "is itself a grain table"),
        ({"target": "a.tbl", "lossless": True}, "no video is encoded"),
        ({"target": "a.tbl", "resume": True}, "in one piece"),
        ({"overwrite": "no"}, "overwrite must be True or False"),
    ],
)
def test_a_keyword_of_the_wrong_type_is_an_option_error_and_replaces_nothing(tmp_path, keywords, message):
    (source := tmp_path / "in.y4m").write_bytes(y4m(2, 8, 8))
    (target := tmp_path / "out.y4m").write_bytes(b"earlier")
    with pytest.raises(OptionError, match=message):
        denoise_file(**{"source": source, "target": target, "accelerators": "cpu", **keywords})
    assert target.read_bytes() == b"earlier"


def flags_of(module):
    command = build(import_module(f"ungrain.cli.{module}").command, is_root=False)
    return {each.name: each.default for each in command.params if each.param_type_name == "option"}


def defaults_of(*groups):
    return {each.name: each.default for group in groups for each in fields(group)}


def test_the_flags_the_keywords_and_the_fields_agree():
    filtering, flags = defaults_of(Options), flags_of("denoise")
    parameters = inspect.signature(denoise_file).parameters.values()
    keywords = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    flags["codec_options"] = flags.pop("codec_option")
    # A filter's flag that is left out is None, so that a settings file can give it. Zones come only from such a file.
    assert flags == keywords | dict.fromkeys(filtering.keys() - {"zones"}) | {"quiet": False, "version": False}
    assert Keywords.__annotations__.keys() >= {*filtering, "accelerators", "device"} - {"mask"}  # which each call takes
    own = {
        name: value for name, value in defaults_of(Job, InputOptions, EncoderOptions).items() if value is not MISSING
    }
    assert {name: keywords[name] for name in own.keys() - {"span"}}.items() <= own.items()
    for_one_file = {"grain_table", "grain_table_single", "grain_scale", "storage", "version"}
    assert flags_of("denoise").keys() - flags_of("batch").keys() == for_one_file


def test_the_runtime_takes_the_tuning_modes_that_the_flag_offers():
    assert MODES == TUNE_MODES  # the command cannot afford to import the runtime for its help
