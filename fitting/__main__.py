"""Fit the gains on clean 4:2:0 clips of at least 256x256 pixels and 14 frames, and write them into the source tree.

    python -m fitting anime.mkv calendar.mkv rafting.mkv

Each gain is fitted where a preset first uses it, on what the passes before it really produce.
"""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path

from fitting import clips, train
from fitting.model import Shape
from ungrain.filters.collaborative import gain
from ungrain.filters.collaborative.presets import PRESET_TABLE, Preset

_SHARED = ("band", "band_total", "ac_total", "level", "chroma", "members")
_NOISY = ("own", "near", "wide", "ac", "dc_near")
_MORE = ("dc", "ac_near", "frequency")
_GUIDED = ("guide_total", "guide_own", "guide_near", "residual")
_LARGE_GUIDED = Shape((*_SHARED, *_GUIDED, *_NOISY, *_MORE, "guide_wide", "slower"), (16,), (16,), outputs=2)

SHAPES = {
    "first-small": Shape((*_SHARED, *_NOISY), (6,), (4,)),
    "first-large": Shape((*_SHARED, *_NOISY, *_MORE), (16,), (12,)),
    "second-small": Shape((*_SHARED, *_GUIDED, "near", "ac", "frequency"), (10,), (6,), outputs=2),
    "second-large": _LARGE_GUIDED,
    "third": _LARGE_GUIDED,
}
STARTS_FROM = {"third": "second-large"}
FOLDER = Path(gain.__file__).with_name("gains")


def preset_ending_in(name: str) -> Preset:
    """With at most four grids, one of each kind, so that a sample of a thousand groups spans a useful region."""
    for preset in PRESET_TABLE.values():
        for number, stage in enumerate(preset.passes):
            if stage.gain == name:
                return replace(preset, passes=(*preset.passes[:number], replace(stage, grids=min(stage.grids, 4))))
    raise LookupError(f"no preset uses {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--pairs", type=int, default=240, help="noisy clips to make (default 240)")
    parser.add_argument("--steps", type=int, default=2500)
    arguments = parser.parse_args()
    footage = [clips.read(path) for path in arguments.clips]
    for name in arguments.only:
        preset = preset_ending_in(name)
        grids = preset.passes[-1].grids
        data = train.gather(preset, footage, range(arguments.pairs), min(384 * grids, 1024))
        start = json.loads((FOLDER / f"{STARTS_FROM[name]}.json").read_text()) if name in STARTS_FROM else None
        model = train.train(SHAPES[name], data, arguments.steps, max(8 // grids, 4), start)
        (FOLDER / f"{name}.json").write_text(json.dumps(model.as_json()) + "\n")
        print(f"{name}: {train.evaluate(model, data[:512]):.3f} dB on its own samples", flush=True)


if __name__ == "__main__":
    main()
