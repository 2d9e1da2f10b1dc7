import gc
import inspect
import os
import pickle
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ungrain
from tests.library.clips import QUICK, as_y4m, clean, noisy, noisy_rgb, noisy_yuv, packed, y4m_pixels
from ungrain import Denoiser, OptionError, UngrainError
from ungrain._library.keywords import Keywords
from ungrain.filters.options import Options

LENGTH = 260  # far more than the cache holds


class Counted:
    """A clip that notes which frames are read."""

    def __init__(self, frames):
        self.frames, self.read = frames, []

    def __len__(self):
        return len(self.frames)

    def __getitem__(self, number):
        self.read.append(number)
        return self.frames[number]


@pytest.fixture(scope="module")
def denoiser():
    return Denoiser(**QUICK)


@pytest.fixture(scope="module")
def clip():
    return noisy(LENGTH)


@pytest.fixture(scope="module")
def expected(denoiser, clip):
    return np.stack(list(denoiser.stream(clip)))


def test_the_keywords_are_the_commands_options():
    assert Keywords.__annotations__.keys() == {each.name for each in fields(Options)} ^ {
        "mask",
        "accelerators",
        "device",
        "rate",
    }
    assert {"accelerators", "device"} <= inspect.signature(ungrain.denoise_file).parameters.keys()


def test_a_stream_is_denoised(clip, expected):
    before, after = (np.std(each - clean(LENGTH)) for each in (clip, expected))
    assert after < before / 2


def test_a_stream_has_the_pixels_that_a_file_gets(denoiser, tmp_path):
    frames = noisy_yuv(12)
    (tmp_path / "in.y4m").write_bytes(as_y4m(frames))
    ungrain.denoise_file(tmp_path / "in.y4m", tmp_path / "out.y4m", **QUICK)
    assert packed(denoiser.stream(frames)) == y4m_pixels((tmp_path / "out.y4m").read_bytes(), 12)


def test_a_stream_may_be_endless_and_reuse_one_array(denoiser, clip, expected):
    taken = []

    def camera():
        frame = np.empty_like(clip[0])
        while True:
            frame[:] = clip[len(taken)]
            taken.append(None)
            yield frame

    stream = denoiser.stream(camera())
    assert_array_equal([next(stream) for _ in range(20)], expected[:20])
    assert len(taken) <= 20 + denoiser.reach + 16


def test_streams_of_one_denoiser_do_not_disturb_each_other(denoiser, clip, expected):
    pairs = list(zip(denoiser.stream(clip[:60]), denoiser.stream(noisy(60, seed=1)), strict=True))
    assert_array_equal([first for first, _ in pairs[:30]], expected[:30])


def test_an_abandoned_stream_leaves_nothing_behind(denoiser, clip, expected):
    next(denoiser.stream(255 - clip))
    assert_array_equal(next(denoiser.stream(clip)), expected[0])


def test_an_empty_clip_gives_nothing(denoiser):
    assert list(denoiser.stream([])) == list(denoiser.open([])) == []


def test_reach_needs_no_device_and_bounds_what_matters(denoiser, clip, expected):
    assert Denoiser(preset="veryfast", device="discrete:99").reach == denoiser.reach
    for number in (100, 101, 107):
        changed = np.random.default_rng(number).integers(256, size=clip.shape, dtype=np.uint8)
        near = slice(number - denoiser.reach, number + denoiser.reach + 1)
        changed[near] = clip[near]
        assert_array_equal(denoiser.denoise(changed)[number], expected[number])


ORDERS = {  # and how many times the clip may be read to serve each
    "forwards": (range(LENGTH), 1),
    "every third": (range(0, LENGTH, 3), 1),
    "nearly forwards": ([number ^ 7 for number in range(256)], 1.4),
    "backwards": (range(LENGTH)[::-1], 4),
    "two places in turn": ([number + half for number in range(130) for half in (0, 130)], 4),
    "shuffled": (random.Random(0).sample(range(LENGTH), 15), 15),
}


@pytest.mark.parametrize("name", ORDERS)
def test_any_order_gives_the_same_bytes_without_a_restart_for_each_frame(denoiser, clip, expected, name):
    (order, passes), source = ORDERS[name], Counted(clip)
    frames = denoiser.open(source)
    assert_array_equal([frames[number] for number in order], expected[list(order)])
    assert len(source.read) <= passes * LENGTH + 1


def test_sixteen_threads_get_the_same_bytes(denoiser, clip, expected):
    order = [*range(100), *random.Random(1).sample(range(LENGTH), 20)]
    with ThreadPoolExecutor(16) as pool:
        assert_array_equal(list(pool.map(denoiser.open(clip).__getitem__, order)), expected[order])


def test_an_open_clip_is_a_sequence(denoiser, clip, expected):
    frames = denoiser.open(clip)
    assert len(frames) == LENGTH
    assert_array_equal(frames[np.int64(-1)], expected[-1])
    assert_array_equal(frames[-9::4], expected[-9::4])
    for number in (LENGTH, -LENGTH - 1):
        with pytest.raises(IndexError, match=f"no frame {number} "):
            frames[number]


def test_writing_to_a_frame_does_not_change_the_next_request_for_it(denoiser, clip, expected):
    frames = denoiser.open(clip)
    frames[5][:] = 0
    assert_array_equal(frames[5], expected[5])


def test_a_failed_read_is_raised_and_can_be_tried_again(denoiser, clip, expected):
    source = Counted(clip)
    frames = denoiser.open(source)
    source.frames = clip[:50]
    with pytest.raises(IndexError, match="out of bounds"):
        list(frames)
    source.frames = clip
    assert_array_equal(frames[:60], expected[:60])


