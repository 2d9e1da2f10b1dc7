"""Make training data from a folder of clean pictures and clips, and train all of ungrain's weights on it.

    python -m fitting PICTURES --minutes 20

The gains of the collaborative filter come first, since the U-Nets learn from what it leaves. The results replace the
weights in the source tree. docs/model-card.md has the recipe.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fitting.data.pictures import Material
from fitting.dirt import fit as dirt
from fitting.gains import fit
from fitting.network.train import FURTHER_RATE, Recipe, train
from fitting.network.unet import SIZES
from ungrain.filters.neural import weights


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, names = parser.add_argument, [*fit.SHAPES, dirt.NAME, *SIZES]
    add("pictures", type=Path)
    add("--only", nargs="+", choices=names, default=names, help="the weights to train")
    add("--seed", type=int, default=0)
    add("--minutes", type=float, default=20, help="for the U-Nets, which train together (default 20)")
    add("--steps", type=int, help="end the U-Nets' training after this many steps, if that comes first")
    add("--checkpoint", type=Path, default=Path("build/checkpoint.pt"), help="if it exists, the run goes on from it")
    add("--start-from", type=Path, metavar="FOLDER", help="begin with the U-Nets' weights in it, where it has them")
    add("--rate", type=float, default=FURTHER_RATE, help="with --start-from: the share of the full learning rates")
    add("--fine-tune", action="store_true", help="with --start-from: small steps on small batches, which suit a CPU")
    add("--gain-pairs", type=int, default=240, help="noisy clips to make for each gain (default 240)")
    add("--gain-steps", type=int, default=2500)
    add("--dirt-shots", type=int, default=1500, help="shots to make for the classifier of --dirt (default 1500)")
    add("--dirt-steps", type=int, default=10000)
    add("--networks", type=Path, default=weights.FOLDER, help="the folder for the U-Nets' weights")
    add("--quick", action="store_true", help="tiny clips and batches, to try the U-Nets' training on a CPU")
    arguments = parser.parse_args(words)
    if arguments.fine_tune and not arguments.start_from:
        parser.error("--fine-tune needs --start-from")

    materials = Material.read(arguments.pictures)
    if not arguments.checkpoint.exists():  # or the gains were done before it
        for name in (each for each in fit.SHAPES if each in arguments.only):
            fit.fit(name, materials[0], arguments.gain_pairs, arguments.gain_steps, arguments.seed)
        if dirt.NAME in arguments.only:
            dirt.fit(materials[0], arguments.dirt_shots, arguments.dirt_steps, arguments.seed)
    if shapes := {name: shape for name, shape in SIZES.items() if name in arguments.only}:
        recipe = Recipe(arguments.minutes, arguments.steps, arguments.seed, arguments.start_from, arguments.rate)
        if arguments.fine_tune:
            recipe = replace(recipe, fine_tuning=True, crop=128, batch=24)
        if arguments.quick:
            recipe = replace(recipe, side=64, crop=48, batch=4, held_out=2)
        train(shapes, materials, recipe, arguments.checkpoint, arguments.networks)


if __name__ == "__main__":
    main()
