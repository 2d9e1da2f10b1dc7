"""Peak memory of the command for a clip, and for one ten times as long. Fails if they differ by over 10%.

python benchmarks/memory.py [--frames 300] [--size 640x360] [any flags of ungrain]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROUTES = [(".y4m", ".y4m"), (".mkv", ".mkv"), (".mkv", ".mp4"), (".ts", ".mkv")]
ALLOWED_GROWTH = 0.10
RATE, SAMPLES_A_FRAME = 25, 1920


def make_clip(path: Path, frames: int, width: int, height: int) -> None:
    """A noisy pan. In a container it is H.264, with audio."""
    import av
    import numpy as np

    random = np.random.default_rng(0)
    y, x = np.mgrid[: height * 3 // 2, :width]
    scene = 128 + 40 * np.sin(x / 9) * np.cos(y / 13)
    noise = random.normal(0, 5, (37, *scene.shape)).astype(np.float32)
    is_y4m = path.suffix == ".y4m"
    with av.open(str(path), "w") as output:
        options = {} if is_y4m else {"preset": "ultrafast", "crf": "26"}
        video = output.add_stream("rawvideo" if is_y4m else "libx264", RATE, options, width=width, height=height)
        audio = None if is_y4m else output.add_stream("aac", RATE * SAMPLES_A_FRAME, layout="mono")
        for number in range(frames):
            pixels = np.roll(scene, number, axis=1) + noise[number % len(noise)]
            output.mux(video.encode(av.VideoFrame.from_ndarray(pixels.astype(np.uint8), "yuv420p")))
            if audio:
                sound = av.AudioFrame.from_ndarray(np.zeros((1, SAMPLES_A_FRAME), np.float32), "fltp", "mono")
                sound.sample_rate, sound.pts = RATE * SAMPLES_A_FRAME, number * SAMPLES_A_FRAME
                output.mux(audio.encode(sound))
        for stream in filter(None, (video, audio)):
            output.mux(stream.encode(None))


def peak_megabytes(source: Path, target: Path, flags: list[str]) -> float:
    process = subprocess.Popen([sys.executable, "-m", "ungrain", source, target, "--overwrite", "--quiet", *flags])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"ungrain failed with status {process.returncode}")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=300, help="of the shorter clip")
    parser.add_argument("--size", default="640x360")
    arguments, flags = parser.parse_known_args()
    width, height = map(int, arguments.size.split("x"))
    counts = (arguments.frames, 10 * arguments.frames)
    print(f"| {arguments.size} | {counts[0]} frames | {counts[1]} frames | Growth |\n|---|---|---|---|")
    growths = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for before, after in ROUTES:
            sources, target = [folder / f"{count}{before}" for count in counts], folder / f"out{after}"
            for source, count in zip(sources, counts, strict=True):
                if not source.exists():
                    # In another process, since a child's peak starts from the size of its parent.
                    maker = multiprocessing.Process(target=make_clip, args=(source, count, width, height))
                    maker.start()
                    maker.join()
            peak_megabytes(sources[0], target, [*flags, "--frames", "0:2"])  # compiling would raise the first peak
            short, long = (peak_megabytes(source, target, flags) for source in sources)
            growths.append(long / short - 1)
            print(f"| {before} to {after} | {short:.0f} MB | {long:.0f} MB | {growths[-1]:+.1%} |", flush=True)
    return int(max(growths) > ALLOWED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
