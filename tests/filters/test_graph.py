"""A stage can stand anywhere in a chain, and all that follows from its place is derived."""

import gc
import weakref

import numpy as np
import pytest

from tests.filters.clips import noisy, pan, run
from tests.filters.stages import Echo, echoed
from ungrain import UngrainError
from ungrain._format import Layout
from ungrain.filters.analysis.analysis import Analysis
from ungrain.filters.collaborative.passes import collaborative_passes
from ungrain.filters.collaborative.presets import PRESET_TABLE
from ungrain.filters.core.planes import planes_of
from ungrain.filters.engine import Engine, Observer, Request, plan, reach
from ungrain.filters.graph import Chain
from ungrain.filters.options import Options
from ungrain.filters.per_frame import PerFrame
from ungrain.filters.transfer.pack import Pack
from ungrain.filters.transfer.unpack import Unpack

LAYOUT, CUT = Layout(56, 40), 30
CLIP = np.concatenate([noisy(pan(CUT, 40, 56), 8), noisy(pan(40, 40, 56, seed=5), 8, 1)])
OPTIONS = Options(preset="veryfast", tune="off")
AMOUNT = PerFrame(0.25, [(range(40, 43), 0.0), (range(5, 11), 0.5)])


def engine_with(backend, place=None, distance=0, batch=None, layout=LAYOUT, *, filtering=True):
    preset, reports = PRESET_TABLE["veryfast"], {}
    pictures = Unpack(layout, planes_of(layout)).output
    if place == "before motion":
        pictures = Echo(pictures[0], distance, AMOUNT).output
    analysis = Analysis(pictures, preset.motion_rounds)
    if place == "before the filter":
        stage = Echo(pictures[0], distance, AMOUNT, analysis.scenes)
        pictures, reports = stage.output, {"mixed with": stage.mixed_with}
    if filtering:
        pictures = collaborative_passes(pictures, analysis, preset, {0: 1.0})
    if place == "after the filter":
        pictures = Echo(pictures[0], distance, AMOUNT).output
    chain = Chain([Pack(pictures, layout, layout)], analysis, reports)
    return Engine(backend, layout, OPTIONS, batch=batch, chain=chain)


class Log(Observer):
    def __init__(self):
        self.events, self.infos = [], []

    def on_start(self, request):
        self.events.append("start")

    def on_input(self, number, frame):
        self.events.append(("in", number))

    def on_output(self, info, frame):
        self.events.append(("out", info.number))
        self.infos.append(info)

    def on_end(self):
        self.events.append("end")


def test_a_stage_before_motion_is_as_if_the_clip_had_been_changed(cpu):
    expected = run(Engine(cpu, LAYOUT, OPTIONS), echoed(CLIP, 3, AMOUNT))
    assert np.array_equal(run(engine_with(cpu, "before motion", 3), CLIP), expected)


def test_a_stage_before_the_filter_knows_the_scenes_feeds_the_filter_and_reports_to_the_host(cpu):
    changed, log = echoed(CLIP, 2, AMOUNT, [CUT]), Log()
    assert np.array_equal(run(engine_with(cpu, "before the filter", 2, filtering=False), CLIP), changed)
    result = run(engine_with(cpu, "before the filter", 2), CLIP, observers=[log])
    assert [info.reports["mixed with"] for info in log.infos[27:31]] == [29, 29, 29, 32]
    fed, plain = (run(engine_with(cpu), each).astype(int) for each in (changed, CLIP))
    assert np.std(result - fed) < np.std(result - plain) / 2  # not the same: its noise was measured before the stage


def test_a_stage_after_the_filter_gets_its_estimate_and_a_parameter_for_each_frame(cpu):
    estimate = run(Engine(cpu, LAYOUT, Options(preset="veryfast", depth=16, tune="off")), CLIP) / np.float32(256)
    assert np.array_equal(run(engine_with(cpu, "after the filter", -5), CLIP), echoed(estimate, -5, AMOUNT))


@pytest.mark.parametrize("place", ["before motion", "before the filter", "after the filter"])
@pytest.mark.parametrize("distance", [-6, 14])
def test_the_derived_rings_and_reach_suffice_wherever_a_stage_stands(cpu, place, distance):
    whole = run(engine_with(cpu, place, distance, batch=1), CLIP)
    engine = engine_with(cpu, place, distance, batch=16)
    assert np.array_equal(run(engine, CLIP), whole)
    part = run(engine, CLIP[37 - engine.reach :], first=37 - engine.reach, start=37, stop=41)
    assert np.array_equal(part, whole[37:41])


