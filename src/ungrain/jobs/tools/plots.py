"""Drawing the charts of a noise profile: as a PNG through matplotlib, and as SVG for a page without it."""

from __future__ import annotations

import io
import math
from html import escape
from importlib import import_module
from pathlib import Path

from ungrain._errors import OptionError, UngrainError
from ungrain.filters.analysis.profile import Chart

_COLORS = ("#222222", "#2b7bd6", "#d9483b")
_DEVIATION = "deviation, in 8-bit units"
_MAX_DOTS = 32
_MAX_CUTS = 200
_WIDTH, _HEIGHT = 400, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 34, 380, 10, 162


def check_plot(path: Path) -> None:
    """Raise now for a plot that could not be drawn later."""
    if path.suffix.lower() != ".png":
        raise OptionError(f"--plot writes a PNG, so its name must end in .png: {path}")
    try:
        import_module("matplotlib")
    except ImportError:
        raise UngrainError("--plot needs matplotlib: pip install 'ungrain[plot]'") from None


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


def _ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    """Up to six round numbers."""
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = max(least_step, next(each * power for each in (1, 2, 5, 10) if each * power * 5.5 >= high - low))
    return [each * step for each in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def chart_svg(chart: Chart) -> str:
    """The page styles it by the classes grid, and plane0 to plane2."""
    (low, high), ceiling = chart.limits, _ceiling(chart)

    def across(x: float) -> str:
        return f"{_LEFT + (x - low) / (high - low) * (_RIGHT - _LEFT):.1f}"

    def down(y: float) -> str:
        return f"{_BOTTOM - y / ceiling * (_BOTTOM - _TOP):.1f}"

    parts = []
    for y in _ticks(0, ceiling):
        parts.append(f'<path class="grid" d="M{_LEFT} {down(y)}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{down(y)}" dy="4" text-anchor="end">{y:g}</text>')
    for x in _ticks(low, high, least_step=high >= 1):
        parts.append(f'<text x="{across(x)}" y="{_BOTTOM + 16}" text-anchor="middle">{x:.8g}</text>')
    parts.append(
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{escape(chart.label)}</text>'
    )
    for plane, line in reversed(list(enumerate(chart.lines.values()))):
        points = [(across(x), down(y)) for x, y in zip(chart.x, line, strict=True)]
        dots = "".join(f'<circle cx="{x}" cy="{y}" r="2"/>' for x, y in points if len(points) <= _MAX_DOTS)
        parts.append(f'<g class="plane{plane}"><polyline points="{" ".join(map(",".join, points))}"/>{dots}</g>')
    label = escape(f"Noise {chart.title.lower()}: {_DEVIATION}")
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
