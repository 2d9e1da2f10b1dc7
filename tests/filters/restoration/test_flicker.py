"""What `deflicker` steadies, and what it spares."""

import numpy as np
import pytest

from tests.filters.clips import denoise, engine_for, noisy, pan, psnr, scenes
from tests.filters.restoration.damage import with_ball, with_flicker
from ungrain._format import Layout

ROWS, COLUMNS, FRAMES = 128, 192, 32
STILL, PAN = (pan(FRAMES, ROWS, COLUMNS, speed=speed, contrast=25) for speed in (0, 2))
TIMES = np.arange(FRAMES)[:, None, None]


def steadied(clip):
    return denoise(clip, deflicker=True, strength=0)


def flutter(clip, truth):
    """The change from frame to frame of the error in blocks of 16x16."""
    blocks = (clip - truth).reshape(len(clip), clip.shape[1] // 16, 16, -1, 16).mean((2, 4))
    return np.diff(blocks, axis=0).std()


def lit(clip, gains):
    return 16 + (clip - 16) * gains


@pytest.mark.parametrize("ground", [STILL, PAN], ids=["still", "pan"])
def test_flicker_that_varies_across_the_picture_goes(random, ground):
    flickering = noisy(with_flicker(ground, random), 5)
    assert flutter(steadied(flickering), ground) < flutter(flickering, ground) / 5


@pytest.mark.parametrize("layout", [Layout(COLUMNS, ROWS, "yuv", 10), Layout(COLUMNS, ROWS, "rgb", 16)], ids=str)
def test_colour_is_steadied_too(random, layout):
    clean, step = [PAN, 0.3 * PAN + 80, 170 - 0.3 * PAN], 2 ** (layout.bits - 8)
    tinted = [noisy(each + random.normal(0, 4, TIMES.shape), 3, at) for at, each in enumerate(clean)]
    frames = zip(*(each.astype(np.uint16) * step for each in tinted), strict=True)
    result = np.swapaxes(list(engine_for(layout, deflicker=True, strength=0).run(frames)), 0, 1) / step
    for truth, before, after in zip(clean, tinted, result, strict=True):
        assert flutter(after, truth) < flutter(before, truth) / 5


EVENTS = {
    "a slow fade": lit(PAN, 1 - TIMES / FRAMES),
    "a quick fade": lit(PAN, np.clip((22 - TIMES) / 8, 0, 1)),
    "a dip": lit(PAN, np.clip(abs(TIMES - 16) / 8, 0.2, 1)),
    "a flash": PAN + 70 * (TIMES == 15),
    "a flash in a still scene": STILL + 70 * (TIMES == 15),
    "a light that comes on": lit(STILL, 1 + 0.5 * (TIMES > 15)),
    "a strobe light": lit(PAN, 0.3 + 1.1 * (TIMES % 2)),
    "a cut": np.concatenate([PAN[:15], pan(17, ROWS, COLUMNS, 4, mean=140)]),
    "a shot of one frame": np.where(TIMES == 15, pan(1, ROWS, COLUMNS, 4, mean=135), PAN),
    "something bright that passes": with_ball(STILL, (60, -60), (0, 10), 30, 230),
}


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("sigma", [0, 5])
def test_what_is_real_stays(event, sigma):
    clip = noisy(EVENTS[event], sigma)
    assert np.abs(steadied(clip) - clip.astype(float)).mean((1, 2)).max() < 0.75


@pytest.mark.parametrize("event", ["a slow fade", "a flash", "a cut"])
def test_it_stays_among_flicker_too(random, event):
    truth = EVENTS[event].clip(0, 255)
    flickering = noisy(with_flicker(truth, random, 0.03), 5)
    result = steadied(flickering)
    assert flutter(result, truth) < flutter(flickering, truth) * 0.6
    assert np.abs(result.mean((1, 2)) / truth.mean((1, 2)) - 1).max() < 0.06


def test_repeats_are_steadied_and_stay_repeats(random):
    order = (np.arange(48) * 0.42).astype(int)
    flickering = noisy(with_flicker(PAN, random), 5)[order]
    result = steadied(flickering)
    assert flutter(result, PAN[order]) < flutter(flickering, PAN[order]) / 3
    assert np.array_equal(np.diff(result, axis=0).any((1, 2)), np.diff(order) > 0)


def test_black_bars_stay_black(random):
    clip = noisy(with_flicker(PAN, random), 5)
    clip[:, :16] = 16
    assert (steadied(clip)[:, :16] == 16).all()


def test_the_noise_is_measured_on_the_steadied_picture(random):
    flickering = noisy(with_flicker(PAN[:16], random), 5)
    assert scenes(flickering, deflicker=True)[0].sigma == scenes(steadied(flickering))[0].sigma
    assert psnr(PAN[:16], denoise(flickering, deflicker=True)) > psnr(PAN[:16], denoise(flickering)) + 4
