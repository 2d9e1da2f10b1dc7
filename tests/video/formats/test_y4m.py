import contextlib
import os
import random
import threading
import time
from fractions import Fraction

import pytest

from tests.video.clips import copy
from tests.video.tools import needs_ffmpeg, streams
from tests.video.y4m_files import bodies, y4m
from ungrain import UngrainError
from ungrain.video.formats.y4m import Y4mSink
from ungrain.video.opening import open_source
from ungrain.video.options import InputOptions


def feed(path, data):
    with contextlib.suppress(BrokenPipeError):
        path.write_bytes(data)


@pytest.fixture(params=["file", pytest.param("pipe", marks=pytest.mark.posix)])
def opened(request, tmp_path):
    """Opens bytes as a file, or as a named pipe."""

    @contextlib.contextmanager
    def opened(data, **reading):
        path = tmp_path / "clip.y4m"
        path.unlink(missing_ok=True)
        feeder = threading.Thread(target=feed, args=(path, data))
        if request.param == "pipe":
            os.mkfifo(path)
        feeder.start()
        if request.param == "file":
            feeder.join()
        try:
            with open_source(path, InputOptions(**reading)) as source:
                yield source
        finally:
            feeder.join()

    return opened


def read(source, *span):
    return [b"".join(plane.tobytes() for plane in frame.planes) for frame in source.frames(*span)]


@pytest.mark.parametrize(
    ("tags", "color", "bits", "subsampling", "nbytes"),
    [
        ("", "yuv", 8, (1, 1), 27),
        ("C420", "yuv", 8, (1, 1), 27),
        ("C420p10 XYSCSS=420P10", "yuv", 10, (1, 1), 54),
        ("XYSCSS=422P12", "yuv", 12, (1, 0), 66),
        ("C444p16", "yuv", 16, (0, 0), 90),
        ("C444alpha", "yuv", 8, (0, 0), 60),
        ("C411", "yuv", 8, (2, 0), 27),
        ("Cmono", "gray", 8, (0, 0), 15),
        ("Cmono10", "gray", 10, (0, 0), 30),
        ("Cmono12", "gray", 12, (0, 0), 30),
        ("Cmono16", "gray", 16, (0, 0), 30),
    ],
)
def test_each_colour_tag_gives_its_layout_at_an_odd_size(opened, tags, color, bits, subsampling, nbytes):
    body = bytes(range(nbytes))
    with opened(f"YUV4MPEG2 W5 H3 F30000:1001 {tags}\n".encode() + 2 * (b"FRAME\n" + body)) as source:
        layout = source.info.layout
        assert (layout.color, layout.bits, layout.subsampling) == (color, bits, subsampling)
        assert source.info.rate == Fraction(30000, 1001)
        assert read(source) == [body, body]


@pytest.mark.parametrize(
    "tags",
    [
        "F25:1 Ip A0:0 C420jpeg",
        "F24000:1001 It A128:117 C420mpeg2 XCOLORRANGE=LIMITED",
        "F50:1 Ib A1:1 C420paldv XCOLORRANGE=FULL XMINE=1 Xlong",
    ],
)
def test_a_header_is_written_back_as_it_came(opened, tmp_path, tags):
    data = y4m(3, 7, 5, tags)
    with opened(data) as source:
        sink = Y4mSink(tmp_path / "out.y4m", "out", source.info, pytest.fail)
        for frame in source.frames():
            sink.write(frame)
        sink.finish()
    assert (tmp_path / "out.y4m").read_bytes() == data


@pytest.mark.parametrize(
    ("tag", "fields", "expected"), [("It", "auto", "tff"), ("Ib", "progressive", "progressive"), ("Ip", "bff", "bff")]
)
def test_fields_overrides_the_flag(opened, tag, fields, expected):
    with opened(y4m(1, tags=tag), fields=fields) as source:
        assert (source.info.fields, source.info.layout.interlaced) == (expected, expected != "progressive")


@pytest.mark.parametrize("size", [(32, 24), (320, 240)])
@pytest.mark.parametrize("marker", [b"FRAME\n", b"FRAME Ip XNOTE=1\n"])
def test_a_range_is_exact_with_or_without_tags_after_frame(opened, size, marker):
    data = y4m(16, *size)
    with opened(data.replace(b"FRAME\n", marker, 7)) as source:
        assert read(source, 9, 14) == bodies(data)[9:14]


