"""A short generated scene with film-like grain, for trying the denoiser without any footage."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain._format import Layout, Planes
from ungrain.video.info import LIMITED_RANGE, Frame, VideoInfo

FRAMES = 32
INFO = VideoInfo(
    layout=Layout(480, 272, "yuv", 8, (1, 1)),
    rate=Fraction(24),
    time_base=Fraction(1, 24),
    aspect=Fraction(1),
    range=LIMITED_RANGE,
    siting="center",
)


def _picture(number: int) -> NDArray[Any]:
    """Y, U and V at full size: hills and a fence pass at different speeds, and a striped ball bounces."""
    y, x = np.mgrid[: INFO.layout.height, : INFO.layout.width].astype(np.float32)
    picture = np.stack([150 + y * 0.3, 165 - y * 0.22, 105 + y * 0.17])

    def paint(depth: NDArray[Any], luma: Any, u: float, v: float) -> None:
        cover = np.clip(depth + 0.5, 0, 1)  # the depth inside the shape, in pixels, smooths its edge
        for plane, value in zip(picture, (luma, u, v), strict=True):
            plane += cover * (value - plane)

    paint(26 - np.hypot(x - 380, y - 58), 226, 92, 140)
    far, near, front = x + 0.5 * number, x + 1.5 * number, x + 3 * number
    paint(y - 125 - 22 * np.sin(far / 53) - 7 * np.sin(far / 17), 104 + 7 * np.sin(far / 5 + y / 3), 140, 120)
    grass = 84 + 12 * np.sin(near / 2.3 + 3 * np.sin(y / 7)) * np.sin(y / 2.9 + 2 * np.sin(near / 13))
    paint(y - 178 - 13 * np.sin(near / 71 + 2), grass, 108, 116)
    posts = np.minimum(3.5 - abs(front % 36 - 18), y - 212)
    paint(np.maximum(posts, 2 - abs(abs(y - 240) - 13)), 186, 120, 134)
    across, down = x - 90 - 7 * number, y - 190 + 105 * abs(math.sin(number / 8))
    paint(30 - np.hypot(across, down), 128 + 55 * np.tanh(3 * np.sin((across + down) / 5)) - down * 0.6, 104, 190)
    return picture


def _halve(plane: NDArray[Any]) -> NDArray[Any]:
    result: NDArray[Any] = (plane[::2, ::2] + plane[::2, 1::2] + plane[1::2, ::2] + plane[1::2, 1::2]) / 4
    return result


def clean_frames() -> Iterator[Frame]:
    for number in range(FRAMES):
        luma, u, v = _picture(number)
        yield Frame(tuple(np.rint(plane).astype(np.uint8) for plane in (luma, _halve(u), _halve(v))), number, 1)


def add_grain(frames: Iterable[Frame]) -> Iterator[Frame]:
    random = np.random.default_rng(0)

    def grainy(plane: NDArray[Any], sigma: float) -> NDArray[Any]:
        grain = random.standard_normal(plane.shape, np.float32)
        for axis in (0, 1):  # grains are a little larger than a pixel
            grain = grain + 0.25 * (np.roll(grain, 1, axis) + np.roll(grain, -1, axis))
        result: NDArray[Any] = np.rint(plane + grain * (sigma / grain.std())).clip(0, 255).astype(np.uint8)
        return result

    for frame in frames:
        yield frame._replace(planes=tuple(map(grainy, frame.planes, (9.0, 5.0, 5.0))))


def psnr(frames: Iterable[Planes], references: Iterable[Planes]) -> float:
    """Over all the samples of an 8-bit clip."""
    error = samples = 0.0
    for planes, reference in zip(frames, references, strict=True):
        for plane, truth in zip(planes, reference, strict=True):
            error += float(np.square(plane.astype(np.float64) - truth).sum())
            samples += plane.size
    return 10 * math.log10(255**2 * samples / error) if error else math.inf
