import numpy as np
import pytest

from tests.filters import tolerances
from tests.filters.plain import neural as plain
from tests.filters.plain.frames import bordered
from tests.filters.support import FIRST, footage, picture_of, prepared, rare, read, stored, write
from ungrain._format import Layout
from ungrain.filters.analysis.scenes import Scenes
from ungrain.filters.core.pictures import Picture
from ungrain.filters.core.planes import planes_of
from ungrain.filters.neural.temporal import RADIUS, TemporalFilter

COUNT, CUT = 8, 5


class TwoShots(Scenes):
    def shot(self, frame, within):
        start, stop = (FIRST, FIRST + CUT) if frame < FIRST + CUT else (FIRST + CUT, FIRST + COUNT)
        return range(max(start, within.start), min(stop, within.stop))


@pytest.mark.parametrize(("sigma", "bias"), [(7, 0.0), (7, 1.5), (1.5, 0.0)])
@pytest.mark.parametrize("bits", [8, rare(32)])
def test_frames_are_averaged_as_in_numpy(backend, random, bits, sigma, bias):
    for width, height in (5, 7), (43, 29):
        (plane,) = planes_of(Layout(width, height, bits=bits))
        clean = 30 + 0.7 * footage(random, COUNT, width, height, noise=sigma / 5, speed=(0.02, 0))
        clean[2, 3:5] += 40  # a detail that lasts one frame
        clip = (clean + random.normal(0, sigma, clean.shape)).round()
        guesses = clean + bias
        clip[:, 0], guesses[:, 0] = 16, 16  # a bar
        clip, guesses = stored(clip, plane.samples), stored(guesses, plane.estimates)
        refined = Picture(plane, plane.estimates)
        refined.allocate(backend, COUNT)
        write(refined, bordered(guesses))
        stage = prepared(backend, TemporalFilter([picture_of(backend, clip, plane)], [refined], TwoShots(), 7), COUNT)
        stage.run(range(FIRST, FIRST + COUNT), None)

        noisy, guessed = clip * np.float64(plane.samples.scale), guesses * np.float64(plane.estimates.scale)
        found = read(stage.output[0])[:, 8:, 8:][:, :height, :width] * np.float64(plane.estimates.scale)
        for frame in range(COUNT):
            shot = [each for each in range(COUNT) if abs(each - frame) <= RADIUS and (each < CUT) == (frame < CUT)]
            wanted = plain.averaged_over_time(noisy, guessed, frame, shot)
            # A pixel that the filter happens to bring back to the input's value counts as unchanged.
            assert np.quantile(np.abs(found[frame] - wanted), 0.99) <= tolerances.MEAN_CHANGE / 2
        assert np.array_equal(found[:, 0], noisy[:, 0])