def test_a_stage_adds_its_window_to_the_reach_and_the_lag(cpu):
    plain, behind, ahead = (
        engine_with(cpu, *each).schedule for each in ((), ("before motion", -6), ("before motion", 9))
    )
    assert (plain.reach, plain.lag) == ((20, 12), 20)
    assert (behind.reach, behind.lag) == ((26, 12), 20)
    assert (ahead.reach, ahead.lag) == ((20, 21), 29)


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        ({"preset": "veryfast"}, 20),
        ({}, 31),
        ({"network": False}, 31),
        ({"preset": "veryslow"}, 42),
        ({"preset": "veryslow", "network": False}, 53),
        ({"temporal_radius": 0}, 18),
        ({"algorithm": "nlmeans-hq", "prefilter": "nlm"}, 22),
        ({"algorithm": "nlmeans", "strength": 3, "temporal_radius": 2}, 5),
        ({"algorithm": "nlmeans", "strength": 3}, 0),
    ],
)
def test_the_reach_of_each_chain(options, frames):
    assert reach(Options(**options)) == frames


def test_motion_fields_may_stay_for_hundreds_of_frames(cpu):
    pictures = Unpack(LAYOUT, planes_of(LAYOUT)).output
    analysis = Analysis(pictures, PRESET_TABLE["veryfast"].motion_rounds)
    delayed = Echo(pictures[0], 200, PerFrame(0.0)).output
    chain = Chain([Pack(collaborative_passes(delayed, analysis, PRESET_TABLE["veryfast"], {0: 1.0}), LAYOUT, LAYOUT)])
    assert np.array_equal(run(Engine(cpu, LAYOUT, OPTIONS, chain=chain), CLIP), run(engine_with(cpu), CLIP))
    assert analysis.motion.field.slots > 400


def test_a_chain_that_cannot_fit_names_the_stage_and_the_limit(checked):
    with pytest.raises(UngrainError, match=r"needs \d+ frames of 56x40 at once, which is more than a kernel can index"):
        engine_with(checked, "before motion", 3000)
    checked.largest_binding = 4 << 20
    with pytest.raises(UngrainError, match=r"the \w+ stage needs more than the 4 MiB that this device can bind"):
        engine_with(checked, layout=Layout(4000, 600))


@pytest.mark.parametrize("options", [{"preset": "veryfast"}, {"algorithm": "nlmeans-hq"}], ids=str)
def test_the_plan_foretells_the_memory(cpu, monkeypatch, options):
    layout, options, sizes, allocate = Layout(1920, 1080, "yuv", 8, (1, 1)), Options(**options), [], cpu.buffer
    planned = plan(cpu, layout, options)
    monkeypatch.setattr(cpu, "buffer", lambda nbytes, **how: sizes.append(nbytes) or allocate(nbytes, **how))
    assert Engine(cpu, layout, options).plan == planned
    assert sum(sizes) <= planned.nbytes < 1.02 * sum(sizes)


def test_a_stages_own_buffers_count_in_the_plan(cpu, monkeypatch):
    before = engine_with(cpu, "before motion", 1, batch=3).plan
    monkeypatch.setattr(Echo, "buffer_bytes", lambda self, backend, batch: 1000 * batch)
    after = engine_with(cpu, "before motion", 1, batch=3).plan
    assert after.nbytes - before.nbytes == after.buffer_bytes - before.buffer_bytes == 3000


@pytest.mark.parametrize(
    "more",
    [{"dirt": True, "deflicker": True, "shadow_strength": 2}, {"algorithm": "nlmeans-hq", "preset": None}],
    ids=str,
)
def test_the_rings_go_with_their_engine_and_need_no_garbage_collection(cpu, request, more):
    engine = Engine(cpu, LAYOUT, Options(**{"preset": "veryfast"} | more))
    list(engine.run([(frame,) for frame in CLIP[:3]]))
    request.addfinalizer(gc.enable)
    gc.disable()
    parts = weakref.WeakSet([*engine.schedule.stages, *engine.schedule.slots])
    del engine
    assert not list(parts)


def test_observers_see_each_frame_in_order_and_no_more_is_read_ahead_than_planned(backend):
    engine, log = Engine(backend, LAYOUT, OPTIONS, batch=3), Log()
    assert len(run(engine, CLIP[2:], first=2, start=25, observers=[log])) == 45
    assert (log.events[0], log.events[-1]) == ("start", "end")
    assert [info.number for info in log.infos] == list(range(25, 70))
    assert [info.number for info in log.infos if info.starts_scene] == [CUT]
    taken, leads = [], []
    for kind, number in log.events[1:-1]:
        if kind == "in":
            taken.append(number)
        else:
            leads.append(taken[-1] - number)
    assert taken == list(range(2, 70))
    assert max(leads) == engine.plan.lookahead


def test_frames_on_the_device_can_be_kept(cpu):
    engine = Engine(cpu, LAYOUT, OPTIONS)
    places = [cpu.buffer(LAYOUT.nbytes) for _ in range(9)]
    assert list(engine.run_on_device(map(cpu.to_device, CLIP[:9]), Request(), places)) == places
    assert np.array_equal([cpu.to_host(each).reshape(40, 56) for each in places], run(engine, CLIP[:9]))


def test_a_parameter_comes_in_runs_of_one_value():
    touching = PerFrame("a", [(range(4, 6), "c"), (range(2, 4), "b")])
    assert list(touching.runs(range(1, 8))) == [
        (range(1, 2), "a"),
        (range(2, 4), "b"),
        (range(4, 6), "c"),
        (range(6, 8), "a"),
    ]
