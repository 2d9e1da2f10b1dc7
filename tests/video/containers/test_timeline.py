import os
import random
import re

import pytest

from tests.video.clips import copy, packets_of, pixels_of, times_of
from tests.video.tools import X264, beeps, ffmpeg, joined, needs_ffmpeg, probe, sine, video
from ungrain import UngrainError

pytestmark = needs_ffmpeg

WRAP = 2**33 / 90000
MPEG2 = "-c:v mpeg2video -q:v 2 -bf 2 -g 10"
KINDS = [  # those that can be joined end to end, then those that cannot
    ("ts", f"{X264} -c:a aac"),
    ("ts", f"{MPEG2} -c:a mp2"),
    ("m2ts", f"{X264} -bf 0 -c:a ac3"),
    ("vob", f"{MPEG2} -c:a ac3"),
    ("vob", "-c:v mpeg2video -q:v 2 -c:a pcm_s16be"),
    ("mkv", f"{X264} -c:a aac"),
    ("mov", f"{X264} -c:a pcm_s16le"),
]
MARK = 0.4  # of a piece's length: where each track has a beep


def piece(path, codecs, count, start, tracks, overhang, gap):
    """Returns the number of the frame that is shown with the beep. From the next frame on, `gap` seconds are lost."""
    mark, seconds = int(count * MARK), count / 25
    beep = f"aevalsrc=0.8*sin(2000*PI*t)*between(t\\,{mark / 25}\\,{mark / 25 + 0.05}):s=48000:d={seconds + overhang}"
    late = f"PTS+gte(T\\,{mark / 25 + 0.19})*{gap}/TB"
    timing = f"-vf 'noise=alls=20:allf=t,setpts={late}' -af 'asetpts={late}' -fps_mode passthrough"
    offset = f"-output_ts_offset {start}" + " -muxdelay 0 -avoid_negative_ts disabled" * (path.suffix != ".vob")
    maps = "-map 0" + " -map 1" * tracks
    ffmpeg(f"{video(seconds)} -f lavfi -i '{beep}' {maps} {timing} {codecs} {offset}", path)
    return mark


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("RECORDINGS", "14").split(":"))))
def test_a_random_recording_keeps_every_frame_and_its_sync(tmp_path, seed):
    draw = random.Random(seed)
    suffix, codecs = KINDS[seed % len(KINDS)]
    can_join = suffix not in ("mkv", "mov")
    parts, marks, total, length, end = [], [[], []], 0, 0, None
    for number in range(draw.randint(2, 4) if can_join else 1):
        count, overhang = draw.choice([15, 25, 40, 160]), draw.choice([0, 0, -0.1, 0.3])
        gap = 0 if "pcm" in codecs or suffix == "vob" else draw.choice([0, 0, 1.2])  # which have too few timestamps
        starts = [
            0,
            0,
            draw.uniform(100, 90000),
            WRAP - count / 50,
            *[max(0.1, (end or 0) - 0.24)] * number,
        ]
        start = max(round(draw.choice(starts), 2), 0.6 * (suffix == "vob"))  # whose muxer would add to less
        start = start + 99 * (end is not None and (start - end + 0.1) % WRAP < 11)  # or it would be a gap, and no jump
        tracks = 2 if can_join and number and draw.random() < 0.4 else 1
        parts.append(tmp_path / f"{number}.{suffix}")
        mark = total + piece(parts[-1], codecs, count, start, tracks, overhang, gap)
        for track in range(tracks):
            marks[track].append(mark)
        total, length, end = total + count, length + count / 25 + gap + max(0, overhang), start + count / 25 + gap
    source = joined(tmp_path / f"in.{suffix}", *parts)
    target = tmp_path / f"out.{draw.choice(['mkv', 'mp4', 'mov'])}"

    warnings = copy(source, target)

    assert all("converting to" in line for line in warnings.splitlines())
    found = probe(target, "-show_format -show_streams -show_frames -show_packets")
    entries = found["packets_and_frames"]
    times = [float(each["pts_time"]) for each in entries if each.get("media_type") == "video"]
    assert len(times) == total
    assert times == sorted(set(times))
    assert float(found["format"]["duration"]) == pytest.approx(length, abs=0.08 * len(parts))
    assert len(found["streams"]) == 1 + sum(map(bool, marks))
    for track, numbers in enumerate(filter(None, marks)):
        assert beeps(target, track) == pytest.approx([times[number] for number in numbers], abs=0.05)
    if "pcm" not in codecs:
        counted = (probe(part, "-count_packets -show_streams -select_streams a")["streams"] for part in parts)
        sent = sum(int(stream["nb_read_packets"]) for streams in counted for stream in streams)
        assert sum(each.get("codec_type") == "audio" for each in entries) == sent


