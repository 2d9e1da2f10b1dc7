"""What reaches into wgpu's library, and so differs by platform. CI runs it on software Vulkan."""

import os
import subprocess
import sys

import numpy as np
import pytest

from ungrain import denoise
from ungrain.runtime import list_devices

# A poll for a submission that was never made fails as one on a lost device does: by a panic.
PANIC = """
import sys
from ungrain import UngrainError
from ungrain.runtime import open_backend
backend = open_backend(*sys.argv[1:])
try:
    backend._queue._thread.call(lambda: backend._gpu.poll(10**9))
except UngrainError as error:
    print(error)
assert not open_backend(*sys.argv[1:]).to_host(open_backend(*sys.argv[1:]).buffer(8)).any()
"""


@pytest.fixture(scope="module")
def gpu():
    found = list_devices("vulkan").devices
    assert found or not os.environ.get("REQUIRE_VULKAN")
    return {"accelerators": "vulkan", "device": str(found[0].selector)} if found else pytest.skip("needs Vulkan")


def test_vulkan_denoises_as_the_cpu_does(gpu):
    noisy = np.random.default_rng(0).normal(128, 8, (24, 32)).astype(np.uint8)
    options = {"algorithm": "nlmeans", "strength": 10, "temporal_radius": 0, "search_radius": 2}
    ours, theirs = denoise(noisy, **options, **gpu), denoise(noisy, **options, accelerators="cpu")
    assert ours.std() < noisy.std() / 2
    assert np.abs(ours.astype(int) - theirs).max() <= 1


def test_a_panic_in_wgpu_is_an_error_and_the_process_lives(gpu):
    result = subprocess.run([sys.executable, "-c", PANIC, *gpu.values()], capture_output=True, text=True)
    assert (result.returncode, result.stderr, "was lost" in result.stdout) == (0, "", True)


def test_what_fxc_compiles_is_kept_and_what_it_refuses_is_not(tmp_path, monkeypatch):
    from ungrain.runtime._backends.fxc_cache import _COMPILE, _CREATE_BLOB, cached_compiler
    from ungrain.runtime._backends.wgpu_native import address_of, ffi

    monkeypatch.setenv("UNGRAIN_CACHE", str(tmp_path))
    alive, compiled = [], []

    def blob(data):
        """An ID3DBlob: a pointer to a table of methods."""
        memory = ffi.new("char[]", data)
        methods = [ffi.callback("size_t(void *)", lambda _, n=n: n) for n in (0, 0, 0, address_of(memory), len(data))]
        alive.extend([memory, methods, table := ffi.new("void *[]", methods), ffi.new("void **", table)])
        return alive[-1], memory

    @ffi.callback(_COMPILE)
    def compile_hlsl(source, size, *rest):
        compiled.append(text := ffi.unpack(source, size))
        rest[-2][0] = blob(text.upper())[0]
        return -1 if text == b"bad" else 0

    @ffi.callback(_CREATE_BLOB)
    def create_blob(size, result):
        result[0], create_blob_memory[:] = (made := blob(bytes(size)))[0], made[1:]
        return 0

    create_blob_memory, result = [], ffi.new("void **")
    compiler = cached_compiler.__wrapped__(address_of(compile_hlsl), address_of(create_blob))
    for text, status in (b"good", 0), (b"bad", -1), (b"bad", -1), (b"good", 0):
        assert compiler(text, len(text), b"", ffi.NULL, ffi.NULL, b"main", b"cs_5_1", 0, 0, result, ffi.NULL) == status
    assert (compiled, ffi.string(create_blob_memory[0])) == ([b"good", b"bad", b"bad"], b"GOOD")
