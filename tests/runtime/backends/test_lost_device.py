"""A device that is reset, hangs or drops work gives an error, never wrong bytes, and the process lives."""

import os
import subprocess
import sys
import threading

import pytest

from tests.runtime import kernels, losing_driver
from ungrain.runtime import list_devices
from ungrain.runtime.internal import DeviceLostError
from ungrain.runtime.tune import TunableSet

LOSE_IN_EACH_CALL = """
import os, pathlib
from ungrain import UngrainError
from ungrain.runtime import open_backend
flag = pathlib.Path(os.environ["LOSE_FILE"])
for place in "Submit", "Wait", "Counter":
    backend = open_backend("vulkan", "cpu")
    buffer = backend.buffer(64)
    assert not backend.to_host(buffer).any()
    os.environ["LOSE_IN"] = place
    flag.touch()
    for attempt in range(2):
        try:
            backend.to_host(buffer)
            backend.synchronize()
        except UngrainError as error:
            print(error)
    flag.unlink()
"""


def test_a_reset_vulkan_device_is_an_error_and_can_be_opened_again(tmp_path):
    environment = os.environ | losing_driver.environment(tmp_path)
    result = subprocess.run([sys.executable, "-c", LOSE_IN_EACH_CALL], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert [("was lost: its driver was reset" in line) for line in result.stdout.splitlines()] == [True] * 6


@pytest.fixture
def gpu():
    found = [each for each in list_devices().devices if each.accelerator in ("vulkan", "metal", "dx12")]
    if not found:
        pytest.skip("needs a device that wgpu can open")
    from ungrain.runtime._backends.wgpu import WgpuBackend

    return WgpuBackend(found[0])


@pytest.mark.parametrize("dropped", ["a kernel", "a download"])
def test_work_that_the_system_drops_in_silence_is_noticed(gpu, monkeypatch, dropped):
    from ungrain.runtime._backends.wgpu_native import ffi, lib

    buffer, submit = gpu.buffer(32), gpu._gpu.submit
    gpu.to_host(buffer)
    with monkeypatch.context() as patch:
        patch.setattr(
            gpu._gpu, "submit", lambda _: submit(lib.wgpuDeviceCreateCommandEncoder(gpu._gpu.device, ffi.NULL))
        )
        patch.setattr(gpu, "_has_clock", False)
        if dropped == "a kernel":
            gpu.compile(kernels.increment)(1, buffer, 0, 1)
            gpu.synchronize()
            patch.undo()
        with pytest.raises(DeviceLostError, match="dropped some of its work"):
            gpu.to_host(buffer)


def test_a_device_that_never_answers_is_given_up(gpu, monkeypatch):
    monkeypatch.setattr("ungrain.runtime._backends.wgpu_thread.MAX_TICKS", 2)
    monkeypatch.setattr(gpu._gpu, "is_software", False)
    monkeypatch.setattr(gpu._gpu, "poll", lambda submission=None: threading.Event().wait())
    with pytest.raises(DeviceLostError, match="stopped answering"):
        gpu.to_host(gpu.buffer(32))


def test_a_loss_while_tuning_is_not_blamed_on_a_candidate():
    def lose(number):
        raise DeviceLostError("lost")

    tunables = TunableSet("losing", key=lambda number: number, inputs=lambda number: (number,))
    tunables.add(lose)
    tunables.add(lambda number: number)
    for call in tunables.tune, tunables.resolve(1, mode="off"):
        with pytest.raises(DeviceLostError):
            call(1)
