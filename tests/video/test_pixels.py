from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from tests.video.clips import av, copy, decoded, make, picture, pixels_of, samples
from ungrain import UngrainError
from ungrain._format import Layout
from ungrain.video.containers.sink import ContainerSink
from ungrain.video.convert import Conversion, nearest_layout
from ungrain.video.info import Frame, VideoInfo
from ungrain.video.opening import open_source
from ungrain.video.options import EncoderOptions
from ungrain.video.pixels import PlaneReader, packing

PLANAR = {"gray": "gray", "rgb": "gbrp", (0, 0): "yuv444p", (1, 0): "yuv422p", (1, 1): "yuv420p"}


def random_planes(layout, seed=0):
    random = np.random.default_rng(seed)
    if layout.bits == 32:
        return tuple(random.random(shape, np.float32) for shape in layout.shapes)
    return tuple(random.integers(0, 1 << layout.bits, shape, layout.dtype) for shape in layout.shapes)


def info_of(layout, **tags):
    return VideoInfo(layout=layout, rate=Fraction(25), time_base=Fraction(1, 25), **tags)


PACKED = """nv12 nv21 nv16 nv24 nv42 nv20le p010le p010be p012le p016le p210le p410le y210le yuyv422 uyvy422 yvyu422
    vuyx xv36le yuv420p10be yuv444p10msble rgb24 bgr24 rgb0 0bgr rgb48be bgr48le gray16be"""


@pytest.mark.parametrize("name", PACKED.split())
def test_packed_and_semi_planar_formats_unpack_as_ffmpeg_does(name):
    layout = replace(packing(name).layout, width=32, height=8)
    planes = random_planes(layout)
    frame = packing(name).frame_of(planes, layout)
    planar = PLANAR.get(layout.color) or PLANAR[layout.subsampling]
    theirs = frame.reformat(format=planar + f"{layout.bits}le" * (layout.bits > 8), interpolation="POINT")
    order = (1, 2, 0) if layout.color == "rgb" else range(len(planes))
    assert samples(theirs) == [planes[index].tobytes() for index in order]
    assert all(map(np.array_equal, PlaneReader(frame)(frame), planes))


@pytest.mark.parametrize("name", ["rgba", "bgra", "argb", "abgr"])
def test_alpha_comes_last_whatever_the_order(name):
    array = np.random.default_rng(0).integers(0, 256, (4, 6, 4), np.uint8)
    frame = av.VideoFrame.from_ndarray(array, "rgba").reformat(format=name)
    assert np.array_equal(np.stack(PlaneReader(frame)(frame), -1), array)


@pytest.mark.parametrize("name", ["rgb565le", "x2rgb10le", "xv30le", "monob", "rgb8"])
def test_formats_of_odd_bit_widths_keep_their_picture(name):
    frame = picture(0).reformat(format=name)
    unpack, full = PlaneReader(frame), name != "xv30le"
    ours = Conversion(info_of(replace(unpack.layout, full_range=full), range=1 + full), Layout(64, 48, "rgb"))
    theirs = frame.to_ndarray(format="rgb24")
    assert abs(np.stack(ours(unpack(frame)), -1).astype(int) - theirs).mean() < 2


LAYOUTS = [
    Layout(37, 21, color, bits, subsampling, alpha)
    for color, bits, subsampling, alpha in [
        ("gray", 8, (0, 0), False),
        ("gray", 8, (0, 0), True),
        ("gray", 16, (0, 0), False),
        *(("yuv", 8, shifts, False) for shifts in [(0, 0), (1, 0), (1, 1), (2, 0), (2, 2), (0, 1)]),
        ("yuv", 10, (1, 1), True),
        ("yuv", 16, (1, 0), False),
        ("rgb", 8, (0, 0), False),
        ("rgb", 8, (0, 0), True),
        ("rgb", 12, (0, 0), False),
        ("rgb", 16, (0, 0), True),
        ("rgb", 32, (0, 0), False),
    ]
] + [Layout(*size, "yuv", 8, (1, 1)) for size in [(1, 1), (3, 3), (17, 17), (18, 35), (401, 301)]]


def write(path, info, frames, warn=pytest.fail, **encoding):
    sink = ContainerSink(path, path.name, "matroska", None, info, EncoderOptions(**encoding), warn)
    for number, planes in enumerate(frames):
        sink.write(Frame(planes, number, 1))
    sink.finish()
    sink.close()
    with open_source(path) as source:
        return [frame.planes for frame in source.frames()]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: "-".join(map(str, list(vars(layout).values())[:6])))
def test_lossless_gives_back_every_sample(tmp_path, layout):
    frames = [random_planes(layout, seed) for seed in range(2)]
    back = write(tmp_path / "a.mkv", info_of(layout), frames, lambda message: None, lossless=True)
    assert [[plane.tobytes() for plane in planes] for planes in back] == [[p.tobytes() for p in f] for f in frames]


def test_float_gray_goes_into_ffv1_as_three_equal_planes(tmp_path):
    warned, planes = [], random_planes(layout := Layout(32, 24, "gray", 32))
    (back,) = write(tmp_path / "a.mkv", info_of(layout), [planes], warned.append, lossless=True)
    assert all(np.array_equal(plane, planes[0]) for plane in back)
    assert "FFmpeg 8" in warned[-1]


