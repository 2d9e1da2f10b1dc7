"""Whether cuFile can be had, and whether it can bypass the host. Nothing here opens the driver or raises."""

from __future__ import annotations

import contextlib
import os
import platform
from pathlib import Path
from typing import Literal

from ungrain.runtime.storage._library import load_library
from ungrain.runtime.storage._status import CuFileError

UDEV = Path("/run/udev")
NVIDIA_FS = Path("/proc/driver/nvidia-fs")
MOUNTS = Path("/proc/self/mountinfo")

# Bits of the driver's status flags, which say what it can reach directly.
_FILE_SYSTEMS = {"lustre": 0, "wekafs": 1, "nfs": 2, "nfs4": 2, "gpfs": 3, "beegfs": 9, "scatefs": 12, "panfs": 14}
_DISKS = {"/dev/nvme": (4, 5), "/dev/md": (4, 5), "/dev/sd": (6,), "/dev/sfd": (7,), "/dev/nvmesh": (8,)}
_NVME_PEER_TO_PEER = 11  # the one way that needs no nvidia-fs


def is_cufile_library_available() -> bool:
    """Whether libcufile loads."""
    return why_unavailable("library") is None


def is_cufile_available() -> bool:
    """Whether libcufile loads, udev is there, and this is not WSL. cuFile may still refuse a given file."""
    return why_unavailable("cufile") is None


def is_batch_and_stream_available() -> bool:
    """Whether libcufile loads and is new enough to have the batch and the stream calls."""
    return why_unavailable("batch_and_stream") is None


def why_unavailable(part: Literal["library", "cufile", "batch_and_stream"] = "cufile") -> str | None:
    """The reason why the matching `is_..._available` says no, or None if it says yes."""
    try:
        library = load_library()
    except CuFileError as error:
        return str(error)
    if part == "batch_and_stream" and library.missing:
        return f"{library.name} lacks {library.missing[0]}; the batch and stream calls need CUDA 12.2 or later"
    if part == "cufile" and "microsoft" in platform.release().lower():
        return "cuFile does not work under WSL"
    if part == "cufile" and not os.path.isdir(UDEV):
        return f"cuFile needs udev, and there is no {UDEV}; in a container, mount the host's"
    return None


def has_nvidia_fs() -> bool:
    return os.path.isdir(NVIDIA_FS)


def can_be_direct(fd: int, status_flags: int) -> bool:
    """Whether the driver reaches this file's storage directly. It reports success either way, so we work it out."""
    if os.environ.get("CUFILE_FORCE_COMPAT_MODE", "").lower() == "true":
        return False
    kind, source = _mount_of(fd)
    bits: tuple[int, ...] = (_FILE_SYSTEMS[kind],) if kind in _FILE_SYSTEMS else ()
    if kind in ("ext4", "xfs"):
        if source.startswith("/dev/nvme") and (status_flags >> _NVME_PEER_TO_PEER) & 1:
            return True
        bits = tuple(bit for prefix, some in _DISKS.items() if source.startswith(prefix) for bit in some)
    return has_nvidia_fs() and any((status_flags >> bit) & 1 for bit in bits)


def _mount_of(fd: int) -> tuple[str, str]:
    """The type and the source of the file system that holds a file."""
    device = os.fstat(fd).st_dev
    with contextlib.suppress(OSError, ValueError, IndexError):
        for line in MOUNTS.read_text(errors="replace").splitlines():
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                kind, source, *_ = line.partition(" - ")[2].split()
                return kind, source
    return "", ""
