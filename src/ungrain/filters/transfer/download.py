"""Pictures from inside a chain, brought to the host as reports. They wait for the device, as a preview may."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ungrain._format import Planes
from ungrain.filters.core.launcher import Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.stage import HostStream, Read, Stage, Step
from ungrain.filters.transfer.pack import Pack


class Download(Stage):
    """`output` has the frames that a `Pack` makes, which is not the chain's own."""

    def __init__(self, pack: Pack) -> None:
        self._pack, self.output = pack, HostStream[Planes]()
        super().__init__(pack.reads, [self.output])

    def buffer_bytes(self, backend: object, batch: int) -> int:
        return batch * self._pack.target.nbytes

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._pack.prepare(launcher, batch)
        self._buffer = launcher.backend.buffer(self.buffer_bytes(launcher.backend, batch))

    def run(self, frames: range, step: Step) -> None:
        self._pack.run(frames, replace(step, target=self._buffer))
        layout, packed = self._pack.target, self._buffer.backend.to_host(self._buffer, "uint8")
        for at, frame in enumerate(frames):
            self.output.items[frame] = layout.split(packed[at * layout.nbytes : (at + 1) * layout.nbytes])


class Snapshot(Stage):
    """`output` has one plane as it is stored, with its fields woven, in frame `number`. Other frames have None."""

    def __init__(self, fields: Sequence[Picture], number: int) -> None:
        self._fields, self._number, self.output = fields, number, HostStream[NDArray[Any] | None]()
        super().__init__(map(Read, fields), [self.output])

    def run(self, frames: range, step: Step) -> None:
        self.output.items.update(dict.fromkeys(frames))
        if self._number in frames:
            first = self._fields[0]
            woven = np.empty((sum(each.height for each in self._fields), first.width), first.samples.element)
            for field in self._fields:
                woven[field.plane.first_row :: field.plane.row_step] = field.to_host(self._number)
            self.output.items[self._number] = woven
