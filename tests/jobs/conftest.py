import itertools

import pytest


@pytest.fixture(scope="session")
def film(tmp_path_factory):
    """Open GOPs, a late start, a variable rate, and audio."""
    from tests.video.clips import make

    times = list(itertools.accumulate(([40, 40, 17, 90, 33, 40, 41] * 20)[:129], initial=480))
    options = {"x264-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
    return make(tmp_path_factory.mktemp("film") / "film.mp4", times=times, options=options, audio=["aac"])


@pytest.fixture(scope="session")
def plain(film, cpu):
    """What a plain run makes of the film."""
    from tests.jobs.support import Recorder, content, lossless
    from tests.video.clips import pixels_of
    from ungrain.jobs.run import run_job

    target = film.with_name("plain.mkv")
    run_job(lossless(film, target), lambda: cpu, Recorder())
    assert pixels_of(target) != pixels_of(film)
    return content(target)
