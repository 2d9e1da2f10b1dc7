"""`ungrain measure IN`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from ungrain._device_spec import DeviceSpec
from ungrain._positions import clock_time
from ungrain.cli.flags import COMMON, End, Frames, Overwrite, Quiet, Start, flag
from ungrain.cli.progress import Display
from ungrain.jobs.span import range_of
from ungrain.jobs.workers.startup import PendingBackend
from ungrain.video.options import InputOptions, path_of

if TYPE_CHECKING:
    from ungrain.jobs.tools.measure import Measurement


def command(
    source: Annotated[str, typer.Argument(metavar="IN", help="A video, a still, numbered images, or - for y4m.")],
    *,
    as_json: Annotated[bool, flag(COMMON, None, "Print JSON in place of the table.", "--json")] = False,
    plot: Annotated[
        str | None, flag(COMMON, "FILE.png", "Draw the noise over time, over brightness and by frequency.")
    ] = None,
    frames: Frames = None,
    start: Start = None,
    end: End = None,
    overwrite: Overwrite = False,
    reading: InputOptions,
    choice: DeviceSpec,
    quiet: Quiet = False,
) -> None:
    """Print each scene with its noise: the deviation of each plane, in 8-bit units. Nothing is filtered.

    \b
    Examples:
      ungrain measure noisy.mkv
      ungrain measure noisy.mkv --json --plot noise.png
    """

    span = range_of(frames, start, end)
    backend = PendingBackend(choice)

    # For start-up time: the device opens while these load.
    from ungrain.jobs.tools.measure import measure
    from ungrain.video.handles import wrap_os_errors

    path, picture = path_of("the input", source), None if plot is None else path_of("the plot", plot)
    with Display(choice, quiet=quiet) as display:
        found = measure(path, backend.result, display, reading=reading, span=span, plot=picture, overwrite=overwrite)
    with wrap_os_errors("write", "standard output"):
        print(_json(found) if as_json else _table(found), flush=True)


def _json(found: "Measurement") -> str:
    scenes = [
        {"start": scene.start, "end": scene.end, "sigma": [round(sigma, 3) for sigma in scene.sigma]}
        for scene in found.scenes
    ]
    return json.dumps({"scenes": scenes})


def _table(found: "Measurement") -> str:
    from ungrain.filters.analysis.profile import plane_names  # for start-up time

    rows = [("scene", "frames", "time", *plane_names(found.info.layout))]
    for number, scene in enumerate(found.scenes, 1):
        place = (str(number), f"{scene.start}:{scene.end}", clock_time(scene.start / found.info.rate))
        rows.append((*place, *(f"{sigma:.2f}" for sigma in scene.sigma)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
