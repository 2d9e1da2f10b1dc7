"""What both kinds of NL-means do to whole clips."""

import numpy as np
import pytest

from tests.filters.nlmeans import plain
from ungrain._format import Layout
from ungrain.filters.engine import Engine, Request
from ungrain.filters.options import Options

ALGORITHMS = ("nlmeans", "nlmeans-hq")
TEMPORAL = {
    "given": {"algorithm": "nlmeans", "strength": 10, "temporal_radius": 2, "search_radius": 1},
    "measured": {"algorithm": "nlmeans", "temporal_radius": 1, "search_radius": 1},
    "hq": {"algorithm": "nlmeans-hq", "search_radius": 1},
    "hq-prefiltered": {"algorithm": "nlmeans-hq", "temporal_radius": 7, "search_radius": 1, "prefilter": "nlm"},
}
each_temporal = pytest.mark.parametrize("options", TEMPORAL.values(), ids=TEMPORAL)


@pytest.mark.parametrize("sigma", [3, 10, 25])
def test_the_strength_from_the_noise_is_near_the_best_given_one(cpu, sigma):
    clean = plain.panning(8, 64, 96)
    clip = plain.noisy(clean, sigma)
    given = [plain.gray(cpu, clip, algorithm="nlmeans", strength=sigma * each) for each in (0.4, 0.55, 0.7, 0.9, 1.2)]
    best = max(plain.psnr(each, clean) for each in given)
    assert plain.psnr(plain.gray(cpu, clip, algorithm="nlmeans"), clean) > best - 1


def test_hq_follows_motion_that_the_classic_filter_loses(cpu):
    clean = plain.panning(8, 64, 128, (2, 9))
    clip, radii = plain.noisy(clean, 12), {"temporal_radius": 3, "patch_radius": 2, "search_radius": 2}
    classic, tracked = (plain.psnr(plain.gray(cpu, clip, algorithm=each, **radii), clean) for each in ALGORITHMS)
    assert tracked > classic + 1.5


def test_hq_follows_noise_that_varies_with_brightness(cpu):
    clean = np.full((8, 64, 128), 60.0)
    clean[..., 64:] = 190 + 5 * np.random.default_rng(1).standard_normal((64, 64))
    found = plain.gray(cpu, plain.noisy(clean, np.where(clean < 100, 12, 2)), algorithm="nlmeans-hq")
    assert np.std(found[..., :56] - clean[..., :56]) < 3
    assert np.std(found[..., 80:] - clean[..., 80:]) < 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_clean_reference_helps_and_the_clip_itself_changes_nothing(cpu, algorithm):
    clean = plain.panning(7, 64, 96)
    clip = plain.noisy(clean, 20)
    alone = plain.gray(cpu, clip, algorithm=algorithm)
    np.testing.assert_array_equal(plain.gray(cpu, clip, clip, algorithm=algorithm), alone)
    guided = plain.gray(cpu, clip, plain.noisy(clean, 0), algorithm=algorithm)
    assert plain.psnr(guided, clean) > plain.psnr(alone, clean) + 0.5


