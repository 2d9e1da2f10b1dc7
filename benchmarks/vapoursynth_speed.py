"""Frames a second through VapourSynth, in order, for 1080p 8-bit 4:2:0 from memory, beside av-denoise's Nl4d.

python benchmarks/vapoursynth_speed.py [--seconds 4] [--accelerator cuda] [--preset base] [--threads 16]
"""

import argparse
import importlib.util
import threading
import time

import numpy as np
import vapoursynth as vs

from ungrain.runtime import open_backend
from ungrain.vapoursynth import denoise

DISTINCT_FRAMES = 24
WARM_UP_FRAMES = 200  # past compiling, tuning and the first allocation of pinned frames


def noisy_pan(width: int, height: int) -> vs.VideoNode:
    """An endless pan to and fro, whose frames VapourSynth's own cache serves with no Python."""
    blank = vs.core.std.BlankClip(format=vs.YUV420P8, width=width, height=height, length=DISTINCT_FRAMES)

    def draw(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame, random = f.copy(), np.random.default_rng(n)
        for index in range(3):
            plane = np.asarray(frame[index])
            y, x = np.ogrid[: plane.shape[0], : plane.shape[1]]
            shift = abs(n - DISTINCT_FRAMES // 2) * (1 if index else 2)
            plane[:] = random.normal(128 + 40 * np.sin((x + shift) / 9) * np.cos(y / 13), 6)
        return frame

    drawn = blank.std.ModifyFrame(blank, draw)
    drawn.std.SetVideoCache(mode=1, fixedsize=1, maxsize=DISTINCT_FRAMES)
    for number in range(DISTINCT_FRAMES):
        drawn.get_frame(number)
    return drawn * 100_000


def rate(clip: vs.VideoNode, seconds: float, warm_up: int) -> float:
    """Requests as vspipe makes them: one for each thread, and the next as each is answered."""
    numbers, times, errors = iter(range(len(clip))), [], []
    finished = threading.Semaphore(0)

    def answered(frame: vs.VideoFrame | None, error: Exception | None) -> None:
        times.append(time.perf_counter())
        if error:
            errors.append(error)
        if errors or (len(times) > warm_up + 1 and times[-1] > times[warm_up] + seconds):
            finished.release()
        else:
            clip.get_frame_async(next(numbers), answered)

    for _ in range(vs.core.num_threads):
        clip.get_frame_async(next(numbers), answered)
    for _ in range(vs.core.num_threads):
        finished.acquire()
    if errors:
        raise errors[0]
    return (len(times) - 1 - warm_up) / (times[-1] - times[warm_up])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--accelerator")
    parser.add_argument("--preset", default="base")
    parser.add_argument("--threads", type=int, default=vs.core.num_threads)
    parser.add_argument("--size", default="1920x1080")
    arguments = parser.parse_args()
    vs.core.num_threads = arguments.threads
    backend, source = open_backend(arguments.accelerator), noisy_pan(*map(int, arguments.size.split("x")))
    print(f"{backend.name} ({backend.accelerator}), {arguments.size}, {arguments.threads} threads")
    ours = denoise(source, preset=arguments.preset, accelerators=arguments.accelerator)
    speed = rate(ours, arguments.seconds, WARM_UP_FRAMES)
    print(f"ungrain: {speed:.1f} fps")
    if importlib.util.find_spec("vsavd") is None:
        print("vsavd is not installed, so there is nothing to compare with")
        return
    import vsavd

    theirs = rate(vsavd.Nl4d(source, accelerators=[str(backend.accelerator)]), arguments.seconds, 40)
    print(f"vsavd.Nl4d: {theirs:.1f} fps\nratio: {speed / theirs:.1f}")


if __name__ == "__main__":
    main()
