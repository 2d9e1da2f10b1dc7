import struct
import zlib

import numpy as np
import pytest

from tests.video.clips import av, copy, decoded, make, picture, pixels_of
from ungrain import UngrainError
from ungrain.video.opening import open_source

CODECS = {".png": "png", ".tif": "tiff", ".jpg": "mjpeg", ".exr": "exr"}
PROFILE = bytes(16) + b"RGB " + bytes(range(256)) * 300
EXIF = b"II*\0\x08\0\0\0" + struct.pack("<HHHIII", 1, 274, 3, 1, 6, 0)  # turned a quarter clockwise


def still(path, pix_fmt="rgb24", number=0, size=(33, 21)):
    encoder = av.CodecContext.create(CODECS[path.suffix], "w")
    encoder.width, encoder.height, encoder.pix_fmt = *size, pix_fmt
    path.write_bytes(bytes((encoder.encode(picture(number, *size)) + encoder.encode(None))[0]))
    return path


@pytest.mark.parametrize(
    ("suffix", "pix_fmt"),
    [
        *((".png", name) for name in ("gray", "ya8", "rgb24", "rgba", "gray16be", "rgb48be")),
        *((".tif", name) for name in ("rgb24", "gray16le", "rgba64le")),
        *((".exr", name) for name in ("grayf32le", "gbrpf32le")),
    ],
)
def test_a_still_comes_back_with_its_very_pixels(tmp_path, suffix, pix_fmt):
    source, target = still(tmp_path / f"in{suffix}", pix_fmt), tmp_path / f"out{suffix}"
    assert not copy(source, target)
    assert decoded(target)[0].format.name == pix_fmt
    assert pixels_of(target) == pixels_of(source)


@pytest.mark.parametrize(
    ("name", "pix_fmt", "target"),
    [
        ("a.jpg", "yuvj420p", "b.jpg"),
        ("a.jpg", "yuvj444p", "b.png"),
        ("a.png", "rgb24", "b.jpg"),
        ("a.png", "gray", "b.jpg"),
    ],
)
def test_jpeg_keeps_colours_and_levels(tmp_path, name, pix_fmt, target):
    copy(still(tmp_path / name, pix_fmt, size=(32, 20)), tmp_path / target)
    before, after = (decoded(tmp_path / file)[0].to_ndarray(format="rgb24").astype(int) for file in (name, target))
    assert abs(before - after).mean() < 2


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_the_colour_profile_and_the_orientation_are_kept(tmp_path, suffix):
    data = still(tmp_path / "in.png").read_bytes()
    bodies = [b"iCCPname\0\0" + zlib.compress(PROFILE), b"eXIf" + EXIF]
    chunks = b"".join(struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in bodies)
    (tmp_path / "in.png").write_bytes(data[:33] + chunks + data[33:])
    copy(tmp_path / "in.png", target := tmp_path / f"out{suffix}")
    assert decoded(target)[0].rotation == -90
    with open_source(target) as written:
        assert written.info.icc_profile == PROFILE


@pytest.fixture
def scans(tmp_path):
    for number in range(98, 103):
        still(tmp_path / f"scan {number:03}.tif", "rgb48le", number)
    return tmp_path / "scan %03d.tif"


def test_a_sequence_keeps_its_numbers_and_pixels(tmp_path, scans):
    (out := tmp_path / "out").mkdir()
    copy(scans, out / "%d.tif", frames="1:4")
    assert sorted(path.name for path in out.iterdir()) == ["100.tif", "101.tif", "99.tif"]
    assert pixels_of(out / "99.tif") == pixels_of(tmp_path / "scan 099.tif")
    with pytest.raises(UngrainError, match=r"99\.tif exists"):
        copy(scans, out / "%d.tif")
    assert len(list(out.iterdir())) == 3


def test_a_sequence_becomes_a_video_and_a_video_a_sequence(tmp_path, scans):
    copy(scans, tmp_path / "film.mkv", lossless=True)
    copy(tmp_path / "film.mkv", tmp_path / "back%02d.png")
    last, back = (decoded(tmp_path / name)[0].to_ndarray(format="rgb48le") for name in ("scan 102.tif", "back04.png"))
    assert np.array_equal(last, back)


def test_a_sequence_is_never_written_over_itself(scans):
    with pytest.raises(UngrainError, match="is the input"):
        copy(scans, scans, overwrite=True)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "frame 2: scan 100.tif is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "frame 2: scan 100.tif does not decode"),
        (lambda path: still(path, "rgb48le", size=(8, 8)), "frame 2: scan 100.tif is 8x8"),
    ],
)
def test_a_bad_image_in_a_sequence_is_named_and_nothing_is_left(tmp_path, scans, spoil, message):
    spoil(tmp_path / "scan 100.tif")
    (out := tmp_path / "out").mkdir()
    with pytest.raises(UngrainError, match=message):
        copy(scans, out / "%d.png")
    assert not list(out.iterdir())
    assert message in copy(scans, out / "%d.png", keep_going=True)
    assert len(list(out.iterdir())) == 4


def test_many_frames_do_not_go_into_one_image(tmp_path):
    with pytest.raises(UngrainError, match="can hold one frame"):
        copy(make(tmp_path / "in.mkv", 3), tmp_path / "out.png")


@pytest.mark.parametrize("keyword", ["report", "grain_table"])
@pytest.mark.parametrize(("name", "message"), [("scan 099.tif", "is the input"), ("out99.tif", "a name of its own")])
def test_no_other_output_replaces_an_image_of_a_sequence(tmp_path, scans, keyword, name, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UngrainError, match=message):
        copy(scans, tmp_path / "out%d.tif", overwrite=True, **{keyword: tmp_path / name})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "saved", "lost"),
    [
        (
            "a.tif",
            {"description": "reel 3", "artist": "A", "dpi": (300, 300)},
            "the description, the artist and the print resolution",
        ),
        ("a.tif", {"save_all": True}, "the pages after the first"),
        ("a.png", {"dpi": (300, 300)}, "the print resolution"),
        ("a.jpg", {"dpi": (300, 300), "comment": "reel 3"}, "the print resolution and the comment"),
        *((name, {"dpi": (72, 72)}, "") for name in ("a.tif", "a.png", "a.jpg")),
    ],
)
def test_what_an_image_loses_is_named(tmp_path, name, saved, lost):
    image = pytest.importorskip("PIL.Image").new("RGB", (16, 16))
    image.save(tmp_path / name, append_images=[image] if "save_all" in saved else [], **saved)
    assert copy(tmp_path / name, tmp_path / f"out {name}").partition("does not keep ")[2] == lost


@pytest.mark.parametrize("name", ["a.tif", "a.jpg"])
def test_cmyk_becomes_rgb_with_a_warning_and_without_its_profile(tmp_path, name):
    images = pytest.importorskip("PIL.Image")
    images.new("CMYK", (16, 16)).save(tmp_path / name, icc_profile=PROFILE.replace(b"RGB ", b"CMYK"))
    assert "does not keep the CMYK inks" in copy(tmp_path / name, tmp_path / "out.tif")
    with images.open(tmp_path / "out.tif") as written:
        assert "icc_profile" not in written.info
