"""The keywords that the library's entry points share, and the engines that they keep between calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

from ungrain._errors import OptionError
from ungrain._format import Layout
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.runtime import Backend, Device

_MAX_IDLE = 2  # enough to alternate between two kinds of frame, such as a picture's luma and its chroma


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
    filtering = {name: value for name, value in keywords.items() if name not in ("accelerators", "device")}
    if unknown := filtering.keys() - Options.__dataclass_fields__.keys():
        raise OptionError(f"there is no option named {min(unknown)!r}")
    return Options(**filtering)


class Engines:
    """Lends engines, and keeps the last ones that came back, since each allocates and loads a lot. Thread-safe."""

    def __init__(self) -> None:
        self._idle: dict[tuple[Backend, Layout, Options, bool], Engine] = {}

    @contextlib.contextmanager
    def lend(
        self, backend: Backend, layout: Layout, options: Options, frames: int | None, reference: bool
    ) -> Iterator[Engine]:
        """An engine that failed is not kept."""
        key = backend, layout, options, reference
        engine = self._idle.pop(key, None)
        if engine is None:
            self._keep(_MAX_IDLE - 1)
            engine = Engine(backend, layout, options, frames, reference=reference)
        yield engine
        self._idle[key] = engine
        self._keep(_MAX_IDLE)

    def _keep(self, count: int) -> None:
        for key in list(self._idle)[:-count]:
            self._idle.pop(key, None)
