"""`ungrain tune`."""

import re
from typing import Annotated

from ungrain._device_spec import DeviceSpec
from ungrain._errors import OptionError, UngrainError
from ungrain.cli.flags import COMMON, flag
from ungrain.filters.options import PRESETS, Options


def command(
    *,
    show: Annotated[bool, flag(COMMON, None, "Print each kernel's candidates, times and winner.", "--show")] = False,
    clear: Annotated[bool, flag(COMMON, None, "Forget all results.", "--clear")] = False,
    size: Annotated[str, flag(COMMON, "WxH", "The frames to tune for. The default is 1920x1080.")] = "1920x1080",
    bits: Annotated[int, flag(COMMON, "N", "Their depth. The default is 8.")] = 8,
    preset: Annotated[str | None, flag(COMMON, "NAME", "One of {choices}.", choices=PRESETS)] = None,
    choice: DeviceSpec,
) -> None:
    """Time the variants of each hot kernel on this device, and keep the fastest. The output never changes."""
    from ungrain.runtime.tune import clear_results, stored_results  # for start-up time

    if show and clear:
        raise OptionError("give --show or --clear, not both")
    if clear:
        print(f"Forgot {clear_results()} results.")
        return
    if show:
        print("\n\n".join(map(str, stored_results())) or "Nothing is tuned yet: run ungrain tune.")
        return

    from ungrain._format import Layout  # for start-up time
    from ungrain.jobs.tools.tuning import tune_now
    from ungrain.runtime import open_backend
    from ungrain.runtime.internal import cache_folder

    sides = re.fullmatch(r"\s*(\d{1,9})\s*[xX]\s*(\d{1,9})\s*", size)
    if not sides:
        raise OptionError(f"--size takes WIDTHxHEIGHT, such as 1920x1080, not {size!r}")
    if not 8 <= bits <= 16:
        raise OptionError(f"--bits must be from 8 to 16, not {bits}")
    if cache_folder() is None:
        raise UngrainError("UNGRAIN_CACHE is off, so the results could not be kept")
    layout, options = Layout(int(sides[1]), int(sides[2]), "yuv", bits, (1, 1)), Options(preset=preset)
    for result in tune_now(open_backend(choice.accelerators, choice.device), layout, options):
        print(result, end="\n\n", flush=True)
