"""The scaled DCT against the textbook matrix."""

import numpy as np

from tests.filters import tolerances
from tests.filters.plain import frames as plain
from tests.filters.support import extremes
from ungrain import lanes
from ungrain.filters.core import dct


@lanes.kernel
def both_ways(patches: lanes.Memory, bands: lanes.Memory, inverses: lanes.Memory):
    starts = [lanes.unit() * 64 + row * 8 for row in range(8)]
    rows, scales = [patches.row(at) for at in starts], [dct.patch_scales(u) for u in range(8)]
    backward = dct.backward_patch([row * scale for row, scale in zip(rows, scales, strict=True)])
    for at, band, scale, row in zip(starts, dct.forward_patch(rows), scales, backward, strict=True):
        bands.store_row(at, band * scale)
        inverses.store_row(at, row)


def test_the_scaled_transforms_are_the_orthonormal_dct_and_its_inverse(backend):
    impulses = np.eye(64).reshape(64, 8, 8)
    loudest = 255 * (plain.patches_of(impulses) > 0)
    patches = np.concatenate([255 * impulses, loudest, extremes(np.random.default_rng(0), (8, 8, 8))])
    bands, inverses = (backend.buffer(patches.size * 4) for _ in range(2))
    backend.compile(both_ways)(len(patches), backend.to_device(patches.astype(np.float32)), bands, inverses)
    for found, expected in ((bands, plain.bands_of(patches)), (inverses, plain.patches_of(patches))):
        error = backend.to_host(found, np.float32) - expected.ravel()
        assert np.abs(error).max() < tolerances.FLOAT * expected.max()


def test_the_textbook_matrix_is_half_of_a_mirrored_fourier_transform():
    mirrored = np.fft.fft(np.vstack([np.eye(8), np.eye(8)[::-1]]), axis=0)[:8]
    rows = (mirrored * np.exp(-1j * np.pi * np.arange(8) / 16)[:, None]).real
    assert np.allclose(plain.dct_matrix(), rows / np.linalg.norm(rows, axis=1, keepdims=True))
