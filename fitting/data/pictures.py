"""Clean source material: a folder's pictures and clips, and drawings of what photographs lack."""

from __future__ import annotations

import string
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

from fitting.data.draws import Array, Draws, blurred

_STILLS = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp"}
_CLIPS = {".mkv", ".mp4", ".mov", ".y4m"}
_HELD_OUT = 24  # one still in this many is kept for validation
_CANVAS = 512


def _decoded(path: Path) -> Array:
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@dataclass(frozen=True)
class Material:
    """8-bit RGB."""

    stills: list[Array]
    clips: list[Array]
    rough: bool = False  # its pictures get a texture that looks like noise

    @staticmethod
    def read(folder: Path) -> tuple[Material, Material]:
        """The material for training, and that for validation."""
        paths = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in _STILLS | _CLIPS]
        with ThreadPoolExecutor() as pool:
            found = list(pool.map(_decoded, paths))
        stills = [each[0] for each in found if len(each) == 1]
        if len(stills) < 2:
            raise SystemExit(f"{folder} must hold at least two pictures")
        kept = [each for number, each in enumerate(stills) if number % _HELD_OUT]
        return Material(kept, [each for each in found if len(each) > 1]), Material(stills[::_HELD_OUT], [])

    def picture(self, draws: Draws) -> Array:
        """Floats in 8-bit units."""
        drawing = draws.pick((None, _cartoon, night_sky, dead_leaves), (90, 5, 3, 2))
        picture = drawing(draws) if drawing else draws.pick(self.stills).astype(np.float32)
        return _roughened(picture, draws) if self.rough else picture


def _colour(draws: Draws) -> list[float]:
    gray, saturation = draws.uniform(10, 245), draws.uniform(0, 60)
    return [float(each) for each in np.clip(gray + saturation * draws.normal(3), 0, 255)]


def write_text(canvas: Array, draws: Draws, colour: list[float], size: float) -> None:
    text = "".join(draws.pick(string.ascii_letters + string.digits + "    ") for _ in range(draws.integer(4, 24)))
    corner = draws.integer(-40, canvas.shape[1] - 40), draws.integer(10, canvas.shape[0])
    cv2.putText(canvas, text, corner, draws.integer(0, 4), size, colour, 1 + int(size), cv2.LINE_AA)


def _cartoon(draws: Draws) -> Array:
    """Flat colour with outlines, as in anime, and some lettering."""
    side = 2 * _CANVAS
    canvas = np.full((side, side, 3), _colour(draws), np.uint8)
    ink, pen = [draws.uniform(0, 70)] * 3, draws.integer(1, 4)
    for _ in range(draws.integer(20, 140)):
        knots = draws.normal(draws.integer(3, 7), 2) * draws.log_uniform(10, 200) + side * draws.generator.random(2)
        if draws.chance(0.7):
            knots = cv2.resize(knots, (2, 16 * len(knots)), interpolation=cv2.INTER_CUBIC)
        outline, filled = [knots.astype(np.int32)], draws.chance(0.6)
        if filled:
            cv2.fillPoly(canvas, outline, _colour(draws), cv2.LINE_AA)
        if draws.chance(0.75):
            cv2.polylines(canvas, outline, filled, ink, pen, cv2.LINE_AA)
    for _ in range(draws.integer(0, 1) * draws.integer(1, 30)):
        write_text(canvas, draws, _colour(draws), draws.log_uniform(0.6, 2.5))
    picture = cv2.resize(canvas, (_CANVAS, _CANVAS), interpolation=cv2.INTER_AREA).astype(np.float32)
    shading = draws.uniform(0, 8) * draws.chance(0.6) * draws.smooth(_CANVAS, _CANVAS, draws.integer(2, 6))
    shaded: Array = blurred(picture, draws.uniform(0, 0.9)) + shading[..., None]
    return shaded


def night_sky(draws: Draws) -> Array:
    """Points of light, which a denoiser is apt to take for noise."""
    side, blur = 2 * _CANVAS, draws.log_uniform(1, 2.2)
    stars = np.zeros((side, side), np.float32)
    count = int(draws.log_uniform(300, 8000))
    heights = draws.log_uniform(12, 60) * np.exp(draws.uniform(0.2, 0.7) * draws.normal(count))
    stars.flat[draws.generator.integers(side * side, size=count)] = heights * 2 * np.pi * blur**2
    sky = draws.uniform(5, 70) + draws.uniform(0, 6) * draws.smooth(_CANVAS, _CANVAS, 3)
    picture: Array = (blurred(stars, blur)[::2, ::2] + sky)[..., None] + draws.uniform(0, 5) * draws.normal(3)
    return picture


def dead_leaves(draws: Draws) -> Array:
    """Discs that hide one another, with sizes by a power law: edges and texture at every scale."""
    canvas = np.full((_CANVAS, _CANVAS, 3), 128, np.uint8)
    radii = np.minimum(draws.uniform(2, 8) / np.sqrt(draws.generator.random(2500) + 1e-4), 150)
    centres = draws.generator.integers(_CANVAS, size=(len(radii), 2))
    colours = 128 + draws.log_uniform(8, 60) * (draws.normal(len(radii), 1) + 0.3 * draws.normal(len(radii), 3))
    for radius, centre, colour in zip(radii.tolist(), centres.tolist(), colours.tolist(), strict=True):
        cv2.circle(canvas, centre, int(radius), colour, -1, cv2.LINE_AA)
    return blurred(canvas.astype(np.float32), draws.uniform(0, 1))


def _gaussian_texture(side: int, draws: Draws) -> Array:
    """Three fields of variance 1, whose spectrum is a power law, or a Gaussian as grain's is."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)).astype(np.float32)
    if draws.chance(0.7):
        amplitude = (frequency + draws.log_uniform(0.004, 0.06)) ** -draws.uniform(0.7, 2.2)
    else:
        amplitude = np.exp(-2 * (np.pi * draws.log_uniform(0.6, 3) * frequency) ** 2)
    fields = np.fft.irfft2(np.fft.rfft2(draws.normal(3, side, side)) * amplitude)
    texture: Array = np.dstack(fields / fields.std())
    return texture


def _roughened(picture: Array, draws: Draws) -> Array:
    """Plaster, sand or asphalt, all over or in places. Only its staying from frame to frame tells it from noise."""
    height, width = picture.shape[:2]
    colour = draws.pick((0.0, draws.log_uniform(0.1, 1)), (1, 3)) * draws.normal(3, 3)
    colour[:, 0] = 1 + 0.3 * colour[:, 0]
    texture = cv2.transform(_gaussian_texture(_CANVAS, draws), draws.log_uniform(4, 45) * colour)
    texture = np.pad(texture, ((0, height), (0, width), (0, 0)), "wrap")[:height, :width]
    if draws.chance(0.4):
        texture = texture * np.clip(0.5 + 3 * draws.smooth(height, width, draws.integer(4, 16)), 0, 1)[..., None]
    kept = draws.pick((0.0, draws.uniform(0.2, 0.9)), (1, 2))
    rough: Array = kept * picture + (1 - kept) * draws.uniform(70, 170) + texture
    return rough