def test_an_open_clip_frees_its_engine_without_the_collector(denoiser, clip):
    frames = denoiser.open(clip)
    frames[0]
    engine = weakref.ref(frames._started[0].engine)
    gc.disable()
    try:
        del frames
        assert engine() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("chroma", "subsampling"),
    [((9, 13), (0, 0)), ((5, 7), (1, 1)), ((9, 7), (1, 0)), ((9, 4), (2, 0)), ((3, 4), (2, 2)), ((5, 13), (0, 1))],
)
def test_subsampling_is_read_from_the_shapes(chroma, subsampling, engines_made):
    frames = noisy_yuv(2, chroma, (9, 13))
    assert packed(Denoiser(strength=0, **QUICK).stream(frames)) == packed(frames)
    assert [(layout.color, layout.subsampling) for layout in engines_made] == [("yuv", subsampling)]


def test_rgb_frames_come_back_as_they_went_in(denoiser):
    clip = noisy_rgb(5)
    expected = denoiser.denoise(clip)
    assert_array_equal(list(denoiser.stream(clip)), expected)
    assert_array_equal(denoiser.open(clip.transpose(0, 3, 1, 2))[2], expected[2].transpose(2, 0, 1))


def test_ten_bits_are_filtered_like_eight(denoiser, clip, expected):
    deep = np.stack(list(denoiser.stream(clip[:60].astype(np.uint16) << 2, bits=10)))
    assert deep.dtype == np.uint16
    assert np.abs(deep[:30] / 4 - expected[:30]).mean() < 0.4


def test_depth_shifts_unless_the_range_is_full():
    deepen, white = Denoiser(strength=0, depth=16, **QUICK), [np.full((8, 8), 255, np.uint8)]
    assert [next(deepen.stream(white, full_range=full)).max() for full in (False, True)] == [0xFF00, 0xFFFF]


def test_interlaced_fields_do_not_mix(denoiser, clip):
    combed = clip[:8].copy()
    combed[:, 1::2] = 50
    assert (np.stack(list(denoiser.stream(combed, interlaced=True)))[:, 1::2] == 50).all()


def test_nlmeans_matches_on_a_reference_by_every_route():
    denoiser = Denoiser(algorithm="nlmeans", strength=5, temporal_radius=1, search_radius=2, accelerators="cpu")
    clip, guide = noisy(40), clean(40).round().astype(np.uint8)
    guided = denoiser.denoise(clip, reference=guide)
    assert np.std(guided - clean(40)) < np.std(denoiser.denoise(clip) - clean(40))
    assert_array_equal(list(denoiser.stream(iter(clip), reference=iter(guide))), guided)
    assert_array_equal(denoiser.open(clip, reference=guide)[::-13], guided[::-13])
    with pytest.raises(OptionError, match="has 39 frames, but the clip has 40"):
        denoiser.open(clip, reference=guide[1:])
    with pytest.raises(OptionError, match="ends before frame 39"):
        list(denoiser.stream(clip, reference=guide[1:]))


@pytest.mark.parametrize("method", ["stream", "open", "denoise"])
def test_a_reference_that_would_be_ignored_is_refused_at_once(denoiser, clip, method):
    with pytest.raises(OptionError, match="would ignore a reference"):
        getattr(denoiser, method)(clip, reference=clip)


BYTES = np.zeros((8, 8), np.uint8)


@pytest.mark.parametrize(
    ("frames", "keywords", "message"),
    [
        ([BYTES, BYTES[1:]], {}, r"frame 1 is uint8 \(7, 8\), but the clip's frames are uint8 \(8, 8\)"),
        ([BYTES, BYTES / 2], {}, "frame 1 is float64"),
        ([(BYTES, BYTES[3:], BYTES[3:])], {}, "fit no subsampling"),
        ([(BYTES, BYTES / 2, BYTES)], {}, "of one type"),
        ([(BYTES,) * 5], {}, "1 to 4 planes"),
        ([()], {}, "1 to 4 planes"),
        (BYTES, {}, "a frame is a 2-D array"),
        ("noisy.mkv", {}, "a frame is a 2-D array"),
        ([BYTES[:0]], {}, "1 to 16384 pixels a side"),
        ([BYTES.astype(int)], {}, "not int64"),
        ([BYTES], {"bits": 10}, "bits=10 does not fit uint8"),
        ([BYTES + np.uint16(1024)], {"bits": 10}, "a sample of 1024"),
    ],
)
def test_bad_frames_get_one_clear_line(denoiser, frames, keywords, message):
    for method in denoiser.stream, denoiser.open:
        with pytest.raises(OptionError, match=message):
            list(method(frames, **keywords))


def test_bad_arguments_get_one_clear_line(denoiser, clip):
    with pytest.raises(OptionError, match="no option named 'strenght'"):
        Denoiser(strenght=1)
    with pytest.raises(OptionError, match="strength must be"):
        Denoiser(strength=-1)
    with pytest.raises(OptionError, match="use stream"):
        denoiser.open(iter(clip))
    with pytest.raises(UngrainError, match="discrete"):
        Denoiser(accelerators="cpu", device="discrete:0").denoise(clip)


def test_a_used_denoiser_can_be_pickled(denoiser, clip, expected):
    assert_array_equal(pickle.loads(pickle.dumps(denoiser)).open(clip)[9], expected[9])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_denoise():
    script = f"""
import os, signal, numpy, ungrain
clip = numpy.random.default_rng(0).integers(100, 120, (4, 24, 32), "uint8")
for _ in range(3):  # enough to leave every pool with idle threads
    expected = ungrain.Denoiser(**{QUICK}).denoise(clip)
if not os.fork():
    signal.alarm(30)
    os._exit(int((ungrain.denoise(clip, **{QUICK}) != expected).any()))
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
