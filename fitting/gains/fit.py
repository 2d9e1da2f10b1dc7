"""What each gain takes as inputs, and fitting it where a preset first uses it, on what the passes before produce."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from fitting.data.pictures import Material
from fitting.gains import train
from fitting.gains.model import Shape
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


def fit(name: str, material: Material, pairs: int, steps: int, seed: int) -> None:
    preset = preset_ending_in(name)
    grids, start = preset.passes[-1].grids, None
    if name in STARTS_FROM:
        start, pairs, steps = json.loads((FOLDER / f"{STARTS_FROM[name]}.json").read_text()), pairs // 4, steps // 4
    data = train.gather(preset, material, pairs, min(384 * grids, 1024), seed)
    model = train.train(SHAPES[name], data, steps, max(8 // grids, 4), start, seed)
    (FOLDER / f"{name}.json").write_text(json.dumps(model.as_json()) + "\n")
    print(f"{name}: {train.evaluate(model, data[:512]):.3f} dB on its own samples", flush=True)
