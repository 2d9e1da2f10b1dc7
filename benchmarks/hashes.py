"""Hashes of the output for each preset and algorithm on several formats, to show that a change moves no pixel.

    python -m benchmarks.hashes --write before.json
    python -m benchmarks.hashes --check before.json

Hashes hold for one device and driver, so none are kept in the repository. Only the array library is used.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ungrain import Denoiser
from ungrain.runtime import open_backend

FRAMES, CUT = 40, 22
REPEATS = (7, 8, 30)  # each is a copy of the frame before, noise and all


class Format(NamedTuple):
    color: str
    bits: int = 8  # 32 is float
    subsampling: tuple[int, int] = (1, 1)  # luma samples to a chroma sample, across and down
    size: tuple[int, int] = (96, 64)
    interlaced: bool = False


FORMATS = {
    "yuv420p8": Format("yuv", subsampling=(2, 2)),
    "yuv422p10-interlaced": Format("yuv", 10, (2, 1), interlaced=True),
    "yuv420p8-odd": Format("yuv", subsampling=(2, 2), size=(93, 61)),
    "gray8": Format("y"),
    "rgb-float": Format("rgb", 32),
    "rgba8": Format("rgba"),
}

CASES = [
    *(("yuv420p8", {"preset": preset}) for preset in ("veryfast", "fast", "base", "slow", "veryslow")),
    *((name, {}) for name in FORMATS if name != "yuv420p8"),
    ("yuv420p8", {"luma_strength": 0.6, "chroma_strength": 1.4}),
    ("yuv420p8", {"sigma": 5}),
    ("yuv420p8", {"preset": "veryfast", "temporal_radius": 1}),
    ("yuv420p8", {"depth": 10, "dither": True}),
    ("yuv422p10-interlaced", {"strength": 0, "depth": 12}),
    ("yuv420p8", {"algorithm": "nlmeans"}),
    ("yuv420p8", {"algorithm": "nlmeans-hq"}),
    ("yuv422p10-interlaced", {"algorithm": "nlmeans-hq"}),
    ("rgb-float", {"algorithm": "nlmeans", "strength": 4}),
    ("gray8", {"algorithm": "nlmeans", "reference": True}),
]


def _texture(random: np.random.RandomState, height: int, width: int) -> np.ndarray:
    """Blocks of two sizes, in 8-bit units."""
    coarse, fine = (random.randint(-span, span, (height, width)) for span in (55, 14))
    rows, columns = np.ogrid[:height, :width]
    return coarse[rows // 13, columns // 17] + fine[rows // 3, columns // 4]


def clip(form: Format, sigma: float) -> list:
    """Two panning scenes with repeated frames. RandomState's stream is the same in every NumPy."""
    random, (width, height) = np.random.RandomState(1), form.size
    scenes = [
        [level + _texture(random, height + FRAMES, width + 2 * FRAMES) for _ in form.color] for level in (100, 150)
    ]
    frames = []
    for number in range(FRAMES):
        if number in REPEATS:
            frames.append(frames[-1])
            continue
        planes = []
        for index, scene in enumerate(scenes[number >= CUT]):
            across, down = form.subsampling if index else (1, 1)
            plane = scene[number : number + height : down, 2 * number : 2 * number + width : across]
            plane = np.clip(plane + sigma * random.standard_normal(plane.shape), 0, 255)
            if form.bits == 32:
                planes.append((plane / 255).astype(np.float32))
            else:
                planes.append(np.rint(plane * 2 ** (form.bits - 8)).astype(np.uint8 if form.bits == 8 else np.uint16))
        frames.append(np.stack(planes, -1) if form.color.startswith("rgb") else tuple(planes))
    return frames


def output_hash(form: Format, accelerator: str | None, *, reference: bool = False, **options: object) -> str:
    frames = Denoiser(accelerators=accelerator, tune="off", **options).stream(
        clip(form, 6),
        bits=form.bits if 8 < form.bits <= 16 else None,
        interlaced=form.interlaced,
        reference=clip(form, 0) if reference else None,
    )
    digest = hashlib.sha256()
    for frame in frames:
        for plane in frame if isinstance(frame, tuple) else (frame,):
            digest.update(f"{plane.dtype}{plane.shape}".encode() + plane.tobytes())
    return digest.hexdigest()[:16]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-a", "--accelerator", help="such as cpu or cuda; the default is the best one present")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--write", type=Path, metavar="FILE", help="record the hashes")
    action.add_argument("--check", type=Path, metavar="FILE", help="compare with a record, and fail if any differs")
    arguments = parser.parse_args()

    recorded = json.loads(arguments.check.read_text()) if arguments.check else None
    backend = open_backend(arguments.accelerator)
    device = f"{backend.name} ({backend.accelerator})"
    print(device)
    if recorded and recorded["device"] != device:
        print(f"warning: the record is from {recorded['device']}, so its hashes may differ", file=sys.stderr)

    hashes = {}
    for form, options in CASES:
        name = " ".join([form, *(f"{key}={value}" for key, value in options.items())])
        hashes[name] = output_hash(FORMATS[form], arguments.accelerator, **options)
        print(f"{hashes[name]}  {name}", flush=True)

    if arguments.write:
        arguments.write.write_text(json.dumps({"device": device, "hashes": hashes}, indent=2) + "\n")
    if recorded is None:
        return 0
    different = [name for name in hashes | recorded["hashes"] if hashes.get(name) != recorded["hashes"].get(name)]
    print("\n".join(f"DIFFERS: {name}" for name in different) or f"All {len(hashes)} hashes match.")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
