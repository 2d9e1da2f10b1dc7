import itertools
import random
from dataclasses import replace

import pytest

from tests.jobs.support import COPY, QUICK, InTurn, Recorder, content, lossless, names_in, part_every
from tests.video.clips import av, beep_time, decoded, make, packets_of, picture, pixels_of, spoil, times_of
from ungrain import OptionError, UngrainError, denoise_file
from ungrain.jobs.api import dispatch_job
from ungrain.jobs.run import run_job
from ungrain.jobs.span import Span
from ungrain.jobs.spec import Job
from ungrain.video.containers.decoder import Decoder
from ungrain.video.containers.source import ContainerSource
from ungrain.video.containers.splice import EncoderSpec, Packet, SegmentEncoder, reordering, with_decoding_times
from ungrain.video.options import EncoderOptions, InputOptions


def both(job, cpu):
    """The job run plainly into a folder `plain`, and split among three workers. Returns the results and that path."""
    other = job.target.parent / "plain" / job.target.name
    other.parent.mkdir()
    table = job.grain_table and other.with_name(job.grain_table.name)
    whole = run_job(replace(job, target=other, grain_table=table), lambda: cpu, Recorder())
    split = dispatch_job(job, InTurn(cpu), Recorder(), resume=False)
    assert len(split._details.parts) > 1
    assert (split.frames, split.damaged) == (whole.frames, whole.damaged)
    assert [text.replace("/plain", "") for text in whole.warnings] == list(split.warnings)
    return whole, split, other


def test_three_workers_give_the_frames_times_and_audio_of_a_plain_run(film, plain, cpu, tmp_path, monkeypatch):
    part_every(monkeypatch, 17)
    pool, listener = InTurn(cpu), Recorder()
    dispatch_job(lossless(film, tmp_path / "out.mkv"), pool, listener, resume=False)
    assert content(tmp_path / "out.mkv") == plain
    assert len(pool.tasks) > 1
    assert (listener.totals, listener.counts[-1], listener.counts) == ([130], 130, sorted(listener.counts))
    assert names_in(tmp_path) == ["out.mkv"]


def test_a_worker_seeks_to_its_range_without_reading_what_comes_before(film, cpu, tmp_path, monkeypatch):
    begun, indexed = [], set()
    decode, index = Decoder._decode, ContainerSource._packet_index

    def watched(self, start, keyframe=None, time=0):
        begun.append((start, keyframe))
        return decode(self, start, keyframe, time)

    monkeypatch.setattr(Decoder, "_decode", watched)
    monkeypatch.setattr(ContainerSource, "_packet_index", lambda self: indexed.add(self) or index(self))
    dispatch_job(lossless(film, tmp_path / "out.mkv", span=Span(50)), InTurn(cpu, 2), Recorder(), resume=False)
    assert len({start for start, _ in begun}) == 2  # the first is also where each learns the format
    assert all(start and keyframe for start, keyframe in begun)
    assert len(indexed) == 1


def test_scenes_and_the_grain_table_do_not_show_the_cuts(film, cpu, tmp_path, monkeypatch):
    part_every(monkeypatch, 23)
    job = lossless(film, tmp_path / "out.mkv", grain_table=tmp_path / "grain.tbl", span=Span(9, 111))
    whole, split, other = both(job, cpu)
    assert content(job.target) == content(other)
    assert [(s.start, s.end) for s in split.scenes] == [(s.start, s.end) for s in whole.scenes]
    assert split.sigma == pytest.approx(whole.sigma, rel=1e-4)
    assert job.grain_table.read_text() == other.with_name("grain.tbl").read_text()


