"""Two one-core workers against one, and the cost of splitting a job. Linux only, with two idle cores.

python benchmarks/cluster.py [--frames 3000] [--size 640x360] [--preset base] [--rounds 1]

Every figure is the wall time of a whole command, from H.264 to lossless FFV1. The workers are started, and their
kernels compiled, beforehand. The scheduler and the command share the workers' cores.
"""

import argparse
import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from distributed import Client

ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
AS_IN_THE_DOCS = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
}


def make_clip(path, frames, width, height):
    """A textured pan with fresh noise on each frame."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[: height * 3 // 2, : width + 256] * (2 * np.pi / 256)
    scene = 128 + 40 * np.sin(3 * x) * np.cos(2 * y) + 20 * np.sign(np.sin(7 * x + 5 * y))
    noise = random.normal(0, 6, (len(scene) + 256, width + 256)).astype(np.float32)
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", 24, {"preset": "ultrafast", "crf": "24", "g": "48"})
        stream.width, stream.height = width, height
        for number in range(frames):
            top, left = random.integers(256, size=2)
            picture = scene[:, number % 256 :][:, :width] + noise[top : top + len(scene), left : left + width]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture.astype(np.uint8), "yuv420p")))
        output.mux(stream.encode(None))


def pinned(cores):
    return lambda: os.sched_setaffinity(0, cores)


@contextlib.contextmanager
def dask(program, words, cores):
    command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *ON_LOOPBACK, *words]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=pinned(cores)) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def cluster(folder, cores):
    """The address of a scheduler with a worker on each core."""
    file = folder / f"scheduler-{time.monotonic_ns()}.json"
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask("scheduler", ["--port", "0", "--scheduler-file", str(file)], cores))
        client = stack.enter_context(Client(scheduler_file=str(file)))
        for core in cores:
            words = [client.scheduler.address, "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
            stack.enter_context(dask("worker", words, [core]))
        client.wait_for_workers(len(cores), timeout=60)
        yield client.scheduler.address


def digest(path):
    """FFV1 codes each frame alone, so equal packets mean equal frames."""
    total = hashlib.sha256()
    with av.open(str(path)) as container:
        for packet in container.demux():
            total.update(f"{packet.pts}".encode() + bytes(packet))
    return total.hexdigest()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=3000)
    parser.add_argument("--size", default="640x360")
    parser.add_argument("--preset", default="base")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("this needs two cores")
    os.environ |= AS_IN_THE_DOCS | {"UNGRAIN_ACCELERATORS": "cpu"}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["DASK_TEMPORARY_DIRECTORY"] = name
        source, target, report = folder / "in.mp4", folder / "out.mkv", folder / "report.json"
        make_clip(source, arguments.frames, *map(int, arguments.size.split("x")))
        common = [source, target, "--lossless", "--overwrite", "-q", "--tune", "off", "--preset", arguments.preset]

        def run(on, *words):
            began = time.perf_counter()
            command = [sys.executable, "-m", "ungrain", *common, "--report", report, *words]
            subprocess.run(command, check=True, preexec_fn=pinned(on))
            return time.perf_counter() - began, len(json.loads(report.read_text())["parts"]), digest(target)

        def on_cluster(on):
            with cluster(folder, on) as address:
                run(on, "--cluster", address, "--frames", ":200")  # enough for each worker to get some
                return run(on, "--cluster", address)

        run(cores, "--frames", ":20")
        ways = {
            "plain, one core": lambda: run(cores[:1]),
            "`--resume`, one core": lambda: run(cores[:1], "--resume"),
            "one worker": lambda: on_cluster(cores[:1]),
            "two workers": lambda: on_cluster(cores),
        }
        rounds = [{label: way() for label, way in ways.items()} for _ in range(arguments.rounds)]

    if len({result[2] for results in rounds for result in results.values()}) != 1:
        sys.exit("the outputs differ")
    best = {label: min(results[label] for results in rounds) for label in ways}
    plain, resumable, one, two = (result[0] for result in best.values())
    print(f"{arguments.frames} frames of {arguments.size}, preset {arguments.preset}; all outputs are identical\n")
    print("| Run | Seconds | Slowest round | Parts | Time against plain |\n|---|---|---|---|---|")
    for label, (seconds, parts, _) in best.items():
        slowest = max(results[label][0] for results in rounds)
        print(f"| {label} | {seconds:.1f} | {slowest:.1f} | {parts or ''} | {seconds / plain:.3f} |")
    print(f"\nTwo workers are {one / two:.2f} times as fast as one.")
    print(f"Splitting costs {resumable / plain - 1:.1%} with --resume, and {one / plain - 1:.1%} on a cluster.")


if __name__ == "__main__":
    main()
