"""Outputs that appear whole or not at all, and never in place of the input."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import itertools
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from ungrain._errors import UngrainError
from ungrain.jobs.locks import Lock, Taken
from ungrain.video.handles import wrap_os_errors

# Seconds between attempts. On Windows, virus scanners and indexers hold a new file for a moment.
_RENAME_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8) if sys.platform == "win32" else ()
_MAX_NAME = 255
_MAX_KEPT_STEM = 50  # characters of up to 4 bytes, so that the name stays within 255

_unfinished: set[AtomicOutput] = set()


def discard_unfinished() -> None:
    """Remove this process's temporary files, before it exits without unwinding."""
    for output in list(_unfinished):
        output.discard()


def _identity(path: Path) -> tuple[int, int] | str | None:
    try:
        status = path.stat()
    except OSError:
        return None
    # Some network and cloud drives on Windows give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))


def check_targets(targets: Iterable[Path], inputs: Iterable[Path], *, overwrite: bool) -> None:
    protected = {_identity(path) for path in inputs} - {None}
    for target in targets:
        if _identity(target) in protected:
            raise UngrainError(f"{target} is the input, which is never replaced: choose another name for the output")
        if os.path.isdir(target):
            raise UngrainError(f"{target} is a folder: give the output a file's name")
        if os.path.exists(target) and not overwrite:
            raise UngrainError(f"{target} exists: add --overwrite to replace it")


def hidden_beside(target: Path, kind: str) -> Path:
    """A name that follows from the target's, but is never too long and never taken for the output."""
    real = Path(os.path.realpath(target))
    return real.parent / f".ungrain-{hashlib.sha256(os.fsencode(real.name)).hexdigest()[:16]}.{kind}"


@contextlib.contextmanager
def made_folder(folder: Path) -> Iterator[None]:
    """Makes it and its parents where they are missing. Those that stay empty are removed again."""

    def remove_if_empty(path: Path) -> None:
        with contextlib.suppress(OSError):
            path.rmdir()

    with contextlib.ExitStack() as stack:
        for missing in reversed([each for each in (folder, *folder.parents) if not os.path.lexists(each)]):
            with wrap_os_errors("make", str(missing)):
                missing.mkdir(exist_ok=True)
            stack.callback(remove_if_empty, missing)
        yield


