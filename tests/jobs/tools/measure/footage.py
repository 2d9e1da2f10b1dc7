"""Generated clips with known noise, and a runner of the docs' examples, for measuring, previews and grain tables."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from ungrain.video.opening import open_source

DOCS = Path(__file__).parents[4] / "docs"


def shot(seed, frames, width=192, height=144):
    """Float Y, U and V, each (frames, rows, columns): waves and blocks that pan, unlike those of any other seed."""
    random = np.random.default_rng([seed, 1])
    y, x = np.mgrid[:height, : width + frames].astype(np.float32)

    def waves(amplitude):
        terms = (np.sin(x * a + y * b + 60 * c) for a, b, c in random.uniform(-0.09, 0.09, (4, 3)))
        return amplitude * sum(terms)

    blocks = random.uniform(-20, 20, (height // 24 + 1, x.shape[1] // 24 + 1))[y.astype(int) // 24, x.astype(int) // 24]
    planes = (random.uniform(115, 140) + waves(12) + blocks, *(random.uniform(105, 150) + waves(4) for _ in "uv"))
    luma, u, v = (np.stack([plane[:, at : at + width] for at in range(frames)]) for plane in planes)
    return [luma, u[:, ::2, ::2], v[:, ::2, ::2]]


def field(random, shape, blur=0.0):
    """Noise of deviation 1. `blur` is one radius, or one down and one across."""
    noise = random.standard_normal(shape, np.float32)
    for axis, radius in zip((1, 2), np.broadcast_to(blur, 2), strict=True):
        if radius:
            taps = np.exp(-0.5 * (np.arange(-6, 7) / radius) ** 2)
            noise = sum(tap * np.roll(noise, at, axis) for at, tap in enumerate(taps / np.linalg.norm(taps)))
    return noise


def noisy(clip, sigmas, blurs=(0, 0, 0), seed=0):
    random = np.random.default_rng([seed, 2])
    sigmas = [sigmas] * 3 if np.isscalar(sigmas) else sigmas
    return [p + sigma * field(random, p.shape, blur) for p, sigma, blur in zip(clip, sigmas, blurs, strict=False)]


def spliced(*clips):
    return [np.concatenate(planes) for planes in zip(*clips, strict=True)]


def write(path, clip, *, bits=8, rate="24:1", fields="p"):
    _, height, width = clip[0].shape
    sampling = "mono" if len(clip) == 1 else "444" if clip[1].shape == clip[0].shape else "420"
    depth = "" if bits == 8 else str(bits) if sampling == "mono" else f"p{bits}"
    planes = [np.rint(p * 2 ** (bits - 8)).clip(0, 2**bits - 1).astype("u1" if bits == 8 else "<u2") for p in clip]
    with open(path, "wb") as file:
        tag = sampling + (depth or "jpeg" * (sampling == "420"))
        file.write(f"YUV4MPEG2 W{width} H{height} F{rate} I{fields} A1:1 C{tag}\n".encode())
        for frame in zip(*planes, strict=True):
            file.write(b"FRAME\n" + b"".join(plane.tobytes() for plane in frame))
    return path


def read(path):
    """Planes in 8-bit units."""
    with open_source(Path(path)) as source:
        planes = zip(*(frame.planes for frame in source.frames()), strict=True)
        return [np.stack(each) * np.float32(2.0 ** (8 - source.info.layout.bits)) for each in planes]


def run_examples(page, folder, skipping=None):
    """Run each line of a page's `sh` blocks in `folder`, and return what each printed."""
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines() if not (skipping and re.search(skipping, line))]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "UNGRAIN_ACCELERATORS": "cpu"}
    done = [
        subprocess.run(each, shell=True, cwd=folder, env=environment, capture_output=True, text=True) for each in lines
    ]
    assert done
    assert [(each.args, each.stderr) for each in done if each.returncode] == []
    return [each.stdout for each in done]
