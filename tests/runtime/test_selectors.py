import pickle
import sys

import pytest

from ungrain import OptionError
from ungrain.runtime import (
    Accelerator,
    Capabilities,
    Device,
    DeviceInfo,
    DeviceMemoryError,
    NoDeviceError,
    Survey,
    _selectors,
    default_accelerators,
    open_backend,
    query_capabilities,
    sniff_best_accelerator,
)
from ungrain.runtime._devices import Unavailable, choose, numbered
from ungrain.runtime._selectors import named_accelerators, named_device


def info(accelerator, selector, name="card", address=None):
    return DeviceInfo(Accelerator(accelerator), Device.parse(selector), name, Capabilities(), address)


def test_accelerators_print_as_they_parse():
    assert [str(each) for each in Accelerator] == ["cuda", "vulkan", "metal", "dx12", "rocm", "cpu"]
    assert [Accelerator(f" {each.upper()} ") for each in Accelerator] == list(Accelerator)


@pytest.mark.parametrize("text", ["default", "cpu", "discrete:0", "integrated:1", "virtual:12"])
def test_devices_print_as_they_parse(text):
    assert str(Device.parse(text)) == text
    assert Device.parse(" Discrete ") == Device("discrete", 0)


@pytest.mark.parametrize("text", ["", "gpu", "0", 0, "discrete:", "discrete:-1", "discrete:x", "cpu:0", "default:1"])
def test_a_wrong_device_is_refused_with_the_choices(text):
    with pytest.raises(OptionError, match=r"integrated\[:N\]"):
        Device.parse(text)


@pytest.mark.parametrize("names", ["opencl", "cuda,metl", "", ",", [], [3], 3])
def test_wrong_accelerators_are_refused_with_the_choices(names):
    with pytest.raises(OptionError, match="cuda, vulkan, metal"):
        open_backend(names)


@pytest.mark.parametrize("names", ["rocm,cpu", " ROCm , cpu,rocm,", ["rocm", Accelerator.CPU], iter(["rocm,cpu"])])
def test_lists_of_accelerators_keep_their_order(names):
    assert named_accelerators(names) == [Accelerator.ROCM, Accelerator.CPU]


def test_arguments_win_over_the_environment_and_its_errors_name_it(monkeypatch):
    monkeypatch.setenv("UNGRAIN_ACCELERATORS", "vulkan")
    monkeypatch.setenv("UNGRAIN_DEVICE", "virtual:2")
    assert (named_accelerators(None), named_device(None)) == (["vulkan"], Device("virtual", 2))
    assert open_backend("cpu", "default").accelerator is Accelerator.CPU
    for variable in "UNGRAIN_DEVICE", "UNGRAIN_ACCELERATORS":
        monkeypatch.setenv(variable, "nonsense")
        with pytest.raises(OptionError, match=variable):
            open_backend()


@pytest.mark.parametrize(
    ("platform", "missing", "expected"),
    [
        ("linux", None, "cuda vulkan rocm cpu"),
        ("linux", "cuda.bindings", "vulkan rocm cpu"),
        ("win32", None, "cuda vulkan dx12 rocm cpu"),
        ("darwin", None, "metal cpu"),
        ("darwin", "wgpu", "cpu"),
    ],
)
def test_the_defaults_follow_the_platform_and_the_install(monkeypatch, platform, missing, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(_selectors, "is_installed", lambda module: module != missing)
        found = default_accelerators()
    assert found == expected.split()


def test_default_prefers_a_discrete_card_and_never_takes_a_software_driver():
    selectors = numbered(["cpu", "virtual", "integrated", "discrete", "discrete"])
    assert [str(each) for each in selectors] == ["cpu", "virtual:0", "integrated:0", "discrete:0", "discrete:1"]
    devices = [info("vulkan", each, "soft" if each.kind == "cpu" else "card") for each in selectors]
    assert [choose(devices[:count], Device()) for count in (5, 3, 2)] == [devices[3], devices[2], devices[1]]
    assert choose(devices, Device("cpu")) is devices[0]
    with pytest.raises(Unavailable, match=r"only a software driver \(soft\)"):
        choose(devices[:1], Device())
    with pytest.raises(Unavailable, match=r"no device discrete:2.*discrete:1 \(card\)"):
        choose(devices, Device("discrete", 2))


def test_the_device_cpu_means_our_backend_unless_only_vulkan_is_named(cpu):
    assert open_backend(device="cpu") is open_backend("vulkan,cpu", "cpu") is open_backend("cpu") is cpu
    assert sniff_best_accelerator(default_accelerators(), "cpu") is Accelerator.CPU


def test_a_backend_opens_again_by_its_own_names(backend):
    assert open_backend(str(backend.accelerator), str(backend.device)) is backend
    assert query_capabilities(backend.accelerator, backend.device) == backend.capabilities
    assert backend.hints == backend.capabilities.hints
    assert backend.capabilities.driver_version


def test_what_cannot_express_the_device_is_passed_over_with_a_reason():
    assert sniff_best_accelerator([]) is None
    assert sniff_best_accelerator(["cuda", "cpu"], "virtual") is None
    with pytest.raises(NoDeviceError, match=r"(?s)cuda: it has no virtual.*cpu: it has no device virtual:0") as caught:
        open_backend(["cuda", "cpu"], "virtual")
    assert list(caught.value.reasons) == ["cuda", "cpu"]


def test_errors_survive_the_trip_from_another_process():
    assert pickle.loads(pickle.dumps(DeviceMemoryError("full", 5))).nbytes == 5
    assert pickle.loads(pickle.dumps(NoDeviceError("none", {Accelerator.CPU: "why"}))).reasons == {"cpu": "why"}


def test_each_physical_gpu_is_listed_once():
    devices = [
        info("cuda", "discrete:0", "N", "0000:01:00.0"),
        info("cuda", "discrete:1", "N", "0000:02:00.0"),
        info("vulkan", "integrated:0", "Radeon (RADV)", "0000:09:00.0"),
        info("vulkan", "discrete:0", "N", "0000:02:00.0"),
        info("vulkan", "discrete:1", "N", "0000:03:00.0"),
        info("vulkan", "cpu", "llvmpipe"),
        *(info("dx12", f"discrete:{number}", "N") for number in range(4)),
        info("rocm", "integrated:0", "Radeon", "0000:09:00.0"),
        info("cpu", "cpu"),
    ]
    assert Survey(devices, []).gpus() == [devices[at] for at in (0, 1, 2, 4, 9)]
