"""What changes part way through a recording comes out the same in parts as in one piece."""

import pytest

from tests.jobs.support import InTurn, Recorder, part_every
from tests.video.clips import packets_of, times_of
from tests.video.tools import X264, ffmpeg, needs_ffmpeg, probe, recording, runs, sine, streams, video
from ungrain.jobs.api import dispatch_job
from ungrain.jobs.spec import Job
from ungrain.jobs.workers.context import WorkerContext
from ungrain.jobs.workers.pool import InProcessPool

pytestmark = needs_ffmpeg


def by_each_route(source, target, cpu, monkeypatch, **keywords):
    """Yields the result of a plain run, a resumable one and one on three workers, each once its output is there."""
    part_every(monkeypatch, 7)
    job = Job.from_keywords(source, target, strength=0, overwrite=True, **keywords)
    alone = InProcessPool(WorkerContext(lambda: cpu))
    for pool, resume in ((alone, False), (alone, True), (InTurn(cpu), False)):
        yield dispatch_job(job, pool, Recorder(), resume=resume)


@pytest.mark.parametrize("start", [None, 1.4])
def test_flags_times_sound_and_warnings_do_not_depend_on_the_route(cpu, tmp_path, monkeypatch, start):
    plain = f"{video(1)} {sine(1)} {X264} -c:a aac"
    later = (f"{plain} {words}" for words in ("-vf setfield=bff -flags +ildct -top 0", "-vf setsar=4/3"))
    source, target = recording(tmp_path / "in.ts", plain, *later), tmp_path / "out.mkv"
    first, *others = (
        (result.warnings, runs(target, "interlaced_frame"), times_of(target), packets_of(target, 1))
        for result in by_each_route(source, target, cpu, monkeypatch, start=start)
    )
    assert ["pixel aspect" in warning for warning in first[0]] == [True]
    assert len(first[1]) == (2 if start else 3)
    assert others == [first, first]


@pytest.mark.parametrize("suffix", [".mov", ".mxf"])
def test_a_range_by_timecode_begins_at_that_timecode(cpu, tmp_path, monkeypatch, suffix):
    words = f"{video(2, rate='30000/1001')} -c:v prores_ks -timecode 01:00:59;20"
    source, target = ffmpeg(words, tmp_path / "in.mov"), tmp_path / f"out{suffix}"
    for result in by_each_route(source, target, cpu, monkeypatch, codec="same", start="01:01:00;02", end="01:01:01;10"):
        holder = probe(target)["format"] if suffix == ".mxf" else streams(target)[0]
        assert (result.frames, holder["tags"]["timecode"]) == (38, "01:01:00;02")
