"""With a real GPU, and the real libcufile where the machine allows it. A skip gives cuFile's reason for refusing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.storage.forms import FORMS, noise
from ungrain.runtime import sniff_best_accelerator
from ungrain.runtime.storage import DeviceFile, why_unavailable

REFUSED = 77

# In a process of its own, so that a hang or a crash at exit is seen and harms no other test.
PROGRAM = f"""
import pathlib, sys
from tests.runtime.storage.forms import check_round_trip
from ungrain.runtime import open_backend
from ungrain.runtime.storage import CuFileError, DeviceFile, cufile_driver

backend, driver, part = open_backend("cuda"), cufile_driver(), sys.argv[1]
try:
    if part == "driver":
        driver.set_max_cache_size(256 << 20)
        driver.set_max_pinned_memory(1 << 30)
        driver.set_poll_mode(False)
        print(found := driver.properties())
        assert not found.poll_mode and found.max_batch_size > 0
        with driver.registered(backend.buffer(1 << 20)):
            pass
        if found.max_cache_size != 256 << 20 and found.nvidia_fs_version == (0, 0):
            print("without nvidia-fs, the library accepted a cache size and did not report it")
            sys.exit({REFUSED})
        assert found.max_cache_size == 256 << 20
    else:
        print(check_round_trip(pathlib.Path("data"), backend, part, "cufile"))
except CuFileError as error:
    print(error)
    sys.exit({REFUSED} if error.code else 1)
"""


@pytest.fixture(scope="module", autouse=True)
def _needs_cuda():
    if not sniff_best_accelerator("cuda"):
        pytest.skip("needs a CUDA device")


@pytest.mark.parametrize("part", ["driver", *FORMS])
def test_the_real_library_gives_the_right_bytes_and_exits_cleanly(tmp_path, part):
    if reason := why_unavailable("library" if part == "driver" else "cufile"):
        pytest.skip(reason)
    environment = {name: value for name, value in os.environ.items() if name != "CUFILE_LOGFILE_PATH"}
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[3]), *map(os.path.abspath, sys.path)])
    command = [sys.executable, "-c", PROGRAM, part]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=20)
    print(run.stdout)
    assert run.returncode in (0, REFUSED), run.stdout + run.stderr
    assert "did not close" not in run.stderr
    assert set(os.listdir(tmp_path)) <= {"data"}
    if run.returncode == REFUSED:
        pytest.skip(f"refused: {run.stdout.strip()}")


def test_pytorch_tensors_are_used_in_their_streams_order(tmp_path):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    data, stream = noise(9 << 20), torch.cuda.Stream()
    with DeviceFile(tmp_path / "data", "w+", storage="plain") as file, torch.cuda.stream(stream):
        source = torch.from_numpy(data.copy()).cuda()
        torch.cuda._sleep(100_000_000)
        assert file.write(source.add_(1), 3) == data.size
        target = torch.zeros(data.size // 4, dtype=torch.int32, device="cuda")
        future = file.read_on_stream(target, 3, stream=stream)
        assert target.cpu().numpy().tobytes() == (data + 1).tobytes()
    assert future.result() == data.size


def test_cupy_arrays_are_used_in_their_streams_order(tmp_path):
    cupy = pytest.importorskip("cupy")
    data = noise(9 << 20)
    with DeviceFile(tmp_path / "data", "w+", storage="plain") as file, cupy.cuda.Stream(non_blocking=True) as stream:
        assert file.write_on_stream(cupy.asarray(data), 3, stream=stream).result() == data.size
        target = cupy.zeros(data.size, cupy.uint8)
        assert file.read(target[1:], 4) == data.size - 1
        assert cupy.asnumpy(target).tobytes() == b"\0" + data[1:].tobytes()
