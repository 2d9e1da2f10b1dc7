from types import SimpleNamespace

from benchmarks.speed.convolutions import work_of
from tests.runtime.convolution.plain import random_weights
from ungrain.filters.neural.unet import layers_of
from ungrain.filters.neural.weights import Shape
from ungrain.runtime._convolution.tensor_cores import TensorCoreForm
from ungrain.runtime.internal import Plan, Size


def test_fused_launches_count_every_layer_but_only_the_bytes_at_their_ends():
    layers = layers_of(random_weights(Shape((32, 48, 64, 96), (0, 0, 0, 0), (1, 0, 0))))
    form = TensorCoreForm(SimpleNamespace(largest_shared_memory=99 << 10))
    stem_and_down, *_, up_and_block, head = work_of(Plan(form, layers, Size(8, 8, 3)))
    assert stem_and_down == (64 * 48 * 32 + 16 * 4 * 32 * 48, 2 * (64 * 48 + 64 * 32 + 16 * 48))
    assert up_and_block == (16 * 4 * 48 * 32 + 2 * 64 * 9 * 32 * 32, 2 * (16 * 48 + 64 * 32 + 64 * 32))
    assert head == (64 * 9 * 32 * 8, 64 * (2 * 32 + 4 * 8))
