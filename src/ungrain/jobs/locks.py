"""Locks that tell a run that is still going from one that was killed. The system frees them when a process ends."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from pathlib import Path


class Taken(Exception):
    """Another run holds the lock."""


if sys.platform == "win32":
    import msvcrt

    class Lock:
        """On a file of its own beside `path`, since Windows cannot rename an open file, nor lock a folder."""

        def __init__(self, path: Path) -> None:
            self._path, self._side = path, path.with_suffix(".lock")
            self._descriptor = os.open(self._side, os.O_RDWR | os.O_CREAT)
            try:
                msvcrt.locking(self._descriptor, msvcrt.LK_NBLCK, 1)
            except PermissionError:
                os.close(self._descriptor)
                raise Taken from None
            except OSError:  # a file system without locks
                pass

        def is_held(self) -> bool:
            return os.path.lexists(self._path)

        def release(self) -> None:
            os.close(self._descriptor)
            with contextlib.suppress(OSError):  # refused if another run has just opened it
                self._side.unlink()

else:
    import fcntl

    class Lock:
        """On the file or folder at `path` itself."""

        def __init__(self, path: Path) -> None:
            self._path = path
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_taken = False
            except OSError as error:  # any other error is from a file system without locks
                is_taken = error.errno == errno.EWOULDBLOCK
            if is_taken or not self.is_held():
                self.release()
                raise Taken

        def is_held(self) -> bool:
            """False once a run that started at the same moment, or that cannot see our lock, has taken the name."""
            with contextlib.suppress(OSError):
                return os.path.samestat(os.fstat(self._descriptor), self._path.stat())
            return False

        def release(self) -> None:
            os.close(self._descriptor)
