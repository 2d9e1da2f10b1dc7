"""Everything but the noise comes back."""

import struct
from fractions import Fraction

import pytest

from tests.video.clips import (
    MS,
    av,
    beep_time,
    copy,
    decoded,
    hdr_of,
    make,
    packets_of,
    picture,
    pixels_of,
    streams_of,
    times_of,
)
from tests.video.y4m_files import y4m
from ungrain import OptionError, UngrainError
from ungrain.video.opening import open_source

CONTAINERS = ["mkv", "mp4", "mov", "webm"]
UNEVEN = [0, 33, 67, 150, 167, 200, 420, 453, 470, 520, 600, 633, 700, 900, 940]
CUES = [(100, 500, "Héllo".encode()), (300, 700, b"<i>both</i>"), (800, 900, b"last")]
Disposition = av.stream.Disposition


@pytest.mark.parametrize(
    ("suffix", "pix_fmt", "codec", "tag"),
    [
        ("mkv", "yuv420p", "h264", None),
        ("mp4", "yuv420p", "h264", "avc1"),
        ("mov", "yuv422p10le", "hevc", "hvc1"),
        ("MP4", "yuv420p10le", "hevc", "hvc1"),
        ("webm", "yuv420p10le", "av1", None),
    ],
)
def test_the_extension_and_the_depth_choose_the_codec(tmp_path, suffix, pix_fmt, codec, tag):
    target = tmp_path / f"out.{suffix}"
    assert not copy(make(tmp_path / "in.mkv", 3, codec="ffv1", pix_fmt=pix_fmt), target)
    assert streams_of(target) == [codec]
    assert [frame.format.name for frame in decoded(target)] == [pix_fmt] * 3
    assert tag is None or tag.encode() in target.read_bytes()[40:]


@pytest.mark.parametrize(
    ("codec", "suffix", "expected"),
    [
        ("libx265", "mkv", "hevc"),
        ("libvpx-vp9", "webm", "vp9"),
        ("prores_ks", "mov", "prores"),
        ("mpeg4", "mp4", "mpeg4"),
    ],
)
def test_another_codec_can_be_chosen(tmp_path, codec, suffix, expected):
    copy(make(tmp_path / "in.mkv", times=UNEVEN), target := tmp_path / f"out.{suffix}", codec=codec)
    assert streams_of(target) == [expected]
    assert times_of(target) == pytest.approx([time / 1000 for time in UNEVEN], abs=0.001)


