"""Score presets with a yardstick script, and compare the means with those in quality.json or store them there.

    python -m benchmarks.quality path/to/yardstick.py --preset base

The status is 1 if a mean has dropped. See docs/quality.md.
"""

from __future__ import annotations

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ungrain.filters.options import PRESETS

RECORD = Path(__file__).with_name("quality.json")
NOISES = ["light", "heavy", "grain", "coded", "field"]  # the last stands for seven
TOLERANCE = 0.02  # dB: how far two kinds of device may differ

Scores = dict[str, dict[str, float]]  # by noise, then by clip


def measure(yardstick: Path, flags: list[str], noises: list[str]) -> Scores:
    command = shlex.join([sys.executable, "-m", "ungrain", "{in}", "{out}", *flags])
    with tempfile.TemporaryDirectory() as folder:
        scores = Path(folder, "scores.json")
        subprocess.run([sys.executable, yardstick, command, "--json", scores, "--noise", *noises], check=True)
        return json.loads(scores.read_text())


def drops(recorded: Scores, measured: Scores) -> list[str]:
    means = {noise: [statistics.fmean(each[noise].values()) for each in (recorded, measured)] for noise in measured}
    return [
        f"{noise} fell from {old:.2f} to {new:.2f} dB" for noise, (old, new) in means.items() if new < old - TOLERANCE
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("--preset", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--noise", nargs="+", default=NOISES, help="the yardstick's names for its kinds of noise")
    parser.add_argument("--accelerators", "-A", default="cpu")
    parser.add_argument("--record", action="store_true", help="store the scores as the new standard")
    arguments = parser.parse_args()
    record, faults = json.loads(RECORD.read_text()) if RECORD.exists() else {}, []
    for preset in arguments.preset:
        print(preset, flush=True)
        scores = measure(arguments.yardstick, ["--preset", preset, "-A", arguments.accelerators], arguments.noise)
        if arguments.record:
            record[preset] = record.get(preset, {}) | {
                noise: {clip: round(x, 3) for clip, x in clips.items()} for noise, clips in scores.items()
            }
            RECORD.write_text(json.dumps(record, indent=1) + "\n")
        faults += [f"{preset}: {fault}" for fault in drops(record[preset], scores)]
    print("\n".join(faults) or "No mean has dropped.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
