import errno
import gc
from types import SimpleNamespace

import numpy as np
import pytest

from tests.runtime.storage.forms import FORMS, check_round_trip, noise
from ungrain._errors import UngrainWarning
from ungrain.runtime.storage import CuFileError, DeviceFile, Route, _driver, cufile_driver

SMALL = (1, 4095, 12_345, 3, 4096, 77)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(noise(10_000).tobytes())
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("form", "calls"), [("single", "transfers"), ("async", "transfers"), ("batch", "batched"), ("stream", "streamed")]
)
def test_each_form_gives_the_right_bytes_by_its_own_calls(cufile, cuda, path, form, calls):
    assert check_round_trip(path, cuda, form, "cufile") is Route.CUFILE_HOST
    assert [name for name in ("transfers", "batched", "streamed") if getattr(cufile.seen, name)] == [calls]
    assert (cufile.seen.opens, cufile.seen.files, cufile.seen.batches, cufile.seen.uncached) == (1, 0, 0, 0)


@pytest.mark.parametrize("form", FORMS)
def test_the_direct_path_gives_the_same_bytes(cufile, cuda, path, form, uncached_folder):
    cufile.allow_direct()
    assert check_round_trip(path, cuda, form, "auto", SMALL) is Route.DIRECT
    assert cufile.seen.uncached


@pytest.mark.parametrize(
    ("machine", "route"),
    [
        ({"nvidia_fs": False}, Route.CUFILE_HOST),
        ({"status_flags": 0}, Route.CUFILE_HOST),
        ({"kind": "btrfs"}, Route.CUFILE_HOST),
        ({"source": "/dev/mapper/root"}, Route.CUFILE_HOST),
        ({"kind": "lustre", "status_flags": 1}, Route.DIRECT),
        ({"nvidia_fs": False, "status_flags": 1 << 11}, Route.DIRECT),
    ],
)
def test_success_alone_is_not_reported_as_direct(cufile, cuda, path, machine, route, uncached_folder):
    cufile.allow_direct(**machine)
    with DeviceFile(path, backend=cuda) as file:
        assert (file.route, file.reason) == (route, None)


@pytest.mark.parametrize("form", FORMS)
def test_an_old_library_serves_every_form_by_single_transfers(install, cuda, path, form, uncached_folder):
    install("OLD").plan.needs_uncached = True
    assert check_round_trip(path, cuda, form, "cufile", SMALL) is Route.CUFILE_HOST


@pytest.mark.parametrize("form", ["single", "async", "batch"])
def test_short_counts_are_carried_on_from(cufile, cuda, path, form):
    cufile.plan.most = 1000
    check_round_trip(path, cuda, form, "cufile", SMALL)


def test_a_short_count_that_cannot_be_made_up_is_an_error(cufile, cuda, path):
    with DeviceFile(path, "r+", storage="cufile") as file:
        cufile.plan.most = 1000
        with pytest.raises(CuFileError, match="cuFileReadAsync moved only 1000 of 5000 bytes"):
            file.read_on_stream(cuda.buffer(5000)).result()
        cufile.plan.most = -1
        for transfer in (file.read, file.write):
            with pytest.raises(OSError, match="made no progress"):
                transfer(cuda.buffer(5000))


@pytest.mark.parametrize("verb", ["read", "write"])
@pytest.mark.parametrize("form", FORMS)
def test_errno_becomes_the_systems_own_exception(cufile, cuda, path, form, verb):
    cufile.plan.result, cufile.plan.error_number = -1, errno.ENOSPC
    with DeviceFile(path, "r+") as file, pytest.raises(OSError, match=r"No space|Input/output") as caught:
        FORMS[form](file, verb, [(cuda.buffer(100), 0)])
    assert caught.value.errno == (errno.EIO if form == "stream" else errno.ENOSPC)  # a stream has no errno to give
    assert cufile.seen.batches == 0


@pytest.mark.parametrize("verb", ["read", "write"])
@pytest.mark.parametrize("form", FORMS)
def test_cufiles_own_codes_become_exceptions_with_its_reason(cufile, cuda, path, form, verb):
    cufile.plan.result = -5012
    with DeviceFile(path, "r+", storage="cufile") as file, pytest.raises(CuFileError) as caught:
        FORMS[form](file, verb, [(cuda.buffer(100), 0)])
    assert caught.value.code == 5012
    assert str(caught.value).endswith("failed: invalid device pointer (cuFile error 5012)")


REFUSALS = [
    ("open", 5011, "cuFileDriverOpen failed: CUDA Driver API error (cuFile error 5011, CUDA error 700)"),
    ("file", 5027, "cuFileHandleRegister failed: file descriptor is not registered (cuFile error 5027)"),
    ("result", -5999, "cuFileRead failed: unknown cufile error (cuFile error 5999)"),
]


@pytest.mark.parametrize(("stage", "code", "reason"), REFUSALS)
def test_a_refusal_sends_auto_the_plain_way_and_fails_cufile(cufile, cuda, path, stage, code, reason):
    buffer = cuda.buffer(10_000)
    setattr(cufile.plan, stage, code)
    with DeviceFile(path) as file:
        assert file.read(buffer) == 10_000
        assert (file.route, file.reason) == (Route.PLAIN, reason)
    assert cuda.to_host(buffer).tobytes() == path.read_bytes()
    with DeviceFile(path, storage="cufile") as file, pytest.raises(CuFileError) as caught:
        file.read(buffer)
    assert str(caught.value) == reason

    setattr(cufile.plan, stage, 0)
    with DeviceFile(path, backend=cuda) as file:
        assert file.route is Route.CUFILE_HOST


