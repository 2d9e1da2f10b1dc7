"""Keeps what FXC compiles in the kernel cache.

The `wgpu` wheel compiles for DX12 with FXC, which takes up to a minute over a large kernel, and keeps nothing. wgpu
looks FXC's one function up by name, so we hand it one that asks the cache first.
"""

from __future__ import annotations

from functools import cache

from ungrain.runtime._backends.import_hooks import redirect, system_function
from ungrain.runtime._backends.wgpu_native import LIBRARY, Handle, address_of, callback, ffi
from ungrain.runtime._cache import compiled

_GET_PROC_ADDRESS = "void *(*)(void *, char *)"
# The source and its size, its name, defines, includes, entry point, target, two sets of flags, code and errors.
_COMPILE = "int32_t(*)(char *, size_t, char *, void *, void *, char *, char *, uint32_t, uint32_t, void **, void **)"
_CREATE_BLOB = "int32_t(*)(size_t, void **)"
_RELEASE, _GET_POINTER, _GET_SIZE = 2, 3, 4  # ID3DBlob's methods, by their place in its table
_MAX_ORDINAL = 0xFFFF  # a "name" up to this is a number


class _Refused(Exception):
    """FXC has returned this status, and left its reasons where wgpu looks for them."""


def _method(blob: Handle, number: int) -> int:
    return int(ffi.cast("size_t(*)(void *)", ffi.cast("void ***", blob)[0][number])(blob))


def _contents(blob: Handle) -> Handle:
    return ffi.buffer(ffi.cast("char *", _method(blob, _GET_POINTER)), _method(blob, _GET_SIZE))


@cache
def cached_compiler(compile_address: int, create_blob_address: int) -> Handle:
    """A stand-in for D3DCompile."""
    original, create_blob = ffi.cast(_COMPILE, compile_address), ffi.cast(_CREATE_BLOB, create_blob_address)

    def compile_hlsl(*arguments: Handle) -> int:
        source, size, _, _, _, entry, target, flags, more_flags, result, _ = arguments

        def build() -> bytes:
            if (status := original(*arguments)) < 0:
                raise _Refused(status)
            code = bytes(_contents(result[0]))
            _method(result[0], _RELEASE)
            return code

        settings = f"FXC 47 {ffi.string(entry)} {ffi.string(target)} {flags} {more_flags}"
        try:
            code = compiled(ffi.unpack(source, size).decode(), settings, build)
        except _Refused as refusal:
            return int(refusal.args[0])
        if (status := int(create_blob(len(code), result))) >= 0:
            _contents(result[0])[:] = code
        return status

    return callback(_COMPILE, compile_hlsl)


@cache
def install() -> Handle:
    """Before wgpu loads FXC. Returns the callback, which the cache keeps alive."""
    original = ffi.cast(_GET_PROC_ADDRESS, system_function("GetProcAddress"))

    def look_up(module: Handle, name: Handle) -> Handle:
        found = original(module, name)
        if found and address_of(name) > _MAX_ORDINAL and ffi.string(name) == b"D3DCompile":
            return cached_compiler(address_of(found), address_of(original(module, b"D3DCreateBlob")))
        return found

    hook = callback(_GET_PROC_ADDRESS, look_up)
    redirect(LIBRARY, address_of(original), address_of(hook))
    return hook
