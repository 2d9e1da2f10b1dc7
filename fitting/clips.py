"""Training pairs: random cuts of clean clips, with many kinds and strengths of noise."""

from __future__ import annotations

import io
from pathlib import Path

import av
import numpy as np

Clip = list[np.ndarray]  # Y, U and V of 4:2:0, each (frames, rows, columns)

SIDE = 256


def read(source: Path | io.BytesIO) -> Clip:
    with av.open(source if isinstance(source, io.BytesIO) else str(source), "r") as container:
        frames = [frame.to_ndarray(format="yuv420p") for frame in container.decode(video=0)]
    rows, columns = frames[0].shape[0] * 2 // 3, frames[0].shape[1]
    luma, *chroma = np.split(np.stack(frames).reshape(len(frames), -1), [rows * columns, rows * columns * 5 // 4], 1)
    return [luma.reshape(-1, rows, columns), *(each.reshape(-1, rows // 2, columns // 2) for each in chroma)]


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def _blurred(values: np.ndarray, blur: float) -> tuple[np.ndarray, float]:
    """The result, and the factor by which it shrinks white noise."""
    taps = np.exp(-0.5 * (np.arange(-3, 4) / blur) ** 2)
    taps = (taps / taps.sum()).astype(np.float32)
    for axis in (1, 2):
        padded = np.pad(values, [(3, 3) if each == axis else (0, 0) for each in range(3)], "reflect")
        values = np.lib.stride_tricks.sliding_window_view(padded, 7, axis) @ taps
    return values, float((taps**2).sum())


def _varied(clip: Clip, random: np.random.Generator) -> Clip:
    length = random.choice([1, 2, 3, 14], p=[0.06, 0.02, 0.02, 0.9])
    first = random.integers(len(clip[0]) - length + 1)
    top, left = (random.integers((size - SIDE) // 2 + 1) for size in clip[0].shape[1:])
    planes = [
        plane[first : first + length, top * scale :, left * scale :][:, : SIDE * scale // 2, : SIDE * scale // 2]
        for plane, scale in zip(clip, (2, 1, 1), strict=True)
    ]
    for axis in range(3):
        if random.random() < 0.5:
            planes = [np.flip(plane, axis) for plane in planes]
    if random.random() < 0.5:
        planes = [plane.transpose(0, 2, 1) for plane in planes]
    if random.random() < 0.3:  # high-definition footage is softer, pixel for pixel, than small clips
        blur = random.uniform(0.5, 1.2)
        planes = [_to_bytes(_blurred(plane.astype(np.float32), blur)[0]) for plane in planes]
    if length > 3 and random.random() < 0.15:  # a camera on a tripod
        planes = [np.repeat(plane[:1], length, 0) for plane in planes]
    if random.random() < 0.1:  # a fade
        planes[0] = _to_bytes(16 + (planes[0] - 16.0) * np.linspace(1, random.uniform(0.4, 1), length)[:, None, None])
    if random.random() < 0.05:  # a flash
        planes[0] = _to_bytes(planes[0] + random.uniform(10, 60) * (np.arange(length) == length // 2)[:, None, None])
    if random.random() < 0.15:  # sparks, rain and the like, which last one frame
        planes[0] = planes[0].copy()
        for frame, row, column, size in random.integers((0, 0, 0, 1), (length, SIDE, SIDE, 5), (20 * length, 4)):
            speck = planes[0][frame, row : row + size, column : column + size]
            speck[:] = _to_bytes(speck + random.uniform(-120, 120))
    return planes


def through_x264(clip: Clip, crf: int) -> Clip:
    stream = io.BytesIO()
    with av.open(stream, "w", format="matroska") as container:
        video = container.add_stream("libx264", rate=24, options={"crf": str(crf), "threads": "1"})
        video.height, video.width = clip[0].shape[1:]
        for planes in zip(*clip, strict=True):
            packed = np.concatenate([plane.ravel() for plane in planes]).reshape(-1, video.width)
            container.mux(video.encode(av.VideoFrame.from_ndarray(packed, format="yuv420p")))
        container.mux(video.encode())
    stream.seek(0)
    return read(stream)


def pair(clip: Clip, seed: int) -> tuple[Clip, Clip]:
    """A clean and a noisy clip. The noise is white or coarse, even or following brightness, raw or compressed."""
    random = np.random.default_rng(seed)
    clean = _varied(clip, random)
    coded = random.random() < 0.25
    sigma = np.exp(random.uniform(*np.log((5, 16) if coded else (3, 30))))
    plain = not coded and random.random() < 0.55
    curve = np.interp(clean[0], (0, 128, 255), (1, 1, 1) if plain else np.exp(random.uniform(-0.7, 0.2, 3)))
    chroma = sigma * (1 if plain else random.uniform(0.35, 1))
    blurs = (0, 0) if plain else (random.uniform(0.2, 0.6 if coded else 1.0), random.uniform(0.3, 1.2))
    noisy = []
    for plane, size, blur in zip(clean, (sigma * curve, chroma, chroma), (blurs[0], blurs[1], blurs[1]), strict=True):
        noise = random.standard_normal(plane.shape, np.float32)
        noise, shrunk = _blurred(noise, blur) if blur else (noise, 1)
        noisy.append(_to_bytes(plane + noise * (size / shrunk)))
    return clean, through_x264(noisy, int(random.integers(16, 25))) if coded else noisy
