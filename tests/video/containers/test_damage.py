import re
import socket
import sys

import pytest

from tests.video.clips import av, copy, decoded, make, packets_of, pixels_of, spoil
from ungrain import UngrainError
from ungrain.video.containers import decoder

INTRA = {"g": "1"}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("in.mkv", {}),
        ("in.webm", {"codec": "libvpx", "options": INTRA}),
        ("in.mp4", {"container_options": {"movflags": "faststart"}}),
        ("in.ts", {}),
        ("in.avi", {"codec": "ffv1"}),
    ],
)
def test_a_file_cut_short_is_refused_by_frame_and_keep_going_saves_the_rest(tmp_path, name, arguments):
    source = make(tmp_path / name, 30, **{"options": INTRA, **arguments})
    whole, data = pixels_of(source), source.read_bytes()
    source.write_bytes(data[: len(data) * 2 // 3 | 1])
    with pytest.raises(UngrainError, match=r"cut short at frame (1[6-9]|2[0-3])\b"):
        copy(source, tmp_path / "out.y4m")
    assert list(tmp_path.iterdir()) == [source]
    warnings = copy(source, tmp_path / "out.mkv", keep_going=True, lossless=True)
    count = int(re.search("cut short at frame ([0-9]+)", warnings)[1])
    saved = pixels_of(tmp_path / "out.mkv")
    assert len(saved) == count >= 16
    assert saved[:-1] == whole[: count - 1]


def test_an_mp4_without_its_index_says_so(tmp_path):
    source = make(tmp_path / "in.mp4")
    source.write_bytes(source.read_bytes()[:2000])
    with pytest.raises(UngrainError, match=r"cut short.*index is missing"):
        copy(source, tmp_path / "out.mkv")


@pytest.mark.parametrize(
    ("codec", "pix_fmt", "options"),
    [("libx264", "yuv420p", INTRA), ("ffv1", "yuv420p", {"level": "3", **INTRA}), ("mjpeg", "yuvj420p", {})],
)
def test_a_damaged_frame_is_named(tmp_path, codec, pix_fmt, options):
    source = spoil(make(tmp_path / "in.mkv", 20, codec=codec, pix_fmt=pix_fmt, options=options, size=(128, 96)), 7)
    with pytest.raises(UngrainError, match="damaged at frame 7:"):
        copy(source, tmp_path / "out.mkv")
    assert not (tmp_path / "out.mkv").exists()
    warnings = copy(source, tmp_path / "out.mkv", keep_going=True)
    assert set(re.findall("damaged at frame ([0-9]+)", warnings)) == {"7"}
    assert [round(frame.time * 25) for frame in decoded(tmp_path / "out.mkv")][-12:] == list(range(8, 20))


@pytest.mark.parametrize("threads", [1, 16])
def test_a_hole_in_the_container_is_not_a_success(tmp_path, monkeypatch, threads):
    def with_threads(context, prepare=decoder.prepare_decoder):
        prepare(context)
        context.thread_count = threads

    monkeypatch.setattr(decoder, "prepare_decoder", with_threads)
    source = make(tmp_path / "in.mkv", 40, options=INTRA, container_options={"cluster_size_limit": "3000"})
    data = bytearray(source.read_bytes())
    at = data.index(packets_of(source, 0)[20][2]) - 20
    data[at : at + 2000] = bytes(2000)
    source.write_bytes(data)
    with pytest.raises(UngrainError, match=r"damaged at frame (1[5-9]|2[0-2])\b"):
        copy(source, tmp_path / "out.mkv")


def test_a_size_that_changes_is_named_with_its_frame(tmp_path):
    parts = [make(tmp_path / f"{width}.h264", 6, size=(width, 48)).read_bytes() for width in (64, 96)]
    (source := tmp_path / "in.h264").write_bytes(b"".join(parts))
    with pytest.raises(UngrainError, match="at frame 6: 64x48 yuv420p becomes 96x48"):
        copy(source, tmp_path / "out.mkv")
    assert "at frame 6" in copy(source, tmp_path / "out.mkv", keep_going=True)
    assert len(decoded(tmp_path / "out.mkv")) == 6


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.mkv", b"", "is empty"),
        ("a.mp4", b"not a video at all", "is not a video"),
        ("a.txt", b"some notes\n" * 500, "holds no video"),
        ("a.png", b"\x89PNG\r\n\x1a\n" + bytes(40), "is not a video"),
        ("a.pgm", b"P5 20000 20000 255\n" + bytes(99), "16384 pixels"),
        ("a.pgm", b"P5 16385 1 255\n" + bytes(16385), "16384 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_usable_video_gets_one_clear_line(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UngrainError, match=message):
        copy(tmp_path / name, tmp_path / "out.mkv")


def test_audio_alone_is_no_video(tmp_path):
    with av.open(str(make(tmp_path / "a.mkv", audio=["aac"]))) as both, av.open(str(tmp_path / "a.mka"), "w") as sound:
        stream = sound.add_stream_from_template(both.streams[1])
        packet = next(both.demux(1))
        packet.stream = stream
        sound.mux(packet)
    with pytest.raises(UngrainError, match="holds no video"):
        copy(tmp_path / "a.mka", tmp_path / "out.mkv")


@pytest.mark.parametrize(
    "name", ["a b", "100%d %s", "-x", "雪の日", *["pipe:1", "concat:a|b", "\udcff"] * (sys.platform == "linux")]
)
def test_any_name_is_just_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    make(tmp_path / "made.mkv", 2, audio=["aac"]).rename(f"{name}.mkv")
    copy(f"{name}.mkv", f"{name}.mp4")
    copy(f"{name}.mp4", "still.png", frames="1:2")
    (tmp_path / "still.png").rename(f"{name}.png")
    copy(f"{name}.png", f"{name}.jpg")
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{name}.{end}" for end in ("jpg", "mkv", "mp4", "png")]


def test_nothing_is_fetched_from_a_network(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        (tmp_path / "list.m3u8").write_text(playlist)
        for source, message in [(address, "no such file"), (tmp_path / "list.m3u8", "not a video")]:
            with pytest.raises(UngrainError, match=message):
                copy(source, tmp_path / "out.mkv")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