def test_crf_and_codec_options_reach_the_encoder(tmp_path):
    copy(make(tmp_path / "in.mkv", 3), tmp_path / "out.mkv", crf=31, codec_options={"x264-params": "keyint=77"})
    assert all(setting in (tmp_path / "out.mkv").read_bytes() for setting in (b"crf=31.0", b"keyint=77"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.mkv", {"codec": "nosuch"}, "no video encoder named 'nosuch'"),
        ("a.mkv", {"codec": "aac"}, "no video encoder named 'aac'"),
        ("a.mkv", {"codec_options": {"nosuch": 1}}, "has no option 'nosuch'"),
        ("a.mkv", {"codec_options": {"x264-params": "nosuch=1"}}, "will not start.*nosuch"),
        ("a.mkv", {"codec_options": {"preset": "quick"}}, "libx264 will not start.*quick"),
        ("a.mkv", {"codec": "ffv1", "crf": 3}, "has no --crf"),
        ("a.webm", {"codec": "libx264"}, "webm cannot hold h264"),
        ("a.mp4", {"lossless": True}, "needs .mkv"),
        ("a.y4m", {"crf": 3}, "would ignore"),
        ("a.avi", {}, "cannot tell what to write"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_and_leaves_nothing(tmp_path, name, options, message):
    (source := tmp_path / "in.y4m").write_bytes(y4m(2))
    with pytest.raises(UngrainError, match=message):
        copy(source, tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == [source]


def test_lossless_contradicts_a_codec(tmp_path):
    with pytest.raises(OptionError, match="cannot go with"):
        copy("in.mkv", tmp_path / "out.mkv", lossless=True, codec="libx264")


@pytest.mark.parametrize("suffix", CONTAINERS)
@pytest.mark.parametrize(("name", "delay"), [("in.mp4", 0), ("in.mkv", 67), ("in.ts", 10_030)])
def test_uneven_and_late_timestamps_are_kept_and_audio_stays_in_sync(tmp_path, name, delay, suffix):
    source = make(tmp_path / name, times=[delay + time for time in UNEVEN], audio=["aac"])
    copy(source, target := tmp_path / f"out.{suffix}")
    origin = packets_of(source, 1)[0][0] if name == "in.ts" else 0  # a broadcast's clock is not the time in the file
    assert times_of(target) == pytest.approx([time - origin for time in times_of(source)], abs=0.001)
    assert beep_time(target) == pytest.approx(beep_time(source) - origin, abs=0.002)


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_frames_that_an_edit_list_hides_stay_hidden(tmp_path, suffix):
    source = make(tmp_path / "in.mp4", times=[40 * number for number in range(-5, 25)], audio=["aac"])
    copy(source, target := tmp_path / f"out.{suffix}")
    assert times_of(target) == pytest.approx([0.04 * number for number in range(25)], abs=0.001)
    assert beep_time(target) == pytest.approx(0.3, abs=0.002)


def test_time_goes_on_where_two_recordings_were_joined(tmp_path):
    part = make(tmp_path / "part.ts", 32, times=[1000 + 40 * n for n in range(32)], options={"bf": "0"})
    (source := tmp_path / "in.ts").write_bytes(2 * part.read_bytes())
    copy(source, tmp_path / "out.mkv")
    assert times_of(tmp_path / "out.mkv") == pytest.approx([0.04 * number for number in range(64)], abs=0.001)


@pytest.mark.parametrize("name", ["in.avi", "in.h264", "in.mpg"])
def test_files_with_few_timestamps_get_even_ones(tmp_path, name):
    source = make(tmp_path / name, 30, codec="mpeg2video" if "mpg" in name else "libx264")
    copy(source, tmp_path / "out.mkv", lossless=True)
    times = times_of(tmp_path / "out.mkv")
    assert [time - times[0] for time in times] == pytest.approx([0.04 * number for number in range(30)], abs=0.001)
    assert pixels_of(tmp_path / "out.mkv") == pixels_of(source)


def test_a_false_rate_in_the_header_is_not_believed(tmp_path):
    source = make(tmp_path / "in.mkv", times=[20 * number for number in range(10)])  # its header says 25
    copy(source, tmp_path / "out.y4m")
    assert b" F50:1 " in (tmp_path / "out.y4m").read_bytes()[:50]


def describe_tracks(output):
    output.metadata["title"] = "雪 & <b>"
    output.streams[0].metadata.update(language="fra", title="Picture~")
    output.streams[0].codec_context.sample_aspect_ratio = Fraction(4, 3)
    output.streams[1].metadata.update(language="eng")
    output.streams[1].disposition = Disposition.default
    output.streams[2].metadata.update(language="jpn", title="Commentary")
    output.streams[2].disposition = Disposition.comment
    output.streams[3].metadata.update(language="hun")
    output.streams[3].disposition = Disposition.forced | Disposition.default
    output.add_attachment("font.ttf", "font/ttf", b"a font")
    chapters = [(0, 400, "One"), (400, 800, "Two"), (800, 1000, "Three")]
    output.set_chapters(
        [
            {"id": number, "start": start, "end": end, "time_base": MS, "metadata": {"title": title}}
            for number, (start, end, title) in enumerate(chapters, 1)
        ]
    )


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    path = tmp_path_factory.mktemp("film") / "film.mkv"
    return make(path, audio=["aac", "ac3"], subtitles=[("subrip", CUES)], prepare=describe_tracks)


def chapters_of(path):
    with av.open(str(path)) as container:
        return [
            (c["metadata"]["title"], round(1000 * c["start"] * c["time_base"]), round(1000 * c["end"] * c["time_base"]))
            for c in container.chapters()
        ]


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_tracks_keep_their_packets_languages_and_flags_beside_chapters_and_titles(tmp_path, film, suffix):
    copy(film, target := tmp_path / f"out.{suffix}")
    for index in (1, 2):
        before, after = packets_of(film, index), packets_of(target, index)
        assert [packet[2] for packet in after] == [packet[2] for packet in before]
        assert [packet[0] for packet in after] == pytest.approx([packet[0] for packet in before], abs=0.0015)
    assert chapters_of(target) == chapters_of(film)
    with av.open(str(target)) as container:
        streams = list(container.streams)
        assert container.metadata["title"] == "雪 & <b>"
        assert [stream.language for stream in streams[:4]] == ["fra", "eng", "jpn", "hun"]
        assert streams[2].metadata["title" if suffix == "mkv" else "handler_name"] == "Commentary"
        assert [stream.disposition for stream in streams[1:4]] == [
            Disposition.default,
            Disposition.comment,
            Disposition.forced | Disposition.default,
        ]


def test_matroska_keeps_subtitles_and_attachments_as_they_are(tmp_path, film):
    assert not copy(film, tmp_path / "out.mkv")
    assert packets_of(tmp_path / "out.mkv", 3) == packets_of(film, 3)
    with av.open(str(tmp_path / "out.mkv")) as container:
        assert container.streams[0].metadata["title"] == "Picture~"
        assert [(font.name, font.data) for font in container.streams.attachments] == [("font.ttf", b"a font")]


def test_audio_from_before_time_zero_survives_in_matroska(tmp_path):
    source = make(tmp_path / "in.mp4", audio=["aac"])
    copy(source, tmp_path / "out.mkv")
    assert packets_of(source, 1)[0][0] < 0
    assert [packet[2] for packet in packets_of(tmp_path / "out.mkv", 1)] == [p[2] for p in packets_of(source, 1)]


def texts_of(path, index, skip=0):
    lines = ((time, time + length, data[skip:].decode()) for time, length, data in packets_of(path, index))
    return [(round(1000 * start), round(1000 * end), text) for start, end, text in lines if text]


def test_subtitles_are_converted_for_mp4_and_back_and_the_rest_is_named(tmp_path, film):
    warnings = copy(film, tmp_path / "out.mp4")
    expected = [(100, 300, "Héllo"), (300, 500, "Héllo\nboth"), (500, 700, "both"), (800, 900, "last")]
    assert texts_of(tmp_path / "out.mp4", 3, skip=2) == expected
    assert "subtitle track 3 (subrip): converting to mov_text" in warnings
    assert "does not keep the attachment font.ttf" in warnings
    assert "not keep" not in copy(tmp_path / "out.mp4", tmp_path / "back.mkv")
    assert texts_of(tmp_path / "back.mkv", 3) == expected
    copy(tmp_path / "out.mp4", tmp_path / "again.mp4")
    assert texts_of(tmp_path / "again.mp4", 3, skip=2) == expected


def test_styled_subtitles_become_plain_text_in_webm(tmp_path):
    cue = (200, 600, rb"0,0,Default,,0,0,0,,{\i1}a, <b>{\i0}\Nc")
    copy(make(tmp_path / "in.mkv", subtitles=[("ass", [cue])]), tmp_path / "out.webm")
    assert texts_of(tmp_path / "out.webm", 1) == [(200, 600, "a, &lt;b&gt;\nc")]


@pytest.mark.parametrize(
    ("codec", "suffix", "expected"), [("pcm_s16le", "mp4", "alac"), ("libopus", "mov", "aac"), ("ac3", "webm", "opus")]
)
def test_audio_that_does_not_fit_is_converted_in_sync(tmp_path, codec, suffix, expected):
    source = make(tmp_path / "in.mkv", audio=[codec])
    target = tmp_path / f"out.{suffix}"
    assert f"converting to {expected}" in copy(source, target)
    assert streams_of(target)[1] == expected
    assert beep_time(target) == pytest.approx(beep_time(source), abs=0.002)


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "webm"])
def test_a_range_starts_at_zero_and_cuts_the_other_streams_to_match(tmp_path, film, suffix):
    copy(film, target := tmp_path / f"out.{suffix}", frames="9:16")
    assert times_of(target) == pytest.approx([0.04 * number for number in range(7)], abs=0.001)
    assert beep_time(target) == pytest.approx(beep_time(film) - times_of(film)[9], abs=0.002)
    assert packets_of(target, 1)[-1][0] == pytest.approx(0.28, abs=0.035)
    assert chapters_of(target) == [("One", 0, 40), ("Two", 40, 280)]
    if suffix == "mkv":
        assert texts_of(target, 3) == [(0, 140, "Héllo"), (0, 280, "<i>both</i>")]


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_cover_art_is_kept_and_is_not_the_video(tmp_path, suffix):
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 200, 100, "rgb24"
    cover = bytes(encoder.encode(picture(0, 200, 100))[0])
    source = make(tmp_path / "in.mkv", 4, prepare=lambda output: output.add_attachment("c.png", "image/png", cover))
    target = tmp_path / f"out.{suffix}"
    assert not copy(source, target)
    assert [frame.width for frame in decoded(target)] == [64] * 4
    with av.open(str(target)) as container:
        assert container.streams[1].disposition & Disposition.attached_pic
        assert bytes(next(container.demux(1))) == cover


@pytest.mark.parametrize(
    ("suffix", "options"), [("mkv", {}), ("mp4", {}), ("mov", {}), ("webm", {}), ("mkv", {"lossless": True})]
)
def test_colour_tags_siting_rotation_and_pixel_aspect_are_kept(tmp_path, suffix, options):
    tags = {"color_primaries": 9, "color_trc": 18, "colorspace": 9, "color_range": 2}
    source = make(
        tmp_path / "in.mp4",
        3,
        video={**tags, "sample_aspect_ratio": Fraction(128, 117)},
        options={"chroma_sample_location": "topleft"},
        prepare=lambda output: output.streams[0].set_display_rotation(90),
    )
    copy(source, target := tmp_path / f"out.{suffix}", **options)
    frame = decoded(target)[0]
    assert {name: getattr(frame, name) for name in tags} == tags
    assert frame.rotation == 90
    with av.open(str(target)) as container, open_source(target) as written:
        assert container.streams[0].sample_aspect_ratio == Fraction(128, 117)
        assert written.info.siting == "topleft"


def test_full_range_levels_do_not_move(tmp_path):
    source = make(tmp_path / "in.mov", 2, codec="mjpeg", pix_fmt="yuvj420p")
    copy(source, tmp_path / "out.mkv", lossless=True)
    assert pixels_of(tmp_path / "out.mkv") == pixels_of(source)
    assert decoded(tmp_path / "out.mkv")[0].color_range == 2


MASTERING = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000]


@pytest.fixture(scope="module")
def hdr(tmp_path_factory):
    """The first has HDR10 only in its bitstream, and the second only in its container."""
    folder = tmp_path_factory.mktemp("hdr")
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    options = {"x265-params": f"log-level=none:master-display={display}:max-cll=1100,180"}
    make(folder / "bitstream.mp4", 3, codec="libx265", pix_fmt="yuv420p10le", options=options)
    copy(folder / "bitstream.mp4", folder / "container.mkv", lossless=True)
    return folder


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "webm"])
@pytest.mark.parametrize("name", ["bitstream.mp4", "container.mkv"])
def test_hdr10_is_kept_wherever_it_was_held(tmp_path, hdr, name, suffix):
    target = tmp_path / f"out.{suffix}"
    assert not copy(hdr / name, target)
    assert hdr_of(target) == (pytest.approx(MASTERING, abs=1e-4), (1100, 180))
    in_container = b"clli" + struct.pack(">2H", 1100, 180) if suffix == "mp4" else b"\x55\xbc\x82\x04\x4c"
    assert in_container in target.read_bytes()


