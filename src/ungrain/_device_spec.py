"""Which devices the user asked for, by flags, keywords or the environment. Importing this loads nothing heavy."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from ungrain._errors import OptionError

ALL = "all"


def environment_device() -> str | None:
    return os.environ.get("UNGRAIN_DEVICE", "").strip() or None


class DeviceSpec(NamedTuple):
    """The names as they were given. What is missing is left to the environment of the process that opens it."""

    accelerators: Sequence[str] | str | None = None
    devices: Sequence[str] = ()

    @staticmethod
    def of(accelerators: Sequence[str] | str | None, device: object) -> DeviceSpec:
        """`device` is None, one device or a list of them."""
        given = device if isinstance(device, list | tuple) else [device]
        return DeviceSpec(accelerators, tuple(str(each) for each in given if each is not None))

    @property
    def is_several(self) -> bool:
        return len(self.devices) > 1 or any(map(is_all, self.devices))

    @property
    def device(self) -> str | None:
        """For work that runs on one."""
        if self.is_several:
            raise OptionError("this runs on one device: name only one, and not as all")
        if not self.devices and is_all(environment_device()):
            return "default"  # the variable was set for the commands that can use several
        return next(iter(self.devices), None)

    def fallback_note(self, accelerator: str) -> str | None:
        """What to say if this accelerator was opened. Nothing, unless it is the CPU and the user left us the choice."""
        named = self.accelerators or os.environ.get("UNGRAIN_ACCELERATORS")
        devices = [each.strip().lower() for each in self.devices or [environment_device() or ""]]
        if accelerator != "cpu" or named or "cpu" in devices:
            return None
        return "no GPU works here, so the CPU runs (`ungrain devices` says why)"


def is_all(device: str | None) -> bool:
    return device is not None and device.strip().lower() == ALL
