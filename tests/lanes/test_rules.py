"""The tracer refuses what some backend could not run, and says what to write instead."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ungrain import lanes
from ungrain.lanes import Int, KernelError, Memory
from ungrain.lanes._cuda import print_cuda
from ungrain.lanes._wgsl import print_wgsl


def traced(body):
    @lanes.kernel
    def sample(memory: Memory, number: Int):
        body(memory, number)

    return sample.trace()


def breaks_out(memory, number):
    for _ in lanes.loop(number):
        break


def leaks_a_value(memory, number):
    with lanes.when(number > 0):
        inner = memory[0]
    memory[1] = inner


def widens_a_variable(memory, number):
    lanes.Variable(0).value = lanes.lane()


def owns_twice(memory, number):
    with lanes.owning(0), lanes.owning(1):
        pass


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda memory, number: 1 if number > 0 else 0, "lanes.when or lanes.where"),
        (lambda memory, number: range(number), "lanes.loop"),
        (lambda memory, number: memory[0] + number, "to_float"),
        (lambda memory, number: number + 0.5, "expected int"),
        (lambda memory, number: number / 2, "div takes float"),
        (lambda memory, number: number + "1", "not str"),
        (lambda memory, number: number + 2**31, "32 bits"),
        (lambda memory, number: memory[0] * float("inf"), "finite"),
        (lambda memory, number: lanes.when(lanes.lane() > 0), "same in all lanes"),
        (lambda memory, number: next(lanes.loop(lanes.lane())), "same in all lanes"),
        (lambda memory, number: memory.row(lanes.lane()), "same in all lanes"),
        (lambda memory, number: lanes.Local(4)[lanes.lane()], "same in all lanes"),
        (lambda memory, number: lanes.Local(4)[4], "outside a Local"),
        (lambda memory, number: memory.store(0, memory.row(0)), "one element"),
        (lambda memory, number: memory.add(0, 1), "int32"),
        (lambda memory, number: memory.view("float64"), "not 'float64'"),
        (lambda memory, number: memory.view("uint8").block(0, 16, 12, 8), "8 or 16 wide"),
        (lambda memory, number: lanes.permute(number, [8] * 8), "lane numbers"),
        (lambda memory, number: lanes.transpose([number] * 7), "8 values"),
        (lambda memory, number: lanes.sum_across(number > 0), "only numbers"),
        (breaks_out, "break or return"),
        (leaks_a_value, "Variable"),
        (widens_a_variable, "varying=True"),
        (owns_twice, "nested"),
    ],
)
def test_a_broken_rule_is_named(body, message):
    with pytest.raises(KernelError, match=message):
        traced(body)


def test_a_kernels_signature_is_checked():
    def nine(a: Memory, b: Memory, c: Memory, d: Memory, e: Memory, f: Memory, g: Memory, h: Memory, i: Memory): ...

    def returns(number: Int):
        return number

    with pytest.raises(KernelError, match="annotate memory"):
        lanes.kernel(lambda memory: None)
    with pytest.raises(KernelError, match="at most 8 buffers"):
        lanes.kernel(nine)
    with pytest.raises(KernelError, match="returns nothing"):
        lanes.kernel(returns).trace()
    with pytest.raises(KernelError, match="only inside"):
        lanes.unit()


def test_a_kernel_is_traced_once_for_each_set_of_constants_from_any_thread():
    @lanes.kernel
    def fill(memory: Memory, *, count: int):
        for at in range(count):
            memory[at] = 1.0

    with ThreadPoolExecutor(4) as pool:
        traces = list(pool.map(lambda count: fill.trace(count=count), range(200, 208)))
    assert [sum(op.code == "store" for op in trace.walk()) for trace in traces] == list(range(200, 208))
    assert fill.trace(count=200) is traces[0]


def test_names_that_a_target_reserves_and_unused_arguments_do_no_harm(backend):
    @lanes.kernel
    def main(auto: Memory, loop: Memory, größe: Int, unit: Int):
        loop.store_row(0, (lanes.lane() + unit).to_float())

    target = backend.buffer(32)
    backend.compile(main)(1, backend.buffer(0), target, 1, 2)
    assert backend.to_host(target, np.float32).tolist() == list(range(2, 10))


def test_only_buffers_that_need_atomics_get_them_and_only_divergent_code_gets_narrow_masks():
    def body(memory, number):
        for _ in lanes.loop(number):
            memory[0] = lanes.from_lane(lanes.lane(), 1).to_float()
        with lanes.when(lanes.unit() > number):
            memory[1] = lanes.from_lane(lanes.lane(), 2).to_float()

    source = print_cuda(traced(body), 16)
    assert "shuffle(warp, lane, 1)" in source
    assert "shuffle(own, lane, 2)" in source
    assert "atomic" not in print_wgsl(traced(lambda memory, number: memory.view("uint8").store_row(0, number)), 16)
    assert "atomic" in print_wgsl(traced(lambda memory, number: memory.view("uint8").store(0, number)), 16)


def test_without_subgroups_one_lane_stores_for_the_unit_and_only_trading_needs_barriers():
    @lanes.kernel
    def number(target: lanes.Memory, *, trades: bool):
        target.view("int32")[lanes.unit()] = lanes.sum_across(lanes.lane()) if trades else lanes.unit()

    assert "if ((lane == 0)) { p0[" in print_wgsl(number.trace(trades=True), 1, subgroups=False)
    assert "Barrier" not in print_wgsl(number.trace(trades=False), 16, subgroups=False)
    with pytest.raises(ValueError, match="one unit"):
        print_wgsl(number.trace(trades=True), 16, subgroups=False)