@pytest.mark.parametrize(("order", "code"), [("tff", 2), ("bff", 3)])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [("mkv", {}), ("mp4", {}), ("mkv", {"lossless": True}), ("mkv", {"depth": 10}), ("mp4", {"depth": 10})],
)
def test_interlaced_video_stays_interlaced(tmp_path, order, code, suffix, options):
    (source := tmp_path / "in.y4m").write_bytes(y4m(4, 64, 48, f"F25:1 I{order[0]}"))
    target = tmp_path / f"out.{suffix}"
    assert not copy(source, target, **options)
    with av.open(str(target)) as container:
        assert container.streams[0].codec_context.field_order == code
    with open_source(target) as written:
        assert (written.info.fields, written.info.layout.interlaced) == (order, True)


def test_what_cannot_be_kept_is_named(tmp_path):
    def add_data(output):
        output.add_data_stream("klv")

    source = make(tmp_path / "in.ts", 4, prepare=add_data)
    assert "does not keep data track 1 (klv)" in copy(source, tmp_path / "out.mkv")


def test_dolby_vision_is_named(tmp_path):
    data = make(tmp_path / "in.mp4", 2, video={"sample_aspect_ratio": Fraction(1)}).read_bytes()
    at = data.index(b"pasp")  # a box of the right place, and long enough
    (tmp_path / "in.mp4").write_bytes(data[:at] + b"dvvC\x01\x00\x10\x35\x40\0\0\0" + data[at + 12 :])
    assert "does not keep the Dolby Vision metadata" in copy(tmp_path / "in.mp4", tmp_path / "out.mkv")


