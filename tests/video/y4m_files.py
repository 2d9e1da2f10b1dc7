"""y4m by hand, for tests that must not need PyAV."""

import numpy as np


def y4m(frames=12, width=32, height=24, tags="F25:1 Ip A1:1 C420jpeg", seed=0):
    """The bytes of a noisy 8-bit 4:2:0 clip."""
    random = np.random.default_rng(seed)
    count = width * height + 2 * -(-width // 2) * -(-height // 2)
    scene = 128 + 50 * np.sin(np.arange(count) % width / 4)
    bodies = ((scene + random.normal(0, 6, count)).astype(np.uint8).tobytes() for _ in range(frames))
    return f"YUV4MPEG2 W{width} H{height} {tags}\n".encode() + b"".join(b"FRAME\n" + body for body in bodies)


def bodies(data):
    return data.split(b"FRAME\n")[1:]
