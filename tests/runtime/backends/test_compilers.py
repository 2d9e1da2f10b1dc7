"""Every kernel compiles for NVIDIA and AMD with their real compilers, which need no GPU."""

import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

from tests.runtime import kernels
from ungrain import UngrainError
from ungrain.lanes._cuda import ENTRY_PREFIX, print_cuda
from ungrain.runtime._backends.cuda import CudaDriver, Nvrtc
from ungrain.runtime._backends.driver import CALLS
from ungrain.runtime._backends.rocm import HipDriver, Hiprtc
from ungrain.runtime._cache import compiled
from ungrain.runtime._devices import Unavailable
from ungrain.runtime._selectors import is_installed


@cache
def every_trace():
    from tests.filters import catalogue

    return [*kernels.every_trace(), *catalogue.every_trace()]


def found(compiler, *arguments):
    try:
        return compiler(*arguments)
    except Unavailable as error:
        if os.environ.get("REQUIRE_GPU_COMPILERS"):
            raise
        pytest.skip(str(error))


def assert_all_compile(compiler, traces, **options):
    def build(trace):
        source = print_cuda(trace, 16, **options)
        assert "#include" not in source
        image = compiled(source, compiler.description, lambda: compiler.build(source))
        assert image.startswith(b"\x7fELF")
        assert (ENTRY_PREFIX + trace.name).encode() in image

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(build, traces))


def test_every_kernel_compiles_with_nvrtc():
    assert_all_compile(found(Nvrtc, 90), every_trace())


def test_work_across_lanes_compiles_for_the_oldest_card_with_shuffles_alone():
    assert_all_compile(found(Nvrtc, 75), [kernels.control.trace()], shared_memory=False, ranged=True)


@pytest.mark.timeout(900)
def test_every_kernel_compiles_with_hiprtc():
    """It is slow, so it gets one form of each."""
    one_each = {trace.name: trace for trace in reversed(every_trace())}.values()
    assert_all_compile(found(Hiprtc, "gfx1030"), dict.fromkeys([*kernels.every_trace(), *one_each]), hip=True)


def test_work_across_lanes_compiles_for_waves_of_64():
    assert_all_compile(
        found(Hiprtc, "gfx90a"), [kernels.control.trace(), kernels.compare_blocks.trace(shape=(8, 8))], hip=True
    )


@pytest.mark.parametrize(("compiler", "target"), [(Nvrtc, 90), (Hiprtc, "gfx1030")])
def test_a_compiler_error_is_one_line_with_the_log(compiler, target):
    with pytest.raises(UngrainError, match="no_such_name") as caught:
        found(compiler, target).build("int number = no_such_name;")
    assert "\n" not in str(caught.value)


def test_a_card_unknown_to_nvrtc_gets_ptx_with_the_fast_instructions_and_nothing_fused():
    compiler = found(Nvrtc, 91)  # there is no such card
    ptx = compiler.build(print_cuda(kernels.compare_blocks.trace(shape=(8, 8)), 16)).decode()
    assert "vabsdiff4" in ptx
    assert ptx.count("ld.global") == ptx.count("ld.global.nc") > 0
    ptx = compiler.build(print_cuda(kernels.arithmetic.trace(), 16)).decode()
    assert not re.search(r"\b(add|sub|mul)\.f32", ptx)  # without a rounding mode, the driver may fuse them
    assert "mul.rn.f32" in ptx


@pytest.mark.parametrize(
    ("architecture", "driver", "cure"),
    [(61, 13, r"ungrain\[cuda\]"), (90, 12, r"ungrain\[cuda\]"), (90, 11, "525")],
)
def test_a_compiler_that_does_not_suit_the_card_or_driver_is_refused_with_the_cure(
    architecture, driver, cure, monkeypatch
):
    monkeypatch.setattr("ungrain.runtime._backends.cuda._prefer_nvrtc_12", lambda: None)
    if "NVRTC 13" not in found(Nvrtc, 90).description:
        pytest.skip("these are the limits of NVRTC 13")
    with pytest.raises(Unavailable, match=cure):
        Nvrtc(architecture, driver)


@pytest.mark.parametrize(("architecture", "driver"), [(61, 13), (90, 12)])
def test_old_cards_and_drivers_get_nvrtc_12_though_13_is_installed(architecture, driver):
    if not is_installed("nvidia.cuda_nvrtc"):
        pytest.skip("needs nvidia-cuda-nvrtc-cu12")
    code = f"""import sys
from ungrain.runtime._backends.cuda import Nvrtc
compiler = Nvrtc({architecture}, {driver})
print(compiler.description, compiler.build(sys.stdin.read())[1:4].decode())"""
    source = print_cuda(kernels.compare_blocks.trace(shape=(8, 8)), 16)
    result = subprocess.run([sys.executable, "-c", code], input=source, text=True, capture_output=True)
    assert re.fullmatch(rf"NVRTC 12.*sm_{architecture}.* ELF\n", result.stdout), result.stderr


def test_a_missing_nvrtc_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(Unavailable, match=r'pip install "ungrain\[cuda\]"'):
        Nvrtc(90)


def test_other_threads_run_while_nvrtc_compiles():
    compiler, source = found(Nvrtc, 90), print_cuda(kernels.compare_blocks.trace(shape=(16, 16)), 16)
    thread, turns = threading.Thread(target=compiler.build, args=[f"{source}// {time.time()}"]), 0
    thread.start()
    while thread.is_alive():
        time.sleep(0.0001)
        turns += 1
    assert turns > 10


@pytest.mark.parametrize("accelerator", ["cuda", "hip"])
def test_the_table_of_calls_agrees_with_the_makers_header(accelerator):
    name = {"cuda": "cuda.h", "hip": "hip/hip_runtime_api.h"}[accelerator]
    roots = [os.environ.get("ROCM_PATH", "/opt/rocm"), os.environ.get("CUDA_PATH", "/usr/local/cuda"), "/usr"]
    folder = next((Path(root, "include") for root in roots if Path(root, "include", name).exists()), None)
    if folder is None:
        pytest.skip(f"{name} is not installed")
    source = f"""#include <{name}>
        template <class Result, class... Types> constexpr unsigned long long sizes(Result (*)(Types...)) {{
          unsigned long long all = 0;
          ((all = all * 10 + sizeof(Types)), ...);
          return all;
        }}
    """
    for call in CALLS.values():
        if symbol := getattr(call, accelerator):
            sizes = "".join({"i": "4", "u": "4", "b": "1"}.get(letter, "8") for letter in call.arguments)
            source += f'static_assert(sizes({symbol}) == {sizes}ull, "{symbol}");\n'
    driver, watchdog = (CudaDriver, "CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT")
    if accelerator == "hip":
        driver, watchdog = HipDriver, "hipDeviceAttributeKernelExecTimeout"
    source += f'static_assert({watchdog} == {driver.attributes["watchdog"]}, "{watchdog}");\n'
    flags = ["-std=c++17", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__", f"-I{folder}"]
    result = subprocess.run(["c++", *flags, "-x", "c++", "-"], input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
