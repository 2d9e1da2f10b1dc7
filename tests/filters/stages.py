"""Small stages of 8-bit gray, each with a plain version, that stand in for real ones at any place in a chain."""

import numpy as np

from ungrain import lanes
from ungrain.filters.core.launcher import Grid
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.rings import BORDER, PATCH, Frames, locate, mirrored, tiles, to_stored
from ungrain.filters.core.stage import HostStream, Read, Stage
from ungrain.lanes import Float, Int, Memory


@lanes.kernel
def mix(
    top: Int,
    columns: Int,
    count: Int,
    source: Memory,
    descriptor: Int,
    distance: Int,
    scale: Float,
    amount: Float,
    width: Int,
    height: Int,
    target: Memory,
    target_descriptor: Int,
    *,
    element: str,
):
    column, row, _ = locate(top, columns, count)
    x, y = column * PATCH - BORDER, row * PATCH - BORDER
    frames, output = Frames(source, descriptor, element), Frames(target, target_descriptor)
    rows = []
    for dy in range(PATCH):
        place = mirrored(x + lanes.lane(), width), mirrored(y + dy, height)
        own, other = (frames.memory[frames.index(frame, *place)].to_float() * scale for frame in (0, distance))
        rows.append(to_stored(own + (other - own) * amount, "uint8"))
    output.store_patch(output.index(0, x, y), rows)


class Echo(Stage):
    """Mixes in an `amount`, a `PerFrame`, of the frame at some distance, or the nearest that the clip has.

    Given `scenes`, it stays within the scene, and `mixed_with` tells the host which frame it took.
    """

    def __init__(self, source, distance, amount, scenes=None):
        self._source, self._distance, self._amount, self._scenes = source, distance, amount, scenes
        self.output, self.mixed_with = [Picture(source.plane)], HostStream()
        around = max(-distance, 0), max(distance, 0)
        reads = [Read(source, *around), *([scenes.between(*around)] if scenes else [])]
        super().__init__(reads, [*self.output, self.mixed_with])

    def margin(self, plane):
        return 4 * BORDER

    def prepare(self, launcher, batch):
        self._launch = launcher.prepare(mix, element=self._source.samples.element)

    def run(self, frames, step):
        source = self._source
        grid = Grid(tiles(source.width) + 2, tiles(source.height) + 2, 1, self.margin(source.plane))
        for frame in frames:
            other = min(max(frame + self._distance, step.clip.start), step.clip.stop - 1)
            if self._scenes:
                shot = self._scenes.shot(frame, range(min(frame, other), max(frame, other) + 1))
                other = min(max(other, shot.start), shot.stop - 1)
            self.mixed_with.items[frame] = other
            arguments = (other - frame, source.samples.scale, self._amount.at(frame), source.width, source.height)
            self._launch(grid, *source.at(frame), *arguments, *self.output[0].at(frame))


def echoed(clip, distance, amount, cuts=()):
    edges, result = [0, *cuts, len(clip)], []
    for frame, own in enumerate(clip.astype(np.float32)):
        start, stop = max(at for at in edges if at <= frame), min(at for at in edges if at > frame)
        other = clip[np.clip(frame + distance, start, stop - 1)]
        result.append(np.rint(own + (other - own) * np.float32(amount.at(frame))))
    return np.array(result, np.uint8)
