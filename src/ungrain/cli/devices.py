"""`ungrain devices`: what can run the filter here, and why the rest cannot."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from ungrain.cli.flags import OTHER, flag
from ungrain.cli.messages import printable

if TYPE_CHECKING:
    from ungrain.runtime import Survey


def command(
    as_json: Annotated[bool, flag(OTHER, None, "Print JSON, with capabilities and hints.", "--json")] = False,
) -> None:
    """Test every device, and list those that work with the names that -A and -d take."""
    from ungrain.runtime import list_devices  # for start-up time
    from ungrain.runtime.storage import why_unavailable

    survey, reason = list_devices(refresh=True), why_unavailable()
    batches = why_unavailable("batch_and_stream") is None
    if as_json:
        cufile = {"available": reason is None, "batch_and_stream": batches, "reason": reason}
        print(json.dumps(_as_data(survey) | {"cufile": cufile}, indent=2))
    else:
        state = (
            f"unavailable: {reason}" if reason else f"available, {'with' if batches else 'without'} batches and streams"
        )
        print("\n".join(map(printable, [*_as_lines(survey), "", f"cuFile is {state}"])))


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
