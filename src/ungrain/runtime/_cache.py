"""The folder where compiled kernels and other results that can be made again are kept."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

from ungrain._errors import UngrainWarning

_FORMAT = "kernels-1"
_DIGEST_SIZE = 32


def cache_folder() -> Path | None:
    """The folder, which may not exist yet, or None if `UNGRAIN_CACHE` is `off`."""
    chosen = os.environ.get("UNGRAIN_CACHE", "").strip()
    if chosen:
        return None if chosen.lower() == "off" else Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("ungrain", appauthor=False)


def write_atomically(path: Path, data: bytes) -> None:
    """Other processes see the old file or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


def compiled(source: str, fingerprint: str, build: Callable[[], bytes]) -> bytes:
    """What `build()` returns for this source, compiler and device, from disk if it is there and whole."""
    folder = cache_folder()
    if folder is None:
        return build()
    path = folder / _FORMAT / hashlib.sha256(f"{fingerprint}\n{source}".encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            return stored[_DIGEST_SIZE:]
    code = build()
    with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
        write_atomically(path, hashlib.sha256(code).digest() + code)
    return code


def dump_source(name: str, source: str) -> None:
    """Write generated source into the folder that `UNGRAIN_DUMP` names, if any."""
    if folder := os.environ.get("UNGRAIN_DUMP"):
        path = Path(folder).expanduser() / f"{name}.{hashlib.sha256(source.encode()).hexdigest()[:8]}.txt"
        try:
            write_atomically(path, source.encode())
        except OSError as error:
            warnings.warn(f"UNGRAIN_DUMP: cannot write into {folder}: {error.strerror}", UngrainWarning, stacklevel=2)
