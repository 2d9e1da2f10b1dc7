"""Each form of transfer as one function of a file and its requests, and a check that any path must pass."""

import numpy as np

from ungrain.runtime.storage import DeviceFile

FORMS = {
    "single": lambda file, verb, requests: [getattr(file, verb)(*request) for request in requests],
    "async": lambda file, verb, requests: _results([getattr(file, f"{verb}_async")(*each) for each in requests]),
    "batch": lambda file, verb, requests: getattr(file, f"{verb}_batch")(iter(requests)),
    "stream": lambda file, verb, requests: _results([getattr(file, f"{verb}_on_stream")(*each) for each in requests]),
}
SIZES = (1, 4095, 0, 4096, 12_345, (9 << 20) + 3, 2, 70_001)
GAP = 6  # as between the frames of a y4m file


def _results(futures):
    return [future.result() for future in futures]


def noise(nbytes, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(nbytes), np.uint8)


def check_round_trip(path, backend, form, storage, sizes=SIZES):
    """Write unaligned parts of a buffer, then read them and past the end. Return the route."""
    transfer, data = FORMS[form], noise(sum(sizes))
    starts = np.cumsum([0, *sizes]).tolist()
    offsets = [start + GAP * (at + 1) for at, start in enumerate(starts[:-1])]
    source, target = backend.buffer(data.size), backend.buffer(data.size + 100, staging=True)
    backend.upload(source, data)  # not waited for: the file must

    def requests(buffer):
        return [(buffer.slice(start, size), at) for start, size, at in zip(starts, sizes, offsets, strict=False)]

    with DeviceFile(path, "w", storage=storage) as file:
        assert transfer(file, "write", requests(source)) == list(sizes)
    expected = b"".join(bytes(GAP) + data[start:][:size].tobytes() for start, size in zip(starts, sizes, strict=False))
    assert path.read_bytes() == expected

    backend.upload(target, np.full(target.nbytes, 255, np.uint8))
    tail = [(target.slice(data.size, 50), len(expected) - 7), (target.slice(data.size + 50), len(expected) + 5000)]
    with DeviceFile(path, storage=storage) as file:
        assert transfer(file, "read", requests(target) + tail) == [*sizes, 7, 0]
    assert backend.to_host(target).tobytes() == data.tobytes() + expected[-7:] + b"\xff" * 93
    return file.route