@pytest.mark.parametrize(
    ("name", "codec", "frames"),
    [
        ("out.mp4", "libx264", 13),
        ("out.mp4", "libx264", 2),
        ("out.mkv", "libx264", 13),
        ("out.mp4", "libx265", 21),
        ("out.mkv", "libx265", 21),
        ("out.webm", "libsvtav1", 30),
        ("out.mov", "mpeg4", 13),
    ],
)
def test_lossy_parts_join_into_one_sound_stream(film, cpu, tmp_path, monkeypatch, capfd, name, codec, frames):
    part_every(monkeypatch, frames)
    job = Job(film, tmp_path / name, COPY, encoding=EncoderOptions(codec=codec))
    _, split, other = both(job, cpu)
    assert times_of(job.target) == times_of(other)
    assert beep_time(job.target) == beep_time(other)
    with av.open(str(job.target)) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        assert all(packets[part.start].is_keyframe for part in split._details.parts)
        if job.target.suffix == ".mp4":
            assert all(before.dts < after.dts <= after.pts for before, after in itertools.pairwise(packets))
            assert frames < 3 or any(before.pts > after.pts for before, after in itertools.pairwise(packets))

    def errors(path):
        pairs = zip(decoded(path), decoded(film), strict=True)
        return [abs(ours.to_ndarray().astype(int) - theirs.to_ndarray()).mean() for ours, theirs in pairs]

    assert max(errors(job.target)) < 1.5 * max(errors(other))
    assert not capfd.readouterr().err


def test_joining_does_not_encode_again(film, cpu, tmp_path, monkeypatch):
    made, encode = [], SegmentEncoder.encode

    def watched(self, frame):
        units = encode(self, frame)
        made.extend(bytes(unit.chunks[0]) for unit in units)
        return units

    monkeypatch.setattr(SegmentEncoder, "encode", watched)
    dispatch_job(
        Job(film, tmp_path / "out.mov", COPY, encoding=EncoderOptions(codec="mpeg4")),
        InTurn(cpu),
        Recorder(),
        resume=False,
    )
    assert [data for _, _, data in packets_of(tmp_path / "out.mov", 0)] == made


@pytest.mark.parametrize("seed", range(20))
def test_decoding_times_rise_and_precede_the_showing_whatever_the_parts(seed):
    pick = random.Random(seed)
    times = list(itertools.accumulate(pick.choices([1, 2, 40, 900], k=60), initial=-50))
    cuts = [0, *sorted(pick.sample(range(1, 60), 8)), 61]
    parts = [[times[a], *pick.sample(times[a + 1 : b], b - a - 1)] for a, b in itertools.pairwise(cuts)]
    units = [Packet(time, pick.randrange(99), False, []) for part in parts for time in part]
    timed = list(with_decoding_times(units, times[0], max(map(reordering, parts))))
    assert [unit for unit, _ in timed] == units
    assert all(dts <= unit.pts for unit, dts in timed)
    assert all(before < after for (_, before), (_, after) in itertools.pairwise(timed))


@pytest.mark.parametrize("name", ["out.y4m", "out.yuv", "%03d.png"])
def test_outputs_with_no_container_are_identical(film, cpu, tmp_path, monkeypatch, name):
    part_every(monkeypatch, 29)
    both(Job(film, tmp_path / name, COPY, span=Span(3, 120)), cpu)
    names = names_in(tmp_path / "plain")
    assert names_in(tmp_path) == [*names, "plain"]
    assert all((tmp_path / each).read_bytes() == (tmp_path / "plain" / each).read_bytes() for each in names)


def test_the_alpha_of_vp9_survives(cpu, tmp_path):
    source = make(tmp_path / "in.mkv", 70, codec="ffv1", pix_fmt="yuva420p", size=(16, 16))
    job = Job(source, tmp_path / "out.webm", COPY, encoding=EncoderOptions(codec="libvpx-vp9"))
    both(job, cpu)
    with av.open(str(job.target)) as container:
        assert sum(packet.has_sidedata("matroska_block_additional") for packet in container.demux()) == 70


@pytest.mark.parametrize(("name", "codec"), [("in.avi", "libx264"), ("in.h264", "libx264"), ("in.ts", "mpeg2video")])
def test_any_input_gives_the_frames_and_times_of_a_plain_run(cpu, tmp_path, name, codec):
    job = lossless(make(tmp_path / name, 100, codec=codec, options={"bf": "2"}), tmp_path / "out.mkv", options=COPY)
    _, _, other = both(job, cpu)
    assert (pixels_of(job.target), times_of(job.target)) == (pixels_of(other), times_of(other))


