"""The preview as one HTML file. Its layout, style and script are the files beside this one."""

from __future__ import annotations

import base64
import hashlib
from html import escape
from importlib import resources
from string import Template
from typing import NamedTuple

from ungrain._positions import clock_time
from ungrain.filters.analysis.profile import Chart
from ungrain.jobs.tools.preview.charts import charts_html, legend_html, verdict
from ungrain.jobs.tools.preview.commands import settings_of
from ungrain.jobs.tools.preview.pictures import pixel_aspect
from ungrain.jobs.tools.preview.rendering import Rendered
from ungrain.jobs.tools.preview.variants import GIVEN, Variant
from ungrain.video.convert import describe
from ungrain.video.info import VideoInfo

_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_OVERLAY_NOTES = {
    "heatmap": "The deeper the orange, the more noise was found there. An even tint means even noise.",
    "dirt": "Rings mark what --dirt replaces. If they lie on real things, lower --dirt-strength, or use a zone.",
    "mask": "Blue is what the mask leaves as it is.",
}


class ShownFrame(NamedTuple):
    number: int
    counted: bool  # whether it was found by its number. If not, that comes from its time and the nominal rate.
    zone: int | None  # that holds it, from 1
    pictures: Rendered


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
    views = [view for view in _OVERLAY_NOTES if any(view in each.pictures.overlays for each in shown)]
    return Template(template).substitute(
        name=_text(name),
        facts=" &middot; ".join(facts),
        aspect=pixel_aspect(info),
        frames="".join(_frame(each, info, first=each is shown[0]) for each in shown),
        rate=float(info.rate),
        variants=_variants(variants, commands),
        overlay_views="".join(map(_overlay_view, views)),
        overlay_keys="".join(f"<span><kbd>{view[0].upper()}</kbd> {view}</span>" for view in views),
        last_variant=len(variants),
        verdict=verdict(charts),
        legend=legend_html(layout),
        charts=charts_html(charts),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _text(text: str) -> str:
    """A file's name may hold bytes that are not text."""
    return escape(text.encode(errors="replace").decode())


def _image(file: bytes, kind: str, label: str = "", view: str = "") -> str:
    return f'<img alt="{label}" class="{view}" src="data:image/{kind};base64,{base64.b64encode(file).decode()}">'


def _images(files: list[bytes], kind: str) -> str:
    return "".join(_image(each, kind) for each in files)


def _overlay_view(view: str) -> str:
    data = f'data-key="{view[0]}" data-note="{_OVERLAY_NOTES[view]}"'
    return f'<label><input type="radio" name="view" value="{view}" {data}>{view.title()}</label>'


def _frame(shown: ShownFrame, info: VideoInfo, *, first: bool) -> str:
    still, loop, (rows, columns), overlays = shown.pictures
    is_whole = (rows.stop - rows.start, columns.stop - columns.start) == info.layout.shapes[0]
    note = f"Playing {len(loop)} frames{'' if is_whole else ' of the part that changes most'}, slightly compressed."
    zone = f"This frame is in zone {shown.zone}, whose own values win." if shown.zone else ""
    return (
        f'<label data-loop="{note}" data-zone="{zone}"><input type="radio" name="frame"{" checked" * first}>'
        f'<span class="still">{_images(still, "png")}</span>'
        + "".join(f'<span class="loop">{_images(each, "jpeg")}</span>' for each in loop)
        + "".join(_image(each.png, "png", each.label, view) for view, each in overlays.items())
        + f"<b>{'' if info.variable_rate and not shown.counted else f'Frame {shown.number}'}</b>"
        f"<small>{'' if info.variable_rate and shown.counted else clock_time(shown.number / info.rate)}</small></label>"
    )


def _variants(variants: list[Variant], commands: list[str]) -> str:
    """The three strengths, and then the other controls."""
    labels = [
        f'<label><input type="radio" name="variant" data-command="{_text(command)}" data-note="{each.note}"'
        f' data-settings="{_text(settings_of(each.options))}"'
        f"{' checked' * (each is variants[GIVEN])}>{each.name} <small>{each.detail}</small></label>"
        for each, command in zip(variants, commands, strict=True)
    ]
    return "".join(f'<div class="switch">{"".join(group)}</div>' for group in (labels[:3], labels[3:]) if group)
