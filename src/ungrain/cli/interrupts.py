"""Ctrl-C, Ctrl-Break and SIGTERM: unwind if that is quick, and leave anyway if it is not."""

from __future__ import annotations

import _thread
import os
import signal
import socket
import sys
import threading
import time
from types import FrameType
from typing import Any, NoReturn, Self

from ungrain.cli.messages import say

_GRACE_SECONDS = 1.2
_FINALIZER_SECONDS = 0.05  # ample for one to return
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class Interrupts:
    """Within the block, these signals raise KeyboardInterrupt in the main thread, once.

    That thread may be deep in a compiler or a driver, where Python cannot raise. So another receives the signal too,
    and after a short grace removes the unfinished outputs and ends the process.
    """

    def __init__(self) -> None:
        self._number: int = signal.SIGINT
        self._raised = False
        self._leaving = threading.Lock()
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._alarm, listening = socket.socketpair()
            self._alarm.setblocking(False)
            self._previous_fd = signal.set_wakeup_fd(self._alarm.fileno(), warn_on_full_buffer=False)
            for number in _SIGNALS:
                if not (number != signal.SIGINT and signal.getsignal(number) == signal.SIG_IGN):  # as under nohup
                    self._previous[number] = signal.signal(number, self._raise)
            self._previous_hook, sys.unraisablehook = sys.unraisablehook, self._raise_again
            threading.Thread(target=self._watch, args=(listening,), name="signals", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._previous:
            signal.set_wakeup_fd(self._previous_fd)
            sys.unraisablehook = self._previous_hook
            self._alarm.close()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def leave(self) -> NoReturn:
        """Say so and die, by the signal itself where possible: only then does a shell stop a loop of commands."""
        with self._leaving:
            if output := sys.modules.get("ungrain.jobs.output"):
                output.discard_unfinished()
            say("interrupted")
            if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
                signal.signal(self._number, signal.SIG_DFL)
                signal.raise_signal(self._number)
            os._exit(128 + self._number)

    def _raise(self, number: int, frame: FrameType | None) -> None:
        if not self._raised:
            self._raised, self._number = True, number
            raise KeyboardInterrupt

    def _raise_again(self, unraisable: sys.UnraisableHookArgs) -> None:
        """A signal that arrives during a finalizer is raised there, where Python would print it and go on."""
        if unraisable.exc_type is KeyboardInterrupt:
            self._raised = False
            threading.Timer(_FINALIZER_SECONDS, _thread.interrupt_main, [self._number]).start()
        else:
            self._previous_hook(unraisable)

    def _watch(self, listening: socket.socket) -> None:
        with listening:
            while (received := listening.recv(1)) and received[0] not in _SIGNALS:
                pass
        if received:
            self._number = received[0]
            time.sleep(_GRACE_SECONDS)
            if "rich.progress" in sys.modules:
                _clear_progress_bar()
            self.leave()


def _clear_progress_bar() -> None:
    """Through Rich, since Windows' older console shows escape codes as text."""
    from rich.console import Console  # for start-up time
    from rich.control import Control
    from rich.segment import ControlType

    erase = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))
    Console(file=sys.__stderr__).control(erase, Control.show_cursor(True))
