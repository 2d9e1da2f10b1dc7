"""Drawing the charts of a noise profile as a PNG, through matplotlib."""

from __future__ import annotations

import io
from importlib import import_module
from pathlib import Path

from ungrain._errors import OptionError, UngrainError
from ungrain.filters.analysis.profile import Chart

_COLORS = ("#222222", "#2b7bd6", "#d9483b")
_DEVIATION = "deviation, in 8-bit units"
_MAX_DOTS = 32
_MAX_CUTS = 200


def check_plot(path: Path) -> None:
    """Raise now for a plot that could not be drawn later."""
    if path.suffix.lower() != ".png":
        raise OptionError(f"--plot writes a PNG, so its name must end in .png: {path}")
    try:
        import_module("matplotlib")
    except ImportError:
        raise UngrainError('--plot needs matplotlib: pip install "ungrain[plot]"') from None


def _ceiling(chart: Chart) -> float:
    return 1.15 * max(0.5, *(float(line.max()) for line in chart.lines.values()))


def draw_plot(charts: list[Chart], cuts: list[int]) -> bytes:
    """A PNG with the first chart, and the cuts on it, above the other two."""
    figure = import_module("matplotlib.figure").Figure(figsize=(10, 6.5), layout="constrained")
    panels = list(figure.subplot_mosaic("tt;bf").values())
    for axes, chart in zip(panels, charts, strict=True):
        for (name, line), color in zip(chart.lines.items(), _COLORS, strict=False):
            axes.plot(chart.x, line, ".-" if len(line) <= _MAX_DOTS else "-", color=color, label=name)
        axes.set(xlabel=chart.label, ylabel=_DEVIATION, xlim=chart.limits, ylim=(0, _ceiling(chart)))
        axes.set_title(chart.title, loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e8e8e8")
    if 0 < len(cuts) <= _MAX_CUTS:
        panels[0].vlines([cut - 0.5 for cut in cuts], 0, _ceiling(charts[0]), "#aaaaaa", "dotted", label="cut")
    panels[0].xaxis.get_major_locator().set_params(integer=True)
    panels[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()
