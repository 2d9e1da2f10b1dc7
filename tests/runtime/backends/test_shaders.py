"""Every kernel compiles for DX12 and Metal. Their compilers exist only there, so elsewhere their rules are checked."""

import re

import pytest

from tests.filters.catalogue import every_trace
from ungrain.lanes.internal import needs_barriers, print_wgsl
from ungrain.runtime import Accelerator
from ungrain.runtime._backends import wgpu
from ungrain.runtime._backends.wgpu_native import Gpu, adapters, lib
from ungrain.runtime._selectors import platform_has

NAME = re.compile(r"[a-z]\w*")
SETS = re.compile(r"(?:let |var )?(\w+)(\[.*?\])? = (.*)")


def as_for_fxc(trace):
    return print_wgsl(trace, 1 if needs_barriers(trace) else 16, subgroups=False)


def what_fxc_refuses(source):
    """The lines with a barrier that FXC cannot see all threads reach (X3663), or a store by all to one place (X3694).

    To FXC a value varies if it comes from the thread's number, or from memory that threads write.
    """
    written = re.findall(r"read_write> (\w+)", source)
    varying, size = {"thread", "tile", *written}, 0
    while size != (size := len(varying)):
        scopes, refused = [], []
        for line in map(str.strip, source.partition("fn main")[2].splitlines()[1:-1]):
            head, _, guarded = line.partition(" { ")
            in_branch = any(scopes) or bool(guarded and varying & {*NAME.findall(head)})
            sets = SETS.match(guarded or line.removeprefix("for ("))
            if "Barrier" in line or "workgroupUniformLoad" in line:
                refused += [line] * in_branch
            elif sets and sets[1] in written:
                refused += [line] * (not in_branch and not varying & {*NAME.findall(sets[2])})
            elif sets and (in_branch or varying & {*NAME.findall(f"{sets[2]} {sets[3]}")}):
                varying.add(sets[1])
            if line.endswith("{"):
                scopes.append(bool(varying & {*NAME.findall(line)}))
            elif line == "}":
                scopes.pop()
    return refused


def test_every_kernel_keeps_to_the_rules_of_fxc():
    assert {trace.name: lines for trace in every_trace() if (lines := what_fxc_refuses(as_for_fxc(trace)))} == {}


@pytest.mark.parametrize(
    "body",
    [
        "let v1 = tile[0];\nif (v1) {\nworkgroupBarrier();\n}",
        "for (var v1 = 0; v1 < v2; v1++) {\nworkgroupBarrier();\nv2 = p0[0];\n}",
        "p0[given.first] = thread;",
    ],
)
def test_a_broken_rule_is_found(body):
    assert len(what_fxc_refuses(f"var<storage, read_write> p0;\nfn main() {{\n{body}\n}}\n")) == 1


def test_wgpu_takes_every_kernel_in_the_forms_for_dx12_and_metal():
    features = [lib.WGPUNativeFeature_Subgroup]
    found = [each for each in adapters(Accelerator.VULKAN) if each.has(*features)]
    gpu = Gpu(found[0], features, {}) if found else pytest.skip("needs Vulkan with subgroups")
    for trace in {trace.name: trace for trace in reversed(every_trace())}.values():
        for source in as_for_fxc(trace), print_wgsl(trace, 16, shared_memory=True):
            lib.wgpuShaderModuleRelease(gpu.module(source))


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("accelerator", [Accelerator.DX12, Accelerator.METAL], ids=str)
def test_every_kernel_compiles_with_the_systems_compiler(accelerator):
    found = wgpu.find_devices(accelerator) if platform_has(accelerator) else []
    backend = wgpu.open_device(found[0]) if found else pytest.skip(f"needs {accelerator}")
    assert all(backend.compile(trace).source for trace in every_trace())
