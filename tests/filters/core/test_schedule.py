"""The kernels together: no index strays, and no batch size, starting point or band of rows changes a byte.

Small seeded gains and the tiny U-Net stand in for the others, which take longer and touch the same memory.
"""

from dataclasses import replace

import numpy as np
import pytest

from tests.filters.support import footage, made_up_gain
from ungrain import lanes
from ungrain._format import LARGEST_SIDE, Layout
from ungrain.filters import graph as pipeline
from ungrain.filters.analysis import analysis
from ungrain.filters.collaborative import passes as collaborative
from ungrain.filters.collaborative.gain import Gain
from ungrain.filters.collaborative.presets import preset_for
from ungrain.filters.core.rings import Ring
from ungrain.filters.engine import Engine, Request
from ungrain.filters.options import PRESETS, Options
from ungrain.runtime import Accelerator, Buffer, list_devices
from ungrain.runtime._backends.cpu import CpuBackend

GAINS = {
    "early": Gain.from_json(made_up_gain(4, ["own"], [])),
    "later": Gain.from_json(made_up_gain(5, ["guide_own"], [], guided=True)),
}


@pytest.fixture(autouse=True)
def _small_networks(monkeypatch):
    def with_small_networks(options):
        preset = preset_for(options)
        passes = [
            replace(each, gain="later" if at else "early", noise_threshold=0.0) for at, each in enumerate(preset.passes)
        ]
        return replace(preset, passes=tuple(passes), network=preset.network and "tiny")

    monkeypatch.setattr(pipeline, "preset_for", with_small_networks)
    monkeypatch.setattr(collaborative, "load_gain", lambda name: GAINS.get(name, GAINS["early"]))


def clip_for(random, layout, count, speed=(2, -1)):
    """Frames with a one-frame shot and a run of repeats, if there is room."""
    channels = [footage(random, count, columns, rows, speed=speed) for rows, columns in layout.shapes]
    for channel in channels:
        channel[9:10] = 255 - channel[9:10, ::-1]
        channel[15:18] = channel[14:15]
    scale = 1 / 255 if layout.bits == 32 else 2 ** (layout.bits - 8)
    return list(zip(*((channel * scale).astype(layout.dtype) for channel in channels), strict=True))


def bytes_of(frames):
    return [b"".join(plane.tobytes() for plane in planes) for planes in frames]


def filtered(backend, layout, clip, batch=None, **options):
    return bytes_of(Engine(backend, layout, Options(tune="off", **options), batch=batch).run(clip))


@lanes.kernel
def copy_row(source: lanes.Memory, start: lanes.Int, target: lanes.Memory):
    target.store_row(0, source.row(start))


def test_the_checked_backend_notices_one_stray_element(checked):
    program, source, target = checked.compile(copy_row), checked.buffer(64), checked.buffer(32)
    program(1, source.window(4, 36), 1, target)
    for buffer, start in ((source, 9), (source.window(4, 36), 0), (source.window(4, 36), 2)):
        with pytest.raises(IndexError, match=r"outside source$"):
            program(1, buffer, start, target)
    with pytest.raises(IndexError, match=r"outside target$"):
        program(1, source, 0, target.slice(0, 31))


@pytest.mark.parametrize(
    "layout",
    [
        Layout(1, 1),
        Layout(1, 2, "yuv", 8, (2, 2), interlaced=True),
        Layout(3, 5, "yuv", 8, (2, 2), alpha=True, interlaced=True),
        Layout(9, 7, "yuv", 8, (1, 1), interlaced=True),
        Layout(48, 33, "yuv", 8, (2, 2)),  # a ring's rows have no room to spare at this width
        Layout(47, 65, "yuv", 8, (2, 0), interlaced=True),
        Layout(LARGEST_SIDE, 1),
        Layout(1, LARGEST_SIDE),
    ],
    ids=lambda layout: f"{layout.width}x{layout.height}",
)
def test_no_kernel_leaves_its_buffers_at_any_size(checked, random, layout):
    count = 3 if LARGEST_SIDE in (layout.width, layout.height) else 12
    assert len(filtered(checked, layout, clip_for(random, layout, count, speed=(7, 9)))) == count