def test_y4m_output_names_all_that_it_drops(tmp_path, film):
    warnings = copy(film, tmp_path / "out.y4m")
    assert "the audio, the subtitles, the attachments, the chapters and the title" in warnings
    assert "variable frame rate" in copy(make(tmp_path / "in.mkv", times=UNEVEN), tmp_path / "uneven.y4m")


def test_audio_packets_shorter_than_a_millisecond_do_not_drift(tmp_path):
    def add_audio(output):
        output.add_stream("pcm_s16le", 48000, layout="mono")
        output.start_encoding()
        for start in range(0, 9600, 40):
            packet = av.Packet(bytes(80))
            packet.pts, packet.dts, packet.time_base = start, start, Fraction(1, 48000)
            packet.stream = output.streams[1]
            output.mux(packet)

    source = make(tmp_path / "in.mkv", 5, prepare=add_audio)
    copy(source, tmp_path / "out.mkv")
    assert packets_of(tmp_path / "out.mkv", 1)[-1][0] == packets_of(source, 1)[-1][0] == 0.199


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_a_range_far_into_a_film_finds_its_subtitles(tmp_path, suffix):
    cues = [(1000 * second, 1000 * second + 9000, b"%d" % second) for second in range(0, 200, 10)]
    times = list(range(0, 200_000, 2000))
    source = make(tmp_path / "in.mkv", times=times, options={"g": "5"}, subtitles=[("subrip", cues)])
    copy(source, target := tmp_path / f"out.{suffix}", frames="77:82")
    assert texts_of(target, 1, skip=2 * (suffix == "mp4")) == [(0, 5000, "150"), (6000, 10_000, "160")]


