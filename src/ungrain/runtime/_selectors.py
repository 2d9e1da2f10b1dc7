"""How users name an accelerator and a device. Both print as they parse."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from importlib.util import find_spec
from typing import NoReturn, TypeAlias

from ungrain._device_spec import environment_device
from ungrain._errors import OptionError


class Accelerator(StrEnum):
    """An interface through which kernels run, best first. `Accelerator("cuda")` parses one."""

    CUDA = "cuda"
    VULKAN = "vulkan"
    METAL = "metal"
    DX12 = "dx12"
    ROCM = "rocm"
    CPU = "cpu"

    @classmethod
    def _missing_(cls, value: object) -> Accelerator:
        for member in cls:
            if isinstance(value, str) and value.strip().lower() == member.value:
                return member
        raise OptionError(f"there is no accelerator called {value!r}: choose from {', '.join(cls)}")


Accelerators: TypeAlias = str | Iterable[str] | None

NUMBERED_KINDS = ("discrete", "integrated", "virtual")


@dataclass(frozen=True, slots=True)
class Device:
    """`default`, `cpu`, or a `discrete`, `integrated` or `virtual` GPU with its number among those of that kind."""

    kind: str = "default"
    index: int = 0

    def __post_init__(self) -> None:
        numbered = self.kind in NUMBERED_KINDS and type(self.index) is int and self.index >= 0
        if not numbered and (self.kind not in ("default", "cpu") or self.index != 0):
            _refuse_device(f"{self.kind}:{self.index}" if self.index else self.kind)

    @classmethod
    def parse(cls, text: str | Device) -> Device:
        """Read a selector such as `discrete:1`."""
        if isinstance(text, Device):
            return text
        found = isinstance(text, str) and re.fullmatch(r"([a-z]+)(?::([0-9]{1,9}))?", text.strip().lower())
        if not found or (found[2] and found[1] not in NUMBERED_KINDS):
            _refuse_device(text)
        return cls(found[1], int(found[2] or 0))

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}" if self.kind in NUMBERED_KINDS else self.kind


def _refuse_device(text: object) -> NoReturn:
    raise OptionError(
        f"there is no device called {text!r}: use default, discrete[:N], integrated[:N], virtual[:N] or cpu"
    )


_PLATFORMS = {
    Accelerator.CUDA: ("linux", "win32"),
    Accelerator.VULKAN: ("linux", "win32", "freebsd"),
    Accelerator.METAL: ("darwin",),
    Accelerator.DX12: ("win32",),
    Accelerator.ROCM: ("linux", "win32"),
}


def platform_has(accelerator: Accelerator) -> bool:
    return sys.platform.startswith(_PLATFORMS.get(accelerator, ""))


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def default_accelerators() -> list[Accelerator]:
    """Those that this install and platform can have, best first. Whether one works shows only when it is probed."""
    needs = {Accelerator.CUDA: "cuda.bindings", Accelerator.ROCM: "ctypes", Accelerator.CPU: "llvmlite"}
    return [each for each in Accelerator if platform_has(each) and is_installed(needs.get(each, "wgpu"))]


def accelerators_in_environment() -> list[Accelerator] | None:
    text = os.environ.get("UNGRAIN_ACCELERATORS", "").strip()
    try:
        return named_accelerators(text) if text else None
    except OptionError as error:
        raise OptionError(f"UNGRAIN_ACCELERATORS: {error}") from None


def named_accelerators(accelerators: Accelerators) -> list[Accelerator] | None:
    """The user's choice, from the argument or else from `UNGRAIN_ACCELERATORS`. None if there is neither."""
    if accelerators is None:
        return accelerators_in_environment()
    items = accelerators if isinstance(accelerators, Iterable) and not isinstance(accelerators, str) else [accelerators]
    names = [name for item in items for name in str(item).replace(",", " ").split()]
    if not names:
        raise OptionError(f"name at least one accelerator: choose from {', '.join(Accelerator)}")
    return list(dict.fromkeys(map(Accelerator, names)))


def named_device(device: str | Device | None) -> Device:
    """The user's choice, from the argument or else from `UNGRAIN_DEVICE`."""
    if device is not None:
        return Device.parse(device)
    try:
        return Device.parse(environment_device() or "default")
    except OptionError as error:
        raise OptionError(f"UNGRAIN_DEVICE: {error}") from None
