from fractions import Fraction

import av
import pytest

from ungrain._errors import OptionError
from ungrain.video.formats.raw import describe_raw, parse_raw

FORMATS = "gray gray12le grayf32le yuv420p yuvj422p yuv410p yuv411p yuv440p10le yuva420p yuva444p16le gbrp gbrapf32le"


@pytest.mark.parametrize("name", FORMATS.split())
def test_a_format_means_what_it_does_to_ffmpeg_and_prints_as_it_parses(name):
    info, theirs = parse_raw(f"33x25:{name}:30000/1001"), av.VideoFormat(name, 33, 25).components
    assert sorted(info.layout.shapes) == sorted((component.height, component.width) for component in theirs)
    assert info.layout.bits == theirs[0].bits
    assert describe_raw(info) == f"33x25:{name}:30000/1001"


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("24", 24),
        ("12.5", "25/2"),
        ("29.97", "30000/1001"),
        ("50/2", 25),
        ("23.976023976", "24000/1001"),
        ("29.970", "30000/1001"),
        ("23.98", "24000/1001"),
        ("24.000", 24),
    ],
)
def test_rates_may_be_whole_decimal_or_fractions(text, rate):
    info = parse_raw(f" 1920X1080:YUV420P10:{text} ")
    assert (info.rate, info.layout.width, info.layout.bits) == (Fraction(rate), 1920, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (text, "must be WIDTHxHEIGHT:FORMAT:RATE")
            for text in ("", "8x8", "8x8:gray", "-8x8:gray:1", "8x8:gray:1:1")
        ),
        *((f"{size}:gray:1", "pixels a side") for size in ("0x8", "8x99999")),
        *((f"8x8:{name}:1", "planar and little-endian") for name in ("nv12", "rgb24", "yuv420p10be", "gray17le")),
        *((f"8x8:gray:{rate}", "must be above 0") for rate in ("0", "1/0", "-1", "nan", "1e9", "9999999999", "0/5")),
    ],
)
def test_a_bad_description_is_refused_with_an_example(text, message):
    with pytest.raises(OptionError, match=message):
        parse_raw(text)
