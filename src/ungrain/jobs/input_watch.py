"""Noticing an input that is replaced or changed during a job, whose picture and sound are read at different times."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ungrain._errors import UngrainError
from ungrain.video.handles import STANDARD_STREAM

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 14  # few enough to be quick on a network disk. Saved manifests depend on them.
_CHECK_SECONDS = 2.0  # so that a long job fails soon after the change, and not at its end
_CTIME_IS_BIRTH = sys.platform == "win32"  # so a rewrite that sets the time back shows only in the samples


def sample_digest(path: Path) -> str:
    """Of a file's length and of samples from all over it. Every machine that sees the file gets the same."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for sample in range(_SAMPLES):
            file.seek(max(0, size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


class _Stamp(NamedTuple):
    size: int
    modified: int
    touched: int  # which moves with the file's name, owner and mode too, and which no program can set back

    @staticmethod
    def of(path: Path) -> _Stamp | None:
        """None unless it is a regular file."""
        try:
            status = os.stat(path)
        except OSError:
            return None
        return _Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns) if stat.S_ISREG(status.st_mode) else None


class InputWatch:
    """Make one before the input is opened. A file that has gone is no change: whatever needs it will fail."""

    def __init__(self, source: Path) -> None:
        self._source, self._digest = source, ""
        self._stamps: dict[Path, _Stamp] = {}
        self._due = time.monotonic() + _CHECK_SECONDS
        if source != STANDARD_STREAM:
            self.include([source])
        if self._stamps:
            with contextlib.suppress(OSError):
                self._digest = sample_digest(source)

    def include(self, files: Iterable[Path]) -> None:
        """The images of a sequence, which are known only once it is open."""
        self._stamps |= {path: stamp for path in files if path not in self._stamps and (stamp := _Stamp.of(path))}

    def check(self, warn: Callable[[str], None] | None = None) -> None:
        """Raise if the input has changed, and warn if it only may have."""
        touched = [path for path in self._stamps if self._check(path)]
        if touched and warn:
            warn(
                f"{touched[0]} was moved, or its attributes were changed, during the job:"
                " if it held anything else meanwhile, run the job again"
            )

    def check_now_and_then(self) -> None:
        """Cheap enough for every frame."""
        if self._source in self._stamps and (now := time.monotonic()) >= self._due:
            self._due = now + _CHECK_SECONDS
            self._check(self._source)

    def _check(self, path: Path) -> bool:
        """Whether it was touched with no change that shows."""
        before, now = self._stamps[path], _Stamp.of(path)
        if now is None or (now == before and not (_CTIME_IS_BIRTH and path == self._source)):
            return False
        is_same = now == before._replace(touched=now.touched)
        if is_same and path == self._source:
            with contextlib.suppress(OSError):
                is_same = sample_digest(path) == self._digest
        if not is_same:
            raise UngrainError(
                f"{path} changed while it was being read: run the job again once it is complete"
            ) from None
        return now != before
