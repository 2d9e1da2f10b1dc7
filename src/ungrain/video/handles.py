"""Unbuffered files and pipes, whose waits another thread can end."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import selectors
import stat
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from ungrain._errors import UngrainError

STANDARD_STREAM = Path("-")
_PIPE_BYTES = 1 << 20  # the most that Linux grants without privileges; the default 64 KiB halves the speed
_POLL_SECONDS = 0.1
# On macOS, neither poll nor kqueue reports the end of a named pipe. Elsewhere poll is better: it takes any descriptor.
_Selector = selectors.SelectSelector if sys.platform == "darwin" else getattr(selectors, "PollSelector", None)


@contextlib.contextmanager
def wrap_os_errors(action: str, name: str) -> Iterator[None]:
    """Turn the system's errors into one line."""
    try:
        yield
    except BrokenPipeError:
        raise UngrainError(f"cannot {action} {name}: the program reading it closed the pipe") from None
    except OSError as error:
        cause = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or str(error)
        if sys.platform == "win32" and error.errno == errno.EACCES and os.path.isdir(name):
            cause = "is a directory"
        raise UngrainError(f"cannot {action} {name}: {cause[:1].lower()}{cause[1:]}") from None


def is_terminal(descriptor: int) -> bool:
    if sys.platform == "win32" and os.isatty(descriptor):  # which is true of NUL too
        import ctypes  # for start-up time
        import msvcrt  # not on every platform

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_uint32())))
    return os.isatty(descriptor)


def _after(views: list[memoryview], count: int) -> list[memoryview]:
    """What is left of the views once `count` bytes are done."""
    for index, view in enumerate(views):
        if count < len(view):
            return [view[count:], *views[index + 1 :]]
        count -= len(view)
    return []


class Handle:
    """A file, a pipe, a device or a standard stream. Raises OSError."""

    def __init__(self, path: Path, mode: str) -> None:
        standard = path == STANDARD_STREAM
        self._file = io.FileIO(int(mode == "w"), mode, closefd=False) if standard else io.FileIO(path, mode)
        self.fd = self._file.fileno()
        kind = os.fstat(self.fd).st_mode
        self.is_regular = stat.S_ISREG(kind)
        self._cancelled = False
        self._lock = threading.Lock()
        self._selector: selectors.BaseSelector | None = None
        if sys.platform == "linux" and stat.S_ISFIFO(kind):
            import fcntl  # not on every platform

            with contextlib.suppress(OSError):
                fcntl.fcntl(self.fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        if sys.platform != "win32" and _Selector and (stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind)):
            self._selector = _Selector()
            self._selector.register(self.fd, selectors.EVENT_READ if mode == "r" else selectors.EVENT_WRITE)
            if not standard:  # the mode of a standard stream is shared with other programs
                os.set_blocking(self.fd, False)

    def position(self) -> int:
        return self._file.tell()

    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def read(self, into: memoryview) -> int:
        """Fill `into`, or less of it at the end of the stream."""
        done = 0
        while done < len(into):
            self._wait()
            count: int | None = self._file.readinto(into[done:])
            if count == 0:
                break
            done += count or 0
        return done

    def read_at(self, views: list[memoryview], offset: int) -> int:
        """Fill the views in turn from an offset of a regular file, or fewer of them at its end. For any thread."""
        if sys.platform == "win32":
            with self._lock:
                self._file.seek(offset)
                return sum(self.read(view) for view in views)
        done = 0
        while views and (count := os.preadv(self.fd, views, offset + done)):
            done += count
            views = _after(views, count)
        return done

    def write(self, views: list[memoryview]) -> None:
        # One call a frame where possible: each call has to win the interpreter's lock back.
        while views:
            self._wait()
            with contextlib.suppress(BlockingIOError):
                views = _after(views, self._write_some(views))

    def cancel(self) -> None:
        self._cancelled = True
        if sys.platform == "win32" and not self.is_regular:  # which cannot poll a pipe, but can end a call on one
            import ctypes  # for start-up time
            import msvcrt  # not on every platform

            with contextlib.suppress(OSError, ValueError):  # closed meanwhile
                ctypes.windll.kernel32.CancelIoEx(ctypes.c_void_p(msvcrt.get_osfhandle(self._file.fileno())), None)

    def close(self) -> None:
        self._file.close()

    def _write_some(self, views: list[memoryview]) -> int:
        if sys.platform != "win32":
            return os.writev(self.fd, views)
        try:
            return os.write(self.fd, views[0])
        except OSError as error:  # Windows reports a closed pipe as an invalid argument
            is_closed = error.errno == errno.EINVAL and not self.is_regular and not self._cancelled
            raise BrokenPipeError if is_closed else error from None

    def _wait(self) -> None:
        while self._selector and not self._selector.select(_POLL_SECONDS):
            if self._cancelled:
                raise OSError(errno.ECANCELED, "cancelled")
        if sys.platform == "win32" and self._cancelled and not self.is_regular:
            raise OSError(errno.ECANCELED, "cancelled")
