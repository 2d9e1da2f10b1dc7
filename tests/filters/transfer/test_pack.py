"""`unpack` and `pack`."""

from dataclasses import replace

import numpy as np
import pytest

from tests.filters import tolerances
from tests.filters.plain import frames as plain
from tests.filters.support import FIRST, SIZES, extremes, prepared, rare, read, ring_of
from ungrain._format import Layout
from ungrain.filters.core.launcher import Launcher
from ungrain.filters.core.pictures import Picture, Quantize
from ungrain.filters.core.planes import planes_of
from ungrain.filters.transfer.pack import Packer
from ungrain.filters.transfer.unpack import Unpacker

COUNT = 3
FRAMES = range(FIRST, FIRST + COUNT)
GUARD = 0xA5
FORMATS = {
    "420": Layout(1, 1, "yuv", 8, (1, 1)),
    "410-fields-alpha": Layout(1, 1, "yuv", 8, (2, 2), alpha=True, interlaced=True),
    "422-10-fields": Layout(1, 1, "yuv", 10, (1, 0), interlaced=True),
    "444-12-full": Layout(1, 1, "yuv", 12, full_range=True),
    "gray-16": Layout(1, 1, bits=16),
    "444-float": Layout(1, 1, "yuv", 32),
    "rgba": Layout(1, 1, "rgb", 8, alpha=True),
    "rgb-float-fields": Layout(1, 1, "rgb", 32, interlaced=True),
}


def sized(name):
    return [replace(FORMATS[name], width=width, height=height) for width, height in [*SIZES, (32, 6)]]


def clip_of(random, layout):
    """An array for each channel."""
    if layout.bits == 32:
        return [random.uniform(-0.6, 1.2, (COUNT, *shape)).astype(np.float32) for shape in layout.shapes]
    return [extremes(random, (COUNT, *shape), 2**layout.bits - 1).astype(layout.dtype) for shape in layout.shapes]


def joined(channels):
    return np.concatenate([channel.reshape(COUNT, -1) for channel in channels], 1)


def unpacked(backend, layout, plane, channels, samples, exact=False):
    ring = Picture(plane, samples)
    ring.allocate(backend, COUNT + 2)
    Unpacker(Launcher(backend), layout, plane, ring, exact=exact).run(backend.to_device(joined(channels)), FRAMES)
    assert not read(ring)[COUNT:].any(), "wrote to other frames' slots"
    return ring


def packed(backend, source, target, rings, dither=False, frames=FRAMES):
    """An array for each channel, from a ring for each plane."""
    buffer, planes = backend.to_device(np.full(len(frames) * target.nbytes + 64, GUARD, np.uint8)), planes_of(source)
    for plane, ring in zip(planes, rings, strict=True):
        own = rings[plane.first_row :: plane.row_step][:3] if plane.opponent else [ring]
        Packer(Launcher(backend), source, target, plane, own, dither=dither).run(buffer, frames)
    data = backend.to_host(buffer)
    assert (data[-64:] == GUARD).all(), "wrote past the last frame"
    return [np.array(each) for each in zip(*map(target.split, data[:-64].reshape(len(frames), -1)), strict=True)]


def spoil(random, channels):
    for channel in channels:
        spoilt = random.random(channel.shape) < 0.3
        channel[spoilt] = random.choice([np.nan, np.inf, -np.inf, 2.0**20, -3e38], spoilt.sum())


@pytest.mark.parametrize("name", [rare(name) if "rgb" in name else name for name in FORMATS])
def test_unpack_mirrors_mixes_and_repairs_each_plane_and_makes_bytes_of_it(backend, random, name):
    for layout in sized(name):
        channels = clip_of(random, layout)
        if layout.bits == 32:
            spoil(random, channels)
        for plane in planes_of(layout):
            expected = plain.unpack(channels, plane)
            found = read(unpacked(backend, layout, plane, channels, plane.samples), COUNT)
            quantize = prepared(backend, Quantize(unpacked(backend, layout, plane, channels, plane.samples)), COUNT)
            quantize.run(FRAMES, None)
            small = read(quantize.output, COUNT)
            assert np.abs(found - expected).max() <= tolerances.FLOAT * 255 / plane.samples.scale * plane.opponent
            centre = 128 * (plane.chroma and (layout.bits == 32 or layout.color == "rgb"))
            mirrored = plain.bordered(plain.inside(expected, plane.width, plane.height))
            in_bytes = mirrored * (255 if layout.bits == 32 else 256 / 2**layout.bits) + centre
            assert np.abs(small - in_bytes.clip(0, 255)).max() <= tolerances.ROUNDED


@pytest.mark.parametrize("name", ["420", "410-fields-alpha", "422-10-fields", "444-float"])
def test_a_plane_that_is_only_passed_through_keeps_every_bit(backend, random, name):
    for layout in sized(name):
        channels = clip_of(random, layout)
        if layout.bits == 32:
            spoil(random, channels)
        rings = [unpacked(backend, layout, plane, channels, plane.samples, exact=True) for plane in planes_of(layout)]
        assert joined(packed(backend, layout, layout, rings, dither=True)).tobytes() == joined(channels).tobytes()


