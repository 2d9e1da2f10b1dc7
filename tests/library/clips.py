"""Small generated clips, and the examples in the docs."""

import re
from pathlib import Path

import numpy as np

QUICK = {"preset": "veryfast", "accelerators": "cpu"}


def clean(frames, height=24, width=32):
    time, y, x = np.ogrid[:frames, :height, :width]
    return 128 + 50 * np.sin((x + time) / 7) * np.cos(y / 9)


def noisy(frames, height=24, width=32, *, seed=0):
    picture = clean(frames, height, width)
    return np.random.default_rng(seed).normal(picture, 8).round().astype(np.uint8)


def noisy_rgb(frames):
    return np.stack([noisy(frames, seed=seed) for seed in range(3)], -1)


def noisy_yuv(frames, chroma=(12, 16), luma=(24, 32)):
    return list(zip(noisy(frames, *luma), noisy(frames, *chroma, seed=1), noisy(frames, *chroma, seed=2), strict=True))


def as_y4m(frames):
    height, width = frames[0][0].shape
    header = f"YUV4MPEG2 W{width} H{height} F25:1 Ip A1:1 C420jpeg\n".encode()
    return header + b"".join(b"FRAME\n" + packed([frame]) for frame in frames)


def packed(frames):
    return b"".join(plane.tobytes() for frame in frames for plane in frame)


def y4m_pixels(data, frames):
    """The samples of a y4m stream of this many frames."""
    body = np.frombuffer(data.partition(b"\n")[2], np.uint8)
    return body.reshape(frames, -1)[:, len(b"FRAME\n") :].tobytes()


def examples(page, language="python"):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
