"""What this machine has, and so which trials it can run."""

from __future__ import annotations

from benchmarks.speed.trial import Trial
from ungrain._host import usable_cores
from ungrain.runtime import list_devices
from ungrain.runtime._backends.cpu import _processor_name


class Machine:
    def __init__(self, *, rehearsal: bool) -> None:
        gpus = [] if rehearsal else [gpu for name in ("cuda", "vulkan") for gpu in list_devices([name]).gpus()]
        self._rehearsal = rehearsal
        self._accelerators = {"cpu", *(str(gpu.accelerator) for gpu in gpus)}
        self.cores = usable_cores()
        processor = f"{self.cores} logical cores of {_processor_name()}"
        self.device = gpus[0].name if gpus else processor
        self.description = f"{self.device}, with {processor}" if gpus else processor
        if rehearsal:
            self.description = "nothing real: a rehearsal with small frames"

    def lacks(self, trial: Trial) -> str | None:
        if trial.cores and trial.cores > self.cores:
            return f"needs {trial.cores} cores"
        stood_in_for = self._rehearsal and not trial.peer and trial.prepare.__name__ != "peak_memory"
        if trial.accelerator and trial.accelerator not in self._accelerators and not stood_in_for:
            return f"needs a {trial.accelerator} GPU"
        return None
