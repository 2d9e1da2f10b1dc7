import errno
import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.storage.forms import FORMS, check_round_trip, noise
from ungrain.runtime.storage import CuFileError, DeviceFile, Route


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(noise(10_000).tobytes())
    return tmp_path / "data"


@pytest.mark.parametrize("form", FORMS)
def test_the_plain_path_gives_the_right_bytes_on_every_backend(backend, form, path):
    assert check_round_trip(path, backend, form, "plain") is Route.PLAIN


@pytest.mark.parametrize("form", FORMS)
def test_the_plain_path_waits_for_a_device_that_runs_late(cuda, form, path):
    assert check_round_trip(path, cuda, form, "plain") is Route.PLAIN


@pytest.mark.parametrize("form", FORMS)
def test_arrays_of_any_type_and_shape_are_transferred_as_their_bytes(form, path):
    arrays = [np.arange(3 << 20, dtype=np.uint16).reshape(3, -1), np.float32([[1, 2], [3, 4]]).T, np.array(7.5), b"end"]
    copies = [np.zeros(array.shape, array.dtype) for array in arrays[:3]] + [bytearray(3)]
    offsets = [1, 7 << 20, 8 << 20, 9 << 20]
    with DeviceFile(path, "w+b") as file:
        counts = FORMS[form](file, "write", list(zip(arrays, offsets, strict=True)))
        assert FORMS[form](file, "read", list(zip(copies, offsets, strict=True))) == counts == [6 << 20, 16, 8, 3]
        assert file.size == (9 << 20) + 3
    assert all(np.array_equal(copy, array) for copy, array in zip(copies[:3], arrays, strict=False))
    assert copies[3] == b"end"


def test_a_tensor_on_the_host_is_filled_in_place(path):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(10, 10, dtype=torch.int16)
    with DeviceFile(path) as file:
        assert file.read(tensor, 3) == 200
    assert tensor.numpy().tobytes() == path.read_bytes()[3:203]


def test_a_large_read_is_short_only_by_what_the_file_lacks(backend, path):
    with DeviceFile(path) as file:
        assert file.read(backend.buffer(9 << 20), 1) == 9_999


@pytest.mark.parametrize("has_offsets", [True, False])
@pytest.mark.posix
def test_the_systems_short_counts_are_carried_on_from(cpu, path, monkeypatch, has_offsets):
    if has_offsets:
        read, write = os.preadv, os.pwrite
        monkeypatch.setattr(os, "preadv", lambda fd, views, offset: read(fd, [views[0][:999]], offset))
        monkeypatch.setattr(os, "pwrite", lambda fd, view, offset: write(fd, view[:999], offset))
    else:  # as on Windows
        monkeypatch.delattr(os, "preadv")
        monkeypatch.delattr(os, "pwrite")
    check_round_trip(path, cpu, "async", "plain", sizes=(5000, 1, 70_001))


def test_threads_may_share_a_file(backend, path):
    data = noise(40 * 1001)
    source = backend.to_device(data)
    with DeviceFile(path, "w") as file, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda at: file.write(source.slice(at, 1001), at), range(0, data.size, 1001))) == {1001}
    assert path.read_bytes() == data.tobytes()


@pytest.mark.posix
def test_closing_waits_for_transfers_under_way(path, monkeypatch):
    write, go = os.pwrite, threading.Event()
    monkeypatch.setattr(os, "pwrite", lambda *arguments: go.wait() and write(*arguments))
    with DeviceFile(path, "w") as file:
        future = file.write_async(b"late")
        assert not future.cancel()
        threading.Timer(0.05, go.set).start()
    assert (future.done(), path.read_bytes(), file.closed) == (True, b"late", True)
    file.close()
    with pytest.raises(ValueError, match="is closed"):
        file.write(b"later")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("form", FORMS)
def test_a_full_disk_is_an_error_in_every_form(cpu, form):
    with DeviceFile("/dev/full", "w") as file, pytest.raises(OSError, match="No space") as caught:
        FORMS[form](file, "write", [(cpu.buffer(9 << 20), 0)])
    assert caught.value.errno == errno.ENOSPC


def test_modes_are_those_of_open(path):
    with DeviceFile(path, "r+") as file:
        file.write(b"abc", 1)
    assert (len(path.read_bytes()), path.read_bytes()[1:4]) == (10_000, b"abc")
    with DeviceFile(path) as file, pytest.raises(io.UnsupportedOperation, match="not open for writing"):
        file.write(b"abc")
    with DeviceFile(path, "w") as file, pytest.raises(io.UnsupportedOperation, match="not open for reading"):
        file.read(bytearray(1))
    with pytest.raises(FileExistsError):
        DeviceFile(path, "x")
    with pytest.raises(FileNotFoundError):
        DeviceFile(path.with_name("missing"))
    with pytest.raises(PermissionError if os.name == "nt" else IsADirectoryError):
        DeviceFile(path.parent)
    with pytest.raises(ValueError, match="mode must be one of"):
        DeviceFile(path, "a")
    with pytest.raises(ValueError, match="storage must be one of"):
        DeviceFile(path, storage="fast")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_its_other_end(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a file that can seek"):
        DeviceFile(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("buffer", "offset", "error", "message"),
    [
        (np.zeros(8)[::2], 0, ValueError, "contiguous, writable"),
        (b"fixed", 0, ValueError, "contiguous, writable"),
        (np.zeros(2, object), 0, TypeError, "Python objects"),
        ([0, 0], 0, TypeError, "not list"),
        (np.zeros(2), -1, ValueError, "not an offset"),
        (np.zeros(2), 2**63, ValueError, "not an offset"),
        (np.zeros(2), 1.5, TypeError, "integer"),
    ],
)
def test_a_bad_buffer_or_offset_is_refused_at_the_call(path, buffer, offset, error, message):
    with DeviceFile(path) as file, pytest.raises(error, match=message):
        file.read_async(buffer, offset)


def test_other_backends_say_why_they_do_not_use_cufile(cpu, path):
    with DeviceFile(path) as file:
        file.read(cpu.buffer(4))
        assert (file.route, file.reason) == (Route.PLAIN, "cuFile works only with CUDA, not with cpu")
        with pytest.raises(ValueError, match="only buffers on a CUDA device"):
            file.read_on_stream(cpu.buffer(4), stream=0)
    with pytest.raises(CuFileError, match="only with CUDA"):
        DeviceFile(path, "w", storage="cufile", backend=cpu)
    assert len(path.read_bytes()) == 10_000


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "storage.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python")[1].split("```")[0], {})
    assert (tmp_path / "frames.bin").stat().st_size == 2006
