"""A few frames around a place in a film, reached without reading what comes before."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from ungrain._format import Planes
from ungrain.video.containers.decoder import prepare_decoder, shape_of
from ungrain.video.containers.source import ContainerSource
from ungrain.video.containers.streams import main_video
from ungrain.video.ffmpeg import av, open_input
from ungrain.video.info import Source

_LEADS = (0, 2, 8, 32)  # seconds early to aim, in turn: some containers land after the time, or between keyframes


class Excerpt(NamedTuple):
    number: int  # of the frame that was asked for
    first: int  # the number of frames[0]
    frames: list[Planes]


def around_frame(source: Source, number: int, reach: int) -> Excerpt | None:
    """None beyond the end. In a container, knowing a frame's number takes reading the packets before it."""
    if isinstance(source, ContainerSource):
        first, frames = source.frames_around(number, reach)
    else:
        first = max(0, number - reach)
        frames = [frame.planes for frame in source.frames(first, number + reach + 1)]
    return Excerpt(number, first, frames) if number < first + len(frames) else None


def around_time(source: Source, seconds: Fraction, reach: int, *, patient: bool = True) -> Excerpt | None:
    """Around the frame nearest that time. Its number assumes a constant rate.

    Where a container cannot seek there, it is read from the start if `patient`, and otherwise the answer is None.
    """
    number = math.floor(seconds * source.info.rate + Fraction(1, 2))
    if isinstance(source, ContainerSource) and (number > reach or source.info.variable_rate):
        with contextlib.suppress(av.FFmpegError, _CannotSeek):
            return _by_seeking(source, seconds, number, reach)
        if not patient:
            return None
    return around_frame(source, number, reach)


class _CannotSeek(Exception):
    """The file has no timestamps, or is damaged there. The ordinary reader copes, or says why not."""


@contextlib.contextmanager
def _opened(source: ContainerSource) -> Iterator[tuple[Any, Any]]:
    assert source.container
    with open_input(source.container) as container:
        stream = main_video(container)
        prepare_decoder(stream.codec_context)
        yield container, stream


def _by_seeking(source: ContainerSource, seconds: Fraction, number: int, reach: int) -> Excerpt | None:
    tick = source.info.time_base
    frame_ticks = 1 / (source.info.rate * tick)
    with contextlib.closing(source.frames(0, 1)) as opening:
        origin = next((frame.pts for frame in opening), 0)
    due = origin + seconds / tick - frame_ticks / 2
    earliest = due - (reach - 1) * frame_ticks  # the latest time that the first frame wanted can have
    for lead in _LEADS:
        aim = math.floor(earliest - frame_ticks - lead / tick)
        with _opened(source) as (container, stream):
            if aim > origin:  # the start is better reached by not seeking at all
                container.seek(aim, stream=stream)
            packets = itertools.dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream))
            pictures = (picture for packet in packets for picture in packet.decode())
            first = next(pictures, None)
            if first is not None and (aim <= origin or _time_of(first) <= earliest):
                return _gather(source, itertools.chain([first], pictures), due, number, reach)
    raise _CannotSeek


def _time_of(picture: Any) -> int:
    if (time := picture.best_effort_timestamp) is None:
        raise _CannotSeek
    return int(time)


def _gather(source: ContainerSource, pictures: Iterator[Any], due: Fraction, number: int, reach: int) -> Excerpt | None:
    before: deque[Any] = deque(maxlen=min(reach, number))
    for picture in pictures:
        if _time_of(picture) > due:
            found = [*before, picture, *itertools.islice(pictures, reach)]
            if any(each.is_corrupt or shape_of(each) != source.shape for each in found):
                raise _CannotSeek
            return Excerpt(number, number - len(before), [source.unpack(each) for each in found])
        before.append(picture)
    return None
