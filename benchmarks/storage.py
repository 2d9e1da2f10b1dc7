"""How fast a file reaches the device: DeviceFile by each path, beside NumPy and an upload, and KvikIO if it is there.

python benchmarks/storage.py [--folder DIR] [--megabytes 1024] [--cold] [-A cuda]
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from ungrain.runtime import open_backend
from ungrain.runtime.storage import CuFileError, DeviceFile

OFFSET = 77  # as after a y4m header: nothing is aligned
BLOCK = 1 << 20


def make_file(path, megabytes):
    """Blocks that all differ, so that one in the wrong place is seen."""
    block = np.frombuffer(np.random.default_rng(0).bytes(BLOCK), np.uint64)
    with open(path, "wb") as file:
        file.write(bytes(OFFSET))
        for number in range(megabytes):
            file.write(block + np.uint64(number))
        file.flush()
        os.fsync(file.fileno())


def evict(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def readers(path, buffer, stack):
    """Yields each one's name, and a function that fills the buffer and returns the path it took, or why it cannot."""
    backend = buffer.backend

    def with_numpy():
        backend.upload(buffer, np.fromfile(path, np.uint8, offset=OFFSET)).wait()
        return "pageable memory"

    yield "NumPy, then upload", with_numpy
    for storage in ("plain", "cufile"):
        try:
            file = stack.enter_context(DeviceFile(path, storage=storage, backend=backend))
        except CuFileError as error:
            yield f"DeviceFile, {storage}", str(error)
        else:
            yield f"DeviceFile, {storage}", lambda file=file: file.read(buffer, OFFSET) and file.route
    if backend.accelerator != "cuda":
        yield "KvikIO", "it needs CUDA"
        return
    try:
        import kvikio
        import kvikio.defaults
    except ImportError as error:
        yield "KvikIO", str(error)
        return
    backend.make_current()
    theirs = stack.enter_context(kvikio.CuFile(path, "r"))
    for threads in (1, 12):  # its default, and as many as DeviceFile uses at most
        kvikio.defaults.set("num_threads", threads)
        yield f"KvikIO, {threads} threads", lambda: theirs.read(buffer, file_offset=OFFSET) and "its own choice"


def measure(read, path, buffer, expected, arguments):
    backend, times = buffer.backend, []
    backend.zero(buffer)
    backend.synchronize()
    route = read()
    if not np.array_equal(backend.to_host(buffer, np.uint64), expected):
        raise SystemExit("the bytes on the device are wrong")
    for _ in range(arguments.repeats):
        if arguments.cold:
            evict(path)
        started = time.perf_counter()
        read()
        backend.synchronize()
        times.append(time.perf_counter() - started)
    return buffer.nbytes / statistics.median(times) / 1e9, route


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", help="where to put the file (default: the temporary folder)")
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cold", action="store_true", help="drop the file from the page cache before each read")
    parser.add_argument("-A", "--accelerators")
    arguments = parser.parse_args()

    backend = open_backend(arguments.accelerators)
    buffer = backend.buffer(arguments.megabytes * BLOCK)
    cache = "cold" if arguments.cold else "warm"
    print(f"{backend.name} ({backend.accelerator}), {arguments.megabytes} MiB, {cache} page cache, ", end="")
    print(f"median of {arguments.repeats}\n\n| Reader | Path | GB/s | Times NumPy |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, contextlib.ExitStack() as stack:
        path = Path(folder, "data")
        make_file(path, arguments.megabytes)
        expected, baseline = np.fromfile(path, np.uint64, offset=OFFSET), None
        for name, read in readers(path, buffer, stack):
            if isinstance(read, str):
                print(f"| {name} | not run: {read} | | |", flush=True)
                continue
            speed, route = measure(read, path, buffer, expected, arguments)
            baseline = baseline or speed
            print(f"| {name} | {route} | {speed:.1f} | {speed / baseline:.1f} |", flush=True)


if __name__ == "__main__":
    main()