@pytest.fixture(scope="module")
def segment(tmp_path_factory):
    words = f"{video(2, '128x96')} {sine(2)} -vf noise=alls=30:allf=t {X264} -g 10 -c:a aac"
    return ffmpeg(words, tmp_path_factory.mktemp("segment") / "segment.ts")


def video_packets(data):
    return [at for at in range(0, len(data), 188) if int.from_bytes(data[at + 1 : at + 3]) % 0x2000 == 0x100]


def test_counters_that_restart_between_two_frames_are_not_damage(tmp_path, segment):
    data = bytearray(segment.read_bytes())
    restart = [at for at in video_packets(data) if data[at + 1] & 0x40][15]
    for at in video_packets(data):
        data[at + 3] = (data[at + 3] & 0xF0) | ((data[at + 3] + 5 * (at >= restart)) & 0xF)
    (source := tmp_path / "in.ts").write_bytes(data)
    assert not copy(source, tmp_path / "out.mkv", lossless=True)
    assert pixels_of(tmp_path / "out.mkv") == pixels_of(segment)


@pytest.mark.parametrize("loss", ["part of a frame", "a whole frame"])
def test_lost_packets_are_still_damage(tmp_path, segment, loss):
    data = segment.read_bytes()
    first, following = [at for at in video_packets(data) if data[at + 1] & 0x40][14:16]
    lost = [at for at in video_packets(data) if first <= at < following]
    lost = lost if loss == "a whole frame" else lost[1:2]
    assert len(lost) % 16
    (source := tmp_path / "in.ts").write_bytes(
        b"".join(data[at : at + 188] for at in range(0, len(data), 188) if at not in lost)
    )
    with pytest.raises(UngrainError, match="damaged at frame"):
        copy(source, tmp_path / "out.mkv")


def with_clock_moved(data, after, seconds):
    """As where a broadcast switches source: each stream makes the same step, at its own place in the file."""
    data = bytearray(data)
    for packet in (at for at in range(0, len(data), 188) if data[at + 1] & 0x40):
        at = packet + 4 + (1 + data[packet + 4] if data[packet + 3] & 0x20 else 0)
        if data[at : at + 3] == b"\0\0\1":
            places = [at + 9, at + 14][: 1 + (data[at + 7] >> 6 == 3)]
            fields = [int.from_bytes(data[place : place + 5]) for place in places]
            times = [(f >> 33 & 7) << 30 | (f >> 17 & 0x7FFF) << 15 | f >> 1 & 0x7FFF for f in fields]
            for place, field, time in zip(places, fields, times, strict=True) if times[-1] >= after * 90000 else ():
                t = (time + round(seconds * 90000)) % 2**33
                moved = field & 0xF100010001 | (t >> 30) << 33 | (t >> 15 & 0x7FFF) << 17 | (t & 0x7FFF) << 1
                data[place : place + 5] = moved.to_bytes(5)
    return data


@pytest.mark.parametrize("seconds", [-1.2, -3, -500, 30, 80000])
def test_a_broadcast_whose_clock_steps_comes_out_as_if_it_had_not(tmp_path, seconds):
    plain = ffmpeg(f"{video(5)} {sine(5)} {X264} -bf 0 -g 25 -c:a mp2", tmp_path / "plain.ts")
    (source := tmp_path / "in.ts").write_bytes(with_clock_moved(plain.read_bytes(), 3.39, seconds))
    assert not copy(plain, tmp_path / "plain.mkv") + copy(source, tmp_path / "out.mkv")
    for index in (0, 1):
        before, after = ([p[0] for p in packets_of(tmp_path / name, index)] for name in ("plain.mkv", "out.mkv"))
        assert after == pytest.approx(before, abs=0.002)