def test_lossless_refuses_what_it_would_change(tmp_path):
    with pytest.raises(UngrainError, match="FFV1 cannot hold float RGB with alpha"):
        write(tmp_path / "a.mkv", info_of(Layout(32, 24, "rgb", 32, alpha=True)), [], lossless=True)


@pytest.mark.parametrize(
    ("pix_fmt", "size", "expected", "warning"),
    [
        ("yuv420p", (33, 25), "yuv444p", "writing 8-bit 4:4:4, which holds all"),
        ("yuv411p", (64, 48), "yuv422p", "writing 8-bit 4:2:2, which holds all"),
        ("yuv410p", (64, 48), "yuv420p", "writing 8-bit 4:2:0, which holds all"),
        ("yuv440p", (64, 48), "yuv444p", "writing 8-bit 4:4:4, which holds all"),
        ("yuva420p", (64, 48), "yuv420p", "with alpha at 64x48: writing 8-bit 4:2:0, which loses"),
        ("yuv420p9le", (64, 48), "yuv420p10le", "writing 10-bit 4:2:0, which holds all"),
        ("yuv420p16le", (64, 48), "yuv420p12le", "writing 12-bit 4:2:0, which loses"),
        ("yuv420p10le", (8, 8), "yuv420p10le", ""),
        ("bgr0", (64, 48), "gbrp", ""),
    ],
)
def test_an_encoder_gets_the_nearest_format_and_the_user_is_told(tmp_path, pix_fmt, size, expected, warning):
    source = make(tmp_path / "in.mkv", 2, codec="ffv1", pix_fmt=pix_fmt, size=size)
    warnings = copy(source, tmp_path / "out.mp4", crf=4)
    before, after = decoded(source)[1], decoded(tmp_path / "out.mp4")[1]
    assert after.format.name == expected
    assert warning in warnings if warning else not warnings
    assert abs(before.to_ndarray(format="gray").astype(int) - after.to_ndarray(format="gray")).mean() < 1.5


def test_a_richer_format_holds_the_very_samples(tmp_path):
    source = make(tmp_path / "in.mkv", 2, codec="ffv1", size=(33, 25))
    copy(source, tmp_path / "out.mkv", crf=0)
    for before, after in zip(pixels_of(source), decoded(tmp_path / "out.mkv"), strict=True):
        y, u, v = after.to_ndarray()
        assert [y.tobytes(), u[::2, ::2].tobytes(), v[::2, ::2].tobytes()] == before


def test_chroma_of_interlaced_video_stays_in_its_field():
    fine = Layout(2, 8, "yuv", 8, (0, 0), interlaced=True)
    coarse = replace(fine, subsampling=(1, 1))
    stripes = np.tile(np.array([[50], [200]], np.uint8), (4, 2))
    down = Conversion(info_of(fine), coarse)((stripes,) * 3)
    assert down[1].ravel().tolist() == [50, 200, 50, 200]
    assert np.array_equal(Conversion(info_of(coarse), fine)(down)[2], stripes)


@pytest.mark.parametrize(("matrix", "red"), [(1, (63, 102, 240)), (6, (81, 90, 240)), (9, (74, 97, 240))])
def test_yuv_becomes_rgb_by_its_own_matrix(matrix, red):
    convert = Conversion(info_of(Layout(1, 1, "yuv"), matrix=matrix), Layout(1, 1, "rgb"))
    rgb = convert(tuple(np.full((1, 1), value, np.uint8) for value in red))
    assert [plane.item() for plane in rgb] == pytest.approx([255, 0, 0], abs=1)


@pytest.mark.parametrize(("jpeg", "siting", "position"), [(False, "left", 4), (True, "center", 4.5)])
def test_chroma_made_from_rgb_lies_where_its_tag_says(jpeg, siting, position):
    info = VideoInfo(layout=Layout(8, 2, "rgb", full_range=True), rate=Fraction(25), time_base=Fraction(1, 25))
    conversion = Conversion(info, Layout(8, 2, "yuv", 8, (1, 1)), jpeg=jpeg)
    black, ramp = np.zeros((2, 8), np.uint8), np.tile(32 * np.arange(8, dtype=np.uint8), (2, 1))
    _, u, _ = conversion((black, black, ramp))
    assert conversion.info.siting == siting
    assert (u[0, 2] - 128) / (16 * (1 if jpeg else 224 / 255)) == pytest.approx(position, abs=0.1)


def test_rgb_becomes_yuv_only_where_nothing_else_is_offered():
    rgb, yuv = Layout(1, 1, "rgb", full_range=True), Layout(1, 1, "yuv")
    assert nearest_layout(rgb, [yuv, Layout(1, 1, "rgb", 16)]).color == "rgb"
    planes = Conversion(info_of(rgb), nearest_layout(rgb, [yuv]))(tuple(np.uint8([[v]]) for v in (255, 0, 0)))
    assert [plane.item() for plane in planes] == [63, 102, 240]
