"""NL-means in plain NumPy, FFmpeg's own, and clips to try them on."""

from fractions import Fraction
from itertools import product

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ungrain._format import Layout
from ungrain.filters.engine import Engine, Request
from ungrain.filters.options import Options


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((np.asarray(a, float) - b) ** 2), 1e-12))


def scene(height, width, seed=0):
    """Flat shapes, a ramp and stripes, in 8-bit units."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    picture = 70 + 60 * x / width + 12 * np.sin(x * 0.9 + y * 0.3 + seed) * (y > height * 0.6)
    for _ in range(height * width // 300):
        top, left = random.integers(height), random.integers(width)
        picture[top : top + random.integers(3, 14), left : left + random.integers(3, 14)] = random.uniform(40, 210)
    return picture


def panning(frames, height, width, speed=(1, 3), seed=0):
    wide = scene(height + frames * speed[0], width + frames * speed[1], seed)
    return np.stack([wide[t * speed[0] :, t * speed[1] :][:height, :width] for t in range(frames)])


def noisy(clean, sigma, seed=0):
    return np.clip(np.rint(clean + np.random.default_rng(seed).normal(0, sigma, clean.shape)), 0, 255).astype(np.uint8)


def gray(backend, clip, reference=None, cuts=(), **options):
    """Filter an array of gray frames."""
    layout = Layout(clip.shape[2], clip.shape[1], bits=8 * clip.itemsize)
    engine = Engine(backend, layout, Options(**options), reference=reference is not None)
    references = None if reference is None else zip(reference)
    return np.stack([planes[0] for planes in engine.run(zip(clip), Request(cuts=cuts, references=references))])


def weighted_mean(values, guides, frame, patch, search, cost, moves=None):
    """`cost(mean squared differences of the patches, frame, down, across)`; `moves` has each frame's motion."""
    height, width = values[frame].shape
    margin = patch + search + 16
    values, guides = (
        np.pad(np.array(each, float), [(0, 0), (margin,) * 2, (margin,) * 2], "edge") for each in (values, guides)
    )
    y, x = np.mgrid[:height, :width]

    def window(picture, down, across, by):
        return picture[margin + down - by :, margin + across - by :][: height + 2 * by, : width + 2 * by]

    sums = weights = 0
    for other, down, across in product(range(len(values)), *[range(-search, search + 1)] * 2):
        dy, dx = np.add((down, across), moves[other] if moves else 0)
        squares = (window(guides[frame], 0, 0, patch) - window(guides[other], dy, dx, patch)) ** 2
        weight = np.exp(-cost(sliding_window_view(squares, (2 * patch + 1,) * 2).mean((2, 3)), other, down, across))
        weight *= (weight > 1 / 255) & (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
        sums, weights = sums + weight * window(values[other], dy, dx, 0), weights + weight
    return sums / weights


def classic(values, guides, frame, strength, patch, search):
    factor = ((2 * patch + 1) / (10 * strength)) ** 2
    return weighted_mean(values, guides, frame, patch, search, lambda distance, *_: distance * factor)


def bilateral(picture, spatial, range_):
    def cost(distance, _, down, across):
        return distance / (2 * range_**2) + (down**2 + across**2) / (2 * spatial**2)

    return weighted_mean([picture], [picture], 0, 0, int(np.ceil(2 * spatial)), cost)


def ffmpeg(planes, pixel_format, arguments):
    frame = av.VideoFrame(planes[0].shape[1], planes[0].shape[0], pixel_format)

    def views(of):
        return [np.frombuffer(p, np.uint8).reshape(-1, p.line_size)[: p.height, : p.width] for p in of.planes]

    for view, plane in zip(views(frame), planes, strict=True):
        view[:] = plane
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=pixel_format, time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("nlmeans", arguments), graph.add("buffersink")).configure()
    graph.push(frame)
    return [view.copy() for view in views(graph.pull())]
