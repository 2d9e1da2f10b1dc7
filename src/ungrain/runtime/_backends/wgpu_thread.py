"""The thread that submits to a wgpu device and waits for it, so that a lost device cannot take the process along.

wgpu-native 29 has three calls that answer a lost device with a Rust panic, which aborts the process: submitting,
polling, and getting a mapped range. On Metal a poll may instead never return. So those calls are made only here, and
other threads wait for this one, which they can give up on.

A panic cannot be caught across a C interface. But before it prints or aborts, Rust reads RUST_BACKTRACE. We redirect
the library's reading of variables, and when this thread asks for that one, we report the loss and stop the thread for
good. wgpu holds no lock at that point.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

from ungrain.runtime._backend import DeviceLostError
from ungrain.runtime._backends.import_hooks import redirect, system_function
from ungrain.runtime._backends.wgpu_native import LIBRARY, Gpu, Handle, address_of, callback, ffi

# Waits are counted in ticks, so that time spent suspended or asleep does not count. Windows raises Ctrl-C between them.
_TICK_SECONDS = 0.2
MAX_TICKS = 300  # a minute, where the work that can be queued is paced to take 2 s


@cache
def _catch_panics() -> Handle:
    """Returns the callback, which the cache keeps alive."""
    if sys.platform == "win32":
        name, signature = "GetEnvironmentVariableW", "uint32_t(*)(wchar_t *, wchar_t *, uint32_t)"
    else:
        name, signature = "getenv", "char *(*)(char *)"
    original = ffi.cast(signature, system_function(name))

    def read_variable(variable: Handle, *rest: object) -> object:
        thread = threading.current_thread()
        if isinstance(thread, DeviceThread) and ffi.string(variable) in ("RUST_BACKTRACE", b"RUST_BACKTRACE"):
            thread.lose("its driver was reset, or failed")
            threading.Event().wait()
        return original(variable, *rest)

    hook = callback(signature, read_variable)
    redirect(LIBRARY, address_of(original), address_of(hook))
    return hook


class DeviceThread(threading.Thread):
    """Runs jobs in order, and `after_each` after each. Once one has failed none runs, and every wait raises."""

    def __init__(self, gpu: Gpu, after_each: Callable[[], None]) -> None:
        super().__init__(name="ungrain-gpu", daemon=True)
        _catch_panics()
        self._gpu, self._after_each = gpu, after_each
        self._jobs: SimpleQueue[tuple[int, Callable[[], object]]] = SimpleQueue()
        self._progress = threading.Condition()
        self._posting = threading.Lock()
        self._posted = self._done = 0
        self.start()

    def post(self, job: Callable[[], object]) -> int:
        """Returns the job's number, for `wait`."""
        self.raise_failure()
        with self._posting:
            self._posted += 1
            self._jobs.put((self._posted, job))
            return self._posted

    def wait(self, number: int) -> None:
        ticks, done = 0, self._done
        with self._progress:
            while self._done < number and not self._gpu.failure:
                self._progress.wait(_TICK_SECONDS)
                ticks, done = (ticks + 1 if done == self._done else 0), self._done
                if ticks > MAX_TICKS and not self._gpu.is_software:  # which may take that long to compile a kernel
                    self.lose("it stopped answering")
        self.raise_failure()

    def call(self, job: Callable[[], object]) -> None:
        self.wait(self.post(job))

    def lose(self, cause: str) -> None:
        self.fail(DeviceLostError.of(self._gpu.name, cause))

    def raise_failure(self) -> None:
        if failure := self._gpu.failure:
            raise DeviceLostError(str(failure))  # a new one, since several threads raise it

    def run(self) -> None:
        try:
            while True:
                number, job = self._jobs.get()
                self.raise_failure()
                job()
                self._after_each()
                with self._progress:
                    self._done = number
                    self._progress.notify_all()
        except Exception as error:  # the work that follows would build on what is now missing
            self.fail(error if isinstance(error, DeviceLostError) else DeviceLostError.of(self._gpu.name, str(error)))

    def fail(self, error: DeviceLostError) -> None:
        with self._progress:
            self._gpu.failure = self._gpu.failure or error
            self._progress.notify_all()
