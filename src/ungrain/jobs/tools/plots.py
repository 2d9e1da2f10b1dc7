"""Drawing the charts of a noise profile as a PNG, through matplotlib."""

from __future__ import annotations

import io
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain._errors import OptionError, UngrainError
from ungrain._format import Planes
from ungrain.filters.analysis.noise_model import region_sigmas
from ungrain.filters.analysis.profile import Chart
from ungrain.filters.analysis.scene_stats import Scene
from ungrain.video.info import VideoInfo
from ungrain.video.orientation import swaps_sides, upright

_COLORS = ("#222222", "#2b7bd6", "#d9483b")
_DEVIATION = "deviation, in 8-bit units"
_MAX_DOTS = 32
_MAX_CUTS = 200
_THUMBNAIL_SIDE = 512  # at most


class MappedFrame(NamedTuple):
    noise: Scene  # one frame long
    thumbnail: NDArray[Any]


def thumbnail_of(planes: Planes) -> NDArray[Any]:
    step = -(-max(planes[0].shape) // _THUMBNAIL_SIDE)
    return planes[0][::step, ::step].copy()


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


def _draw_map(axes: Any, frame: MappedFrame, info: VideoInfo) -> None:
    """The map as colour, over the picture in gray."""
    gray, sigmas = (upright(each, info) for each in (frame.thumbnail, region_sigmas(frame.noise.model[0])))
    gray = np.nan_to_num(gray.astype(np.float32))
    gray = np.sqrt(gray.clip(0)) if info.layout.linear else gray
    shape = float(info.aspect or 1) * info.layout.width / info.layout.height
    extent = (0, 1 / shape if swaps_sides(info) else shape, 0, 1)
    axes.imshow(gray, "gray", extent=extent, vmax=np.percentile(gray, 99))
    ceiling = max(0.5, sigmas.max())
    colours = axes.imshow(sigmas, "turbo", extent=extent, alpha=0.45, interpolation="bilinear", vmin=0, vmax=ceiling)
    axes.figure.colorbar(colours, label=_DEVIATION)
    axes.set_title(f"By region, in frame {frame.noise.start}", loc="left", fontweight="bold")
    axes.set_axis_off()


def draw_plot(charts: list[Chart], cuts: list[int], frame: MappedFrame, info: VideoInfo) -> bytes:
    """A PNG with the first chart, and the cuts on it, beside the map and above the other two."""
    figure = import_module("matplotlib.figure").Figure(figsize=(12, 7), layout="constrained")
    named = figure.subplot_mosaic("tm;bf")
    _draw_map(named.pop("m"), frame, info)
    panels = list(named.values())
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
