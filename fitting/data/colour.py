"""Clips as planes of Y, Cb and Cr, each (frames, height, width), in 8-bit units of limited range."""

from __future__ import annotations

from typing import TypeAlias

import cv2
import numpy as np

from fitting.data.draws import Array

Clip: TypeAlias = list[Array]

_LUMA = np.array([0.2126, 0.7152, 0.0722])  # BT.709
TO_YCC = np.stack([_LUMA * 219, ((0, 0, 1) - _LUMA) * 224 / 1.8556, ((1, 0, 0) - _LUMA) * 224 / 1.5748]) / 255
_ZERO = np.array([16.0, 128, 128])


def transformed(pixels: Array, matrix: Array) -> Array:
    """Multiply the last axis by a 3x3 matrix, or a 3x4 one whose last column is an offset."""
    return cv2.transform(pixels.reshape(-1, pixels.shape[-2], 3), matrix).reshape(pixels.shape)


def planes_of(pixels: Array) -> Clip:
    return [each.reshape(pixels.shape[:-1]) for each in cv2.split(pixels.reshape(-1, pixels.shape[-2], 3))]


def to_ycc(rgb: Array) -> Clip:
    return planes_of(transformed(rgb, np.column_stack([TO_YCC, _ZERO])))


def resized(plane: Array, side: int, how: int = cv2.INTER_AREA) -> Array:
    if plane.shape[1:] == (side, side):
        return plane
    return np.stack([cv2.resize(frame, (side, side), interpolation=how) for frame in plane])


def to_rgb(clip: Clip) -> Clip:
    pixels = np.stack([resized(plane, clip[0].shape[1], cv2.INTER_LINEAR) for plane in clip], -1)
    inverse = np.linalg.inv(TO_YCC)
    return planes_of(transformed(pixels, np.column_stack([inverse, -inverse @ _ZERO])))


def to_bytes(plane: Array) -> Array:
    rounded: Array = np.rint(np.clip(plane, 0, 255)).astype(np.uint8)
    return rounded
