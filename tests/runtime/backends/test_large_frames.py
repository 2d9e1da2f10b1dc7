"""The whole filter, under limits on what a kernel can bind and how wide a dispatch can be."""

import numpy as np
import pytest

from ungrain._format import Layout
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.runtime import list_devices


@pytest.fixture
def limited():
    found = [each for each in list_devices().devices if each.accelerator in ("vulkan", "metal", "dx12")]
    if not found:
        pytest.skip("needs a device that wgpu can open")
    from ungrain.runtime._backends.wgpu import WgpuBackend

    return lambda **limits: WgpuBackend(found[0], limits)


def test_a_denoise_in_bands_of_rows_agrees_with_the_cpu(limited, cpu):
    backend = limited(maxStorageBufferBindingSize=5 << 20, maxComputeWorkgroupsPerDimension=100)
    random, (y, x) = np.random.default_rng(0), np.mgrid[:2000, :32]
    clean = np.array([128 + 60 * np.sin((x + turn) / 5) * np.cos(y / 7) for turn in range(5)])
    noisy = (clean + random.normal(0, 8, clean.shape)).astype(np.uint8)
    layout, options = Layout(32, 2000), Options(preset="veryfast", tune="off")
    engines = [Engine(each, layout, options) for each in (backend, cpu)]
    ours, theirs = (np.array(list(engine.run(noisy[:, None])))[:, 0] for engine in engines)
    assert any(start for key in backend._bind_groups for start in key[2::3]), "no kernel ran in bands"
    assert (ours - clean).std() < 4
    assert np.mean(ours != theirs) < 0.01  # the last bit of fma differs, which moves a few pixels


@pytest.mark.parametrize(("width", "height"), [(3840, 2160), (7680, 4320)])
def test_every_launch_on_4k_and_8k_frames_fits_common_limits(limited, monkeypatch, width, height):
    """wgpu checks each buffer and binding. The kernels themselves would take a software driver minutes."""
    backend, dispatches = limited(maxStorageBufferBindingSize=128 << 20, maxBufferSize=2**31 - 1), []
    monkeypatch.setattr(backend._queue, "dispatch", lambda *arguments: dispatches.append(arguments[-2]))
    monkeypatch.setattr(backend, "zero", lambda buffer: None)
    engine = Engine(backend, Layout(width, height, "yuv", 10, (1, 1)), Options(tune="off"))
    assert len(list(engine.run([engine.blank_frame()]))) == 1
    assert 0 < max(dispatches) <= backend._max_groups
