"""`ungrain IN OUT`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ungrain import __version__
from ungrain.cli import COMMANDS
from ungrain.cli.flags import (
    OTHER,
    Cluster,
    DeviceChoice,
    Frames,
    GrainTable,
    GrainTableSingle,
    Overwrite,
    Quiet,
    Report,
    Resume,
    Storage,
)
from ungrain.filters.options import Options
from ungrain.video.options import EncoderOptions, InputOptions, path_of


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ungrain {__version__}")
        raise typer.Exit


def _complete_command(incomplete: str) -> list[str]:
    """With nothing to offer, the shell completes a file's name."""
    return [name for name in COMMANDS if incomplete and name.startswith(incomplete) and not _files_begin(incomplete)]


def _files_begin(prefix: str) -> bool:
    return any(path.name.startswith(prefix) for path in Path().iterdir())


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="IN",
            help="A video, a still, numbered images (scan/%04d.tif), or - for y4m on a pipe.",
            autocompletion=_complete_command,
        ),
    ],
    target: Annotated[
        str,
        typer.Argument(metavar="OUT", help=".mkv, .mp4, .mov, .webm, .y4m, .yuv, .png, .tif, .jpg, .exr, or - (y4m)."),
    ],
    *,
    options: Options,
    frames: Frames = None,
    encoding: EncoderOptions,
    grain_table: GrainTable = None,
    grain_table_single: GrainTableSingle = False,
    overwrite: Overwrite = False,
    reading: InputOptions,
    choice: DeviceChoice,
    storage: Storage = "auto",
    resume: Resume = False,
    cluster: Cluster = None,
    report: Report = None,
    quiet: Quiet = False,
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Show the version.", callback=_show_version, is_eager=True, rich_help_panel=OTHER
        ),
    ] = False,
) -> None:
    """Measure the noise in a video and remove it. Audio, subtitles, timing and colour tags are kept.

    \b
    Examples:
      ungrain noisy.mp4 clean.mkv
      ungrain noisy.mp4 trial.mkv --frames 500:600 --strength 0.7
      ungrain scan/%04d.tif clean/%04d.tif --preset slow
      ungrain noisy.mkv - | x265 --y4m - -o clean.hevc
    """
    from ungrain.jobs.span import Span
    from ungrain.jobs.workers.select import dispatch_job, open_pool

    span = None if frames is None else Span.parse(frames)
    crew = open_pool(choice.accelerators, choice.devices, cluster)

    from ungrain.cli.progress import Display
    from ungrain.jobs.file import Job
    from ungrain.jobs.report import reported

    sys.setswitchinterval(0.0005)  # by default a thread may wait 5 ms for its turn, which is five frames on a GPU
    job = Job(
        path_of("the input", source),
        path_of("the output", target),
        options,
        reading,
        encoding,
        span,
        overwrite,
        storage=storage,
        grain_table=None if grain_table is None else path_of("the grain table", grain_table),
        grain_table_single=grain_table_single,
    )
    with crew, Display(choice, quiet=quiet) as display:
        result = reported(report, job, lambda: dispatch_job(job, crew, display, resume=resume))
    display.close_with(result)
