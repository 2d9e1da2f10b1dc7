"""Compiles the filters' kernels in the background, and launches them in bands of rows that the device can bind."""

from __future__ import annotations

from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

from ungrain._errors import UngrainError
from ungrain.filters.rings import PATCH, Rows
from ungrain.lanes import Kernel, Trace
from ungrain.runtime import Backend, Buffer, Program

Argument: TypeAlias = Rows | Buffer | float

_compilers = ThreadPoolExecutor(8, "ungrain-compiler")


class Grid(NamedTuple):
    """The units of a launch: `layers` grids, of which each row stands for `row_height` rows of the picture."""

    columns: int
    rows: int
    layers: int
    margin: int = 0  # picture rows above and below its own that a unit may touch
    row_height: int = PATCH


def launch_in_bands(program: Program, grid: Grid, arguments: tuple[Argument, ...]) -> None:
    """The kernel's first three arguments are filled in here: the band's first row, the columns and the count."""
    limit = program.backend.largest_binding
    large = [each for each in arguments if type(each) is Rows and each.buffer.nbytes > limit - 1024]
    if not large:
        whole = [each.buffer if type(each) is Rows else each for each in arguments]
        program(grid.columns * grid.rows * grid.layers, 0, grid.columns, grid.layers, *whole)  # type: ignore[arg-type]
        return
    picture_rows = min((limit - 1024 - each.extra) // each.row_bytes for each in large)
    rows = (picture_rows - 2 * grid.margin) // grid.row_height
    if rows < 1:
        raise UngrainError(
            f"frames this wide need more than the {limit >> 20} MiB that this device can bind: use -d cpu"
        )
    for top in range(0, grid.rows, rows):
        bottom = min(top + rows, grid.rows)
        band = (top * grid.row_height - grid.margin, bottom * grid.row_height + grid.margin)
        narrowed = [
            (each.band(*band) if each in large else each.buffer) if isinstance(each, Rows) else each
            for each in arguments
        ]
        program(grid.columns * (bottom - top) * grid.layers, top, grid.columns, grid.layers, *narrowed)


class Launch:
    """One kernel, which is ready by the time that it is first called."""

    def __init__(self, backend: Backend, trace: Trace) -> None:
        self.trace = trace
        self._compiling: Future[Program] = _compilers.submit(backend.compile, trace)
        self._program: Program | None = None

    def __call__(self, grid: Grid, *arguments: Argument) -> None:
        if self._program is None:
            self._program = self._compiling.result()
        launch_in_bands(self._program, grid, arguments)


class Launcher:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.launches: dict[Trace, Launch] = {}

    def prepare(self, kernel: Kernel, **constants: Hashable) -> Launch:
        trace = kernel.trace(**constants)
        if trace not in self.launches:
            self.launches[trace] = Launch(self.backend, trace)
        return self.launches[trace]
