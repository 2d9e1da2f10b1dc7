"""Which files a batch takes, and what their outputs are called."""

from __future__ import annotations

import os
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ungrain._errors import OptionError, UngrainError
from ungrain.jobs.spec import Job
from ungrain.video.handles import wrap_os_errors
from ungrain.video.opening import is_stream, open_source, output_suffix
from ungrain.video.options import IMAGE_CODECS, OUTPUT_SUFFIXES

# A file with one of these extensions is taken unopened, so that a damaged one counts as a failure.
_OTHER_VIDEOS = ".3gp .asf .avi .dv .flv .ivf .m2ts .m2v .mpeg .mpg .mts .mxf .nut .ogv .ts .vob .wmv"
_VIDEO_SUFFIXES = {*OUTPUT_SUFFIXES, *_OTHER_VIDEOS.split()} - {*IMAGE_CODECS, ".yuv"}
_MAX_STILLS = 20  # of one kind in a folder. More are a sequence or an album, and are not opened one by one.


class PassedOver(NamedTuple):
    path: Path  # or a pattern, such as scan/*.dpx
    reason: str


class _Input(NamedTuple):
    source: Path
    name: Path  # below the output folder
    is_probed: bool = False  # its extension did not say that it is a video


def jobs_for(
    inputs: Sequence[Path], folder: Path, extension: str | None, template: Job
) -> tuple[list[Job], list[PassedOver]]:
    """The template for each input, and for each video under an input that is a folder. Then the other files there."""
    suffix = None if extension is None else "." + extension.strip().removeprefix(".").lower()
    if suffix is not None:
        if suffix not in OUTPUT_SUFFIXES:
            raise OptionError(
                f"--format must be one of {' '.join(OUTPUT_SUFFIXES).replace('.', '')}, not {extension!r}"
            )
        output_suffix(folder / f"any{suffix}", template.encoding)
    found: list[_Input | PassedOver] = []
    for given in inputs:
        if is_stream(given):
            raise OptionError(f"a batch takes files and folders, and {given} is a pipe or a device")
        found += (
            _walk(given, folder, template) if os.path.isdir(given) else [_Input(given, Path(given.name or "unnamed"))]
        )
    passed_over = [each for each in found if isinstance(each, PassedOver)]
    jobs = _named([each for each in found if isinstance(each, _Input)], folder, suffix, template)
    if not jobs:
        others = "".join(f"\n  {path}: {reason}" for path, reason in passed_over)
        raise UngrainError(f"there is no video in {', '.join(map(str, inputs))}{others}")
    return jobs, passed_over


def _named(inputs: list[_Input], folder: Path, suffix: str | None, template: Job) -> list[Job]:
    suffixes = [suffix or (".mkv" if each.is_probed else _suffix_for(each.source, template)) for each in inputs]
    names = [each.name.with_suffix(new) for each, new in zip(inputs, suffixes, strict=True)]
    claims = Counter(name for name, _ in {*zip(names, (os.path.realpath(each.source) for each in inputs), strict=True)})
    jobs: dict[Path, Job] = {}
    for (source, old, is_probed), name in zip(inputs, names, strict=True):
        # Cameras put a small copy beside each clip, under the same name with an extension of their own.
        target = folder / (f"{old}{name.suffix}" if is_probed and claims[name] > 1 else name)
        other = jobs.setdefault(target, replace(template, source=source, target=target)).source
        if os.path.realpath(other) != os.path.realpath(source):
            raise OptionError(f"{other} and {source} would both become {target}: do them in separate batches")
    sources = {os.path.realpath(job.source) for job in jobs.values()}
    for target in jobs:
        if os.path.realpath(target) in sources:
            raise OptionError(f"{target} is an input, which is never replaced: choose another folder for --to")
    return list(jobs.values())


def _walk(top: Path, outputs: Path, template: Job) -> Iterator[_Input | PassedOver]:
    def fail(error: OSError) -> None:
        with wrap_os_errors("read", error.filename):
            raise error

    known = {".yuv"} if template.reading.raw else _VIDEO_SUFFIXES
    left_out = os.path.realpath(outputs)
    for folder, folders, files in os.walk(top, onerror=fail):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and os.path.realpath(Path(folder, name)) != left_out
        )
        for link in filter(os.path.islink, (Path(folder, name) for name in folders)):
            yield PassedOver(link, "it is a link to a folder: name it to have it taken")
        paths = [Path(folder, name) for name in sorted(files) if name[0] != "."]
        stills = Counter(path.suffix for path in paths if path.suffix.lower() in IMAGE_CODECS)
        albums = {suffix: count for suffix, count in stills.items() if count > _MAX_STILLS}
        for suffix, count in albums.items():
            yield PassedOver(Path(folder, f"*{suffix}"), f"these are {count} stills")
        for path in (path for path in paths if path.suffix not in albums):
            is_known = path.suffix.lower() in known and not is_stream(path)
            reason = None if is_known else _why_not_video(path, template)
            yield PassedOver(path, reason) if reason else _Input(path, path.relative_to(top), not is_known)


def _why_not_video(path: Path, template: Job) -> str | None:
    if is_stream(path):
        return "it is a pipe or a device"
    if template.reading.raw:
        return "--raw takes only .yuv files from a folder"
    try:
        with open_source(path, template.reading) as source:
            return "it is a still" if source.is_still else None
    except UngrainError as error:
        return str(error).replace(str(path), "it")


def _suffix_for(source: Path, template: Job) -> str:
    """The input's own, if it can be written with these flags."""
    try:
        output_suffix(Path(uuid.uuid4().hex + source.suffix), template.encoding)
    except OptionError:
        return ".mkv"
    return source.suffix
