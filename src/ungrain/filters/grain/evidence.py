"""Sums over the noise that was removed from samples of each frame. They add up across frames, scenes and parts."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ungrain._format import Layout, Planes
from ungrain.filters.grain.defects import without_defects

Floats: TypeAlias = NDArray[np.float64]

LAG = 3  # of AV1's autoregressive filter
BIN_WIDTH = 4  # of brightness, in 8-bit units
_BINS = 256 // BIN_WIDTH

# The sums of one plane, in 8-bit units.
COUNTS = slice(0, _BINS)  # samples, by the brightness of the denoised picture
ENERGIES = slice(_BINS, 2 * _BINS)  # their squares
LAGS = (LAG + 1, 4 * LAG + 1)  # rows down from 0, and columns across from -2 LAG
PRODUCTS = slice(ENERGIES.stop, ENERGIES.stop + LAGS[0] * LAGS[1])  # of samples that far apart
WITH_LUMA, OF_LUMA = PRODUCTS.stop, PRODUCTS.stop + 1  # chroma times the luma over it, and that luma's square
SUMS = OF_LUMA + 1

_TILE = 24
_MAX_TILES = (8, 10)  # down and across
_ALIGNMENT = 8  # keeps a tile's chroma, and its fields, in step with its luma
_LATTICE_POINTS = 16_000  # a frame: an area of 1% then has its sigma known to 2% after eight frames
_LATTICE_BLOCK = (12, 12)  # points: near enough to share their flicker, and enough that fitting it takes 1% of grain
_PACES = (0.7549, 0.5698)  # irrational steps (the R2 sequence) cover the frame evenly, whichever numbers are sampled


class Tiles:
    """Cuts a grid of tiles out of a frame and makes one small frame of them. The grid moves with the frame's number."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._sides = (max(layout.height, _TILE), max(layout.width, _TILE))
        self._counts = [min(most, side // _TILE) for most, side in zip(_MAX_TILES, self._sides, strict=True)]
        self._steps = [side // n // _ALIGNMENT * _ALIGNMENT for n, side in zip(self._counts, self._sides, strict=True)]
        self._places = [
            (side - (count - 1) * step - _TILE) // _ALIGNMENT + 1
            for side, count, step in zip(self._sides, self._counts, self._steps, strict=True)
        ]
        self.height, self.width = (count * _TILE for count in self._counts)

    def cut(self, planes: Planes, number: int) -> Planes:
        """A copy, without alpha."""
        layout = self._layout
        top, left = (int(number * pace % 1 * n) * _ALIGNMENT for pace, n in zip(_PACES, self._places, strict=True))
        (rows, columns), (row_step, column_step) = self._counts, self._steps
        mosaics = []
        for index, plane in enumerate(planes[: len(planes) - layout.alpha]):
            shift_x, shift_y = layout.subsampling if index else (0, 0)
            if min(layout.height, layout.width) < _TILE:
                wanted = (self._sides[0] >> shift_y, self._sides[1] >> shift_x)
                missing = [(0, max(0, side - has)) for side, has in zip(wanted, plane.shape, strict=True)]
                plane = np.pad(plane, missing, "wrap")
            row, sample = plane.strides
            tiles = as_strided(
                plane[top >> shift_y :, left >> shift_x :],
                (rows, _TILE >> shift_y, columns, _TILE >> shift_x),
                (row * (row_step >> shift_y), row, sample * (column_step >> shift_x), sample),
            )
            mosaics.append(tiles.copy().reshape(self.height >> shift_y, self.width >> shift_x))
        return tuple(mosaics)


class Lattice:
    """Single pixels from all over a frame, for luma's strength. Tiles would miss a small bright area."""

    def __init__(self, layout: Layout) -> None:
        self._planes = 3 if layout.color == "rgb" else 1
        step = math.isqrt(layout.width * layout.height // _LATTICE_POINTS) | 1  # odd, for fields and codecs' blocks
        self._steps = min(step, layout.height), min(step, layout.width)
        self.height, self.width = layout.height // self._steps[0], layout.width // self._steps[1]

    def cut(self, planes: Planes, number: int) -> Planes:
        """A copy of luma, or of red, green and blue."""
        rows, columns = (
            slice(int(number * pace % 1 * n), None, n) for pace, n in zip(_PACES, self._steps, strict=True)
        )
        return tuple(plane[rows, columns][: self.height, : self.width].copy() for plane in planes[: self._planes])


def luma_sums_of(noisy: NDArray[Any], denoised: NDArray[Any], bits: int, *, restored: bool = False) -> Floats:
    """A row of `SUMS` with luma's counts and energies, from two samples of a `Lattice`."""
    sums = np.zeros(SUMS)
    _add_strength(sums, _removed(noisy, denoised, bits, _LATTICE_BLOCK if restored else None), _bins(denoised, bits))
    return sums


def sums_of(noisy: Planes, denoised: Planes, layout: Layout, *, restored: bool = False) -> Floats:
    """A row of `SUMS` each for Y, U and V, from two mosaics of `Tiles` in an integer gray or YUV layout.

    Luma's counts and energies are left to `luma_sums_of`. `restored` says that dirt or flicker was removed too.
    """
    shift_x, shift_y = layout.subsampling
    tiles = [(_TILE, _TILE), *[(_TILE >> shift_y, _TILE >> shift_x)] * 2]
    removed = [
        _removed(a, b, layout.bits, tile if restored else None)
        for a, b, tile in zip(noisy, denoised, tiles, strict=False)
    ]
    bins = _bins(denoised[0], layout.bits)
    sums = np.zeros((3, SUMS))
    _add_products(sums[0], removed[0], tiles[0])
    if len(removed) > 1:
        parts = [
            removed[0][y :: 1 << shift_y, x :: 1 << shift_x] for y in range(1 << shift_y) for x in range(1 << shift_x)
        ]
        luma = (sum(parts[1:], parts[0]) / len(parts)).ravel()
        for row, chroma in zip(sums[1:], removed[1:], strict=True):
            _add_strength(row, chroma, bins[:: 1 << shift_y, :: 1 << shift_x])
            _add_products(row, chroma, tiles[1])
            row[WITH_LUMA], row[OF_LUMA] = np.vecdot(chroma.ravel(), luma), np.vecdot(luma, luma)
    return sums


def _removed(noisy: NDArray[Any], denoised: NDArray[Any], bits: int, block: tuple[int, int] | None) -> NDArray[Any]:
    """With a `block`, less the dirt and flicker."""
    unit = np.float32(2.0 ** (8 - bits))
    removed: NDArray[Any] = np.subtract(noisy, denoised, dtype=np.float32) * unit
    return without_defects(removed, denoised * unit, block) if block else removed


def _bins(denoised: NDArray[Any], bits: int) -> NDArray[Any]:
    bins: NDArray[Any] = np.minimum(denoised >> (bits - 6), _BINS - 1)
    return bins


def _add_strength(sums: Floats, removed: NDArray[Any], bins: NDArray[Any]) -> None:
    flat_bins = bins.astype(np.intp).ravel()
    sums[COUNTS] = np.bincount(flat_bins, minlength=_BINS)
    sums[ENERGIES] = np.bincount(flat_bins, np.square(removed).ravel(), _BINS)


def _add_products(sums: Floats, removed: NDArray[Any], tile: tuple[int, int]) -> None:
    # With zeros between the tiles, each distance is one dot product of the whole mosaic with itself.
    height, width = tile
    rows, columns = removed.shape[0] // height, removed.shape[1] // width
    spaced = np.zeros((rows + 2, height + LAG, columns, width + 2 * LAG), np.float32)
    spaced[1:-1, :height, :, :width] = removed.reshape(rows, height, columns, width)
    middle = spaced[1:-1].ravel()
    shifted = as_strided(
        spaced.ravel()[spaced[0].size - 2 * LAG :],
        (*LAGS, middle.size),
        (spaced.strides[1], spaced.itemsize, spaced.itemsize),
    )
    dy, dx = np.ogrid[: LAG + 1, -2 * LAG : 2 * LAG + 1]
    pairs = (height - dy) * (width - abs(dx)) / (height * width)  # the share of samples with such a neighbour
    sums[PRODUCTS] = (np.vecdot(shifted, middle) / pairs).ravel()
