"""The CPU backend's threads. Between launches they wait in machine code, where they need no turn with the interpreter.

Waking fifteen Python threads takes longer than most launches do. So a worker stays awake for about a millisecond
after its last job, and the launches of a whole frame find it ready.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_void_p

from ungrain.lanes.internal import LOCK_BYTES, LOCK_COUNT

COPY_CHUNK = 1 << 17  # bytes; small enough to share a plane of 1080p among 16 threads

# The control block has a cache line for each of: `epoch`, which is odd while a job is open; `inside`, the number of
# workers in that job; and the job's function and its two arguments. `copy` is such a function.
#
# Memory ordering. Every access to `epoch` and `inside` is sequentially consistent, which gives three guarantees on
# weakly ordered processors too:
# - The caller writes the job and then opens it, so a worker that sees the odd epoch sees the job and all its input.
# - The caller closes the epoch and then reads `inside`. A worker raises `inside` and then reads the epoch again. As in
#   Dekker's algorithm, at least one sees the other's write, so no worker joins a job whose caller has returned.
#   Acquire and release would not do: they let a load pass an earlier store.
# - A worker lowers `inside` after its last write, so a caller that reads 0 sees all the output.
# Tickets only share out the work and publish nothing, so they are relaxed.
_SOURCE = """
declare void @llvm.x86.sse2.pause()

define void @dispatch(ptr %control, ptr %work, ptr %job, ptr %locks, ptr %yield_core) {{
entry:
  {fields}
  store ptr %work, ptr %work_at
  store ptr %job, ptr %job_at
  store ptr %locks, ptr %locks_at
  %opened = atomicrmw add ptr %control, i32 1 seq_cst
  call void %work(ptr %job, ptr %locks)
  %closed = atomicrmw add ptr %control, i32 1 seq_cst
  br label %check
check:
  %workers = load atomic i32, ptr %inside seq_cst, align 4
  %none = icmp eq i32 %workers, 0
  br i1 %none, label %done, label %wait
wait:
  %ignored = call i32 %yield_core()
  br label %check
done:
  ret void
}}

define void @spin(ptr %control) {{
entry:
  {fields}
  br label %look
look:
  %last = phi i32 [0, %entry], [%last, %idle], [%epoch, %leave]
  %spins = phi i32 [{spins}, %entry], [%less, %idle], [{spins}, %leave]
  %epoch = load atomic i32, ptr %control seq_cst, align 4
  %open = trunc i32 %epoch to i1
  %new = icmp ne i32 %epoch, %last
  %wanted = and i1 %open, %new
  br i1 %wanted, label %enter, label %idle
idle:
  {pause}
  %less = sub i32 %spins, 1
  %expired = icmp eq i32 %less, 0
  br i1 %expired, label %done, label %look
enter:
  %entered = atomicrmw add ptr %inside, i32 1 seq_cst
  %now = load atomic i32, ptr %control seq_cst, align 4
  %still = icmp eq i32 %now, %epoch
  br i1 %still, label %join, label %leave
join:
  %work = load ptr, ptr %work_at
  %job = load ptr, ptr %job_at
  %locks = load ptr, ptr %locks_at
  call void %work(ptr %job, ptr %locks)
  br label %leave
leave:
  %left = atomicrmw sub ptr %inside, i32 1 seq_cst
  br label %look
done:
  ret void
}}

define void @copy(ptr %job, ptr %locks) {{
entry:
  %shape = load {{i32, i32, i64, ptr, ptr, ptr}}, ptr %job
  %chunks = extractvalue {{i32, i32, i64, ptr, ptr, ptr}} %shape, 1
  %bytes = extractvalue {{i32, i32, i64, ptr, ptr, ptr}} %shape, 2
  %target = extractvalue {{i32, i32, i64, ptr, ptr, ptr}} %shape, 3
  %source = extractvalue {{i32, i32, i64, ptr, ptr, ptr}} %shape, 4
  %memmove = extractvalue {{i32, i32, i64, ptr, ptr, ptr}} %shape, 5
  br label %take
take:
  %ticket = atomicrmw add ptr %job, i32 1 monotonic
  %more = icmp slt i32 %ticket, %chunks
  br i1 %more, label %move, label %done
move:
  %number = zext i32 %ticket to i64
  %start = mul i64 %number, {chunk}
  %rest = sub i64 %bytes, %start
  %short = icmp slt i64 %rest, {chunk}
  %size = select i1 %short, i64 %rest, i64 {chunk}
  %to = getelementptr i8, ptr %target, i64 %start
  %from = getelementptr i8, ptr %source, i64 %start
  %same = call ptr %memmove(ptr %to, ptr %from, i64 %size)
  br label %take
done:
  ret void
}}
"""
_OFFSETS = {"inside": 128, "work_at": 256, "job_at": 264, "locks_at": 272}
_CONTROL_BYTES = 384


def pool_source(*, x86: bool) -> str:
    fields = "\n  ".join(f"%{name} = getelementptr i8, ptr %control, i64 {at}" for name, at in _OFFSETS.items())
    pause, spins = ("call void @llvm.x86.sse2.pause()", 15_000) if x86 else ("", 500_000)  # half a millisecond
    return _SOURCE.format(fields=fields, pause=pause, spins=spins, chunk=COPY_CHUNK)


def _address(function: object) -> int:
    return ctypes.cast(function, c_void_p).value or 0  # type: ignore[arg-type]


class SpinPool:
    """Runs one job at a time on `size` threads, the caller's among them. `find` gives addresses in `pool_source`."""

    def __init__(self, size: int, find: Callable[[str], int]) -> None:
        self._size, self._find = size, find  # `find` keeps the machine code alive
        self._dispatch = CFUNCTYPE(None, *[c_void_p] * 5)(find("dispatch"))
        self._spin = CFUNCTYPE(None, c_void_p)(find("spin"))
        self._copy = find("copy")
        if sys.platform == "win32":
            self._yield_core = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            self._yield_core = _address(ctypes.CDLL(None).sched_yield)
        self.locks = ctypes.create_string_buffer(LOCK_COUNT * LOCK_BYTES)
        self._control = ctypes.create_string_buffer(_CONTROL_BYTES)
        self._pool = ThreadPoolExecutor(max(size - 1, 1), "ungrain-cpu")
        self._job_lock, self._count_lock = threading.Lock(), threading.Lock()
        self._jobs = self._awake = 0

    def run(self, work: int, job: ctypes.Array[ctypes.c_char]) -> None:
        """Have every thread call the function at `work`, and return when all have left it."""
        with self._job_lock:
            with self._count_lock:
                self._jobs += 1
                while self._awake < self._size - 1:
                    self._pool.submit(self._worker)
                    self._awake += 1
            self._dispatch(self._control, work, job, self.locks, self._yield_core)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        job = struct.pack("=2i4Q", 0, -(-nbytes // COPY_CHUNK), nbytes, target, source, _address(ctypes.memmove))
        self.run(self._copy, ctypes.create_string_buffer(job))

    def _worker(self) -> None:
        while True:
            jobs = self._jobs
            self._spin(self._control)
            with self._count_lock:
                if jobs == self._jobs:  # else a job may have come while this thread waited for the interpreter
                    self._awake -= 1
                    return
