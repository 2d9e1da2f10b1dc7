"""The preview as one HTML file. Its layout, style and script are the files beside this one."""

from __future__ import annotations

import base64
import hashlib
from concurrent.futures import ThreadPoolExecutor
from html import escape
from importlib import resources
from string import Template
from typing import NamedTuple

from ungrain.filters.analysis.profile import Chart
from ungrain.jobs.positions import clock_time
from ungrain.jobs.tools.plots import chart_svg
from ungrain.jobs.tools.preview.pictures import Picture, pixel_aspect, png
from ungrain.jobs.tools.preview.variants import Variant
from ungrain.video.convert import describe
from ungrain.video.info import VideoInfo

_HDR_TRANSFERS = (16, 18)  # PQ and HLG


class ShownFrame(NamedTuple):
    number: int
    counted: bool  # whether it was found by its number. If not, that comes from its time and the nominal rate.
    before: Picture
    after: list[Picture]  # by variant


def page_html(
    name: str,
    info: VideoInfo,
    shown: list[ShownFrame],
    variants: list[Variant],
    commands: list[str],
    charts: list[Chart],
) -> str:
    template, style, script = (
        resources.files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    layout = info.layout
    facts = [f"{layout.width}&times;{layout.height}", describe(layout)]
    facts += ["HDR, shown without tone mapping"] * (info.transfer in _HDR_TRANSFERS)
    return Template(template).substitute(
        name=_text(name),
        facts=" &middot; ".join(facts),
        aspect=pixel_aspect(info),
        frames="".join(_frame(each, info, first=each is shown[0]) for each in shown),
        strengths="".join(map(_strength, variants, commands)),
        legend="".join(f'<span class="plane{at}">{plane}</span>' for at, plane in enumerate(charts[0].lines)),
        charts="".join(f"<figure><figcaption>{each.title}</figcaption>{chart_svg(each)}</figure>" for each in charts),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _text(text: str) -> str:
    """A file's name may hold bytes that are not text."""
    return escape(text.encode(errors="replace").decode())


def _frame(shown: ShownFrame, info: VideoInfo, *, first: bool) -> str:
    with ThreadPoolExecutor() as pool:
        files = list(pool.map(png, [shown.before, *shown.after]))
    images = "".join(f'<img alt="" src="data:image/png;base64,{base64.b64encode(each).decode()}">' for each in files)
    return (
        f'<label><input type="radio" name="frame"{" checked" * first}>{images}'
        f"<b>{'' if info.variable_rate and not shown.counted else f'Frame {shown.number}'}</b>"
        f"<small>{'' if info.variable_rate and shown.counted else clock_time(shown.number / info.rate)}</small></label>"
    )


def _strength(variant: Variant, command: str) -> str:
    return (
        f'<label><input type="radio" name="strength" value="{_text(command)}"{" checked" * (variant.factor == 1)}>'
        f"{variant.name} <small>{variant.factor:g}&times;</small></label>"
    )
