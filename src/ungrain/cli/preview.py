"""`ungrain preview IN OUT`."""

from typing import Annotated

import typer

from ungrain._device_spec import DeviceSpec
from ungrain._positions import Position
from ungrain.cli.flags import COMMON, Overwrite, Quiet, flag
from ungrain.cli.progress import Display
from ungrain.filters.options import Options
from ungrain.jobs.workers.startup import PendingBackend
from ungrain.video.options import InputOptions, path_of


def command(
    source: Annotated[str, typer.Argument(metavar="IN", help="A video, a still or numbered images.")],
    target: Annotated[str, typer.Argument(metavar="OUT", help=".html for a page, or .png for a side-by-side picture.")],
    *,
    at: Annotated[
        list[str] | None,
        flag(COMMON, "PLACES", "Frames or times to show, such as 1200,50s,1:23.5. By default a few scenes are chosen."),
    ] = None,
    options: Options,
    overwrite: Overwrite = False,
    reading: InputOptions,
    choice: DeviceSpec,
    quiet: Quiet = False,
) -> None:
    """Denoise a few frames, to judge by eye before a long job. The page compares three strengths, and each control.

    \b
    Examples:
      ungrain preview noisy.mkv look.html
      ungrain preview noisy.mkv look.png --at 1200,1:23.5 --strength 0.7
    """

    positions = [Position.parse(place) for places in at or () for place in places.strip().removesuffix(",").split(",")]
    backend = PendingBackend(choice)

    # For start-up time: the device opens while these load.
    from ungrain.jobs.tools.preview.making import Preview, write_preview

    flags = ["--accelerators", ",".join(choice.accelerators)] if choice.accelerators else []
    flags += ["--device", choice.device] if choice.device else []
    paths = path_of("the input", source), path_of("the output", target)
    preview = Preview(*paths, options, reading, positions, flags, overwrite)
    with Display(choice, quiet=quiet) as display:
        numbers = write_preview(preview, backend.result, display)
    display.note(f"{target} shows frame{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}")
