from ungrain._format import Layout
from ungrain.filters.engine_cache import EngineCache
from ungrain.filters.options import Options

LAYOUT, COPY = Layout(64, 48), Options(strength=0)


def lent(cache, backend, frames, layout=LAYOUT):
    with cache.lend(backend, layout, COPY, frames) as engine:
        return engine


def test_a_long_job_after_a_short_one_gets_its_tuning_budget(cpu):
    cache = EngineCache(1)
    short = lent(cache, cpu, 10)
    assert lent(cache, cpu, 1000) is short
    long = lent(cache, cpu, 10**12)
    assert short.launcher.budget.left == 0 < long.launcher.budget.left
    assert lent(cache, cpu, 10) is lent(cache, cpu, 10**12 + 1) is long


def test_only_the_last_engines_are_kept(cpu):
    cache, layouts = EngineCache(2), [Layout(width, 16) for width in (16, 24, 32)]
    engines = [lent(cache, cpu, 1, layout) for layout in layouts]
    assert [lent(cache, cpu, 1, layouts[n]) is engines[n] for n in (2, 1, 0)] == [True, True, False]
