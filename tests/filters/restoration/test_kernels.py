"""The stages run once on a short, eventful clip. Then each kernel's output must follow from its inputs."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting.dirt.wear import draw, with_specks
from tests.filters.clips import noisy, pan
from tests.filters.plain.frames import bordered, inside
from tests.filters.restoration import plain_flicker, plain_scratches, plain_specks
from tests.filters.restoration.damage import with_ball, with_flicker, with_line
from tests.filters.support import rare, read, stored
from tests.filters.tolerances import FITTED, ROUNDED
from ungrain._format import Layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.core.planes import planes_of
from ungrain.filters.engine import Engine, Observer, Request
from ungrain.filters.graph import Chain
from ungrain.filters.options import Options
from ungrain.filters.restoration.flicker import smooth
from ungrain.filters.restoration.flicker.stages import Deflicker
from ungrain.filters.restoration.scratches.judge import Span
from ungrain.filters.restoration.scratches.stages import ScratchRemover
from ungrain.filters.restoration.specks.classifier import classifier_weights
from ungrain.filters.restoration.specks.features import FEATURE_ROWS, RAY
from ungrain.filters.restoration.specks.repair import SCRATCH, SPECK, WHOLE
from ungrain.filters.restoration.specks.spikes import Blob, Spike
from ungrain.filters.restoration.specks.stages import MarkCounter, SpeckRemover
from ungrain.filters.transfer.pack import Pack
from ungrain.filters.transfer.unpack import Unpack

WIDTH, HEIGHT, BOLDNESS = 109, 61, 1.5
ORDER = [0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9]  # with a repeat, and picture 9 is a shot of its own
COUNT = len(ORDER)


def eventful():
    random = np.random.default_rng(3)
    luma = pan(10, HEIGHT, WIDTH, speed=2, contrast=25)
    luma[9] = pan(1, HEIGHT, WIDTH, seed=8)[0]
    luma = with_ball(luma, (12, 5), (1, 11), 3, 250)
    luma = with_line(luma, 40 - 2 * np.arange(10), 2, 20, 1)  # a pole
    luma = with_line(luma, 103 + random.normal(0, 1, 10), 2, 250, 0.4)
    luma = with_line(luma, np.full(10, 70), 1, 10, 0.5)
    luma = with_specks(with_flicker(luma, random), random, 2)
    chroma = [pan(10, 31, 55, seed, contrast=6, mean=128) + random.normal(0, 2, (10, 1, 1)) for seed in (1, 2)]
    for frame, place in ((1, (59, 1)), (6, (45, 55))):  # a speck in the corner, and a spark
        draw(luma[frame], [place], 4, 250)
    chroma[0][6, 20:26, 25:31] = 80
    luma[7, 8:] += random.normal(0, 25, (HEIGHT - 8, WIDTH)) * (np.arange(WIDTH) < 30)  # where motion fails
    return [noisy(each, 3, seed)[ORDER] for seed, each in enumerate((luma, *chroma))]


def shot_of(frame, radius):
    """The neighbours behind and ahead."""
    sides = range(frame - 1, max(frame - radius, 0) - 1, -1), range(frame + 1, min(frame + radius + 1, COUNT - 1))
    nearest = [[at for at in side if ORDER[at] != ORDER[at - side.step]][:3] for side in sides]
    return nearest if frame < COUNT - 1 else [[], []]


def clip_in(ring, slots=1):
    return inside(read(ring, slots * COUNT, 0), ring.width, ring.height)


def levels_in(picture, *, border=False):
    values = read(picture, COUNT, 0) if border else clip_in(picture)
    return values.astype(float) * picture.samples.scale + picture.samples.offset


def points_in(ring, slots):
    return np.ascontiguousarray(clip_in(ring, slots)).view(np.int16).reshape(-1, ring.height, ring.width, 2).astype(int)


def assert_holds(picture, found, expected):
    """Both are in 8-bit units."""
    if picture.samples.element == "float32":
        assert_allclose(found, expected, 0, FITTED)
    else:
        step = picture.samples.scale
        assert_allclose(found, expected.clip(0, 256 - step), 0, ROUNDED * step + FITTED)


class Counts(Observer):
    def __init__(self):
        self.counts = []

    def on_output(self, info, frame):
        self.counts.append(info.reports["marks"])


@pytest.fixture(scope="module", params=[(8, 1, (0, 2)), rare((10, 2, (1, 2))), rare((32, 1, (0, 2)))], ids=str)
def run(request, backend):
    bits, size, rounds = request.param
    layout = Layout(WIDTH, HEIGHT, "yuv", bits, (1, 1))
    pictures = Unpack(layout, planes_of(layout)).output
    flicker = Deflicker(pictures, bits)
    analysis = Analysis(flicker.output, rounds)
    scratches = ScratchRemover(flicker.output, analysis, bits, BOLDNESS)
    specks = SpeckRemover(scratches, analysis, BOLDNESS)
    specks.finder.size, scratches.finder.reach = size, 2 + size  # as in a larger picture
    chain = Chain([Pack(specks.output, layout, layout)], reports={"marks": MarkCounter([specks.marks]).output})
    engine, log = Engine(backend, layout, Options(tune="off"), batch=COUNT, chain=chain), Counts()
    frames = zip(*(stored(clip, each.samples) for clip, each in zip(eventful(), pictures, strict=True)), strict=True)
    assert len(list(engine.run(frames, Request(observers=[log])))) == COUNT
    stages = {"flicker": flicker, "motion": analysis.motion, "scratches": scratches, "specks": specks}
    return SimpleNamespace(pictures=pictures, black=0 if bits == 32 else 16, size=size, counts=log.counts, **stages)


def test_thumbnail_and_high_pass(run):
    meter = run.flicker.meter
    for picture, small, box in zip(run.pictures, meter.thumbnails, (2, 1, 1), strict=True):
        expected = plain_flicker.thumbnail(levels_in(picture), (box, box), small.width, small.height)
        assert_allclose(clip_in(small), expected, 0, 1e-4)
    expected = plain_flicker.high_pass(clip_in(meter.thumbnails[0]))
    assert_allclose(read(meter.high_passed, COUNT, 0), expected, 0, ROUNDED)


def test_compare_cells(run):
    meter = run.flicker.meter
    matched, thumbnails = read(meter.high_passed, COUNT, 0), np.array([clip_in(each) for each in meter.thumbnails])
    for pair in (1, 4, 10):
        expected = plain_flicker.compare_cells(matched[pair - 1 :], thumbnails[:, pair - 1 :])
        assert_allclose(clip_in(meter.cells)[pair], np.vstack(expected), 0, 1e-3)


def nodes_in(ring):
    """By frame, row, plane, field and column."""
    return clip_in(ring).reshape(COUNT, ring.height // 3, 3, -1, 8)


def test_fit_nodes(run):
    meter = run.flicker.meter
    nodes, cells = nodes_in(meter.nodes), clip_in(meter.cells).reshape(COUNT, -1, 7, meter.cells.width)
    for pair, row, plane, column in np.ndindex(COUNT - 1, *nodes.shape[1:3], meter.node_columns):
        expected = plain_flicker.fit_node(cells[pair + 1], plane, column, row, meter.spacing / 16, run.black)
        assert_allclose(nodes[pair + 1, row, plane, :, column], expected, FITTED, FITTED)


def test_smooth_nodes(run):
    meter = run.flicker.meter
    nodes, corrections = (nodes_in(each)[..., : meter.node_columns] for each in (meter.nodes, run.flicker.corrections))
    still = [pair for pair in range(1, COUNT) if nodes[pair, :, :, -1].max() < smooth._STILL**2]
    assert still == [4]
    assert corrections.any((1, 3, 4)).all()
    for frame, row, plane, column in np.ndindex(*nodes.shape[:3], meter.node_columns):
        expected = plain_flicker.smooth_node(dict(enumerate(nodes[1:, row, plane, :, column], 1)), still, frame)
        assert_allclose(corrections[frame, row, plane, :, column], expected, 0, FITTED)


def test_correct(run):
    nodes, luma, spacing = nodes_in(run.flicker.corrections), levels_in(run.pictures[0]), run.flicker.meter.spacing
    for at, (picture, output) in enumerate(zip(run.pictures, run.flicker.output, strict=True)):
        expected = [
            plain_flicker.correct(own, light if at else None, some, spacing, picture.plane.shift, run.black)
            for own, light, some in zip(levels_in(picture), luma, nodes[:, :, at], strict=True)
        ]
        assert_holds(output, levels_in(output, border=True), np.array(expected))


def test_column_means_and_find_lines(run):
    finder, fields = run.scratches.finder, points_in(run.motion.field, 2)
    strips, lines = clip_in(finder.strips), clip_in(finder.lines)
    for frame, picture in enumerate(clip_in(run.flicker.output[0].bytes)):
        assert_allclose(strips[frame], plain_scratches.column_means(picture), 0, 1e-4)
        expected = plain_scratches.find_lines(strips[frame], finder.reach, fields[2 * frame :][:2], run.motion.level)
        assert_allclose(lines[frame], expected, 0, FITTED)


def test_judge_lines(run):
    finder, spans = run.scratches.finder, np.array(Span.unpacked(clip_in(run.scratches.spans)[:, 0]))
    lines = clip_in(finder.lines).astype(float)
    for frame in range(COUNT):
        expected = plain_scratches.judge_lines(lines, frame, shot_of(frame, 6), finder.reach, BOLDNESS)
        assert np.array_equal(spans[:, frame], expected)
    assert spans[0, 2, [36, 70]].tolist() == [0, 70]
    assert lines[2, 0, 36] < -20


def test_remove_scratches(run):
    spans = np.swapaxes(Span.unpacked(clip_in(run.scratches.spans)[:, 0]), 0, 1)
    for picture, output in zip(run.flicker.output, run.scratches.output, strict=True):
        pairs = zip(levels_in(picture), spans, strict=True)
        expected = np.array([plain_scratches.remove_scratches(*each, picture.plane.shift[0]) for each in pairs])
        found, margins = levels_in(output, border=True)[:, 8 : 8 + output.height], bordered(expected)
        assert_holds(output, found, margins[:, 8 : 8 + output.height])


@pytest.fixture(scope="module")
def found(run):
    finder = run.specks.finder
    spikes, places = clip_in(finder.spikes, 2).astype(int), points_in(finder.references, 2)
    cells = [
        SimpleNamespace(
            at=(frame, row, column),
            cell=np.array([column, row]),
            numbers=plain_specks.frames_for(frame, shot_of(frame, 3)),
            corners=np.array([(8 * column, 8 * row), *places[2 * frame : 2 * frame + 2, row, column]]),
        )
        for frame, row, column in np.ndindex(COUNT - 1, finder.rows, finder.columns)
    ]
    blobs, luma = clip_in(finder.blobs).astype(int), read(finder.luma, COUNT, 0)
    features = clip_in(run.specks.describer.features).reshape(COUNT, finder.rows, FEATURE_ROWS, -1, 8)
    features = features.swapaxes(2, 3).reshape(*blobs.shape, -1)
    words = {"spikes": spikes[::2], "mismatches": spikes[1::2], "blobs": blobs}
    return SimpleNamespace(cells=cells, luma=luma, features=features, verdicts=clip_in(run.specks.verdicts), **words)


def test_find_spikes_and_join_spikes(run, found):
    fields = points_in(run.motion.field, 2)
    for each in found.cells[::2]:
        frame = each.numbers[0]
        places = plain_specks.compensated(found.luma, fields, run.motion.level, run.size, each.numbers, 8 * each.cell)
        assert np.array_equal(each.corners[1:], places)
        spike = plain_specks.find_spike(found.luma, each.numbers, each.corners)
        assert (found.spikes[each.at], found.mismatches[each.at]) == spike
        assert found.blobs[each.at] == plain_specks.join_spikes(found.spikes[frame], found.mismatches[frame], each.cell)
    assert not found.spikes[-1].any()


def test_describe_spikes(run, found):
    described = [each for each in found.cells if found.blobs[each.at]]
    assert len(described) > 50
    for each in described[::3]:
        around = found.luma, found.spikes, found.mismatches[each.numbers[0]], found.blobs[each.at]
        expected = plain_specks.describe_spike(*around, each.numbers, each.corners, run.size)
        assert np.array_equal(found.features[each.at], expected)


def test_classify_spikes(run, found):
    chroma, reasons = read(run.scratches.output[1].bytes, COUNT, 0), set()
    assert not found.verdicts[found.blobs == 0].any()
    for each in (each for each in found.cells if found.blobs[each.at]):
        frame, height = each.numbers[0], Blob.unpacked(found.blobs[each.at]).height
        peaks = each.corners + Spike.unpacked(found.spikes[each.at]).peak
        if not plain_specks.looks_like_dirt(found.features[each.at], classifier_weights(), BOLDNESS):
            reason = "its look"
        elif plain_specks.may_be_new(found.luma, each.numbers, each.corners):
            reason = "its place"
        elif height > 0 and plain_specks.glows(chroma, 1, -1, each.numbers, peaks):
            reason = "its glow"
        else:
            reason = plain_specks.is_in_flight(found.blobs, frame, shot_of(frame, 3), each.cell, 8 * run.size, BOLDNESS)
        assert found.verdicts[each.at] == 2 * height + bool(reason)
        reasons.add(reason)
    assert reasons >= ({"its look", "its place", "its glow", True, False} if run.size == 1 else {"its look", False})


def test_mark_specks_and_count_marks(run, found):
    marks, weights = read(run.specks.marks, COUNT, 0)[:, 8:-8, 8:-8], points_in(run.specks.weights, 1)
    expected = np.zeros_like(marks)
    expected[:, :HEIGHT, :WIDTH] = SCRATCH * (clip_in(run.scratches.spans) != 0)
    for each in found.cells:
        frame, (x, y) = each.numbers[0], each.corners[0]
        marked, shares = plain_specks.mark_specks(
            found.luma, found.verdicts[frame], each.numbers, each.corners, WIDTH, HEIGHT
        )
        expected[frame, y : y + 8, x : x + 8][marked] = SPECK
        assert_allclose(weights[each.at], [0, 0] if shares is None else shares * WHOLE + 1, 0, 1)
    assert np.array_equal(marks, expected)
    assert run.counts == np.count_nonzero(expected, (1, 2)).tolist()


def test_fill_specks(run, found):
    weights, cells = (points_in(run.specks.weights, 1) - 1) / WHOLE, {each.at: each for each in found.cells}
    assert weights[weights.min(-1) >= 0].sum(-1).min() < 0.5 or run.size > 1  # some are filled from around them
    for picture, output in zip(run.scratches.output[:2], run.specks.output, strict=False):
        shift, levels, expected = picture.plane.shift, levels_in(picture), levels_in(picture)
        marked = clip_in(run.specks.marks)[:, :: 1 << shift[1], :: 1 << shift[0]] == SPECK
        for frame, y, x in np.argwhere(marked):
            cell = cells[frame, (y << shift[1]) // 8, (x << shift[0]) // 8]
            where = cell.numbers, cell.corners, weights[cell.at], np.array([x, y]), shift, RAY * run.size >> shift[1]
            expected[frame, y, x] = plain_specks.fill_sample(levels, marked[frame], *where)
        assert_holds(output, levels_in(output), expected)
        was_mirrored = levels_in(picture, border=True) == bordered(levels)
        assert np.array_equal(levels_in(output, border=True)[was_mirrored], bordered(levels_in(output))[was_mirrored])