@pytest.mark.parametrize("guess", [70, 400])
def test_a_wrong_guess_at_the_length_loses_nothing(film, plain, cpu, tmp_path, monkeypatch, guess):
    monkeypatch.setattr(ContainerSource, "extent", lambda self, stop: (guess, False))
    dispatch_job(lossless(film, tmp_path / "out.mkv"), InTurn(cpu, 4), Recorder(), resume=False)
    assert content(tmp_path / "out.mkv") == plain


def test_numbered_images_can_be_split_unless_some_may_be_left_out(cpu, tmp_path):
    for number in range(70):
        encoder = av.CodecContext.create("png", "w")
        encoder.width, encoder.height, encoder.pix_fmt = 16, 16, "rgb24"
        (tmp_path / f"{number + 5}.png").write_bytes(bytes(encoder.encode(picture(number, 16, 16))[0]))
    job = lossless(tmp_path / "%d.png", tmp_path / "out.mkv", options=COPY)
    assert pixels_of(both(job, cpu)[2]) == pixels_of(job.target)
    with pytest.raises(OptionError, match="cannot be split"):
        dispatch_job(
            replace(job, reading=InputOptions(keep_going=True), overwrite=True), InTurn(cpu), Recorder(), resume=False
        )


def test_damage_fails_a_split_job_and_keep_going_reports_it_once(cpu, tmp_path):
    source = spoil(make(tmp_path / "in.mkv", 100, codec="ffv1", options={"level": "3", "slicecrc": "1"}), 71)
    job = lossless(source, tmp_path / "out.mkv", options=QUICK)
    with pytest.raises(UngrainError, match="damaged at frame 71"):
        dispatch_job(job, InTurn(cpu), Recorder(), resume=False)
    assert names_in(tmp_path) == ["in.mkv"]
    _, split, other = both(replace(job, reading=InputOptions(keep_going=True)), cpu)
    assert split.damaged
    assert pixels_of(job.target) == pixels_of(other)


def test_a_range_past_the_end_is_an_error(film, cpu, tmp_path):
    with pytest.raises(UngrainError, match="ends before frame 500"):
        dispatch_job(lossless(film, tmp_path / "out.mkv", span=Span(500)), InTurn(cpu), Recorder(), resume=True)
    assert not names_in(tmp_path)


def test_a_worker_whose_encoder_writes_other_headers_is_refused(film, cpu, tmp_path, monkeypatch):
    taken_from = EncoderSpec.taken_from

    def with_another_profile(sink):
        coding = taken_from(sink)
        name, info, _ = coding.arguments
        return replace(coding, arguments=(name, info, EncoderOptions(codec_options={"profile": "baseline"})))

    monkeypatch.setattr(EncoderSpec, "taken_from", with_another_profile)
    with pytest.raises(UngrainError, match="w0 cannot take part: its encoder writes other headers"):
        dispatch_job(Job(film, tmp_path / "out.mp4", COPY), InTurn(cpu), Recorder(), resume=False)


def test_x265_on_machines_with_different_cores_has_the_same_headers(film):
    with ContainerSource(film, "film", InputOptions()) as source:
        pools = (EncoderOptions(codec_options={"x265-params": f"pools={n}:frame-threads={n}"}) for n in (1, 2))
        coders = [SegmentEncoder(EncoderSpec(("libx265", source.info, encoding), "")) for encoding in pools]
    assert coders[0].headers == coders[1].headers


@pytest.mark.parametrize("way", [{"resume": True}, {"device": ["cpu", "cpu"]}])
def test_pipes_are_refused_before_anything_is_read(film, tmp_path, way):
    with pytest.raises(OptionError, match="which a pipe cannot"):
        denoise_file("-", tmp_path / "out.mkv", accelerators="cpu", **way)
    with pytest.raises(OptionError, match="must be a file"):
        denoise_file(film, "-", accelerators="cpu", **way)
