"""What a run of the engine is asked for, and how its callers watch the frames go by."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.core.stage import HostStream, Read, Stage, Step
from ungrain.filters.masks import Mask
from ungrain.filters.transfer.upload import Frame


@dataclass(frozen=True)
class Request:
    """Frames `start` to `stop` - 1, from consecutive input frames of which the first has the number `first`.

    They equal those of the whole clip if the input covers the engine's `reach` more each way, or as many as exist.
    """

    first: int = 0
    start: int | None = None
    stop: int | None = None
    cuts: Container[int] = ()  # frames known to start a scene; each is asked about only after it has been taken
    references: Iterable[Frame] | None = None  # one for each input frame, which is taken right after it
    observers: Sequence[Observer] = ()
    mask: Mask | None = None


class FrameInfo(NamedTuple):
    """What the engine found in one frame."""

    number: int
    starts_scene: bool
    noise: NDArray[np.float32] | None  # a model for each plane of the analysis, if the filter uses any
    reports: Mapping[str, Any]  # this frame's item from each of the chain's `reports`


class Observer:
    """Is called on the engine's thread, in the order of the frames."""

    def on_start(self, request: Request) -> None:
        """A run begins."""

    def on_input(self, number: int, frame: Frame) -> None:
        """A frame has been taken, and may be one that only serves as context."""

    def on_output(self, info: FrameInfo, frame: Frame) -> None:
        """A frame is about to be yielded. It has no planes if the chain packs none."""

    def on_end(self) -> None:
        """The last frame has been yielded. An abandoned run does not get here."""


class Reporter(Stage):
    """Notes each finished frame's `FrameInfo` while the streams still hold it."""

    def __init__(self, analysis: Analysis | None, reports: Mapping[str, HostStream[Any]]) -> None:
        self._analysis, self._reports = analysis, reports
        streams = [*((analysis.scenes, analysis.noise) if analysis else ()), *reports.values()]
        super().__init__(map(Read, streams), ())
        self.finished: list[FrameInfo] = []  # by the last step

    def step(self, step: Step) -> None:
        analysis, self.finished = self._analysis, []
        for frame in self.due(step):
            reports = {name: stream.items[frame] for name, stream in self._reports.items()}
            if analysis:
                info = FrameInfo(frame, analysis.scenes.starts_scene(frame), analysis.noise.model(frame), reports)
            else:
                info = FrameInfo(frame, frame == 0, None, reports)
            self.finished.append(info)
