"""What only the wgpu backend does: limits, hints, and giving memory back."""

import _thread
import gc
import re
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from tests.runtime import kernels, stand_in
from ungrain import UngrainError
from ungrain.runtime import Accelerator, DeviceMemoryError, list_devices, open_backend


@pytest.fixture(scope="module")
def info():
    found = [each for each in list_devices().devices if each.accelerator in ("vulkan", "metal", "dx12")]
    return found[0] if found else pytest.skip("needs a device that wgpu can open")


@pytest.fixture
def gpu(info):
    return open_backend(info.accelerator, info.selector)


def opened(info, limits=None, **capabilities):
    from ungrain.runtime._backends.wgpu import WgpuBackend

    return WgpuBackend(stand_in.with_capabilities(info, **capabilities), limits)


def test_the_hints_decide_how_kernels_are_printed(info):
    trace = kernels.compare_blocks.trace(shape=(8, 8))
    plain = opened(info, subgroup_shuffles=False, packed_dot_product=False)
    assert [word in plain.compile(trace).source for word in ("subgroup", "dot4", "var<workgroup>")] == [0, 0, 1]
    assert plain.group_sizes == (1,)
    assert "dot4U8Packed" in opened(info, packed_dot_product=True).compile(trace).source
    for shared_memory, wanted in (0, False), (32 << 10, True):
        source = (
            opened(info, subgroup_shuffles=True, shared_memory=shared_memory).compile(kernels.add_transposed).source
        )
        assert ("var<workgroup>" in source, "subgroupShuffle" in source) == (wanted, True)


def test_large_downloads_are_copied_out_while_the_caller_does_other_things(gpu):
    frames = np.random.default_rng(0).integers(1, 256, (6, 1 << 20), np.uint8)
    buffer, results = gpu.buffer(1 << 20), np.zeros_like(frames)
    events = []
    for frame, result in zip(frames, results, strict=True):
        gpu.upload(buffer, frame)
        events.append(gpu.download(buffer, result))
    events[-1].wait()
    deadline = time.monotonic() + 30
    while not results.all() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert np.array_equal(results, frames)


def test_waiting_for_a_download_starts_the_work_queued_after_it(gpu):
    buffer = gpu.buffer(32)
    event = gpu.download(buffer, np.zeros(8, np.int32))
    gpu.compile(kernels.increment)(1, buffer, 0, 1)
    gpu._queue.encoder()
    event.wait()
    assert gpu._queue._encoder is None


def test_a_buffer_beyond_the_devices_limit_is_refused_with_both_sizes(info):
    small = opened(info, {"maxBufferSize": 1 << 20})
    assert small.buffer(small.largest_buffer).nbytes > 1_000_000
    with pytest.raises(DeviceMemoryError, match=r"3\.0 MiB are needed in one buffer, and .* allows 1024\.0 KiB"):
        small.buffer(3 << 20)


def test_running_out_of_memory_says_what_is_needed(gpu, monkeypatch):
    from ungrain.runtime._backends import wgpu_native

    def refuse(*arguments):
        gpu._gpu._note_error(None, wgpu_native.lib.WGPUErrorType_OutOfMemory, wgpu_native.ffi.new("WGPUStringView *"))
        return wgpu_native.checked(None)

    monkeypatch.setattr(gpu._gpu, "buffer", refuse)
    with pytest.raises(DeviceMemoryError, match=r"out of memory: 5\.0 MiB more are needed"):
        gpu.buffer(5 << 20)


def test_a_shader_that_does_not_compile_is_an_error_and_not_a_crash(gpu):
    with pytest.raises(UngrainError, match="nonsense"):
        gpu._gpu.pipeline("nonsense", gpu._layout(()))


def test_a_steady_stream_of_frames_makes_no_new_objects_and_few_submissions(info, monkeypatch):
    from ungrain.runtime._backends.wgpu_native import adapters, ffi, lib

    gpu = opened(info)
    monkeypatch.setattr("ungrain.runtime._backends.pacing._Rate.needs_timing", lambda *arguments: False)

    def alive():
        gc.collect()
        gpu.synchronize()
        report = ffi.new("WGPUGlobalReport *")
        lib.wgpuGenerateReport(adapters(info.accelerator)[0].instance, report)
        return [getattr(report.hub, each).numKeptFromUser for each in ("buffers", "bindGroups", "commandBuffers")]

    def stream(frames):
        buffer, frame = gpu.buffer(32_000, staging=True), np.zeros(8000, np.int32)
        for _ in range(frames):
            gpu.upload(buffer, frame)
            for step in range(12):
                gpu.compile(kernels.increment)(1, buffer.slice(step * 32), 0, 1)
            gpu.download(buffer, frame).wait()
        assert frame[95] == frames

    stream(3)
    before, first = alive(), gpu._queue._submissions[-1]
    stream(40)
    assert alive() == before
    assert gpu._queue._submissions[-1] - first == 40


def test_a_process_opens_in_silence_and_ends_cleanly_with_work_still_queued(info):
    code = f"""
from ungrain.runtime import open_backend
from ungrain.runtime._probing.self_test import _test_kernel
backend = open_backend("{info.accelerator}", "{info.selector}")
buffers = [backend.buffer(1 << 20) for _ in range(3)]
for _ in range(100):
    backend.compile(_test_kernel)(2000, *buffers)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.timeout(60)
def test_ctrl_c_during_a_wait_is_raised_and_loses_nothing(gpu):
    target, result, go_on = gpu.buffer(32), np.zeros(8, np.int32), threading.Event()
    gpu.compile(kernels.increment)(1, target, 0, 7)
    gpu._queue._thread.post(go_on.wait)
    event = gpu.download(target, result)
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        event.wait()
    go_on.set()
    event.wait()
    assert result.tolist() == [7] * 8


def test_metal_is_timed_by_the_hosts_clock(info, monkeypatch):
    from ungrain.runtime._backends import wgpu

    monkeypatch.setattr(wgpu, "adapters", lambda accelerator, real=wgpu.adapters: real(info.accelerator))
    metal = opened(replace(info, accelerator=Accelerator.METAL))
    monkeypatch.setattr(metal._gpu, "timestamps", None)
    assert metal.time(lambda: metal.zero(metal.buffer(64))) > 0


def test_vulkan_itself_answers_what_wgpu_cannot(info):
    if info.accelerator != "vulkan":
        pytest.skip("needs Vulkan")
    found = info.capabilities
    assert found.total_memory >= 1 << 26
    assert None not in (found.tensor_cores, found.ray_tracing, found.mesh_shaders, found.variable_rate_shading)
    assert None not in (found.async_compute, found.peer_to_peer, found.packed_dot_product)


def test_kernels_shuffle_in_subgroups_where_those_are_wide_enough(gpu):
    if gpu.accelerator != "vulkan" or not gpu.name.startswith(("llvmpipe", "NVIDIA")):
        pytest.skip("needs a driver whose subgroups are known")
    size = 32 if gpu.name.startswith("NVIDIA") else int(re.search(r"(\d+) bits", gpu.name)[1]) // 32
    assert gpu.capabilities.subgroup_size == size
    source = gpu.compile(kernels.compare_blocks.trace(shape=(8, 8))).source
    assert ("subgroupShuffle" in source, gpu.group_sizes != (1,)) == (size >= 8, size >= 8)