@pytest.mark.parametrize("size", [(32, 24), (320, 240)])
def test_a_file_tells_where_each_frame_lies(tmp_path, size):
    (tmp_path / "a.y4m").write_bytes(data := y4m(4, *size))
    with open_source(tmp_path / "a.y4m") as source:
        assert [data[source.locate(n) :][: source.info.layout.nbytes] for n in range(source.count)] == bodies(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"YUV4MPEG2 W16385 H2 F1:1\n", "16384 pixels"),
        (b"YUV4MPEG2 W99999999999 H99999999999\nFRAME\n", "16384 pixels"),
        (b"YUV4MPEG2 W0 H2\n", "1 to 16384"),
        (b"YUV4MPEG2 W2 H2 X" + b"x" * 5000 + b"\n", "longer than 4096 bytes"),
        (b"YUV4MPEG2 W2 H2", "cut short"),
        (b"YUV4MPEG2 W2\n", "no H tag"),
        (b"YUV4MPEG2 W-2 H2\n", "W-2"),
        (b"YUV4MPEG2 W2 H2 C555\n", "C555"),
        (b"YUV4MPEG2 W2 H2 F25:x\n", "F25:x"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_refused_at_once(opened, data, message):
    with pytest.raises(UngrainError, match=message), opened(data):
        pass


def test_a_header_of_exactly_the_limit_is_read(opened):
    with opened(b"YUV4MPEG2 W1 H1 Cmono X".ljust(4095, b"x") + b"\nFRAME\n7") as source:
        assert read(source) == [b"7"]


@pytest.mark.parametrize(
    ("spoil", "message", "whole"),
    [
        (lambda data: data[:-10], "cut short at frame 4", 4),
        (lambda data: data + b"FRA", "cut short at frame 5", 5),
        (lambda data: data + data, "frame 5: a second y4m header", 5),
        (lambda data: b"frame\n".join(data.rsplit(b"FRAME\n", 2)), "damaged at frame 3", 3),
    ],
)
def test_damage_names_the_frame_and_keep_going_gives_those_before(opened, spoil, message, whole):
    data = y4m(5)
    with opened(spoil(data)) as source, pytest.raises(UngrainError, match=message):
        read(source)
    with opened(spoil(data), keep_going=True) as source:
        assert read(source) == bodies(data)[:whole]
        assert message in source.losses[0]


def test_any_bytes_give_frames_or_one_clear_line(opened):
    dice = random.Random(4)
    pieces = [
        b" ",
        b"\n",
        b"FRAME",
        b"FRAME\n",
        b":",
        b"0",
        b"9" * 30,
        b" W",
        b" C",
        b" X",
        b" F",
        b" A",
        b" I",
        b"\xff",
    ]
    outcomes = set()
    for _ in range(400):
        data = bytearray(y4m(dice.randrange(4), dice.randint(1, 4), dice.randint(1, 4)))
        for _ in range(dice.randrange(4)):
            at = dice.randint(9, max(9, len(data)))
            data[at : at + dice.choice([0, 1, 3, 999])] = dice.choice([*pieces, dice.randbytes(dice.randrange(4))])
        try:
            with opened(bytes(data)) as source:
                frames = read(source)
            assert all(len(frame) == source.info.layout.nbytes and frame in data for frame in frames)
            assert sum(map(len, frames)) + 6 * len(frames) < len(data)
            outcomes.add(len(frames))
        except UngrainError as error:
            outcomes.add("error" if str(error).isprintable() and "clip.y4m" in str(error) else str(error))
    assert outcomes == {0, 1, 2, 3, "error"}


@pytest.mark.posix
def test_a_wait_for_a_silent_pipe_can_be_cancelled(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    holder = os.open(path, os.O_RDWR)
    os.write(holder, y4m(1))
    with open_source(path) as source:
        threading.Thread(target=lambda: (time.sleep(0.05), source.cancel())).start()
        with pytest.raises(UngrainError, match="cancelled"):
            read(source)
    os.close(holder)


@needs_ffmpeg
@pytest.mark.parametrize("rate", ["25:1", "2147483647:2147483646"])
def test_the_header_is_one_that_ffmpeg_reads_and_says_what_it_left_out(tmp_path, rate):
    tags = f"F{rate} A{rate} C420p10 XCOLORRANGE=LIMITED XLONG={'x' * 300} XA=1"
    (source := tmp_path / "in.y4m").write_bytes(f"YUV4MPEG2 W16 H16 {tags}\nFRAME\n".encode() + bytes(768))
    warnings = copy(source, target := tmp_path / "out.y4m")
    assert "the tag XLONG" in warnings
    assert (b" XA=1\n" in target.read_bytes()) == ("XA" not in warnings)
    assert streams(target)[0]["pix_fmt"] == "yuv420p10le"
