"""What is known of a video, and what every reader and writer offers."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

from ungrain._errors import UngrainError
from ungrain._format import LARGEST_SIDE, Layout, Planes
from ungrain.video.handles import Handle, wrap_os_errors
from ungrain.video.options import InputOptions

Warn: TypeAlias = Callable[[str], None]

DEFAULT_RATE = Fraction(25)  # as FFmpeg assumes
UNSPECIFIED = 2  # for primaries, transfer and matrix, which carry the codes of H.273
LIMITED_RANGE, FULL_RANGE = 1, 2
SITINGS = ("unspecified", "left", "center", "topleft", "top", "bottomleft", "bottom")  # in FFmpeg's order


class Frame(NamedTuple):
    planes: Planes
    pts: int  # this and the duration count in the video's time base
    duration: int


class Trim(NamedTuple):
    """Only a range is written: time starts at its first frame, and the other streams end with its last."""

    frames: int | None  # if known


class PackedOutput(NamedTuple):
    """A regular file that takes packed frames as they are: the header, then each frame after a marker."""

    path: Path
    name: str
    header: bytes = b""
    marker: bytes = b""


@dataclass(frozen=True)
class Mastering:
    """The display that HDR10 video was graded on."""

    chromaticities: tuple[float, ...]  # x and y of red, green, blue and white
    darkest: float  # cd/m2
    brightest: float


@dataclass(frozen=True, kw_only=True)
class VideoInfo:
    layout: Layout
    rate: Fraction  # nominal: each frame has its own timestamp
    time_base: Fraction
    variable_rate: bool = False
    aspect: Fraction | None = None  # of a pixel
    fields: str = "progressive"  # or tff, or bff
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    matrix: int = UNSPECIFIED
    range: int = 0
    siting: str = "unspecified"
    mastering: Mastering | None = None
    light_levels: tuple[int, int] | None = None  # MaxCLL, MaxFALL
    display_matrix: tuple[int, ...] | None = None  # rotation and flips
    icc_profile: bytes | None = None
    exif: bytes | None = None  # of a still
    y4m_tags: tuple[str, ...] = ()  # the X tags that mean nothing to us
    unkept: tuple[str, ...] = ()  # what the video carries that no output can

    @property
    def has_unusual_siting(self) -> bool:
        """Whether chroma lies elsewhere than players assume of a video that does not say."""
        return any(self.layout.subsampling) and self.siting not in ("unspecified", "left")

    def with_fields(self, fields: str) -> VideoInfo:
        fields = self.fields if fields == "auto" else fields
        return replace(self, fields=fields, layout=replace(self.layout, interlaced=fields != "progressive"))


def check_size(name: str, width: int, height: int) -> None:
    if not (0 < width <= LARGEST_SIDE and 0 < height <= LARGEST_SIDE):
        raise UngrainError(f"{name} is {width}x{height}, and frames must be 1 to {LARGEST_SIDE} pixels a side")


def join_words(words: list[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


class Source(ABC):
    """An open video. One thread reads it at a time; any may cancel it."""

    info: VideoInfo
    count: int | None = None  # the number of frames, where it is known exactly
    estimate: int | None = None  # the same, or the container's word for it
    container: Path | None = None  # the file that holds the other streams, the chapters and the titles
    packed_in: Path | None = None  # a regular file in which `locate` finds each frame, packed
    limiter = "reading the input"  # its name in the closing line
    is_still = False
    first_number = 0  # what the first frame is called in a numbered sequence

    def __init__(self, name: str, options: InputOptions) -> None:
        self.name = name
        self.options = options
        self.losses: list[str] = []  # what keep_going passed over

    @abstractmethod
    def frames(
        self, start: int = 0, stop: int | None = None, blank: Callable[[], Planes] | None = None
    ) -> Generator[Frame, None, None]:
        """Exactly the frames start..stop-1 of a full read, reached by seeking where the file allows.

        `blank` gives packed planes that a reader may fill to save a copy. A pipe can only be read forwards.
        """

    def locate(self, number: int) -> int:
        """Where a frame begins in `packed_in`, for a caller who is about to read it."""
        raise NotImplementedError

    def check(self, stop: int | None = None) -> None:  # noqa: B027
        """Raise now for damage that reading up to `stop` is already known to meet."""

    def other_streams(self) -> list[str]:
        """What the file holds beside the video, in words."""
        return []

    def files(self) -> list[Path]:
        """The files being read, which no output may replace."""
        return []

    def cancel(self) -> None:  # noqa: B027
        """End a read that waits for a pipe."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _damaged(self, number: int, cause: str, *, state: str = "damaged") -> None:
        fault = f"{self.name} is {state} at frame {number}: {cause}"
        if not self.options.keep_going:
            raise UngrainError(f"{fault} (--keep-going finishes with what decodes)")
        if fault not in self.losses:
            self.losses.append(fault)


class Sink(ABC):
    """An open output. Making one checks all that can be checked before the first frame."""

    limiter = "writing the output"  # its name in the closing line
    packed_as: PackedOutput | None = None  # how a caller may write the frames itself, in place of `write`

    @abstractmethod
    def write(self, frame: Frame) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Complete the file."""

    @abstractmethod
    def close(self) -> None:
        """Let go of everything, finished or not. Never raises."""

    def cancel(self) -> None:  # noqa: B027
        """From any thread: end a write that waits for a pipe."""


class HandleSink(Sink):
    """An output whose bytes we write ourselves, to a file or a pipe."""

    def __init__(self, path: Path, name: str) -> None:
        self._name = name
        with wrap_os_errors("write", name):
            self._handle = Handle(path, "w")

    def finish(self) -> None:
        with wrap_os_errors("write", self._name):
            self._handle.close()

    def cancel(self) -> None:
        self._handle.cancel()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._handle.close()