@pytest.mark.parametrize("form", ["batch", "stream"])
def test_a_refused_batch_or_stream_call_is_made_up_for_by_auto(cufile, cuda, path, form):
    setattr(cufile.plan, form, 5038)
    assert check_round_trip(path, cuda, form, "auto", SMALL) is Route.CUFILE_HOST
    with pytest.raises(CuFileError, match="5038"):
        check_round_trip(path, cuda, form, "cufile", SMALL)


def test_plain_never_opens_the_driver(cufile, cuda, path):
    check_round_trip(path, cuda, "single", "plain", SMALL)
    assert cufile.seen.opens == 0


@pytest.mark.parametrize("storage", ["cufile", "plain"])
@pytest.mark.parametrize("staging", [False, True])
def test_stream_calls_take_their_turn_on_a_foreign_stream(cufile, cuda, path, storage, staging):
    driver, data = cuda._driver, path.read_bytes()
    buffer, copy = cuda.buffer(100, staging=staging), cuda.buffer(100)
    cuda.synchronize()
    with cuda._current, DeviceFile(path, "r+", storage=storage) as file:
        stream = driver.get(driver.create_stream, 1)
        driver.fill(cuda.address(buffer), 7, 100, stream)
        written = file.write_on_stream(buffer, 5000, stream=SimpleNamespace(cuda_stream=stream))
        driver.fill(cuda.address(buffer), 8, 100, stream)
        read = file.read_on_stream(buffer, 1, stream=SimpleNamespace(ptr=stream))
        driver.copy(cuda.address(copy), cuda.address(buffer), 100, stream)
        driver.wait_for_stream(stream)
    assert (written.result(), read.result()) == (100, 100)
    assert path.read_bytes()[5000:5100] == b"\7" * 100
    assert cuda.to_host(copy).tobytes() == data[1:101]


@pytest.mark.parametrize("storage", ["cufile", "plain"])
def test_another_librarys_array_is_used_after_its_pending_work(cufile, cuda, path, storage, monkeypatch):
    monkeypatch.setattr("ungrain.runtime.storage._memory.cuda_backend_of", lambda array: cuda)
    buffer = cuda.buffer(100)
    cuda.synchronize()
    interface = {"version": 2, "shape": (5, 5), "typestr": "<f4", "data": (cuda.address(buffer), False)}
    array = SimpleNamespace(__cuda_array_interface__=interface)
    with cuda._current, DeviceFile(path, "r+", storage=storage) as file:
        cuda._driver.fill(cuda.address(buffer), 7, 100, 0)
        assert (file.write(array), file.read(array, 50)) == (100, 100)
        interface["data"] = (cuda.address(buffer), True)
        with pytest.raises(ValueError, match="writable"):
            file.read(array)
    assert cuda.to_host(buffer).tobytes() == b"\7" * 50 + path.read_bytes()[100:150]


def test_a_registered_buffer_is_addressed_from_its_base(cufile, cuda, path):
    buffer, driver = cuda.buffer(9000), cufile_driver()
    with DeviceFile(path) as file, driver.registered(buffer):
        file.read(buffer.slice(4096, 100), 3)
        assert cufile.seen.last_base == cuda.address(buffer)
        with pytest.raises(CuFileError, match="already registered"), driver.registered(buffer):
            pass
    assert cufile.seen.buffers == 0
    assert cuda.to_host(buffer)[4096:4196].tobytes() == path.read_bytes()[3:103]
    with pytest.raises(CuFileError, match="only memory on a CUDA device"), driver.registered(np.zeros(4)):
        pass


def test_the_setters_show_in_the_properties(cufile, cuda, monkeypatch):
    monkeypatch.setattr(_driver, "open_backend", lambda accelerator: cuda)
    driver = cufile_driver()
    driver.set_poll_mode(True, 8192)
    driver.set_max_cache_size(64 << 20)
    driver.set_max_pinned_memory(8 << 30)
    assert not driver.is_open
    found = driver.properties()
    assert (found.poll_mode, found.poll_threshold, found.allows_host_path) == (True, 8192, True)
    assert (found.max_cache_size, found.max_pinned_memory, found.max_direct_io_size) == (64 << 20, 8 << 30, 16 << 20)
    assert (found.nvidia_fs_version, found.max_batch_size) == ((2, 17), 4)
    with pytest.raises(CuFileError, match="property range error"):
        driver.set_max_cache_size(0)
    with pytest.raises(ValueError, match="whole blocks"):
        driver.set_max_cache_size(1000)


def test_a_failure_to_close_is_a_warning(cufile, cuda):
    cufile_driver().open(cuda)
    cufile.plan.close = 5006
    with pytest.warns(UngrainWarning, match="did not close cleanly.*driver shutdown in progress"):
        cufile_driver().close()
    assert not cufile_driver().is_open


def test_a_file_outlives_the_driver(cufile, cuda, path):
    with DeviceFile(path, backend=cuda) as file:
        cufile_driver().close()
        assert file.read(cuda.buffer(10)) == 10
        assert "driver was closed" in file.reason
    assert cufile.seen.files == 0


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_forgotten_file_is_deregistered(cufile, cuda, path):
    file = DeviceFile(path, backend=cuda)
    assert cufile.seen.files == 1
    del file
    gc.collect()
    assert cufile.seen.files == 0
