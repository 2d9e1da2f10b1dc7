import json
import math
from dataclasses import replace

import numpy as np
import pytest

from tests.filters import catalogue
from ungrain import filters
from ungrain.cli import main
from ungrain.filters.core.launcher import Launch, TunedLaunch
from ungrain.filters.options import Options
from ungrain.jobs.tools import device_check
from ungrain.jobs.tools.device_check import CASES, compare
from ungrain.runtime import Accelerator, list_devices


def test_the_check_leaves_out_no_kernel():
    """If this fails, turn the new kernel's stage on in `device_check.CASES`."""
    assert [each.name for each in catalogue.kernels_in(filters) - set(catalogue.checked().values())] == []


def test_the_clip_gives_every_stage_work(cpu, monkeypatch):
    launched = set()
    for kind in Launch, TunedLaunch:

        def call(self, *arguments, real=kind.__call__):
            launched.add(self.trace.name)
            real(self, *arguments)

        monkeypatch.setattr(kind, "__call__", call)
    case = CASES["every stage on 10 bits"]
    prepared = {each.trace.name for each in case.engine(cpu).launcher.launches.values()}
    output = device_check._output(cpu, case)
    assert launched == prepared
    for name in "dirt", "deflicker":
        without = case._replace(options=replace(case.options, **{name: False}))
        assert compare({name: device_check._output(cpu, without)}, {name: output})[0]


def test_rounding_passes_and_a_wrong_tile_or_a_nan_does_not():
    right = np.full(96 * 64 * 10, 0.5, np.float32)
    rounded, wrong, lost = right.copy(), right.copy(), right.copy()
    rounded[::100] += 1 / 255
    wrong[:64], lost[0] = 0.6, math.nan
    assert compare({"a": right}, {"a": right}) == (None, math.inf)
    fault, _ = compare({"a": rounded, "b": wrong, "c": lost}, dict.fromkeys("abc", right))
    assert fault == "its frames differ from the CPU's with b (50 dB), c (48 dB)"


def copying(context, emit):
    return {"a copy": device_check._output(context.backend(), QUICK)}, 12.5, (16, 8)


def miscopying(context, emit):
    outputs, *speed = copying(context, emit)
    return {"a copy": outputs["a copy"] * (1 if context.backend().accelerator is Accelerator.CPU else 0.5)}, *speed


QUICK = CASES["nlmeans"]._replace(options=Options(strength=0))


@pytest.fixture
def check(monkeypatch, capsys):
    if not list_devices("vulkan").devices:
        pytest.skip("needs Vulkan")

    def run(task, *flags):
        monkeypatch.setattr(device_check, "_run_all", task)
        return main(["devices", "--check", "-A", "vulkan", *flags]), *capsys.readouterr()

    return run


def test_the_command_gives_a_verdict_the_speed_and_the_versions(check):
    status, output, _ = check(copying)
    assert status == 0
    for part in "passed: its frames equal the CPU's", "speed: 12.5 fps at 16x8", f"numpy {np.__version__}", "driver: ":
        assert part in output


def test_wrong_frames_fail_the_command(check):
    status, output, messages = check(miscopying, "--json")
    first, *others = json.loads(output)["checks"]
    assert (status, first["accelerator"], first["fault"], "failed the check" in messages) == (1, "cpu", None, True)
    assert "differ from the CPU's with a copy" in others[0]["fault"]
