"""Conformance, second half: buffers, copies, order and errors are the same on every backend."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.runtime.kernels import double, increment
from ungrain.runtime import DeviceMemoryError

SPANS = [*itertools.product(range(5), (0, 1, 2, 3, 4, 5, 11)), (1, 150_002), (4, 150_000)]


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size, np.uint8)


@pytest.mark.parametrize("staging", [False, True])
def test_new_buffers_are_zero_even_in_used_memory(any_backend, staging):
    for nbytes in 0, 1, 5001, 5001:
        buffer = any_backend.buffer(nbytes, staging=staging)
        assert_array_equal(any_backend.to_host(buffer), np.zeros(nbytes))
        any_backend.upload(buffer, noise(nbytes))
        del buffer


@pytest.mark.parametrize("staging", [False, True])
def test_slices_of_any_offset_and_size_upload_download_and_zero(any_backend, staging):
    for offset, nbytes in SPANS:
        expected = noise(offset + nbytes + 9)
        buffer = any_backend.buffer(expected.size, staging=staging)
        part = buffer.slice(offset, nbytes)
        any_backend.upload(buffer, expected)
        expected[offset : offset + nbytes] = new = noise(nbytes, 1)
        any_backend.upload(part, new)
        assert_array_equal(any_backend.to_host(part), new)
        assert_array_equal(any_backend.to_host(buffer), expected)
        any_backend.zero(part)
        expected[offset : offset + nbytes] = 0
        assert_array_equal(any_backend.to_host(buffer), expected)


def test_slices_of_any_offset_and_size_copy(any_backend):
    for (offset, nbytes), start in itertools.product(SPANS, (0, 1, 6)):
        expected, data = noise(offset + nbytes + 9), noise(start + nbytes, 1)
        target = any_backend.to_device(expected)
        any_backend.copy(target.slice(offset), any_backend.to_device(data).slice(start))
        expected[offset : offset + nbytes] = data[start:]
        assert_array_equal(any_backend.to_host(target), expected)


def test_a_transfer_larger_than_any_internal_buffer_arrives_whole(any_backend):
    data = np.arange(9_000_001, dtype=np.int32)
    assert np.array_equal(any_backend.to_host(any_backend.to_device(data), np.int32), data)


def test_an_ordinary_array_may_change_as_soon_as_its_upload_is_queued(any_backend):
    table, buffer = np.zeros(8, np.int32), any_backend.buffer(32)
    results, program = any_backend.buffer(200 * 32), any_backend.compile(double)
    for turn in range(200):
        table[:] = turn
        any_backend.upload(buffer, table)
        program(1, buffer, results.slice(turn * 32))
    assert_array_equal(any_backend.to_host(results, np.int32), np.repeat(np.arange(200) * 2, 8))


def test_a_strided_array_uploads_in_its_logical_order(any_backend):
    array = np.arange(60, dtype=np.uint16).reshape(6, 10)[::2, ::-3]
    assert_array_equal(any_backend.to_host(any_backend.to_device(array), np.uint16), array.ravel())


def test_host_arrays_are_aligned_writable_and_outlive_their_first_view(any_backend):
    assert any_backend.host_array(0).size == 0
    array = any_backend.host_array(5000)
    assert (array.ctypes.data % 4096, array.shape, array.dtype) == (0, (5000,), np.uint8)
    array[:] = noise(5000)
    view, buffer = array[1000:], any_backend.buffer(4000)
    del array
    gc.collect()
    any_backend.upload(buffer, view)
    del view
    assert_array_equal(any_backend.to_host(buffer), noise(5000)[1000:])


@pytest.mark.parametrize("wait_for_uploads", [False, True])
def test_frames_in_rotation_through_staging_buffers_keep_their_order(any_backend, wait_for_uploads):
    inputs, outputs = ([any_backend.buffer(256, staging=True) for _ in range(2)] for _ in range(2))
    frames, results = (any_backend.host_array(12 * 256).view(np.int32).reshape(12, 64) for _ in range(2))
    frames[:] = np.arange(frames.size).reshape(frames.shape)
    middle, events = any_backend.buffer(256), []
    for turn in range(12):
        uploaded = any_backend.upload(inputs[turn % 2], frames[turn])
        if wait_for_uploads:
            uploaded.wait()
        any_backend.compile(double)(8, inputs[turn % 2], middle)
        if turn % 3:
            any_backend.compile(double)(8, middle, outputs[turn % 2])
        else:
            any_backend.compile(increment)(8, middle, 0, 0)
            any_backend.compile(double)(8, middle, inputs[turn % 2])
            any_backend.copy(outputs[turn % 2], inputs[turn % 2])
        events.append(any_backend.download(outputs[turn % 2], results[turn]))
    for turn in reversed(range(12)):
        events[turn].wait()
        events[turn].wait()
        assert_array_equal(results[turn], frames[turn] * 4)


def test_a_download_holds_what_was_there_at_its_turn(any_backend):
    buffer, seen = any_backend.buffer(32), any_backend.host_array(300 * 32).view(np.int32).reshape(300, 8)
    for row in seen:
        any_backend.compile(increment)(1, buffer, 0, 1)
        any_backend.download(buffer, row)
    any_backend.synchronize()
    assert_array_equal(seen[:, 7], np.arange(1, 301))


def test_a_buffer_may_be_dropped_while_work_on_it_is_queued(any_backend):
    target = any_backend.buffer(32)
    any_backend.compile(double)(1, any_backend.to_device(np.arange(8, dtype=np.int32)), target)
    gc.collect()
    any_backend.to_device(noise(32))
    assert_array_equal(any_backend.to_host(target, np.int32), np.arange(8) * 2)


def test_windows_keep_the_indices_of_a_buffer_too_large_to_bind(any_backend):
    whole = any_backend.buffer(400_012)
    buffer, expected = whole.slice(12), np.zeros(100_000, np.int32)
    for first in 0, 16_001, 50_003, 99_200:
        any_backend.compile(increment)(100, buffer.window(first * 4, (first + 800) * 4), first, first + 1)
        expected[first : first + 800] += first + 1
    assert_array_equal(any_backend.to_host(buffer, np.int32), expected)
    if any_backend.largest_binding < buffer.nbytes:
        with pytest.raises(ValueError, match="pass a window"):
            any_backend.compile(increment)(1, buffer, 0, 1)
        words = any_backend.largest_binding // 32 * 8
        any_backend.compile(increment)(words // 8, buffer.window(240, 240 + any_backend.largest_binding), 60, 1)
        expected[60 : 60 + words] += 1
        assert_array_equal(any_backend.to_host(buffer, np.int32), expected)


def test_threads_may_share_a_backend_and_a_program(any_backend):
    def count(step):
        buffer = any_backend.buffer(64, staging=step % 2)
        for turn in range(1, 31):
            any_backend.compile(increment)(2, buffer, 0, step)
            assert_array_equal(any_backend.to_host(buffer, np.int32), np.full(16, turn * step))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(1, 9)))


def test_time_gives_seconds_and_does_the_work_once(any_backend):
    buffer, program = any_backend.buffer(32_000), any_backend.compile(increment)
    assert 0 < any_backend.time(lambda: program(1000, buffer, 0, 1)) < 60
    assert_array_equal(any_backend.to_host(buffer, np.int32), np.ones(8000))
    with pytest.raises(ZeroDivisionError):
        any_backend.time(lambda: 1 / 0)
    assert any_backend.time(lambda: None) >= 0


def test_too_much_memory_is_an_error_with_the_amount_and_the_backend_lives_on(any_backend):
    with pytest.raises(DeviceMemoryError, match=r"1048576\.0 GiB .*needed") as caught:
        any_backend.buffer(2**50)
    assert caught.value.nbytes == 2**50
    assert any_backend.name in str(caught.value)
    assert_array_equal(any_backend.to_host(any_backend.to_device(noise(9))), noise(9))


def test_wrong_arguments_are_refused_before_the_device_sees_them(any_backend):
    buffer, program = any_backend.buffer(64), any_backend.compile(increment)
    for error, message, call in [
        (TypeError, "takes 3 arguments", lambda: program(1, buffer)),
        (TypeError, "must be a buffer", lambda: program(1, np.zeros(8), 0, 1)),
        (TypeError, "does not fit", lambda: program(1, buffer, 0, 2**31)),
        (TypeError, "does not fit", lambda: program(1, buffer, 0, 0.5)),
        (TypeError, "does not fit", lambda: program(1, buffer, 0, buffer)),
        (ValueError, "inside an element", lambda: program(1, buffer.slice(2), 0, 1)),
        (ValueError, "-1 units", lambda: program(-1, buffer, 0, 1)),
        (ValueError, "passed twice", lambda: any_backend.compile(double)(1, buffer, buffer.slice(32))),
        (ValueError, "group size", lambda: any_backend.compile(double, group_size=3)),
        (ValueError, "do not fit", lambda: any_backend.upload(buffer, noise(65))),
        (ValueError, "do not fit", lambda: buffer.slice(60, 5)),
        (ValueError, "contiguous", lambda: any_backend.download(buffer, noise(8)[::2])),
        (ValueError, "one allocation", lambda: any_backend.copy(buffer, buffer.slice(32))),
        (ValueError, "cannot allocate", lambda: any_backend.buffer(-1)),
    ]:
        with pytest.raises(error, match=message):
            call()
    program(0, buffer, 0, 1)
    assert not any_backend.to_host(buffer).any()
