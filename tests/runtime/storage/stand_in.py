"""The real binding on a stand-in libcufile and a stand-in CUDA driver. See stand_in.c."""

import ctypes
import hashlib
import os
import subprocess
from functools import cache
from pathlib import Path

from tests.runtime import stand_in as cuda_stand_in
from ungrain.runtime.storage import _availability, _driver, _library

_SOURCE = Path(__file__).with_name("stand_in.c")


def _longs(names):
    return type("Longs", (ctypes.Structure,), {"_fields_": [(name, ctypes.c_long) for name in names.split()]})


_Plan = _longs("most result error_number open close file needs_uncached batch stream status_flags")
_Seen = _longs("opens files uncached buffers streams batches transfers batched streamed last_base")

cuda = cache(cuda_stand_in.cuda)


@cache
def build(variant="NEW"):
    root = cuda_stand_in.root()
    path = root / f"cufile-{variant}-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:16]}.so"
    if not path.exists():
        partial = f"{path}.{os.getpid()}"
        flags = ["-shared", "-fPIC", f"-D{variant}", f'-DDRIVER="{root}/driver.so"']
        subprocess.run(["cc", *flags, _SOURCE, "-o", partial, "-ldl"], check=True)
        os.replace(partial, path)
    return path


def forget():
    """As if this process had never looked for cuFile."""
    if _driver._create.cache_info().currsize:
        _driver._create().close()
    _driver._create.cache_clear()
    _library._search.cache_clear()


class StandIn:
    def __init__(self, monkeypatch, folder, variant="NEW"):
        forget()
        monkeypatch.setenv("UNGRAIN_CUFILE", str(build(variant)))
        monkeypatch.setenv("CUFILE_LOGFILE_PATH", str(folder / "stand-in.log"))
        monkeypatch.setattr(_availability, "UDEV", folder)
        monkeypatch.setattr(_availability, "NVIDIA_FS", folder / "nvidia-fs")
        monkeypatch.setattr(_availability, "MOUNTS", folder / "mounts")
        monkeypatch.setattr(_availability.platform, "release", lambda: "6.1.0")
        self._folder = folder
        library = ctypes.CDLL(str(build(variant)))
        self.plan, self.seen = _Plan.in_dll(library, "plan"), _Seen.in_dll(library, "seen")
        for fields in (self.plan, self.seen):
            ctypes.memset(ctypes.addressof(fields), 0, ctypes.sizeof(fields))

    def allow_direct(self, kind="ext4", source="/dev/nvme0n1p1", *, status_flags=1 << 4, nvidia_fs=True):
        device = self._folder.stat().st_dev
        (self._folder / "mounts").write_text(
            f"29 1 {os.major(device)}:{os.minor(device)} / / rw - {kind} {source} rw\n"
        )
        self.plan.status_flags = status_flags
        if nvidia_fs:
            (self._folder / "nvidia-fs").mkdir()
