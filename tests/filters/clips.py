"""Generated clips, and short ways to denoise and score them."""

from functools import cache, partial

import numpy as np

from ungrain._format import Layout
from ungrain.filters.engine import Engine, Request
from ungrain.filters.options import Options
from ungrain.runtime import open_backend


def fractal(random, rows, columns, slope):
    """A Gaussian field of variance 1, whose amplitudes fall with this power of frequency."""
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) + 0.01
    values = np.fft.irfft2(np.fft.rfft2(random.standard_normal((rows, columns))) / frequency**slope, (rows, columns))
    return (values - values.mean()) / values.std()


def texture(rows, columns, seed, contrast=35.0, mean=120.0):
    """Like a photograph: mostly smooth, with edges, and with detail in places."""
    field = partial(fractal, np.random.default_rng(seed), rows, columns)
    picture = field(2.8) + 0.6 * np.tanh(8 * field(3.2)) + 0.3 * field(1.2) * (field(3) > 0.3)
    return mean + contrast * (picture - picture.mean()) / picture.std()


def pan(frames, rows=96, columns=128, seed=0, speed=1, **look):
    ground = texture(rows, columns + speed * frames, seed, **look)
    return np.stack([ground[:, speed * frame :][:, :columns] for frame in range(frames)])


def noisy(clean, sigma, seed=1):
    noise = np.random.default_rng(seed).standard_normal(clean.shape) * sigma
    return np.clip(np.rint(clean + noise), 0, 255).astype(np.uint8)


def psnr(clean, other):
    return 10 * np.log10(255**2 / max(np.mean((np.asarray(clean, float) - other) ** 2), 1e-12))


@cache
def engine_for(layout, **options):
    return Engine(open_backend("cpu", "cpu"), layout, Options(**options))


def gray_engine(clip, **options):
    return engine_for(Layout(clip.shape[2], clip.shape[1], bits=clip.itemsize * 8), **options)


def run(engine, clip, **where):
    return np.stack([planes[0] for planes in engine.run(((frame,) for frame in clip), Request(**where))])


def denoise(clip, **options):
    return run(gray_engine(clip, **options), clip)


def scenes(clip, **options):
    denoise(clip, **options)
    return gray_engine(clip, **options).scenes


def planes_for(layout, frames, sigma):
    """A clean and a noisy clip in any layout, as lists of frames, and what one 8-bit step is in its samples."""
    step = 1 / 255 if layout.bits == 32 else 2.0 ** (layout.bits - 8)
    clean, dirty = [], []
    for number, (rows, columns) in enumerate(layout.shapes):
        plane = np.broadcast_to(texture(64, 64, number, contrast=20)[:rows, :columns], (frames, rows, columns))
        centre = 128 if layout.bits == 32 and layout.color == "yuv" and number in (1, 2) else 0
        clean.append((plane - centre) * step)
        dirty.append(((noisy(plane, sigma, number) - float(centre)) * step).astype(layout.dtype))
    return list(zip(*clean, strict=True)), list(zip(*dirty, strict=True)), step