@pytest.mark.parametrize("prefilter", ["nlm", "bilateral:1,40"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_prefilter_changes_the_picture_and_keeps_it_clean(cpu, algorithm, prefilter):
    clean = plain.panning(7, 64, 96)
    clip = plain.noisy(clean, 20)
    alone, guided = (plain.gray(cpu, clip, algorithm=algorithm, prefilter=each) for each in (None, prefilter))
    assert plain.psnr(alone, guided) < 50
    assert plain.psnr(guided, clean) > plain.psnr(alone, clean) - 1


@each_temporal
def test_nothing_crosses_a_marked_cut(cpu, options):
    clean = plain.panning(12, 64, 96, (0, 0))
    clip, other = plain.noisy(clean, 8), plain.noisy(clean, 8, seed=1)
    changed = np.concatenate([clip[:6], other[6:]])
    for cuts, same in ((6,), True), ((), False):
        one, two = (plain.gray(cpu, each, cuts=cuts, **options) for each in (clip, changed))
        assert np.array_equal(one[:6], two[:6]) is same


@each_temporal
def test_a_cut_between_dim_shots_is_found(cpu, options):
    shots = [plain.panning(6, 128, 128, (0, 1), seed) * 0.25 for seed in (0, 1)]
    clip = plain.noisy(np.concatenate(shots), 3)
    np.testing.assert_array_equal(plain.gray(cpu, clip, **options), plain.gray(cpu, clip, cuts=(6,), **options))


@each_temporal
def test_any_span_in_any_order_and_batch_gives_the_same_bytes(cpu, options):
    shots = [plain.panning(length, 32, 48, seed=length) for length in (41, 1, 18)]
    clip = plain.noisy(np.concatenate(shots), np.linspace(4, 14, 60)[:, None, None])
    whole = plain.gray(cpu, clip, **options)
    engine = Engine(cpu, Layout(48, 32), Options(**options), batch=3)
    for start, stop in (57, 60), (31, 32), (0, 2), (38, 44), (27, 30):
        first = max(start - engine.reach, 0)
        found = [
            planes[0] for planes in engine.run(zip(clip[first : stop + engine.reach]), Request(first, start, stop))
        ]
        np.testing.assert_array_equal(found, whole[start:stop])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "layout",
    [
        Layout(45, 37, "yuv", 8, (2, 0), alpha=True),
        Layout(46, 36, "yuv", 10, (1, 1), interlaced=True),
        Layout(40, 33, "rgb", 8),
        Layout(40, 33, "yuv", 32),
    ],
    ids=["411-alpha", "420p10-interlaced", "rgb", "float"],
)
def test_every_colour_plane_of_every_layout_is_cleaned_and_alpha_is_kept(cpu, layout, algorithm):
    scale = 1 / 255 if layout.bits == 32 else 2.0 ** (layout.bits - 8)
    clean = [np.stack([plain.scene(*shape) * 0.6] * 6) for shape in layout.shapes]
    clip = [(plain.noisy(each, 8, seed) * scale).astype(layout.dtype) for seed, each in enumerate(clean)]
    engine = Engine(cpu, layout, Options(algorithm=algorithm, sigma=8))
    found = [np.stack(each) for each in zip(*engine.run(zip(*clip, strict=True)), strict=True)]
    for channel in range(3):
        before, after = (plain.psnr(each[channel] / scale, clean[channel]) for each in (clip, found))
        assert after > before + 2.5
    np.testing.assert_array_equal(found[3:], clip[3:])


@pytest.mark.parametrize("options", [*TEMPORAL.values(), {"algorithm": "nlmeans"}], ids=[*TEMPORAL, "default"])
@pytest.mark.parametrize(("size", "level"), [((1, 1), 77), ((2, 9), 255), ((17, 3), 0)])
def test_tiny_flat_clips_stay_as_they_are(cpu, options, size, level):
    for frames in (1, 3):
        clip = np.full((frames, *size), level, np.uint8)
        np.testing.assert_array_equal(plain.gray(cpu, clip, **options), clip)


@pytest.mark.parametrize("options", [{"algorithm": "nlmeans", "strength": 8}, {"algorithm": "nlmeans-hq", "sigma": 8}])
@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e5])
def test_one_wild_float_does_not_spread(cpu, options, wild):
    clip = (plain.noisy(plain.panning(3, 48, 48), 8) / 255).astype(np.float32)
    expected = plain.gray(cpu, clip, **options)
    clip[1, 20, 20] = wild
    found = plain.gray(cpu, clip, **options)
    found[1, 20, 20] = expected[1, 20, 20]
    assert np.abs(found - expected).max() < 40 / 255  # its neighbours may keep their noise
    assert np.abs(found - expected).mean() < 0.5 / 255


@pytest.mark.parametrize(
    "options", [{"algorithm": "nlmeans", "strength": 1e-30}, {"algorithm": "nlmeans-hq", "sigma": 1e-30}]
)
def test_next_to_no_strength_changes_nothing(cpu, options):
    clip = plain.noisy(plain.panning(3, 24, 24), 8)
    np.testing.assert_array_equal(plain.gray(cpu, clip, **options), clip)


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"algorithm": "nlmeans", "luma_strength": 8, "chroma_strength": 0}, [True, False, False]),
        ({"algorithm": "nlmeans", "chroma_strength": 8, "sigma": 0}, [False, True, True]),
        ({"algorithm": "nlmeans", "luma_strength": 8, "sigma": 8}, [True, True, True]),
        ({"algorithm": "nlmeans", "strength": 0}, [False, False, False]),
        ({"algorithm": "nlmeans-hq", "luma_strength": 0, "sigma": 8}, [False, True, True]),
    ],
)
def test_only_the_planes_with_a_strength_change(cpu, options, changed):
    clip = plain.noisy(plain.panning(9 * 3, 24, 24, (0, 0)), 8).reshape(9, 3, 24, 24)
    found = np.array(list(Engine(cpu, Layout(24, 24, "yuv"), Options(**options)).run(map(tuple, clip))))
    assert (found != clip).any((0, 2, 3)).tolist() == changed