def estimates_of(random, backend, layout):
    """Rings of filtered planes that overshoot the samples' range, and the channels that they stand for."""
    largest = 1 if layout.bits == 32 else 2**layout.bits
    channels = [random.uniform(-0.6, 1.2, (COUNT, *shape)) * largest for shape in layout.shapes]
    rings = []
    for plane in planes_of(layout):
        step, rows = plane.estimates.scale / plane.samples.scale, np.s_[:, plane.first_row :: plane.row_step]
        if plane.estimates.element == "uint16":
            channels[plane.channel] = np.rint(channels[plane.channel] / step).clip(0, 65535) * step
        values = np.tensordot(plain.OPPONENT[plane.channel], channels[:3], 1) if plane.opponent else None
        values = channels[plane.channel] if values is None else values
        rings.append(ring_of(backend, (values[rows] / step).astype(plane.estimates.element), plane.estimates))
    return rings, channels


@pytest.mark.parametrize(
    ("name", "depth"),
    [
        *((name, layout.bits) for name, layout in FORMATS.items()),
        ("410-fields-alpha", 10),
        ("422-10-fields", 16),
        ("444-12-full", 16),
        ("444-float", 10),
        rare("rgba", 16),
        rare("rgb-float-fields", 8),
    ],
)
def test_pack_unmixes_scales_rounds_and_clamps_to_the_depth(backend, random, name, depth):
    for layout in sized(name):
        target = replace(layout, bits=depth)
        rings, channels = estimates_of(random, backend, layout)
        for number, (found, values) in enumerate(zip(packed(backend, layout, target, rings), channels, strict=True)):
            expected = plain.at_depth(values, layout, target, number)
            if depth == 32:
                assert np.abs(found - expected).max() <= tolerances.FLOAT
            else:
                assert np.abs(found - expected.clip(0, 2**depth - 1)).max() <= tolerances.ROUNDED


def dithered(backend, values, frames=FRAMES):
    """Interlaced 4:4:4 at 8 bits, with the same values in each channel and field."""
    layout = Layout(values.shape[2], 2 * values.shape[1], "yuv", interlaced=True)
    ring = ring_of(backend, (values * 256).astype(np.uint16), planes_of(layout)[0].estimates, frames.start)
    channels = np.array(packed(backend, layout, layout, [ring] * 6, dither=True, frames=frames))
    return np.concatenate([channels[:, :, ::2], channels[:, :, 1::2]])


def test_dither_leaves_whole_values_and_rounds_the_rest_up_as_often_as_their_fraction(backend):
    values = np.tile(np.array([0, 255, 100, 7.125, 7.5, 254.75]).repeat(64)[:, None], (COUNT, 1, 61))
    found = dithered(backend, values)
    assert ((found == np.floor(values)) | (found == np.ceil(values))).all()
    # Chance leaves 0.002 in these means, and the dither's range is 1.6% short so as to spare whole values.
    assert np.abs((found - values).reshape(6 * COUNT, 6, -1).mean((0, 2))).max() < 0.012


def test_dither_has_no_pattern_in_space_and_none_between_frames_fields_or_channels(backend):
    found = dithered(backend, np.full((COUNT, 64, 61), 7.5)).reshape(-1, 64, 61) * 2.0 - 15
    spectra = np.fft.fft2(found)
    likeness = np.fft.ifft2(spectra[:, None] * spectra.conj()).real / found[0].size  # of each pair, at each shift
    likeness[..., 0, 0] -= np.eye(len(found))
    assert np.abs(likeness).max() < 6 / found[0].size ** 0.5  # six deviations of chance


@pytest.mark.parametrize("first", [FIRST, 2**28 - 2, 2**40])
def test_a_frames_dither_depends_on_its_number_and_not_on_its_place_in_a_batch(backend, first):
    values = np.full((COUNT, 9, 13), 7.5)
    whole, alone = (dithered(backend, values[skip:], range(first + skip, first + COUNT)) for skip in (0, COUNT - 1))
    assert np.array_equal(whole[:, -1:], alone)


@pytest.mark.parametrize("name", ["420", "rgb-float-fields"])
def test_bands_of_rows_cover_all_that_unpack_and_pack_touch(checked, random, name):
    layout = replace(FORMATS[name], width=61, height=701)
    channels, results = clip_of(random, layout), []
    for checked.largest_binding in (2**62, (COUNT - 1) * layout.nbytes + layout.nbytes * 3 // 4):
        rings = [unpacked(checked, layout, plane, channels, plane.samples) for plane in planes_of(layout)]
        results.append([each.tobytes() for each in (*map(read, rings), *packed(checked, layout, layout, rings))])
    assert checked.windowed == {"unpack", "pack"}
    assert results[0] == results[1]