@pytest.mark.parametrize(
    ("pix_fmt", "name", "options"),
    [
        *((pix_fmt, name, {}) for pix_fmt in ("yuv411p", "yuv420p", "yuv420p10le") for name in ("out.mp4", "out.y4m")),
        ("yuv422p", "out.mkv", {"lossless": True}),
        ("yuv422p10le", "out.mov", {"codec": "prores_ks"}),
    ],
)
def test_chroma_siting_is_either_kept_or_warned_of(tmp_path, pix_fmt, name, options):
    source = make(tmp_path / "in.mkv", 2, codec="ffv1", pix_fmt=pix_fmt, options={"chroma_sample_location": "topleft"})
    is_warned_of = "the chroma siting" in copy(source, tmp_path / name, **options)
    with open_source(tmp_path / name) as written:
        assert (written.info.siting == "topleft") != is_warned_of


def test_a_covers_title_that_mp4_cannot_hold_is_named(tmp_path):
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, "rgb24"

    def add_cover(output):
        output.add_attachment("c.png", "image/png", bytes(encoder.encode(picture(0))[0])).metadata["title"] = "Poster"

    source = make(tmp_path / "in.mkv", 2, prepare=add_cover)
    assert copy(source, tmp_path / "out.mp4").endswith("does not keep the cover's title")
    assert not copy(source, tmp_path / "out.mkv")
