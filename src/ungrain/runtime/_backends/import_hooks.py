"""Redirects one shared library's calls to a function of the system. No other code in the process is affected."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from collections.abc import Iterator

import numpy as np

_POINTER = ctypes.sizeof(ctypes.c_void_p)

if sys.platform == "win32":
    _PAGE_READWRITE = 4
    # From the PE format: where the header's offset is, and within a 64-bit header, the import address table's entry.
    _HEADER_OFFSET, _TABLE_ENTRY = 0x3C, 232

    def system_function(name: str) -> int:
        return ctypes.cast(ctypes.WinDLL("kernel32")[name], ctypes.c_void_p).value or 0

    def _tables(library: str) -> Iterator[tuple[int, int]]:
        base = ctypes.CDLL(library)._handle
        header = base + ctypes.c_uint32.from_address(base + _HEADER_OFFSET).value
        start, size = (ctypes.c_uint32 * 2).from_address(header + _TABLE_ENTRY)
        yield base + start, size

    def _overwrite(slot: int, value: int) -> bool:
        protect, before = ctypes.WinDLL("kernel32").VirtualProtect, ctypes.c_uint32()
        protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32, ctypes.c_void_p
        if not protect(slot, _POINTER, _PAGE_READWRITE, ctypes.byref(before)):
            return False
        ctypes.c_void_p.from_address(slot).value = value
        protect(slot, _POINTER, before.value, ctypes.byref(before))
        return True

else:

    def system_function(name: str) -> int:
        return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value or 0

    def _tables(library: str) -> Iterator[tuple[int, int]]:
        """The global offset table is among the library's read-only pages, once the loader has filled it in."""
        with open("/proc/self/maps", "rb") as mappings:
            for line in mappings:
                span, access, *_, path = line.rstrip(b"\n").split(maxsplit=5)
                if access == b"r--p" and path == os.fsencode(os.path.realpath(library)):
                    start, stop = (int(each, 16) for each in span.split(b"-"))
                    yield start, stop - start

    def _overwrite(slot: int, value: int) -> bool:
        protect, page = ctypes.CDLL(None).mprotect, slot - slot % mmap.PAGESIZE
        protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        if protect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE):
            return False
        ctypes.c_void_p.from_address(slot).value = value
        protect(page, mmap.PAGESIZE, mmap.PROT_READ)
        return True


def redirect(library: str, function: int, replacement: int) -> bool:
    """Have a loaded library call `replacement` for a `system_function`. False if that cannot be done, as on macOS."""
    try:
        tables = list(_tables(library))
    except OSError:
        return False
    slots = [
        start + _POINTER * int(at)
        for start, size in tables
        for at in np.flatnonzero(np.frombuffer(ctypes.string_at(start, size), np.uintp) == function)
    ]
    return bool(slots) and all(_overwrite(slot, replacement) for slot in slots)
