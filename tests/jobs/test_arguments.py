import pytest

from tests.video.y4m_files import y4m
from ungrain import OptionError, denoise_file
from ungrain.jobs.checks import size_in_words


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
        ({"overwrite": "no"}, "overwrite must be True or False"),
    ],
)
def test_a_keyword_of_the_wrong_type_is_an_option_error_and_replaces_nothing(tmp_path, keywords, message):
    (source := tmp_path / "in.y4m").write_bytes(y4m(2, 8, 8))
    (target := tmp_path / "out.y4m").write_bytes(b"earlier")
    with pytest.raises(OptionError, match=message):
        denoise_file(**{"source": source, "target": target, "accelerators": "cpu", **keywords})
    assert target.read_bytes() == b"earlier"


def test_a_small_size_is_not_called_zero():
    assert [size_in_words(count) for count in (200, 36_900, 2.5e6, 3e9)] == ["1 kB", "37 kB", "2.5 MB", "3.0 GB"]