@pytest.mark.parametrize(("kind", "number"), [("v", 30), ("a", 50)])
def test_one_false_timestamp_moves_nothing_else(tmp_path, kind, number):
    words = f"{video(6)} {sine(6)} {X264} -bf 0 -c:a mp2 -pes_payload_size 0"
    plain = ffmpeg(words, tmp_path / "plain.ts")
    data = bytearray(plain.read_bytes())
    code = b"\0\0\1\xe0" if kind == "v" else b"\0\0\1\xc0"
    starts = [data.find(code, at, at + 188) for at in range(0, len(data), 188) if data[at + 1] & 0x40]
    data[[at for at in starts if at > 0][number] + 9] |= 0x04  # 6.6 hours later
    (source := tmp_path / "in.ts").write_bytes(data)
    copy(plain, tmp_path / "plain.mkv")
    copy(source, tmp_path / "out.mkv")
    for index in (0, 1):
        before, after = (sorted(p[0] for p in packets_of(tmp_path / name, index)) for name in ("plain.mkv", "out.mkv"))
        assert after == pytest.approx(before, abs=0.002)


@pytest.mark.parametrize(("suffix", "start"), [("mkv", -0.6), ("mkv", 40000), ("mp4", 40000), ("ts", -0.6)])
def test_any_start_becomes_zero(tmp_path, suffix, start):
    mark = piece(source := tmp_path / f"in.{suffix}", f"{X264} -c:a aac", 50, start, 1, 0, 0)
    target = tmp_path / "out.mkv"
    assert not copy(source, target)
    times = times_of(target)
    assert times == pytest.approx([0.02 + n / 25 for n in range(50)], abs=0.005)
    assert beeps(target) == pytest.approx([times[mark]], abs=0.005)


@pytest.mark.parametrize("suffix", ["flv", "mp4"])
def test_a_joined_file_that_cannot_be_reached_is_named(tmp_path, suffix):
    part = ffmpeg(f"{video(0.2)} {X264}", tmp_path / f"part.{suffix}")
    assert not copy(part, tmp_path / "part.mkv")
    assert "the second file" in copy(joined(tmp_path / f"in.{suffix}", part, part), tmp_path / "out.mkv")


@pytest.mark.parametrize(("words", "count"), [("", "[0-9] "), ("-flags +ildct", "")])
def test_a_recording_that_begins_between_keyframes_says_so(tmp_path, words, count):
    data = ffmpeg(f"{video(1)} {X264} -g 10 {words}", tmp_path / "whole.ts").read_bytes()
    third = [at for at in video_packets(data) if data[at + 1] & 0x40][2]
    (source := tmp_path / "in.ts").write_bytes(data[: 3 * 188] + data[third:])
    assert re.search(f"does not keep the first {count}frames", copy(source, tmp_path / "out.mkv"))


def test_a_still_picture_over_sound_is_no_jump(tmp_path):
    words = (
        f"{video(16)} {sine(16)} -vf 'select=not(between(n\\,10\\,389))' -fps_mode passthrough {X264} -bf 0 -c:a mp2"
    )
    copy(ffmpeg(words, tmp_path / "in.ts"), tmp_path / "out.mkv")
    assert max(packet[0] for packet in packets_of(tmp_path / "out.mkv", 0)) == pytest.approx(15.97, abs=0.01)


@pytest.mark.parametrize("options", [{}, {"resume": True}])
def test_a_range_of_joined_recordings_has_its_own_frames_and_sound(tmp_path, options):
    marks = [piece(tmp_path / f"{n}.ts", f"{X264} -g 10 -c:a aac", 200 - n, 0, 1, 0, 0) for n in range(2)]
    source = joined(tmp_path / "in.ts", tmp_path / "0.ts", tmp_path / "1.ts")
    for start, mark in ((75, marks[0]), (270, 200 + marks[1])):
        copy(source, target := tmp_path / f"{start}.mkv", frames=(start, start + 20), lossless=True, **options)
        assert pixels_of(target) == pixels_of(source)[start : start + 20]
        assert beeps(target) == pytest.approx([(mark - start) / 25], abs=0.005)
