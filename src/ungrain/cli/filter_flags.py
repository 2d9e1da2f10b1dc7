"""The filter's flags: one for each field of `Options`."""

from typing import Annotated

from ungrain.cli.flags import COMMON, DEVICE, FILTER, OUTPUT, flag
from ungrain.filters.options import ALGORITHMS, PRESETS, TUNE_MODES, Options


def filter_flags(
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
