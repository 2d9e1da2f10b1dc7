"""What `dirt` removes, and what it spares. Nothing is denoised, so every change is its own."""

import numpy as np
import pytest

from fitting.dirt.wear import draw, with_specks
from tests.filters.clips import denoise, noisy, pan, psnr, texture
from tests.filters.restoration.damage import with_ball, with_line

ROWS, COLUMNS, FRAMES = 128, 192, 9
STILL, PAN = (pan(FRAMES, ROWS, COLUMNS, speed=speed, contrast=25).astype(np.float32) for speed in (0, 2))
TIMES = np.arange(FRAMES)


def cleaned(clip, **options):
    return denoise(clip, dirt=True, strength=0, **options)


def share_left(ground, marked, sigma=4, **options):
    """How much of what was drawn on `ground` is still there afterwards, in each frame that has any."""
    drawn, after = marked - ground, cleaned(noisy(marked, sigma), **options) - noisy(ground, sigma).astype(float)
    energies = (drawn**2).sum((1, 2))
    return (drawn * after).sum((1, 2))[energies > 0] / energies[energies > 0]


@pytest.mark.parametrize("ground", [STILL, PAN], ids=["still", "pan"])
@pytest.mark.parametrize("sigma", [0, 4, 10])
def test_specks_and_hairs_go_and_little_else_changes(random, ground, sigma):
    dirty = with_specks(ground, random, 3)
    assert share_left(ground, dirty, sigma).mean() < 0.15
    assert np.mean(cleaned(noisy(ground, sigma)) != noisy(ground, sigma)) < 1e-4


@pytest.mark.parametrize("level", [10, 245])
@pytest.mark.parametrize("frame", [0, 4, FRAMES - 1])
def test_a_speck_goes_at_either_end_of_a_shot_too(level, frame):
    assert share_left(PAN, with_ball(PAN, (60, 90), (0, 0), 4, level, frames=[frame])) < 0.1


def test_dirt_that_a_rate_conversion_repeats_goes_from_every_copy(random):
    order = [0, 1, 1, 2, 2, 2, 3, 4, 4, 5, 5, 6, 6, 6, 7, 8]
    dirty, clean = (noisy(each, 4)[order] for each in (with_specks(PAN, random, 3), PAN))
    result = cleaned(dirty)
    assert psnr(clean, result) > psnr(clean, dirty) + 7
    assert np.array_equal(result[3], result[5])


def test_where_motion_fails_a_speck_is_filled_from_around_it():
    ground = STILL.copy()
    ground[:, 32:96, 64:128] = 150 + 18 * (TIMES % 2)[:, None, None]  # no other frame next to it has this level
    marked = with_ball(ground, (64, 96), (0, 0), 3, 10, frames=[4])
    assert cleaned(noisy(marked, 2))[4, 62:67, 94:99].mean() == pytest.approx(150, abs=4)


def test_a_bolder_setting_replaces_more(random):
    dirty = noisy(PAN + 0.35 * (with_specks(PAN, random, 8) - PAN), 6)
    changed = [np.count_nonzero(cleaned(dirty, dirt_strength=each) != dirty) for each in (0, 0.25, 1, 4)]
    assert 0 == changed[0] < changed[1] < changed[2] < changed[3]


@pytest.mark.parametrize("ground", [STILL, PAN], ids=["still", "pan"])
@pytest.mark.parametrize(
    ("velocity", "gravity", "radius", "level"),
    [((0, 3), 0, 2, 240), ((1, 9), 0, 3, 15), ((-12, 18), 3, 4, 245), ((-6, 20), 2, 7, 20), ((0, 40), 0, 5, 240)],
)
def test_a_thrown_ball_stays(ground, velocity, gravity, radius, level):
    assert share_left(ground, with_ball(ground, (70, 14), velocity, radius, level, gravity)).min() > 0.9


def test_a_ball_stays_though_its_background_changes():
    ground = STILL * 0.3 + np.where(np.arange(COLUMNS) // 20 % 2, 140, 60)
    assert share_left(ground, with_ball(ground, (60, 10), (1, 20), 4, 245)).min() > 0.9


@pytest.mark.parametrize("frames", [[4], [4, 5]])
def test_a_blink_stays(frames):
    face = STILL.copy()
    for frame in face:
        draw(frame, [(60, 96), (70, 96)], 36, 170)
    closed, opened = face.copy(), face.copy()
    for frame, x in np.ndindex(FRAMES, 2):
        draw(closed[frame], [(56, 76 + 28 * x + each) for each in range(12)], 0.7, 90)
        draw(opened[frame], [(54, 79 + 28 * x + each) for each in range(7)], 4, 225)
        draw(opened[frame], [(54, 82 + 28 * x)], 3, 30)
    blinking = opened.copy()
    blinking[frames] = closed[frames]
    assert share_left(opened, blinking).min() > 0.9


@pytest.mark.parametrize("trail", [0, 0.5])
def test_sparks_stay(random, trail):
    sparks = ground = STILL * 0.4
    for start in random.integers(-3, FRAMES - 2, 30):
        velocity, frames = random.normal((-9, 0), (3, 6)), range(max(start, 0), min(start + 6, FRAMES))
        sparks = with_ball(sparks, np.add((110, 96), velocity), velocity, 1.2, 250, 1, frames, trail)
    assert share_left(ground, sparks).mean() > 0.9


def test_a_cut_and_a_shot_of_one_frame_stay():
    clip = noisy(np.concatenate([PAN[:4], texture(ROWS, COLUMNS, 5)[None], pan(4, ROWS, COLUMNS, 6)]), 4)
    assert np.array_equal(cleaned(clip), clip)
    clip[5:] = noisy(PAN[5:], 4, 2)  # the same shot goes on after it
    assert np.array_equal(cleaned(clip), clip)
    assert np.array_equal(cleaned(clip[:1]), clip[:1])


@pytest.mark.parametrize("ground", [STILL, PAN], ids=["still", "pan"])
@pytest.mark.parametrize("wander", [0, 1.5])
@pytest.mark.parametrize(("width", "level", "opacity"), [(1, 250, 0.3), (2.5, 10, 0.25)])
def test_a_scratch_goes(random, ground, wander, width, level, opacity):
    scratched = with_line(ground, 80 + random.normal(0, wander, FRAMES), width, level, opacity)
    assert share_left(ground, scratched).mean() < 0.15


def test_a_scratch_goes_between_letterbox_bars():
    scratched = with_line(PAN, np.full(FRAMES, 80), 2, 250, 0.3)
    ground, scratched = (
        np.pad(noisy(each, 4), ((0, 0), (32, 32), (0, 0)), constant_values=16) for each in (PAN, scratched)
    )
    assert share_left(ground.astype(float), scratched, 0).max() < 0.15


@pytest.mark.parametrize(
    ("ground", "speed"), [(STILL, 0), (PAN, -2), (PAN, -5), (STILL, 3)], ids=["still", "pan", "nearer", "carried"]
)
@pytest.mark.parametrize(("width", "level", "rows"), [(2, 230, slice(None)), (3, 30, slice(25, None))])
def test_a_flagpole_stays(ground, speed, width, level, rows):
    assert share_left(ground, with_line(ground, 100 + speed * TIMES, width, level, 1, rows)).min() > 0.95
