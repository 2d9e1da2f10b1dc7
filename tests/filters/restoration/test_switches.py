"""Dirt and flicker removal, with zones, kept noise and masks."""

import numpy as np
import pytest

from tests.filters.controls.test_controls import LAYOUTS, clip_of, engine_of, filtered
from ungrain import OptionError
from ungrain._format import Layout
from ungrain.filters.engine import Observer, Request
from ungrain.filters.restoration.chain import DIRT

LAYOUT, BOTH = Layout(96, 64), {"dirt": True, "deflicker": True}
SPECK = np.s_[..., 30:34, 40:44]


def worn(layout):
    """With flicker, and a dark speck in frames 5 and 10."""
    clip = clip_of(layout, sigma=3)
    clip[0] = (clip[0] * np.random.default_rng(0).uniform(0.9, 1, (16, 1, 1))).astype(layout.dtype)
    clip[0][[5, 10], 30:34, 40:44] = 0
    return clip


def has_speck(frames):
    return np.flatnonzero(frames[SPECK].mean((1, 2)) < 20).tolist()


def flutter(frames):
    return np.diff(frames.mean((1, 2))).std()


@pytest.mark.parametrize("film", [BOTH, {}], ids=["off in the zone", "on in the zone"])
def test_a_zone_switches_both_and_changes_no_other_frame(cpu, film):
    clip, zone = worn(LAYOUT), {"frames": "3:8"} | dict.fromkeys(BOTH, not film)
    (plain,), (zoned,) = (filtered(cpu, LAYOUT, clip, **film, zones=each) for each in ([], [zone]))
    assert np.array_equal(np.delete(zoned, np.s_[3:8], 0), np.delete(plain, np.s_[3:8], 0))
    assert has_speck(zoned) == ([5] if film else [10])
    steady, fluttering = (plain, zoned) if film else (zoned, plain)
    assert flutter(steady[3:8]) < flutter(fluttering[3:8]) / 2


def test_only_frames_that_lose_their_dirt_count_it(cpu):
    counts, observer = [], Observer()
    observer.on_output = lambda info, frame: counts.append(info.reports[DIRT])
    engine = engine_of(cpu, LAYOUT, dirt=True, zones=[{"frames": "3:8", "dirt": False}])
    list(engine.run(zip(*worn(LAYOUT), strict=True), Request(observers=[observer])))
    assert (counts[5], counts[10] >= 16) == (0, True)


def test_dirt_and_flicker_stay_out_when_all_the_noise_is_kept(cpu):
    clip = worn(LAYOUT)
    (kept,), (restored,) = (
        filtered(cpu, LAYOUT, clip, **BOTH, **more) for more in ({"keep_noise": 1}, {"strength": 0})
    )
    assert np.array_equal(kept, restored)
    assert (has_speck(clip[0]), has_speck(kept)) == ([5, 10], [])


@pytest.mark.parametrize("name", ["420", "rgb"])
def test_a_zone_of_strength_0_and_a_black_mask_return_the_true_input(cpu, name):
    layout, mask = LAYOUTS[name], np.ones((16, 37, 45), bool)
    clip, mask[10] = worn(layout), False
    zoned = filtered(cpu, layout, clip, **BOTH, zones=[{"frames": "5:6", "strength": 0}])
    masked = filtered(cpu, layout, clip, mask, **BOTH)
    for source, *results in zip(clip, zoned, masked, strict=True):
        assert [np.flatnonzero((each == source).all((1, 2))).tolist() for each in results] == [[5], [10]]


def test_a_zone_is_refused_if_it_would_make_nlmeans_mix_the_channels_of_every_frame(cpu):
    with pytest.raises(OptionError, match="a zone can set only strength"):
        engine_of(
            cpu, LAYOUTS["rgb"], algorithm="nlmeans", preset=None, strength=4, zones=[{"frames": "1:2", "dirt": True}]
        )
