"""The keywords that the library's entry points share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ungrain._device_spec import DeviceSpec
from ungrain.filters.options import Options
from ungrain.runtime import Backend, Device, open_backend


class Keywords(TypedDict, total=False):
    """The command's flags. None leaves the choice to the algorithm, or to the environment."""

    algorithm: str
    preset: str | None
    strength: float | None
    luma_strength: float | None
    chroma_strength: float | None
    sigma: float | None
    temporal_radius: int | None
    patch_radius: int | None
    search_radius: int | None
    prefilter: str | None
    depth: int | None
    dither: bool
    tune: str
    accelerators: Sequence[str] | str | None
    device: Device | str | None


def options_from(keywords: Mapping[str, Any]) -> Options:
    return Options.from_keywords({name: keywords[name] for name in keywords.keys() - {"accelerators", "device"}})


def device_from(keywords: Keywords) -> DeviceSpec:
    return DeviceSpec.of(keywords.get("accelerators"), keywords.get("device"))


def backend_from(keywords: Keywords) -> Backend:
    spec = device_from(keywords)
    return open_backend(spec.accelerators, spec.device)
