"""`ungrain devices`: what can run the filter here, and why the rest cannot."""

import json
import math
import platform
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from ungrain._errors import UngrainError
from ungrain.cli.flags import COMMON, OTHER, Accelerators, flag
from ungrain.cli.messages import printable, say

if TYPE_CHECKING:
    from ungrain.jobs.tools.device_check import Verdict
    from ungrain.runtime import Survey


_PACKAGES = (
    "ungrain",
    "av",
    "llvmlite",
    "numpy",
    "wgpu",
    "cuda-bindings",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-nvrtc-cu12",
)


def command(
    check: Annotated[
        bool, flag(COMMON, None, "Run every kernel on each device, and compare the frames with the CPU's.", "--check")
    ] = False,
    accelerators: Accelerators = None,
    as_json: Annotated[bool, flag(OTHER, None, "Print JSON, with capabilities and hints.", "--json")] = False,
) -> None:
    """Test every device, and list those that work with the names that -A and -d take."""
    from ungrain.runtime import list_devices  # for start-up time
    from ungrain.runtime.storage import why_unavailable

    if accelerators is not None and check:
        accelerators += ",cpu"  # which the others are compared with
    survey, reason = list_devices(accelerators, refresh=True), why_unavailable()
    batches = why_unavailable("batch_and_stream") is None
    if not as_json:
        state = (
            f"unavailable: {reason}" if reason else f"available, {'with' if batches else 'without'} batches and streams"
        )
        print("\n".join(map(printable, [*_as_lines(survey), "", f"cuFile is {state}"])), flush=True)
    verdicts = _check(survey, quiet=as_json) if check else []
    if as_json:
        data = _as_data(survey) | {
            "cufile": {"available": reason is None, "batch_and_stream": batches, "reason": reason}
        }
        if check:
            data |= {"versions": _versions(), "checks": list(map(_verdict_as_data, verdicts))}
        print(json.dumps(data, indent=2))
    if failures := sum(verdict.fault is not None for verdict in verdicts):
        raise UngrainError(f"{failures} of {len(verdicts)} devices failed the check: please report all of this output")


def _check(survey: "Survey", *, quiet: bool) -> list["Verdict"]:
    from ungrain.jobs.tools.device_check import check_devices  # for start-up time

    if not quiet:
        print("\n" + ", ".join(f"{name} {version}" for name, version in _versions().items()), flush=True)
    verdicts = []
    for verdict in check_devices(survey.devices, lambda _, line: say(line)):
        verdicts.append(verdict)
        if not quiet:
            print("", *map(printable, _verdict_as_lines(verdict)), sep="\n", flush=True)
    return verdicts


def _versions() -> dict[str, str]:
    from importlib import metadata  # for start-up time

    packages = {name: each.version for name in _PACKAGES for each in metadata.distributions(name=name)}
    return packages | {"Python": platform.python_version(), "system": platform.platform()}


def _verdict_as_data(verdict: "Verdict") -> dict[str, object]:
    info, psnr = verdict.device, None if verdict.psnr == math.inf else verdict.psnr
    found = {"fault": verdict.fault, "psnr": psnr, "fps": verdict.fps, "size": verdict.size}
    return {"accelerator": info.accelerator, "selector": str(info.selector), **found}


def _verdict_as_lines(verdict: "Verdict") -> list[str]:
    info = verdict.device
    if verdict.fault:
        outcome = f"FAILED: {verdict.fault}"
    elif verdict.psnr is None:
        outcome = "passed: it ran every kernel"
    elif verdict.psnr == math.inf:
        outcome = "passed: its frames equal the CPU's"
    else:
        outcome = f"passed: its frames match the CPU's, at a PSNR of {verdict.psnr:.0f} dB or more"
    lines = [f"{info.name} (-A {info.accelerator} -d {info.selector})", f"  {outcome}"]
    if verdict.size:
        lines.append(f"  speed: {verdict.fps:.1f} fps at {verdict.size[0]}x{verdict.size[1]}")
    return [*lines, f"  driver: {info.capabilities.driver_version or 'unknown'}"]


def _as_data(survey: "Survey") -> dict[str, object]:
    devices = [
        {
            "accelerator": info.accelerator,
            "selector": str(info.selector),
            "name": info.name,
            "capabilities": asdict(info.capabilities),
            "hints": asdict(info.hints),
        }
        for info in survey.devices
    ]
    unavailable = [{"accelerator": accelerator, "reason": reason} for accelerator, reason in survey.unavailable]
    return {"devices": devices, "unavailable": unavailable}


def _as_lines(survey: "Survey") -> list[str]:
    from ungrain.runtime.internal import describe_bytes  # for start-up time

    rows = [("DEVICE", "ACCELERATOR", "NAME", "MEMORY")]
    for info in survey.devices:
        memory = info.capabilities.total_memory
        rows.append((str(info.selector), info.accelerator, info.name, describe_bytes(memory) if memory else "unknown"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if survey.unavailable:
        lines += ["", "Unavailable:", *(f"  {accelerator:6}  {reason}" for accelerator, reason in survey.unavailable)]
    return lines
