"""Restoration as a chain takes it: the pictures of all planes in, and their replacements out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.stage import HostStream
from ungrain.filters.restoration.flicker.stages import Deflicker
from ungrain.filters.restoration.scratches.stages import ScratchRemover
from ungrain.filters.restoration.specks.stages import MarkCounter, SpeckRemover

DIRT = "dirt"  # the name of the report that counts each frame's replaced pixels


class Cleaned(NamedTuple):
    pictures: list[Picture]
    marks: list[Picture]  # of what was replaced, for each field
    counts: HostStream[int]  # of the marks in each frame


def _by_field(pictures: Sequence[Picture]) -> list[Sequence[Picture]]:
    fields = pictures[0].plane.row_step
    return [pictures[field::fields] for field in range(fields)]


def _by_plane(fields: Sequence[Sequence[Picture]]) -> list[Picture]:
    return [picture for plane in zip(*fields, strict=True) for picture in plane]


def without_flicker(pictures: Sequence[Picture], bits: int) -> list[Picture]:
    return _by_plane([Deflicker(field, bits).output for field in _by_field(pictures)])


def without_dirt(pictures: Sequence[Picture], analysis: Analysis, bits: int, boldness: float) -> Cleaned:
    """Scratches go first: one that wanders would pass for a row of specks."""
    stages = [
        SpeckRemover(ScratchRemover(field, analysis, bits, boldness), analysis, boldness)
        for field in _by_field(pictures)
    ]
    marks = [each.marks for each in stages]
    return Cleaned(_by_plane([each.output for each in stages]), marks, MarkCounter(marks).output)
