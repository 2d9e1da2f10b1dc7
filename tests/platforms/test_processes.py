from pathlib import Path

import numpy as np

from tests.jobs.support import names_in, saved_parts, start, ungrain, wait_until
from tests.video.y4m_files import bodies
from ungrain import lanes
from ungrain.lanes import Memory

# Stops for good once two parts are saved.
STALL = """
import time, ungrain.jobs.segments.parts as parts
finish = parts.PartWriter.finish
parts.PartWriter.finish = lambda self, part, **rest: finish(self, part, **rest) if part.start < 2 else time.sleep(300)
"""


def test_two_workers_share_a_job(source, tmp_path):
    status, messages = ungrain(source, "out.y4m", "--strength", 0, "-d", "cpu", "-d", "cpu", "-q")
    assert (status, messages) == (0, "")
    assert bodies(Path("out.y4m").read_bytes()) == bodies(source.read_bytes())
    assert names_in(tmp_path) == ["in.y4m", "out.y4m"]


def test_a_killed_job_holds_its_lock_until_then_and_is_resumed(source, tmp_path):
    words = [source, "out.y4m", "--strength", 0, "--resume"]
    with start(*words, launch=STALL) as first:
        wait_until(lambda: len(saved_parts(tmp_path)) == 2)
        status, messages = ungrain(*words)
        first.kill()
    assert (status, "another run is writing" in messages) == (1, True)
    status, messages = ungrain(*words)
    assert (status, "resuming: 2 frames are done" in messages) == (0, True)
    assert bodies(Path("out.y4m").read_bytes()) == bodies(source.read_bytes())
    assert names_in(tmp_path) == ["in.y4m", "out.y4m"]


@lanes.kernel
def reverse(numbers: Memory, result: Memory):
    held = lanes.Local(2048, varying=True)
    for at in lanes.loop(2048):
        held[at] = numbers.row(at * 8)
    for at in lanes.loop(2048):
        result.store_row(at * 8, held[2047 - at])


def test_a_cpu_kernel_may_use_many_pages_of_stack(cpu):
    """Windows grows a stack one page at a time, so the compiler must be left to probe it."""
    numbers, program = np.arange(2048 * 8, dtype=np.float32), cpu.compile(reverse)
    program(1, cpu.to_device(numbers), result := cpu.buffer(numbers.nbytes))
    assert np.array_equal(cpu.to_host(result, np.float32).reshape(-1, 8), numbers.reshape(-1, 8)[::-1])
    assert "no-stack-arg-probe" not in program.source
