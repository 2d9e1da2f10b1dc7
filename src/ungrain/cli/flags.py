"""The flags that commands share, declared once.

A command's parameter that is annotated with a key of GROUPS becomes that group's flags, and receives their value.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from ungrain._errors import OptionError
from ungrain.filters.options import ALGORITHMS, PRESETS, TUNE_MODES, Options
from ungrain.video.options import FIELD_CHOICES, RAW_EXAMPLE, STORAGE_CHOICES, EncoderOptions, InputOptions

PANELS = COMMON, FILTER, INPUT, OUTPUT, DEVICE, OTHER = "Most used", "Filter", "Input", "Output", "Device", "Other"


def flag(panel: str, metavar: str | None, text: str, *names: str, choices: tuple[str, ...] = ()) -> Any:
    """An option under a heading of the help. `choices` are shown and completed; the library checks them."""

    def complete(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    return typer.Option(
        *names,
        metavar=metavar,
        help=text.format(choices=", ".join(choices)),
        rich_help_panel=panel,
        show_default=False,
        autocompletion=complete if choices else None,
    )


Overwrite = Annotated[bool, flag(COMMON, None, "Replace the output if it exists.", "--overwrite")]
Quiet = Annotated[bool, flag(OTHER, None, "Print only warnings and errors.", "--quiet", "-q")]
GrainTable = Annotated[
    str | None, flag(OUTPUT, "FILE", "Also write an AV1 film-grain table that imitates the noise that was removed.")
]
GrainTableSingle = Annotated[
    bool, flag(OUTPUT, None, "One entry for the whole clip, as SVT-AV1 needs.", "--grain-table-single")
]
Frames = Annotated[str | None, flag(COMMON, "A:B", "Only these frames, counted from 0, with B excluded.")]
Resume = Annotated[bool, flag(OUTPUT, None, "Save finished parts, and go on from them after a crash.", "--resume")]
Cluster = Annotated[str | None, flag(DEVICE, "ADDRESS", "Run on the workers of this Dask scheduler, or local.")]
Report = Annotated[str | None, flag(OTHER, "FILE.json", "Write the settings, devices, scenes, noise and timings.")]
Storage = Annotated[
    str, flag(DEVICE, "MODE", "How y4m and raw files reach the device: {choices}.", choices=STORAGE_CHOICES)
]


@dataclass(frozen=True)
class DeviceChoice:
    accelerators: list[str] | None = None
    devices: tuple[str, ...] = ()

    @property
    def device(self) -> str | None:
        """For a command that runs on one."""
        if self.devices[1:] or "all" in self.devices:
            raise OptionError("this command runs on one device: give -d once, and not as all")
        if not self.devices and os.environ.get("UNGRAIN_DEVICE", "").strip().lower() == "all":
            return "default"  # the variable was set for the commands that can use several
        return next(iter(self.devices), None)

    @property
    def is_open(self) -> bool:
        """Whether the user left the choice to us, in the environment too."""
        named = self.accelerators or os.environ.get("UNGRAIN_ACCELERATORS")
        return not named and "cpu" not in (self.devices or [os.environ.get("UNGRAIN_DEVICE")])


def _device(
    accelerators: Annotated[
        str | None,
        flag(
            DEVICE,
            "LIST",
            "Which to try, in order, separated by commas: {choices}.",
            "--accelerators",
            "-A",
            choices=("cuda", "vulkan", "metal", "dx12", "rocm", "cpu"),
        ),
    ] = None,
    device: Annotated[
        list[str] | None,
        flag(
            DEVICE,
            "DEVICE",
            "One of {choices}. discrete:1 is the second card. Repeat it to use several.",
            "--device",
            "-d",
            choices=("default", "discrete", "integrated", "virtual", "cpu", "all"),
        ),
    ] = None,
) -> DeviceChoice:
    names = None if accelerators is None else [name.strip() for name in accelerators.split(",")]
    return DeviceChoice(names, tuple(device or ()))


def _options(
    strength: Annotated[
        float | None,
        flag(
            COMMON,
            "X",
            "1 (the default) removes the noise found; less is gentler; 0 changes nothing. For nlmeans, FFmpeg's s.",
        ),
    ] = None,
    preset: Annotated[
        str | None, flag(COMMON, "NAME", "Slower is cleaner: {choices}. The default is base.", choices=PRESETS)
    ] = None,
    luma_strength: Annotated[float | None, flag(FILTER, "X", "The strength for brightness alone.")] = None,
    chroma_strength: Annotated[float | None, flag(FILTER, "X", "The strength for colour alone.")] = None,
    sigma: Annotated[
        float | None, flag(FILTER, "X", "Assume white noise of this size, in 8-bit units, and measure nothing.")
    ] = None,
    algorithm: Annotated[
        str, flag(FILTER, "NAME", "One of {choices}. The first is the default.", choices=ALGORITHMS)
    ] = ALGORITHMS[0],
    temporal_radius: Annotated[int | None, flag(FILTER, "N", "Frames to draw on, each way.")] = None,
    patch_radius: Annotated[int | None, flag(FILTER, "N", "NL-means: the radius of the patches compared.")] = None,
    search_radius: Annotated[int | None, flag(FILTER, "N", "NL-means: how far to look for them.")] = None,
    prefilter: Annotated[
        str | None, flag(FILTER, "SPEC", "NL-means: match on a smoothed copy, bilateral:S,R or nlm[:SCALE].")
    ] = None,
    depth: Annotated[
        int | None, flag(OUTPUT, "BITS", "Write this many bits, from the filter's full precision.")
    ] = None,
    dither: Annotated[bool, flag(OUTPUT, None, "Hide the banding that denoising uncovers.", "--dither")] = False,
    tune: Annotated[
        str, flag(DEVICE, "MODE", "Kernel tuning: {choices}. It never changes the output.", choices=TUNE_MODES)
    ] = TUNE_MODES[0],
) -> Options:
    return Options(**locals())


def _reading(
    fields: Annotated[
        str, flag(INPUT, "ORDER", "Override a wrong interlacing flag: {choices}.", choices=FIELD_CHOICES)
    ] = "auto",
    keep_going: Annotated[
        bool, flag(INPUT, None, "Finish a damaged input with what decodes, and say what was lost.", "--keep-going")
    ] = False,
    raw: Annotated[
        str | None, flag(INPUT, "WxH:FORMAT:RATE", f"The input is raw planar frames, such as {RAW_EXAMPLE}.")
    ] = None,
) -> InputOptions:
    return InputOptions(fields=fields, keep_going=keep_going, raw=raw)


def _encoding(
    lossless: Annotated[bool, flag(COMMON, None, "Write FFV1 into .mkv: exact, and very large.", "--lossless")] = False,
    codec: Annotated[str | None, flag(OUTPUT, "NAME", "An FFmpeg encoder, such as libx265 or hevc_nvenc.")] = None,
    crf: Annotated[float | None, flag(OUTPUT, "N", "The encoder's quality: lower is better and larger.")] = None,
    codec_option: Annotated[
        list[str] | None, flag(OUTPUT, "KEY=VALUE", "An option for the encoder, such as preset=slow. May be repeated.")
    ] = None,
) -> EncoderOptions:
    pairs = [option.partition("=") for option in codec_option or ()]
    for key, equals, value in pairs:
        if not (key and equals):
            raise OptionError(f"--codec-option takes KEY=VALUE, not {key + equals + value!r}")
    return EncoderOptions(
        lossless=lossless, codec=codec, crf=crf, codec_options={key: value for key, _, value in pairs}
    )


GROUPS: dict[type, Callable[..., Any]] = {
    Options: _options,
    InputOptions: _reading,
    EncoderOptions: _encoding,
    DeviceChoice: _device,
}
