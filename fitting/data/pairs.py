"""Whole examples: a clean clip, and the same as a user would bring it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from fitting.data import noise
from fitting.data.codecs import compressed
from fitting.data.colour import Clip, resized, to_bytes, to_rgb, to_ycc
from fitting.data.draws import Array, Draws
from fitting.data.pictures import Material, write_text
from fitting.data.scenes import in_low_light, scene, star_field, with_soft_chroma
from ungrain._format import Layout

SIDE, FRAMES = 256, 14


class Pair(NamedTuple):
    layout: Layout
    clean: Clip  # floats in 8-bit units
    noisy: Clip  # samples of the layout
    kind: str  # the source of the noise, for reports


def _subsampled(clip: Clip) -> Clip:
    return [clip[0], *(resized(plane, plane.shape[1] // 2) for plane in clip[1:])]


def stationary_pair(material: Material, side: int, draws: Draws) -> Pair:
    """8-bit 4:2:0, with noise that is the same all over the frame but for a curve over brightness."""
    clean = _subsampled(to_ycc(scene(material, draws.pick((1, 2, 3, FRAMES), (3, 1, 1, 45)), side, draws)))
    source = draws.pick((noise.white, noise.grain))
    added = source(clean, draws)
    if source is noise.white and draws.chance(0.25):
        noise.add_patterns(added, draws)
    noisy = [plane + more for plane, more in zip(clean, added, strict=True)]
    if source is noise.grain and draws.chance(0.3):
        noisy = compressed(noisy, draws)
    return Pair(Layout(side, side, "yuv", 8, (1, 1)), clean, [to_bytes(each) for each in noisy], source.__name__)


def _noise(kind: str, rgb: Array, clean: Clip, draws: Draws) -> Clip:
    if kind == "none":
        return [np.zeros_like(plane) for plane in clean]
    added = noise.sensor(rgb, clean, draws) if kind == "sensor" else getattr(noise, kind)(clean, draws)
    if kind != "white" and draws.chance(0.25):
        noise.vary_in_clumps(added, draws)
    if draws.chance({"white": 0, "grain": 0.1, "sensor": 0.35}[kind]):
        memory = draws.uniform(0.2, 0.9)
        added = [noise.linger(plane, memory) for plane in added]
    if draws.chance(0.05 if kind == "white" else 0.2):
        noise.add_blotches(added, draws)
    if draws.chance(0.55 if kind == "white" else 0.12):
        noise.add_patterns(added, draws)
    if draws.chance(0.3 if kind == "sensor" else 0.2):
        noise.vary_by_place(added, draws)
    if kind != "white" and draws.chance(0.12):
        noise.vary_by_frame(added, draws)
    return added


def _add_overlays(clips: tuple[Clip, Clip], draws: Draws) -> None:
    """Bars and titles, which are added after the camera and carry no noise."""
    side = clips[0][0].shape[1]
    mask, level = np.zeros((side, side), np.uint8), draws.pick((0, 16, 16, draws.integer(17, 235)))
    if draws.chance(0.6):
        mask[: draws.integer(4, side // 3)] = 255
        mask = np.ascontiguousarray(np.rot90(mask, draws.integer(0, 3)))
    else:
        level = draws.integer(200, 255)
        write_text(mask, draws, [255.0], draws.log_uniform(0.4, 1.5))
    for clip in clips:
        for plane, value in zip(clip, (level, 128, 128), strict=True):
            plane += resized(mask[None] / np.float32(255), plane.shape[1]) * (value - plane)


def pair(material: Material, side: int, draws: Draws) -> Pair:
    """Any format, and any noise."""
    frames = draws.pick((1, 2, 4, FRAMES), (77, 0.6, 0.6, 22))  # a still gives one sample, and a clip several
    still = frames == 1
    colour = draws.pick(("yuv", "rgb", "gray"), (55, 40, 5) if still else (89, 6, 5))
    starry = draws.chance(0.005 if still else 0.085)  # uncompressed, or few faint stars would be left to keep
    shares = (7, 1, 2, 0) if starry else (12, 22, 63, 3) if still else (21, 38, 34, 7)
    kind = draws.pick(("white", "grain", "sensor", "none"), shares)
    coding = {"white": 0.08, "grain": 0.6, "sensor": 0.45 if still else 0.72, "none": 0}
    coded = not starry and draws.chance(coding[kind])
    enlarged = kind != "none" and draws.chance(0.12)
    source_side = max(64, int(side / draws.uniform(1.15, 2.2)) // 8 * 8) if enlarged else side

    if not (still or coded):  # there, nothing would tell the texture from noise
        material = replace(material, rough=draws.chance(0.2))
    rgb = star_field(frames, source_side, draws) if starry else scene(material, frames, source_side, draws)
    if not starry and draws.chance({"sensor": 0.48 if still else 0.36, "grain": 0.2}.get(kind, 0)):
        rgb = in_low_light(rgb, draws)
    clean = to_ycc(rgb)
    if draws.chance(0.4):
        clean = with_soft_chroma(clean, draws)
    if colour != "rgb" or (coded and not (still and draws.chance(0.4))):
        clean = _subsampled(clean)
    added = _noise(kind, rgb, clean, draws)
    if not (coded or starry) and draws.chance(0.06 if still else 0.18):
        noise.make_faint(added, draws)
    noisy = [plane + more for plane, more in zip(clean, added, strict=True)]
    if draws.chance(0.08):
        _add_overlays((clean, noisy), draws)
    if colour != "rgb" and draws.chance(0.2):  # full range, where black and white clip the noise
        for clip in (clean, noisy):
            clip[0] = (clip[0] - 16) * (255 / 219)
    if frames == FRAMES and draws.chance(0.04):  # frames repeated to raise the rate
        order = (np.arange(frames) * draws.uniform(0.4, 0.85)).astype(int)
        clean, noisy = ([plane[order] for plane in clip] for clip in (clean, noisy))
    if coded:
        noisy = compressed(noisy, draws)
    if enlarged:
        clean, noisy = (
            [resized(plane, plane.shape[1] * side // source_side, cv2.INTER_CUBIC) for plane in clip]
            for clip in (clean, noisy)
        )
    kind += "+codec" * coded
    if colour == "rgb":
        clean, noisy = ([np.clip(plane, 0, 255) for plane in to_rgb(clip)] for clip in (clean, noisy))
        layout = Layout(side, side, "rgb")
    elif colour == "gray":
        clean, noisy, layout = clean[:1], noisy[:1], Layout(side, side)
    else:
        layout = Layout(side, side, "yuv", 8 if coded or draws.chance(0.9) else 16, (1, 1))
    if layout.bits == 16:
        return Pair(layout, clean, [np.rint(np.clip(each * 256, 0, 65535)).astype(np.uint16) for each in noisy], kind)
    noisy = [to_bytes(each) for each in noisy]
    return Pair(layout, [each.astype(np.float32) for each in noisy] if kind == "none" else clean, noisy, kind)
