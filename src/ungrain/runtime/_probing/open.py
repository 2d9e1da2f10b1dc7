"""Finds the best device that works, says why the rest were passed over, and opens it."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ungrain._errors import UngrainError
from ungrain.runtime._backend import Backend
from ungrain.runtime._devices import Capabilities, DeviceInfo, Unavailable, choose
from ungrain.runtime._probing.probe import ProbeResult
from ungrain.runtime._probing.probe_cache import cached_probe, crash_guard
from ungrain.runtime._probing.self_test import find_devices, open_and_test, reason_for
from ungrain.runtime._selectors import Accelerator, Accelerators, Device, named_accelerators, named_device, platform_has

_open: dict[tuple[Accelerator, Device], Backend] = {}  # by its own selector, and by `default` if that found it
_refused: dict[tuple[Accelerator, Device], str] = {}  # by `pass_over`, with the reason
_lock = threading.RLock()


def _forget_after_fork() -> None:
    """Neither a driver's state nor a pool of threads survives a fork."""
    global _lock
    _lock = threading.RLock()
    _open.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)


class NoDeviceError(UngrainError):
    """No accelerator works on the device. `reasons` says why, for each."""

    def __init__(self, message: str, reasons: dict[Accelerator, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = reasons or {}


@dataclass(frozen=True)
class Survey:
    """The devices that work, best accelerator first, and a reason for each accelerator or device that does not."""

    devices: list[DeviceInfo]
    unavailable: list[tuple[Accelerator, str]]

    def gpus(self) -> list[DeviceInfo]:
        """Each physical GPU once, under the first accelerator that offers it."""
        offers: list[list[DeviceInfo]] = []
        for info in self.devices:
            if info.selector.kind != "cpu":
                same = next((known for known in offers if _is_same_card(info, known)), None)
                if same is None:
                    offers.append(same := [])
                same.append(info)
        return [known[0] for known in offers]


def _is_same_card(info: DeviceInfo, offers: list[DeviceInfo]) -> bool:
    addresses = {each.pci_address for each in offers} - {None}
    if info.pci_address and addresses:
        return info.pci_address in addresses
    return all(each.accelerator is not info.accelerator for each in offers) and info.name in [
        each.name for each in offers
    ]


def _candidates(accelerators: Accelerators) -> list[Accelerator]:
    """Those that are not installed are tried too, so that there is a reason to give."""
    return named_accelerators(accelerators) or [each for each in Accelerator if platform_has(each)]


def _probe(accelerator: Accelerator, device: Device, refresh: bool) -> ProbeResult:
    if not platform_has(accelerator):
        system = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform.capitalize())
        return ProbeResult(reason=f"it does not exist on {system}; use {'metal' if system == 'macOS' else 'vulkan'}")
    if accelerator is not Accelerator.CPU:
        return cached_probe(accelerator, device, refresh=refresh)
    try:
        devices = find_devices(accelerator)  # the CPU has no driver that could crash, so it needs no child process
        _backend_for(choose(devices, device))
    except Exception as error:
        return ProbeResult(reason=reason_for(error))
    return ProbeResult(tuple(devices))


def _backend_for(info: DeviceInfo) -> Backend:
    with _lock:
        key = info.accelerator, info.selector
        if key in _refused:
            raise UngrainError(_refused[key])
        if key not in _open or _open[key]._is_lost:
            _open[key] = open_and_test(info)
        return _open[key]


def _reason_to_skip(accelerator: Accelerator, device: Device, candidates: list[Accelerator]) -> str | None:
    """Why there is no need to ask the driver."""
    if device.kind == "cpu" and accelerator is not Accelerator.CPU and Accelerator.CPU in candidates:
        return "the device asked for is the CPU"
    if accelerator in (Accelerator.CUDA, Accelerator.ROCM) and device.kind in ("cpu", "virtual"):
        return f"it has no {device.kind} devices; choose default, discrete or integrated"
    return None


def _first_working(candidates: list[Accelerator], device: Device) -> tuple[Backend | None, dict[Accelerator, str]]:
    """A failure that is only remembered is never the last word: before giving up, those are probed again."""
    reasons: dict[Accelerator, str] = {}
    attempts = [(each, False) for each in candidates]
    for accelerator, refresh in attempts:
        if reason := _reason_to_skip(accelerator, device, candidates):
            reasons[accelerator] = reason
            continue
        if (backend := _open.get((accelerator, device))) and not backend._is_lost:
            return backend, reasons
        result = _probe(accelerator, device, refresh)
        if result.reason:
            reasons[accelerator] = result.reason
            if result.cached:
                attempts.append((accelerator, True))
            continue
        try:
            with crash_guard(accelerator, device):
                _open[accelerator, device] = _backend_for(choose(result.devices, device))
        except Exception as error:
            if result.cached:  # the machine has changed in a way that we do not watch
                attempts.insert(attempts.index((accelerator, refresh)) + 1, (accelerator, True))
            reasons[accelerator] = reason_for(error)
            continue
        return _open[accelerator, device], {each: reasons[each] for each in candidates[: candidates.index(accelerator)]}
    return None, reasons


def open_backend(accelerators: Accelerators = None, device: str | Device | None = None) -> Backend:
    """Open the first of the accelerators that works on the device. A process has one backend for each.

    A backend whose device was lost is replaced.

    Args:
        accelerators: Names or `Accelerator`s, in a list or separated by commas. By default `UNGRAIN_ACCELERATORS`, or
            else all. The CPU is a fall-back only if it is among them.
        device: A `Device` or its text. By default `UNGRAIN_DEVICE`, or else `default`.

    Raises:
        NoDeviceError: None works. The message gives each reason and its cure.
    """
    candidates, device = _candidates(accelerators), named_device(device)
    with _lock:
        backend, reasons = _first_working(candidates, device)
    if backend is None:
        where = "" if device.kind == "default" else f" on the device {device}"
        if len(reasons) == 1:
            raise NoDeviceError(f"{candidates[0]} cannot be used{where}: {reasons[candidates[0]]}", reasons)
        listing = "".join(f"\n  {accelerator}: {reason}" for accelerator, reason in reasons.items())
        raise NoDeviceError(f"no accelerator works{where}:{listing}", reasons)
    backend.passed_over = reasons
    return backend


def pass_over(backend: Backend, reason: str) -> None:
    """Have `open_backend` pass over this device from now on, though it passed the probe."""
    with _lock:
        _refused[backend.accelerator, backend.device] = reason
        for key in [key for key, each in _open.items() if each is backend]:
            del _open[key]


def is_passed_over(backend: Backend) -> bool:
    return (backend.accelerator, backend.device) in _refused


def is_lost(backend: Backend) -> bool:
    return backend._is_lost


def sniff_best_accelerator(accelerators: Accelerators = None, device: str | Device | None = None) -> Accelerator | None:
    """The first of the accelerators that passes a test on the device, or None. `open_backend` gives the reasons."""
    if accelerators is not None and not isinstance(accelerators, str) and not (accelerators := list(accelerators)):
        return None
    try:
        return open_backend(accelerators, device).accelerator
    except NoDeviceError:
        return None


def query_capabilities(accelerators: Accelerators = None, device: str | Device | None = None) -> Capabilities:
    """What the device that `open_backend` would give reports of itself."""
    return open_backend(accelerators, device).capabilities


def list_devices(accelerators: Accelerators = None, *, refresh: bool = False) -> Survey:
    """Test every device of these accelerators (by default, of all). No GPU is opened in this process.

    With `refresh`, nothing is taken from the cache.
    """
    chosen = list(Accelerator) if accelerators is None else _candidates(accelerators)
    survey = Survey([], [])
    with ThreadPoolExecutor(len(chosen)) as pool:
        for part in pool.map(lambda each: _survey(each, refresh), chosen):
            survey.devices.extend(part.devices)
            survey.unavailable.extend(part.unavailable)
    return survey


def _survey(accelerator: Accelerator, refresh: bool) -> Survey:
    first = _probe(accelerator, Device(), refresh)
    if not first.devices:
        return Survey([], [(accelerator, str(first.reason))])
    devices = [info for info in first.devices if choose(first.devices, info.selector) is info]
    default = None
    with contextlib.suppress(Unavailable):
        default = choose(devices, Device())

    def test(info: DeviceInfo) -> str | None:
        return (first if info is default else _probe(accelerator, info.selector, refresh)).reason

    with ThreadPoolExecutor(4) as pool:
        reasons = list(zip(devices, pool.map(test, devices), strict=True))
    return Survey(
        [info for info, reason in reasons if not reason],
        [(accelerator, f"{info.selector} ({info.name}): {reason}") for info, reason in reasons if reason],
    )
