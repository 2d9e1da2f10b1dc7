"""What denoising first does to an AV1 encode's size and quality. Needs aomenc and dav1d.

    python benchmarks/av1.py NOISY... [--clean FOLDER] [--levels 20 32 44] [--frames 24] [--quick]

Each clip is encoded as it is, and again after `ungrain --grain-table`. With a folder of clean originals under the same
names, quality is luma PSNR against those; otherwise it is against the noisy clip, which favours keeping the noise.
It is taken with the decoder's grain off. Prints Markdown tables. The clips must be YUV.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

import ungrain
from ungrain.video.opening import open_source

AREAS = {"dark": (0, 85), "middle": (85, 170), "bright": (170, 256)}


def luma(path: Path, frames: int) -> np.ndarray:
    with open_source(path) as source:
        unit = np.float32(2.0 ** (8 - source.info.layout.bits))
        return np.stack([frame.planes[0] * unit for frame in source.frames(0, frames)])


def encode(source: Path, level: int, speed: int, table: Path | None = None) -> Path:
    target = source.with_suffix(".ivf")
    flags = ["--passes=1", "--end-usage=q", f"--cq-level={level}", f"--cpu-used={speed}", "--threads=1"]
    flags += [f"--film-grain-table={table}"] if table else []
    subprocess.run(["aomenc", "-q", *flags, "-o", target, source], check=True)
    return target


def decode(coded: Path, frames: int, *, grain: bool) -> np.ndarray:
    target = coded.with_name("decoded.y4m")
    subprocess.run(["dav1d", "-q", "--filmgrain", str(int(grain)), "-i", coded, "-o", target], check=True)
    return luma(target, frames)


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((a - b) ** 2, dtype=np.float64)))


def grain_figures(noise: np.ndarray, picture: np.ndarray) -> list[float]:
    """The deviation in each area, and the correlation between neighbours."""
    areas = [noise[(low <= picture) & (picture < high)] for low, high in AREAS.values()]
    neighbours = (noise[:, 1:] * noise[:, :-1]).mean() + (noise[:, :, 1:] * noise[:, :, :-1]).mean()
    return [*(area.std() if area.size else np.nan for area in areas), neighbours / 2 / np.square(noise).mean()]


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("noisy", type=Path, nargs="+")
    parser.add_argument("--clean", type=Path, metavar="FOLDER")
    parser.add_argument("--levels", type=int, nargs="+", default=[20, 32, 44], help="aomenc's cq-level")
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--speed", type=int, default=6, help="aomenc's cpu-used")
    parser.add_argument("--quick", action="store_true", help="take the table from the quick pass, and time that")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ungrain.UngrainWarning)  # y4m holds no audio or tags

    print(row("Clip", "Level", "As it is, kB", "Denoised, kB", "Size", "As it is, dB", "Denoised, dB"))
    print(row(*["---"] * 7))
    grain_rows = []
    for path in args.noisy:
        with tempfile.TemporaryDirectory() as folder:
            noisy, denoised, table = (Path(folder, name) for name in ("noisy.y4m", "denoised.y4m", "grain.tbl"))
            frames = ungrain.denoise_file(path, noisy, frames=(0, args.frames), strength=0).frames
            whole = ungrain.denoise_file(noisy, denoised, grain_table=table).seconds
            share = ungrain.denoise_file(noisy, table, overwrite=True).seconds / whole if args.quick else None
            reference = luma(args.clean / path.name if args.clean else noisy, frames)
            for level in args.levels:
                coded = [encode(noisy, level, args.speed), encode(denoised, level, args.speed, table)]
                sizes = [each.stat().st_size / 1000 for each in coded]
                pictures = [decode(each, frames, grain=False) for each in coded]
                scores = (f"{psnr(each, reference):.1f}" for each in pictures)
                change = f"{sizes[1] / sizes[0] - 1:+.0%}"
                print(row(path.stem, level, *(f"{size:.0f}" for size in sizes), change, *scores), flush=True)
            picture = luma(denoised, frames)
            removed = grain_figures(luma(noisy, frames) - picture, picture)
            added = grain_figures(decode(coded[1], frames, grain=True) - pictures[1], picture)
            name = path.stem if share is None else f"{path.stem}, in {share:.0%} of the job's time"
            grain_rows.append(row(name, *(f"{a:.2f} / {b:.2f}" for a, b in zip(removed, added, strict=True))))
    print("", row("Luma grain, removed / put back", *AREAS, "correlation"), row(*["---"] * 5), *grain_rows, sep="\n")


if __name__ == "__main__":
    main()
