"""The noise profile in plain words, and as SVG for the page."""

from __future__ import annotations

import math

import numpy as np

from ungrain._format import Layout
from ungrain.filters.analysis.profile import Chart

# Sigma in 8-bit units. Under 2 it takes a zoom to see; from 8 on it hides fine texture. Both were chosen by eye.
_AMOUNTS = ((0.5, "Almost no"), (2.0, "Faint"), (8.0, "Moderate"), (math.inf, "Heavy"))
_COARSE = 2.0  # low frequencies over high ones: white noise gives 1, and grain two pixels wide about 4


def legend_html(layout: Layout) -> str:
    colours = {"gray": (), "yuv": ("blue to yellow", "red to green"), "rgb": ("red to blue", "green to magenta")}
    names = ["Brightness", *(f"Colour, {each}" for each in colours[layout.color])]
    return "".join(
        f'<span><svg aria-hidden="true"><polyline class="plane{at}" points="2,5 28,5"/></svg>{name}</span>'
        for at, name in enumerate(names)
    )


def verdict(charts: list[Chart]) -> str:
    """Such as "Heavy, coarse noise, mostly in colour"."""
    sigmas = [float(line.mean()) for line in charts[0].lines.values()]
    strongest = int(np.argmax(sigmas))
    amount = next(word for limit, word in _AMOUNTS if sigmas[strongest] < limit)
    if amount == _AMOUNTS[0][1]:
        return f"{amount} noise"
    spectrum = list(charts[2].lines.values())[strongest]
    size = "coarse" if spectrum[1:3].mean() > _COARSE * spectrum[-3:].mean() else "fine"
    brightness, colour = sigmas[0], max(sigmas[1:], default=0.0)
    where = "mostly in brightness" if brightness > 1.5 * colour else "in brightness and colour"
    return f"{amount}, {size} noise, {'mostly in colour' if colour > 1.5 * brightness else where}"


def charts_html(charts: list[Chart]) -> str:
    over_time, over_brightness, by_frequency = charts[:3]
    figures = [
        (over_time, "Over time", "A step is a new scene, or a new camera.", ("", "frame", "")),
        (over_brightness, "From shadows to highlights", "Where it is high, more is removed.", ("dark", "", "bright")),
        (
            by_frequency,
            "From coarse to fine",
            "Coarse noise is blotches; fine is speckle.",
            ("coarse", "", "fine"),
        ),
    ]
    return "".join(
        f"<figure><figcaption>{title}<small>{hint}</small></figcaption>{_svg(chart, title, words)}</figure>"
        for chart, title, hint, words in figures
        if chart is not over_time or len(chart.x) > 1
    )


def _ticks(low: float, high: float, min_step: float = 0) -> list[float]:
    """Up to five round numbers."""
    power = 10 ** math.floor(math.log10((high - low) / 4))
    step = max(min_step, next(each * power for each in (1, 2, 5, 10) if each * power * 4.5 >= high - low))
    return [each * step for each in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _svg(chart: Chart, title: str, words: tuple[str, str, str]) -> str:
    """`words` go under the left end, the middle and the right end. Positions are percentages."""
    low, high = chart.limits
    ceiling = 1.15 * max(0.5, *(float(line.max()) for line in chart.lines.values()))

    def left(x: float) -> str:
        return f"{100 * (x - low) / (high - low):.1f}"

    def top(y: float) -> str:
        return f"{100 - 100 * y / ceiling:.1f}"

    parts = []
    for y in _ticks(0, ceiling):
        parts.append(f'<line class="grid" x2="100%" y1="{top(y)}%" y2="{top(y)}%"/>')
        parts.append(f'<text x="-8" y="{top(y)}%" dy="4" text-anchor="end">{y:g}</text>')
    numbered = high >= 1  # frames and levels: frequencies would mean little to most
    for x in _ticks(low, high, min_step=1) if numbered else ():
        parts.append(f'<text x="{left(x)}%" y="100%" dy="17" text-anchor="middle">{x:.8g}</text>')
    for word, x, anchor in zip(words, (0, 50, 100), ("start", "middle", "end"), strict=True):
        if word:
            parts.append(f'<text x="{x}%" y="100%" dy="{17 + 17 * numbered}" text-anchor="{anchor}">{word}</text>')
    lines = []
    for plane, line in enumerate(chart.lines.values()):
        points = [f"{left(x)},{top(y)}" for x, y in zip(chart.x, line, strict=True)]
        lines.append(f'<polyline class="plane{plane}" points="{" ".join([*points, *points[-1:]])}"/>')  # one is a dot
    parts.append(f'<svg viewBox="0 0 100 100" preserveAspectRatio="none">{"".join(lines)}</svg>')
    return f'<svg role="img" aria-label="Noise {title.lower()}">{"".join(parts)}</svg>'
