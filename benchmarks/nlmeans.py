"""The classic NL-means beside FFmpeg's, on 1080p 8-bit 4:2:0, all planes, from memory to memory.

python benchmarks/nlmeans.py [-A cuda] [--seconds 3]
"""

import argparse
import importlib.util
import itertools
import time
from fractions import Fraction

import numpy as np

from ungrain._format import Layout
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.runtime import open_backend

LAYOUT = Layout(1920, 1080, "yuv", 8, (1, 1))
STRENGTH = 6
RADII = ((3, 7, 0), (4, 2, 0), (4, 2, 1))  # patch, search, temporal: FFmpeg's defaults, then a small search


def noisy_frames():
    random = np.random.default_rng(0)
    picture = 128 + 40 * np.sin(np.arange(LAYOUT.nbytes) * (2 * np.pi / 96))
    return [(picture + random.normal(0, STRENGTH, picture.size)).astype(np.uint8) for _ in range(4)]


def ours(backend, packed, **options):
    engine = Engine(backend, LAYOUT, Options(**options))
    frames = [engine.blank_frame() for _ in packed]
    for frame, source in zip(frames, packed, strict=True):
        for plane, values in zip(frame, LAYOUT.split(source), strict=True):
            plane[:] = values
    return engine.run(itertools.cycle(frames))


def ffmpegs(packed, patch, search):
    import av

    graph = av.filter.Graph()
    source = graph.add_buffer(width=LAYOUT.width, height=LAYOUT.height, format="yuv420p", time_base=Fraction(1, 25))
    nlmeans = graph.add("nlmeans", f"s={STRENGTH}:p={2 * patch + 1}:r={2 * search + 1}")
    graph.link_nodes(source, nlmeans, graph.add("buffersink")).configure()
    for each in itertools.cycle(packed):
        graph.push(av.VideoFrame.from_ndarray(each.reshape(-1, LAYOUT.width), format="yuv420p"))
        yield graph.pull()


def rates(frames, seconds, at_once):
    """Frames a second of the clock and of processor time, once warm. They come `at_once` together."""
    for _ in range(at_once):
        next(frames)
    count, started, used = 0, time.perf_counter(), time.process_time()
    while count % at_once or time.perf_counter() - started < seconds:
        next(frames)
        count += 1
    return np.array([count / (time.perf_counter() - started), count / (time.process_time() - used)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accelerators", "-A", type=lambda text: text.split(","))
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    backend, packed = open_backend(arguments.accelerators), noisy_frames()
    at_once = 4 if str(backend.accelerator) == "cpu" else 32
    print(backend.name)
    for patch, search, temporal in RADII:
        radii = {"patch_radius": patch, "search_radius": search, "temporal_radius": temporal}
        found = rates(
            ours(backend, packed, algorithm="nlmeans", strength=STRENGTH, **radii), arguments.seconds, at_once
        )
        line = f"patch {patch}, search {search}, temporal {temporal}: {found[0]:.1f} fps"
        if not temporal and importlib.util.find_spec("av"):
            ratios = found / rates(ffmpegs(packed, patch, search), arguments.seconds, 1)
            line += f", {ratios[0]:.1f} times FFmpeg's ({ratios[1]:.1f} times by processor time)"
        print(line, flush=True)
    print(f"nlmeans-hq: {rates(ours(backend, packed, algorithm='nlmeans-hq'), arguments.seconds, at_once)[0]:.1f} fps")


if __name__ == "__main__":
    main()
