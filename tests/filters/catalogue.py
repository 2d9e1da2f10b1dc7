"""Every kernel that the filters use, for tests that compile them for targets which cannot run here."""

from ungrain._format import Layout
from ungrain.filters.engine import Engine
from ungrain.filters.options import Options
from ungrain.runtime import open_backend

CASES = [
    (Layout(16, 16, "yuv", 8, (1, 1)), Options()),
    (Layout(13, 9, "yuv", 10), Options(preset="veryfast", depth=12, dither=True)),
    (Layout(16, 16, "rgb", 32, alpha=True), Options(preset="veryfast")),
    (Layout(16, 16), Options(algorithm="nlmeans", strength=3, prefilter="bilateral:1,10")),
    (Layout(16, 16, bits=32), Options(algorithm="nlmeans-hq")),
]


def every_trace():
    """Each kernel in at least one form, and each branch that a sample type selects."""
    engines = [Engine(open_backend("cpu"), layout, options) for layout, options in CASES]
    return list({launch.trace: None for engine in engines for launch in engine.launcher.launches.values()})
