"""Makes only a share of the filter's change, which varies by frame, plane and brightness."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ungrain import lanes
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.analysis.noise_model import CURVE_STEP, KNOTS
from ungrain.filters.controls.strengths import Strengths, share_removed
from ungrain.filters.controls.subsampling import LUMA_MARGIN, luma_rows, mean_beneath
from ungrain.filters.core.launcher import Grid, Launcher
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import Plane
from ungrain.filters.core.rings import PATCH, Frames, locate, tiles, to_stored
from ungrain.filters.core.stage import Read, Stage, Step
from ungrain.filters.per_frame import PerFrame
from ungrain.lanes import Float, Int, Memory


@lanes.kernel
def blend_change(
    top: Int,
    columns: Int,
    count: Int,
    shares: Memory,
    first_share: Int,
    frame_step: Int,
    base: Memory,
    base_descriptor: Int,
    base_gain: Float,
    noisy: Memory,
    noisy_descriptor: Int,
    noisy_gain: Float,
    clean: Memory,
    clean_descriptor: Int,
    clean_gain: Float,
    luma: Memory,
    luma_descriptor: Int,
    luma_scale: Float,
    luma_width: Int,
    luma_height: Int,
    output: Memory,
    output_descriptor: Int,
    *,
    elements: tuple[str, str, str],
    luma_element: str | None,
    shift: tuple[int, int],
    element: str,
) -> None:
    """Store a tile of base + share * (clean - noisy), whose rings have these `elements`.

    With a `luma_element`, the share is a curve over the brightness beneath each sample. Otherwise it is its first knot.
    """
    column, row, frame = locate(top, columns, count)
    x, y, curve = column * PATCH, row * PATCH, first_share + frame * frame_step
    rings = ((base, base_descriptor, base_gain), (noisy, noisy_descriptor, noisy_gain))
    patches = []
    for (memory, descriptor, gain), kind in zip((*rings, (clean, clean_descriptor, clean_gain)), elements, strict=True):
        frames = Frames(memory, descriptor, kind)
        patches.append([each.to_float() * gain for each in frames.patch(frames.index(frame, x, y))])
    rows = []
    for dy, (start, before, after) in enumerate(zip(*patches, strict=True)):
        share = shares[curve]
        if luma_element:
            levels = Frames(luma, luma_descriptor, luma_element)
            level = mean_beneath(levels, frame, x, y + dy, shift, luma_width, luma_height) * luma_scale
            position = lanes.clamp(level, 0.0, 255.0) * (1 / CURVE_STEP)
            knot = position.truncate()
            low = shares[curve + knot]
            share = lanes.fma(shares[curve + knot + 1] - low, position - knot.to_float(), low)
        # In floats, adding the whole change back need not give the estimate's own bits.
        value = lanes.where((share == 1.0) & (start == before), after, lanes.fma(share, after - before, start))
        rows.append(to_stored(value, element))
    target = Frames(output, output_descriptor, element)
    target.store_patch(target.index(frame, x, y), rows)


class Blend(Stage):
    """Adds a share of what the filter changed in `noisy` to each frame's `bases`, which outside zones are `noisy`.

    The change is to `stronger` in a frame and plane whose ratio exceeds 1 anywhere, and otherwise to `clean`.
    """

    def __init__(
        self,
        bases: PerFrame[Sequence[Picture]],
        noisy: Sequence[Picture],
        clean: Sequence[Picture],
        stronger: PerFrame[Sequence[Picture]],
        strengths: Strengths,
        analysis: Analysis,
    ) -> None:
        self._bases, self._noisy, self._clean, self._stronger = bases, noisy, clean, stronger
        self._strengths, self._noise = strengths, analysis.noise
        self._outputs = {
            at: Picture(each.plane, each.plane.estimates)
            for at, each in enumerate(noisy)
            if at in strengths.blended or any(base[at] is not each for base in bases.values)
        }
        self.output = [self._outputs.get(at, each) for at, each in enumerate(clean)]
        pictures = [each[at] for each in (*bases.values, noisy, clean, *stronger.values) for at in self._outputs]
        pictures += [self._luma(at) for at in self._outputs]
        reads = [Read(each) for each in dict.fromkeys(pictures)]
        super().__init__(
            [*reads, *[Read(analysis.noise)] * (strengths.given_sigmas is not None)], self._outputs.values()
        )

    def _luma(self, place: int) -> Picture:
        """The clean picture that decides a plane's tones, if they count."""
        return self._clean[self._clean[place].plane.first_row if self._strengths.by_tone else place]

    def margin(self, plane: Plane) -> int:
        return LUMA_MARGIN

    def prepare(self, launcher: Launcher, batch: int) -> None:
        self._shares = launcher.backend.buffer(batch * len(self._noisy) * KNOTS * 4)
        by_tone = self._strengths.by_tone
        self._launches = {
            (at, base[at], clean[at]): launcher.prepare(
                blend_change,
                elements=tuple(each[at].samples.element for each in (base, self._noisy, clean)),
                luma_element=self._luma(at).samples.element if by_tone else None,
                shift=output.plane.shift if by_tone else (0, 0),
                element=output.samples.element,
            )
            for at, output in self._outputs.items()
            for base in dict.fromkeys(map(tuple, self._bases.values))
            for clean in dict.fromkeys(map(tuple, (self._clean, *self._stronger.values)))
        }

    def run(self, frames: range, step: Step) -> None:
        strengths = self._strengths
        ratios = np.array([strengths.ratios(strengths.curves.at(frame), frame, self._noise) for frame in frames])
        shares = share_removed(ratios) * np.array(list(map(strengths.shares_not_kept.at, frames)))[:, None, None]
        self._shares.backend.upload(self._shares, shares.astype(np.float32))
        for at in self._outputs:
            inputs = [
                (self._bases.at(frame)[at], (self._stronger.at(frame) if most > 1 else self._clean)[at])
                for frame, most in zip(frames, ratios[:, at].max(1), strict=True)
            ]
            done = 0
            for (base, clean), run in itertools.groupby(inputs):
                count = len(list(run))
                self._launch(at, frames[done : done + count], done, base, clean)
                done += count

    def _launch(self, place: int, frames: range, row: int, base: Picture, clean: Picture) -> None:
        output, luma, first = self._outputs[place], self._luma(place), frames.start
        self._launches[place, base, clean](
            Grid(tiles(output.width), tiles(output.height), len(frames), LUMA_MARGIN),
            self._shares,
            (row * len(self._noisy) + place) * KNOTS,
            len(self._noisy) * KNOTS,
            *(
                argument
                for each in (base, self._noisy[place], clean)
                for argument in (*each.at(first), each.samples.scale / output.samples.scale)
            ),
            *luma_rows(luma, first, output.plane),
            luma.samples.scale,
            luma.width,
            luma.height,
            *output.at(first),
        )
