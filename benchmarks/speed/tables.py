"""The results as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.speed.catalogue import COMPARISONS, SIZES, TRIALS, Comparison
from benchmarks.speed.results import Results
from ungrain.filters.options import PRESETS

_UNITS = {"fps": "fps", "gigabytes": "GB", "seconds": "s", "cold_seconds": "s", "warm_seconds": "s"}
_MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]]) + "\n"


def _figure(results: Results, name: str, figure: str = "fps") -> str:
    value = results.value(name, figure)
    return results.why_missing(name) if value is None else f"{_number(value)} {_UNITS[figure]}"


def _comparison_row(results: Results, line: Comparison) -> list[str]:
    ratio = beside = ""
    if line.versus:
        beside = f"{line.versus}: {_figure(results, line.versus)}"
        value, other = results.value(line.trial), results.value(line.versus)
        if value and other and results.share("machine", line.trial, line.versus):
            ratio = _number(value / other) + ("" if results.share("run", line.trial, line.versus) else " (two runs)")
    return [line.work, _figure(results, line.trial, line.figure), beside, ratio]


def overview(results: Results) -> str:
    machines = sorted({each["machine"] for each in results.trials.values() if "skipped" not in each})
    hardware = f"Measured on {'; and on '.join(machines)}.\n\n" if machines else ""
    rows = (_comparison_row(results, line) for line in COMPARISONS)
    return hardware + _table(("Work", "Measured", "Beside", "Ratio"), rows)


def presets(results: Results) -> str:
    return _table(("Preset", "Memory to memory, CUDA"), ((name, _figure(results, name)) for name in PRESETS))


def peers(results: Results) -> str:
    def how(name: str) -> str:
        trial, found = TRIALS[name], results.trials.get(name, {})
        threads = f"; VapourSynth R{trial.plugins}, {found['threads']} threads" if "threads" in found else ""
        bit_rate = f"; {found['megabits_a_second']:.0f} Mbit/s" if "megabits_a_second" in found else ""
        return trial.how + threads + bit_rate

    rows = ((name, _figure(results, name), how(name)) for name, trial in TRIALS.items() if trial.peer)
    return _table(("Peer or limit", "Speed", "How it was run"), rows)


def kernels(results: Results) -> str:
    found = results.trials.get("kernels", {})
    if "kernels" not in found:
        return f"Kernels: {results.why_missing('kernels')}.\n"
    each = dict(sorted(found["kernels"].items(), key=lambda item: -item[1]["seconds"]))
    each["all"] = {key: sum(figures[key] for figures in each.values()) for key in next(iter(each.values()))}

    def row(name: str, figures: dict[str, float]) -> list[str]:
        cells = [figures["operations"] / 1e6, figures["bytes"] / 1e6, figures["seconds"] * 1e6]
        if floor := figures.get("floor_seconds"):
            cells += [floor * 1e6, figures["seconds"] / floor]
        return [name, *map(_number, cells), "", ""][:6]

    heading = ("Kernel, for one frame", "Million operations", "MB", "Time, µs", "Floor, µs", "Time over floor")
    text = _table(heading, (row(*item) for item in each.items()))
    if rates := found["rates"]:
        text += (
            f"\nThe card's rates: {rates[0] / 1e12:.1f} trillion operations and {rates[1] / 1e12:.2f} TB a second.\n"
        )
        text += "".join(f"Its tensor cores: {each / 1e12:.0f} trillion multiply-adds a second.\n" for each in rates[2:])
    return text


def sizes(results: Results) -> str:
    def row(name: str, width: int, height: int) -> tuple[str, ...]:
        fps = results.value(f"at {name}")
        return f"{width}x{height}", _figure(results, f"at {name}"), _number(1e9 / (fps * width * height)) if fps else ""

    heading = ("Size", "base, frames on the device", "ns a pixel")
    return _table(heading, (row(name, *size) for name, size in SIZES.items()))


TABLES = {table.__name__: table for table in (overview, presets, peers, kernels, sizes)}


def rewrite(page: Path, results: Results) -> None:
    """Replace what stands between each `<!-- table: NAME -->` and the next `<!-- end -->`."""
    text = page.read_text(encoding="utf-8")
    filled = _MARKED.sub(lambda match: f"{match[1]}\n{TABLES[match[2]](results)}\n{match[3]}", text)
    page.write_text(filled, encoding="utf-8")
