"""The denoiser as a VapourSynth filter."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

from numpy.typing import NDArray

try:
    import vapoursynth as vs
except ModuleNotFoundError as error:
    error.add_note('pip install "ungrain[vapoursynth]", on Python 3.12 or later')
    raise

from ungrain._errors import OptionError
from ungrain._library.keywords import Keywords, backend_from, device_from, options_from
from ungrain._library.masks import mask_from
from ungrain._library.vs_node import NodeBuilder, layout_of
from ungrain.filters.masks import Mask
from ungrain.filters.options import Options
from ungrain.runtime import Backend
from ungrain.video.options import InputOptions

__all__ = ["denoise"]


def denoise(
    clip: vs.VideoNode,
    *,
    mask: vs.VideoNode | NDArray[Any] | None = None,
    reference: vs.VideoNode | None = None,
    fields: str = "auto",
    **options: Unpack[Keywords],
) -> vs.VideoNode:
    """Denoise a gray, YUV or RGB clip of 8 to 16 bits or float. A frame is the same in any order of requests.

    Frame properties pass through. `_SceneChangePrev` and `_SceneChangeNext` add to the cuts that the filter finds.

    Args:
        mask: White is denoised, black is left as it was, and values between blend. It has the clip's size, and is
            gray in any depth or has the clip's planes. If it is shorter than the clip, its last frame is held.
            It may also be an array, as for `Denoiser`.
        reference: For NL-means, a clip of the same format, size and length to compare patches on.
        fields: "auto" follows each frame's `_FieldBased`. "progressive", "tff" and "bff" override it.
        options: The command's flags, such as `strength`, `preset`, `depth`, `accelerators` and `device`.
    """
    _check_clip("clip", clip, clip)
    filtering = options_from(options, clip.fps)
    InputOptions(fields=fields)
    layout = layout_of(clip)
    gray: vs.VideoNode | Mask | None = None
    if isinstance(mask, vs.VideoNode):
        _check_clip("mask", mask, clip)
        if mask.format.color_family == vs.GRAY:
            gray = (mask + mask[-1] * len(clip))[: len(clip)]
    elif gray := mask_from(mask, filtering):
        gray.check(layout, len(clip))
    if reference is not None:
        _check_clip("reference", reference, clip)
        filtering.check_reference()
        found, wanted = (f"{len(each)} frames of {each.format.name}" for each in (reference, clip))
        if found != wanted:
            raise OptionError(f"the reference is {found}, but the clip is {wanted}")
    open_backend = _opener(options)
    denoised = NodeBuilder(clip, reference, layout, open_backend, filtering, fields, gray).node()
    if gray is not None or not isinstance(mask, vs.VideoNode):
        return denoised
    if denoised.format.id != clip.format.id:  # deepen the kept pixels exactly as the filter does the others
        unfiltered = Options(strength=0, depth=filtering.depth, dither=filtering.dither)
        clip = NodeBuilder(clip, None, layout, open_backend, unfiltered, fields).node()
    return _merged(clip, denoised, mask)


def _check_clip(name: str, each: object, clip: vs.VideoNode) -> None:
    if not isinstance(each, vs.VideoNode):
        raise OptionError(f"the {name} must be a VideoNode, not a {type(each).__name__}")
    if not (each.width and each.format.id):
        raise OptionError(f"the {name} must have one format and size throughout: resize it first")
    if (each.width, each.height) != (clip.width, clip.height):
        raise OptionError(f"the {name} is {each.width}x{each.height}, but the clip is {clip.width}x{clip.height}")


def _opener(keywords: Keywords) -> Callable[[], Backend]:
    backend = backend_from(keywords)
    if note := device_from(keywords).fallback_note(backend.accelerator):
        vs.core.log_message(vs.MESSAGE_TYPE_INFORMATION, f"ungrain: {note}")
    return partial(backend_from, keywords)


def _merged(kept: vs.VideoNode, denoised: vs.VideoNode, mask: vs.VideoNode) -> vs.VideoNode:
    """For a mask with a plane for each of the clip's, which the engine does not take."""
    wanted = denoised.format
    sampling = mask.format.replace(sample_type=wanted.sample_type, bits_per_sample=wanted.bits_per_sample)
    if sampling.id != wanted.id:
        raise OptionError(f"the mask must be gray or have the planes of {wanted.name}, not be {mask.format.name}")
    if sampling.id != mask.format.id:
        # Plane by plane and as full range, whatever it is tagged: a mask's chroma is not a colour difference.
        single = wanted.replace(color_family=vs.GRAY, subsampling_w=0, subsampling_h=0)
        planes = [mask.std.ShufflePlanes(index, vs.GRAY) for index in range(mask.format.num_planes)]
        planes = [each.std.RemoveFrameProps().resize.Point(format=single.id, range_in=1, range=1) for each in planes]
        mask = vs.core.std.ShufflePlanes(planes, [0, 0, 0], wanted.color_family)
    return kept.std.MaskedMerge(denoised, mask)
