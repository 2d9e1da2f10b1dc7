"""`is_cut`, on made-up sums. Contrast is 1,000 throughout."""

import pytest

from ungrain.filters.analysis.scenes import Difference, is_cut

CELLS = 100


def difference(residual, *, changed=CELLS, change=4000, unevenness=0):
    return Difference(CELLS, changed, residual, 1000, change, 0, unevenness * CELLS // 16, CELLS)


def sides(*residuals):
    return [[difference(each) for each in side] for side in residuals]


@pytest.mark.parametrize(
    ("this", "before", "after", "expected"),
    [
        pytest.param(difference(600), (100, 100), (100, 100), True, id="unrelated pictures"),
        pytest.param(difference(290), (10, 10), (10, 10), False, id="a jolt that motion mostly explains"),
        pytest.param(difference(600), (590, 610), (600, 580), False, id="bare noise in every frame"),
        pytest.param(difference(600), (100, 100), (600, 100), True, id="a shot one frame long"),
        pytest.param(difference(600, changed=10), (100,), (100,), False, id="a repeat"),
        pytest.param(difference(600, unevenness=200), (550, 560), (540, 550), True, id="through heavy noise"),
        pytest.param(difference(450), (200, 210), (440, 450), True, id="the noise level jumps"),
        pytest.param(difference(450), (), (440, 450), False, id="a noisy start of the clip"),
        pytest.param(difference(600), (), (), True, id="two different stills"),
        pytest.param(difference(600, change=9600), (), (), False, id="two frames of white noise"),
    ],
)
def test_is_cut(this, before, after, expected):
    assert is_cut(this, *sides(before, after)) == expected
