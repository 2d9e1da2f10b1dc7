"""Candidates that take a set time on a clock of their own, so that no test depends on the machine's speed."""

from ungrain.runtime.tune import TunableSet


class Bench:
    def __init__(self):
        self.now = [0.0]
        self.calls = []
        self.broken = set()

    def candidate(self, name, seconds, *, error=0):
        def run(number):
            self.calls.append(name)
            self.now[0] += seconds
            if name in self.broken or number is None:
                raise RuntimeError(f"{name} is\nbroken")
            return number * 2 + error

        run.__name__ = name
        return run

    def empty(self, **options):
        return TunableSet("double", **{"key": lambda number: "any", "inputs": lambda number: (7,), **options})

    def set(self, times, **options):
        tunables = self.empty(**options)
        for name, seconds in times.items():
            tunables.add(self.candidate(name, seconds))
        return tunables


def outcomes(result):
    return {trial.name: trial.outcome for trial in result.trials}
