"""The CPU backend's threads. Between launches they wait in machine code, where they need no turn with the interpreter.

Waking fifteen Python threads takes longer than most launches do. So a helper stays awake for about a millisecond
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

from ungrain.lanes._llvm import LOCK_BYTES, LOCK_COUNT

COPY_CHUNK = 1 << 17

# The board has a cache line for each of: a count that is odd while a job is open; the helpers inside that job; and
# the job's function and its two arguments. `copy` is such a function, for the job that `SpinPool.copy` packs.
_SOURCE = """
declare void @llvm.x86.sse2.pause()

define void @lead(ptr %board, ptr %work, ptr %job, ptr %locks, ptr %give_way) {{
entry:
  {places}
  store ptr %work, ptr %work_at
  store ptr %job, ptr %job_at
  store ptr %locks, ptr %locks_at
  %opened = atomicrmw add ptr %board, i32 1 seq_cst
  call void %work(ptr %job, ptr %locks)
  %closed = atomicrmw add ptr %board, i32 1 seq_cst
  br label %check
check:
  %helpers = load atomic i32, ptr %inside seq_cst, align 4
  %none = icmp eq i32 %helpers, 0
  br i1 %none, label %done, label %wait
wait:
  %ignored = call i32 %give_way()
  br label %check
done:
  ret void
}}

define void @help(ptr %board) {{
entry:
  {places}
  br label %look
look:
  %last = phi i32 [0, %entry], [%last, %idle], [%count, %leave]
  %patience = phi i32 [{patience}, %entry], [%less, %idle], [{patience}, %leave]
  %count = load atomic i32, ptr %board seq_cst, align 4
  %open = trunc i32 %count to i1
  %new = icmp ne i32 %count, %last
  %wanted = and i1 %open, %new
  br i1 %wanted, label %enter, label %idle
idle:
  {pause}
  %less = sub i32 %patience, 1
  %tired = icmp eq i32 %less, 0
  br i1 %tired, label %done, label %look
enter:
  %entered = atomicrmw add ptr %inside, i32 1 seq_cst
  %now = load atomic i32, ptr %board seq_cst, align 4
  %still = icmp eq i32 %now, %count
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
_PLACES = {"inside": 128, "work_at": 256, "job_at": 264, "locks_at": 272}
_BOARD_BYTES = 384


def team_source(*, x86: bool) -> str:
    places = "\n  ".join(f"%{name} = getelementptr i8, ptr %board, i64 {at}" for name, at in _PLACES.items())
    pause, patience = ("call void @llvm.x86.sse2.pause()", 15_000) if x86 else ("", 500_000)  # half a millisecond
    return _SOURCE.format(places=places, pause=pause, patience=patience, chunk=COPY_CHUNK)


def _address(function: object) -> int:
    return ctypes.cast(function, c_void_p).value or 0  # type: ignore[arg-type]


class SpinPool:
    """Runs one job at a time on `size` threads, the caller's among them. `find` gives addresses in `team_source`."""

    def __init__(self, size: int, find: Callable[[str], int]) -> None:
        self._size, self._find = size, find  # which keeps the machine code alive
        self._lead = CFUNCTYPE(None, *[c_void_p] * 5)(find("lead"))
        self._help = CFUNCTYPE(None, c_void_p)(find("help"))
        self._copy = find("copy")
        if sys.platform == "win32":
            self._give_way = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            self._give_way = _address(ctypes.CDLL(None).sched_yield)
        self.locks = ctypes.create_string_buffer(LOCK_COUNT * LOCK_BYTES)
        self._board = ctypes.create_string_buffer(_BOARD_BYTES)
        self._pool = ThreadPoolExecutor(max(size - 1, 1), "ungrain-cpu")
        self._leading, self._counting = threading.Lock(), threading.Lock()
        self._jobs = self._awake = 0

    def run(self, work: int, job: ctypes.Array[ctypes.c_char]) -> None:
        """Have every thread call the function at `work`, and return when all have left it."""
        with self._leading:
            with self._counting:
                self._jobs += 1
                while self._awake < self._size - 1:
                    self._pool.submit(self._stay)
                    self._awake += 1
            self._lead(self._board, work, job, self.locks, self._give_way)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        job = struct.pack("=2i4Q", 0, -(-nbytes // COPY_CHUNK), nbytes, target, source, _address(ctypes.memmove))
        self.run(self._copy, ctypes.create_string_buffer(job))

    def _stay(self) -> None:
        while True:
            jobs = self._jobs
            self._help(self._board)
            with self._counting:
                if jobs == self._jobs:  # else a job may have come while this thread waited for the interpreter
                    self._awake -= 1
                    return