@pytest.mark.parametrize(
    ("preset", "radius"), [*((preset, None) for preset in PRESETS), ("base", 0), ("base", 1), ("veryslow", 2)]
)
def test_neither_batch_size_nor_starting_point_changes_a_byte(checked, random, preset, radius):
    """A ring with too few slots, or a sum that is left behind, would show here."""
    layout, options = Layout(19, 13), Options(preset=preset, temporal_radius=radius, tune="off")
    engines = [Engine(checked, layout, options, batch=batch) for batch in (1, 3, 16)]
    start = engines[0].reach + 22
    clip = clip_for(random, layout, start + engines[0].reach + 4)
    whole = bytes_of(engines[0].run(clip))
    assert whole != bytes_of(clip)
    for engine in engines[1:]:
        assert bytes_of(engine.run(clip)) == whole
        for wanted in (start, start - 11):
            first = max(wanted - engine.reach, 0)
            assert bytes_of(engine.run(clip[first:], Request(first, wanted, wanted + 2))) == whole[wanted : wanted + 2]


@pytest.mark.parametrize("sigma", [1e-30, 1e-37, 1e-60])
def test_noise_too_faint_for_a_float_changes_nothing(checked, random, sigma):
    clip = clip_for(random, Layout(19, 13), 3)
    assert filtered(checked, Layout(19, 13), clip, sigma=sigma, strength=1e-9) == bytes_of(clip)


def test_a_ring_refuses_more_slots_than_its_descriptor_can_count(cpu):
    with pytest.raises(ValueError, match="2048 slots"):
        Ring(cpu, 1, 1, 2048)


def test_bands_of_rows_cover_all_that_each_kernel_touches(checked, random, monkeypatch):
    monkeypatch.setattr(analysis, "_MAX_DY", 9)  # so that tracks reach it, and bands can be thin
    layout = Layout(11, 1101, "yuv", 8, (1, 0))
    clip = clip_for(random, layout, 4, speed=(0, 4))
    whole = filtered(checked, layout, clip, preset="veryslow")
    checked.largest_binding = 550_000
    assert filtered(checked, layout, clip, preset="veryslow") == whole
    assert checked.windowed >= {"unpack", "halve", "search", "compare", "follow", "complete", "sample_noise", "shrink"}
    assert checked.windowed >= {"resolve", "finish", "gather_inputs", "add_correction", "average_over_time", "pack"}


class _Rehearsal(CpuBackend):
    """Allocates and runs nothing, takes a GPU's batches, and keeps the size of the largest buffer or window bound."""

    largest_binding, bound = (128 << 20) - 512, 0

    def __init__(self):
        super().__init__()
        self.accelerator, self.capabilities = Accelerator.VULKAN, replace(self.capabilities, total_memory=2**35)

    def _allocate(self, nbytes, staging):
        return object()

    def _bytes(self, buffer):
        return np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), (buffer.nbytes,), (0,))

    def zero(self, *buffers):
        pass

    _copy = zero

    def _compile(self, trace, group_size):
        def program(units, *arguments):
            windows = [each._window or (0, each.nbytes) for each in arguments if isinstance(each, Buffer)]
            self.bound = max(self.bound, *(stop - start for start, stop in windows))

        program.backend = self
        return program


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_fits_the_least_binding_that_a_gpu_may_have(preset):
    sizes = [(1280, 720), (1920, 1080), (2560, 1440), (4096, 2160)]
    layouts = [Layout(*size, "rgb") for size in sizes]
    layouts += [Layout(*size, "yuv", 10, (1, 1)) for size in sizes]
    for layout in [*layouts, Layout(7680, 4320, "yuv", 8, (1, 1))]:
        backend = _Rehearsal()
        engine = Engine(backend, layout, Options(preset=preset, tune="off"))
        assert len(list(engine.run_on_device([backend.buffer(layout.nbytes)] * 9))) == 9
        assert 0 < backend.bound <= backend.largest_binding, layout


def test_launches_in_bands_give_the_bytes_of_whole_ones_where_windows_really_bind(backend, random):
    if backend.accelerator not in ("vulkan", "metal", "dx12"):
        pytest.skip("only wgpu binds a window of a buffer")
    from ungrain.runtime._backends.wgpu import WgpuBackend

    info = next(
        each
        for each in list_devices().devices
        if (each.accelerator, each.selector) == (backend.accelerator, backend.device)
    )
    limited, layout = WgpuBackend(info, {"maxStorageBufferBindingSize": 5 << 20}), Layout(11, 2501)
    clip = clip_for(random, layout, 3, speed=(0, 11))
    engine = Engine(limited, layout, Options(preset="veryfast", tune="off"))
    assert bytes_of(engine.run(clip)) == filtered(backend, layout, clip, preset="veryfast")
    assert any(start for key in limited._bind_groups for start in key[2::3]), "no kernel ran in bands"
