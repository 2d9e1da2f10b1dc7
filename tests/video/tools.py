"""Debian's ffmpeg and ffprobe, which make and read files with none of the code under test."""

import itertools
import json
import shlex
import shutil
import subprocess

import numpy as np
import pytest

needs_ffmpeg = pytest.mark.skipif(not (shutil.which("ffmpeg") and shutil.which("ffprobe")), reason="needs FFmpeg")
X264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p"


def video(seconds, size="64x48", rate=25):
    return f"-f lavfi -i testsrc2={size}:r={rate}:d={seconds}"


def sine(seconds):
    return f"-f lavfi -i sine=r=48000:d={seconds}"


def _run(program, words, paths):
    """Each {} among the words stands for the next path."""
    paths = iter(paths)
    words = [str(next(paths)) if word == "{}" else word for word in shlex.split(words)]
    done = subprocess.run(
        [program, "-v", "error", *words, *map(str, paths)], capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stderr.decode()
    return done


def ffmpeg(words, *paths):
    """Returns the last path, which is the output."""
    _run("ffmpeg", f"-y {words}", paths)
    return paths[-1]


def probe(path, words="-show_streams -show_format"):
    """Any complaint about the file fails the test."""
    done = _run("ffprobe", f"-of json {words}", [path])
    assert not done.stderr, done.stderr.decode()
    return json.loads(done.stdout)


def streams(path, kind=None):
    return [stream for stream in probe(path)["streams"] if kind in (None, stream["codec_type"])]


def frames(path, words=""):
    return probe(path, f"-select_streams v:0 -show_frames {words}")["frames"]


def sound(path, track=0, words=""):
    """A row of 32-bit samples for each channel."""
    channels = streams(path, "audio")[track]["channels"]
    data = _run("ffmpeg", f"-copyts -i {{}} -map 0:a:{track} {words} -f s32le -", [path]).stdout
    return np.frombuffer(data, "<i4").reshape(-1, channels).T


def beeps(path, track=0):
    """When each begins, by the file's timestamps."""
    loud = np.flatnonzero(abs(sound(path, track, "-af aresample=async=1:min_hard_comp=0.004:first_pts=0")[0]) > 2**29)
    return loud[np.diff(loud, prepend=-48000) > 4800] / 48000


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def recording(path, *pieces):
    """Each piece is made from its own words, and they are joined end to end."""
    parts = (ffmpeg(words, path.with_stem(f"{path.stem}-{number}")) for number, words in enumerate(pieces))
    return joined(path, *parts)


def runs(path, *keys):
    """(count, values...) for each stretch of frames that agree in these."""
    groups = itertools.groupby(tuple(frame.get(key) for key in keys) for frame in frames(path))
    return [(len(list(group)), *values) for values, group in groups]


def labels(path):
    """The timecode and the reel name, wherever they are."""
    found = probe(path)
    tags = {k.lower(): v for each in (*found["streams"], found["format"]) for k, v in each.get("tags", {}).items()}
    return tags.get("timecode"), tags.get("reel_name")
