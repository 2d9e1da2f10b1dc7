import heapq
import itertools
import random

import pytest

from ungrain.jobs.segments.scheduler import Scheduler
from ungrain.jobs.span import Span

REACH = 30


def simulate(scheduler, speeds):
    """Each worker's ranges, and when the last ends. A range costs a reach more than its length."""
    taken, known, running, now = {worker: [] for worker in speeds}, dict.fromkeys(speeds), [], 0
    while scheduler or running:
        for worker in speeds:
            owed = [round((end - now) * speeds[other]) for end, other in running]
            if (
                scheduler
                and all(worker != other for _, other in running)
                and (span := scheduler.take(worker, known, owed))
            ):
                taken[worker].append(span)
                heapq.heappush(running, (now + (scheduler.length(span) + REACH) / speeds[worker], worker))
        now, _ = heapq.heappop(running)
        known = {worker: speed if taken[worker] else None for worker, speed in speeds.items()}
    return taken, now


@pytest.mark.parametrize("seed", range(40))
def test_ranges_and_saved_parts_cover_the_span_exactly_once(seed):
    pick = random.Random(seed)
    end = pick.choice([1, 5, 70, 1000, 50_000])
    span = Span(pick.randrange(end), pick.choice([None, end, end + 7]))
    cuts = sorted({pick.randint(span.start, end) for _ in range(pick.randrange(7))})
    done = [Span(*pair) for pair in itertools.pairwise(cuts) if pick.random() < 0.6]
    scheduler = Scheduler(span, done, end, REACH, seekable=pick.random() < 0.8)
    taken, _ = simulate(scheduler, {f"w{n}": pick.uniform(1, 500) for n in range(pick.randint(1, 9))})
    ranges = sorted([*done, *itertools.chain(*taken.values())], key=lambda each: each.start)
    assert (ranges[0].start, ranges[-1].stop) == span
    assert all(before.start < before.stop == after.start for before, after in itertools.pairwise(ranges))


@pytest.mark.parametrize(
    ("frames", "speeds", "waste"),
    [(3000, [10, 10], 0.05), (150_000, [900] * 8, 0.04), (150_000, [1000, 30], 0.02), (20_000, [300, 100, 100], 0.04)],
)
def test_faster_workers_take_more_and_all_end_together(frames, speeds, waste):
    scheduler = Scheduler(Span(), [], frames, REACH, seekable=True)
    taken, seconds = simulate(scheduler, dict(enumerate(speeds)))
    assert seconds < (1 + waste) * frames / sum(speeds)
    shares = [sum(map(scheduler.length, ranges)) / frames for ranges in taken.values()]
    assert shares == pytest.approx([speed / sum(speeds) for speed in speeds], abs=0.03)


def test_a_lone_worker_stops_only_to_let_others_join():
    def lengths(frames):
        scheduler = Scheduler(Span(), [], frames, REACH, seekable=True)
        return [scheduler.length(span) for span in simulate(scheduler, {"only": 20})[0]["only"]]

    assert lengths(3000) == [480, 2520]
    assert lengths(15_000) == [480, 6000, 6000, 2520]  # five minutes at most


def test_an_input_that_cannot_be_sought_is_cut_once_for_each_worker():
    taken, _ = simulate(Scheduler(Span(), [], 90_000, REACH, seekable=False), dict.fromkeys("abc", 100))
    assert [len(ranges) for ranges in taken.values()] == [1, 1, 1]
