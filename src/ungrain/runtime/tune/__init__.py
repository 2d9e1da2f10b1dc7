"""An autotuner: of several ways to do one job, run the fastest that gives the right answer on this device."""

from ungrain.runtime.tune._results import Result, Trial, TuneError
from ungrain.runtime.tune._run import Budget
from ungrain.runtime.tune._set import Choice, TunableSet
from ungrain.runtime.tune._store import clear_results, stored_results

__all__ = ["Budget", "Choice", "Result", "Trial", "TunableSet", "TuneError", "clear_results", "stored_results"]