def remove_folder(path: Path) -> None:
    """Tries again, since a worker that does not yet know that its job is over may add a file meanwhile."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    for pause in (0, 0.05, 0.3):
        if path.exists():
            time.sleep(pause)
            shutil.rmtree(path, ignore_errors=True)


def replace_file(old: Path, new: Path) -> None:
    for pause in _RENAME_PAUSES:
        with contextlib.suppress(PermissionError):
            return os.replace(old, new)
        time.sleep(pause)
    return os.replace(old, new)


def flush_to_disk(descriptor: int) -> None:
    """Make a file outlast a power cut, where its file system can."""
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        import fcntl  # not on every platform

        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def _flush_folder(folder: Path) -> None:
    with contextlib.suppress(PermissionError):  # Windows cannot open a folder, nor can anyone open a drop box
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            flush_to_disk(descriptor)
        finally:
            os.close(descriptor)


class AtomicOutput:
    """A hidden file beside the target, or a folder of them, to write to. Leaving the block removes what is left.

    Its name follows from the target's, so the next run clears up after one that was killed. A lock tells that from
    a run that is still going.
    """

    def __init__(self, target: Path, *, overwrite: bool, folder: bool = False, name: str | None = None) -> None:
        self._name, self._overwrite, self._is_folder = name or str(target), overwrite, folder
        self.target = Path(os.path.realpath(target))  # a link stays, and what it points to is replaced
        self.path = hidden_beside(target, "partial")
        self._lock: Lock | None = None
        with wrap_os_errors("write", self._name):
            with contextlib.suppress(FileNotFoundError):
                os.lstat(self.target)  # a name that is too long fails here, and not after the work
            if sys.platform == "win32" and len(self.target.name) > _MAX_NAME:  # which Windows only calls missing
                raise OSError(errno.ENAMETOOLONG, "File name too long")
            try:
                self._reserve()
            except BaseException:
                self._release_lock()
                raise
        _unfinished.add(self)

    def commit(self, inputs: Iterable[Path] = ()) -> None:
        """Put the file on the disk, then give it its real name. A folder's files go beside the target.

        What cannot take its name is kept under another, which the error gives.
        """
        with wrap_os_errors("write", self._name):
            if not self._is_locked_file():
                raise UngrainError(f"another run has taken over {self._name}, or its unfinished file was removed")
            moves = {self.path: self.target}
            if self._is_folder:
                moves = {file: self.target.with_name(file.name) for file in sorted(self.path.iterdir())}
            for temporary in moves:
                # Windows flushes only a file that is open for writing, and refuses that while a scanner has it.
                with contextlib.suppress(PermissionError), temporary.open("rb+") as file:
                    flush_to_disk(file.fileno())
            try:
                check_targets(moves.values(), inputs, overwrite=self._overwrite)  # they may have appeared meanwhile
                _rename_all(moves)
            except UngrainError as error:
                what = "the images that are not in place are" if self._is_folder else "the finished output is"
                raise UngrainError(f"{error}; {what} kept {self._keep()}") from None
            if not self._is_folder:
                _unfinished.discard(self)
            _flush_folder(self.target.parent)  # or the name could be lost, after the parts are gone

    def discard(self) -> None:
        if self in _unfinished:
            _unfinished.discard(self)
            with contextlib.suppress(OSError):
                if self._is_locked_file():
                    self._remove()
        self._release_lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.discard()

    def _create(self) -> None:
        if self._is_folder:
            self.path.mkdir()
        else:
            self.path.touch(exist_ok=False)

    def _remove(self) -> None:
        if self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path)
        else:
            self.path.unlink()

    def _reserve(self) -> None:
        if sys.platform == "win32":  # whose lock does not need the file
            self._take_lock()
        try:
            self._create()
        except FileExistsError:
            if sys.platform != "win32":
                self._take_lock()
            self._remove()
            self._create()
        if sys.platform != "win32":
            self._take_lock()

    def _keep(self) -> str:
        """Move the finished work out of the way of the next run, and say where it is."""
        _unfinished.discard(self)
        stem, suffix = self.target.stem[:_MAX_KEPT_STEM], self.target.suffix
        if self._is_folder:
            stem, suffix = "images", ""
        labels = itertools.chain(["kept"], (f"kept-{number}" for number in itertools.count(2)))
        paths = (self.target.with_name(f"{stem}.{label}{suffix}") for label in labels)
        try:
            replace_file(self.path, kept := next(itertools.filterfalse(os.path.lexists, paths)))
        except OSError:
            return f"as {self.path}: rename that before you run the job again"
        with contextlib.suppress(OSError):
            _flush_folder(kept.parent)
        return f"{'in' if self._is_folder else 'as'} {kept}"

    def _take_lock(self) -> None:
        self._release_lock()
        try:
            self._lock = Lock(self.path)
        except Taken:
            raise UngrainError(f"another run is writing {self._name}") from None

    def _is_locked_file(self) -> bool:
        return self._lock is None or self._lock.is_held()

    def _release_lock(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            lock.release()


def _rename_all(moves: dict[Path, Path]) -> None:
    """One that is refused, such as an image that a viewer has open, does not stop the others."""
    refusals: list[UngrainError] = []
    for temporary, target in moves.items():
        with contextlib.suppress(OSError):
            shutil.copymode(target, temporary)
        try:
            with wrap_os_errors("write", str(target)):
                (os.replace if refusals else replace_file)(temporary, target)
        except UngrainError as error:
            refusals.append(error)
    if refusals:
        cause = " (is it open in another program, or read-only?)" if sys.platform == "win32" else ""
        raise UngrainError(f"{refusals[0]}{cause}")


class SideFile(AtomicOutput):
    """A small file that is written in one piece after the work. Making one checks and reserves its name."""

    def __init__(self, target: Path, inputs: Iterable[Path], *, overwrite: bool) -> None:
        self._inputs = list(inputs)
        check_targets([target], self._inputs, overwrite=overwrite)
        super().__init__(target, overwrite=overwrite)

    def write(self, content: bytes) -> None:
        with wrap_os_errors("write", self._name):
            self.path.write_bytes(content)
        self.commit(self._inputs)
