"""Choosing frames from different scenes, by sampling evenly spaced positions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain._format import FLOAT_BITS, Layout, Planes
from ungrain.filters.analysis.scene_stats import Scene
from ungrain.filters.meter import Meter
from ungrain.video.containers.excerpts import around_time
from ungrain.video.info import Source

# Chosen by hand, not fitted: they decide only which frames are shown.
_SAMPLES = 16  # four candidates for each frame shown
_SAMPLE_RADIUS = 4  # frames each way, which is enough to tell noise from texture
_SHORT = 200  # frames: about what the samples would read, so all are measured. So are a stream's that cannot seek.
_CELLS = 8  # a side, in a thumbnail
_BLANK = 3.0  # the sigma of a thumbnail, in 8-bit units, below which it is black or a fade
_ACROSS_A_CUT = 1000.0  # more than any distance within a scene
_SAME_SCENE = 8.0  # the distance below which a frame would show nothing new
_POSITION_WEIGHT = 0.3  # of a cell's level in its place, beside 1 for the histogram
_NOISE_WEIGHT = 15.0  # so that twice the noise is about the distance of a new scene


class Sample(NamedTuple):
    noise: Scene  # of one frame
    thumbnail: NDArray[Any]  # planes, rows, columns
    cuts: int = 0  # the number of its scene, from 1, if all frames up to it were seen


def sample_frames(source: Source, meter: Meter) -> list[Sample]:
    """Of the whole film, or from a later frame on if the source has selected one."""
    length, found = source.estimate or 0, []
    for index in range(_SAMPLES if length > _SHORT and not source.first_usable else 0):
        seconds = (2 * index + 1) * length // (2 * _SAMPLES) / source.info.rate
        if excerpt := around_time(source, seconds, _SAMPLE_RADIUS, patient=False):
            number, first, frames = excerpt
            (noise,) = meter.run(frames, first, number, number + 1)
            found.append(Sample(noise, _thumbnail(frames[number - first], source.info.layout)))
    return found or list(_from_the_start(source, meter))


def _from_the_start(source: Source, meter: Meter) -> Iterator[Sample]:
    thumbnails, first = {}, source.first_usable

    def frames() -> Iterator[Planes]:
        for number, frame in enumerate(source.frames(first, first + _SHORT), first):
            thumbnails[number] = _thumbnail(frame.planes, source.info.layout)
            yield frame.planes

    cuts = 0
    for noise in meter.run(frames(), first):
        cuts += not noise.continues
        yield Sample(noise, thumbnails.pop(noise.start), cuts)


def _thumbnail(planes: Planes, layout: Layout) -> NDArray[Any]:
    scale = 255.0 if layout.bits == FLOAT_BITS else 2.0 ** (8 - layout.bits)
    small = []
    for plane in planes[: len(planes) - layout.alpha]:
        rows, columns = (np.arange(_CELLS * 16) * side // (_CELLS * 16) for side in plane.shape)
        samples = np.nan_to_num(plane[np.ix_(rows, columns)].astype(np.float64) * scale).clip(-255, 255)
        small.append(samples.reshape(_CELLS, 16, _CELLS, 16).mean((1, 3)))
    return np.array(small)


def _distances(candidates: list[Sample]) -> NDArray[Any]:
    """Levels, colours and noise count for more than where things are, which a pan changes too."""
    cells = np.array([each.thumbnail.reshape(-1, _CELLS**2) for each in candidates])
    noise = np.log1p([[each.noise.sigma[0]] for each in candidates])
    features = np.hstack([np.sort(cells).reshape(len(cells), -1), _POSITION_WEIGHT * cells.reshape(len(cells), -1)])
    features = np.hstack([features / _CELLS**2, _NOISE_WEIGHT * noise])
    return np.array([abs(features - each).sum(1) for each in features])


def most_different(candidates: list[Sample], limit: int) -> list[int]:
    """The numbers of frames that differ as much as can be, each typical of those that it stands for."""
    candidates = [each for each in candidates if each.thumbnail[0].std() > _BLANK] or candidates
    cuts = np.array([each.cuts for each in candidates])
    distances = _distances(candidates) + _ACROSS_A_CUT * (cuts[:, None] != cuts)
    if (scenes := len(set(cuts))) > 1:
        limit = min(limit, scenes)
    chosen = [int(distances.sum(1).argmin())]
    while len(chosen) < limit and (nearest := distances[chosen].min(0)).max() > _SAME_SCENE:
        chosen.append(int(nearest.argmax()))
    groups = (np.flatnonzero(distances[chosen].argmin(0) == group) for group in range(len(chosen)))
    return sorted(candidates[group[distances[np.ix_(group, group)].sum(1).argmin()]].noise.start for group in groups)
