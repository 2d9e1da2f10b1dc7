"""What tuning found out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ungrain._errors import UngrainError

Outcome: TypeAlias = Literal["timed", "dropped", "wrong", "failed", "skipped", "untried"]


class TuneError(UngrainError):
    """Every candidate of a set failed. The message lists each reason."""


@dataclass(frozen=True)
class Trial:
    """How one candidate fared.

    The outcome is `timed`, `dropped` (too slow to go on timing), `wrong` (its output is not the default's), `failed`
    (it raised), `skipped` (by its group's priority) or `untried` (the budget ran out).
    """

    name: str
    outcome: Outcome
    seconds: float | None = None  # the median of its samples
    reason: str = ""


@dataclass(frozen=True)
class Result:
    """The trials of one set, for one key and device. It prints as a table."""

    name: str
    key: str
    device: str
    winner: str
    trials: tuple[Trial, ...]
    setup_seconds: float = 0.0  # the longest first run of a candidate, compiling included

    @property
    def complete(self) -> bool:
        """False if the budget ran out before every candidate had its turn."""
        return all(trial.outcome != "untried" for trial in self.trials)

    def __str__(self) -> str:
        width = max(len(trial.name) for trial in self.trials)
        lines = [f"{self.name} {self.key} on {self.device}"]
        for trial in self.trials:
            time = "" if trial.seconds is None else f"{trial.seconds * 1e3:.3f} ms"
            note = "winner" if trial.name == self.winner else "" if trial.outcome == "timed" else trial.outcome
            reason = f": {trial.reason}" if trial.reason else ""
            lines.append(f"  {trial.name:<{width}}  {time:>12}  {note}{reason}".rstrip())
        return "\n".join(lines)


def failure(name: str, error: Exception) -> Trial:
    message = " ".join(str(error).split())
    return Trial(name, "failed", reason=f"{type(error).__name__}: {message}" if message else type(error).__name__)


def all_failed(name: str, trials: Iterable[Trial]) -> TuneError:
    reasons = "; ".join(f"{trial.name}: {trial.reason or trial.outcome}" for trial in trials)
    return TuneError(f"every candidate of {name} failed ({reasons})")
