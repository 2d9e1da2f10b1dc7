"""The README's chart: quality against speed."""

from __future__ import annotations

import json
from pathlib import Path
from statistics import fmean

from benchmarks.speed.catalogue import SCORED_PEERS
from benchmarks.speed.results import Results
from ungrain.filters.options import PRESETS

_OURS, _THEIRS = "#0b62c4", "#59636e"

Points = dict[str, tuple[float, float]]  # frames a second and dB, by label


def points(results: Results, quality: Path) -> tuple[Points, Points]:
    """Ours and the peers', of those that have both a speed and a score."""
    scores = json.loads(quality.read_text())
    peer_scores = json.loads(Path(__file__).with_name("peer_scores.json").read_text())
    ours = {
        preset: (fps, fmean(fmean(scores[preset][noise].values()) for noise in peer_scores["nl4d"]))
        for preset in PRESETS
        if preset in scores and (fps := results.value(preset))
    }
    theirs = {
        label: (fps, fmean(peer_scores[column].values()))
        for column, (label, trial) in SCORED_PEERS.items()
        if (fps := results.value(trial))
    }
    return ours, theirs


def draw(results: Results, quality: Path, target: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    ours, theirs = points(results, quality)
    if not ours:
        raise ValueError("no preset has both a speed and a score")
    with matplotlib.rc_context({"svg.hashsalt": "ungrain", "font.size": 10}):
        figure = Figure(figsize=(8, 4.6), layout="constrained")
        axes = figure.subplots()
        axes.plot(*zip(*ours.values(), strict=True), "o-", color=_OURS, label="ungrain's presets")
        if theirs:
            axes.plot(*zip(*theirs.values(), strict=True), "s", color=_THEIRS, label="peers")
        for labelled, color, offset in ((ours, _OURS, (6, 5)), (theirs, _THEIRS, (8, -3))):
            for label, point in labelled.items():
                axes.annotate(label, point, xytext=offset, textcoords="offset points", color=color)
        axes.set_xscale("log")
        axes.margins(0.12, 0.1)
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,g}", minor_formatter=NullFormatter()
        )
        axes.set_xlabel(f"Frames a second, 1080p, on {results.trials[next(iter(ours))]['device']} (log scale)")
        axes.set_ylabel("Mean PSNR in dB: six clips, four kinds of noise")
        axes.grid(color="#e6e8eb")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="lower right", frameon=False)
        figure.savefig(target, metadata={"Date": None} if target.suffix == ".svg" else None)
