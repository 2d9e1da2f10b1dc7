"""The speed table and chart: `python -m benchmarks.speed`. The method is in docs/speed.md."""
