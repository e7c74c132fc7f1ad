"""Fits a published policy's thresholds to the traces of workloads that were run in both modes.

Every verdict comes from the hypervisor's own code. A workload is played by following, at each point
of its progress, the trace of whichever mode the policy has chosen by then.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from ..records import Record
from . import traces
from .figures import Figures
from .results import Results
from .variants import MODES

Thresholds = Mapping[str, float]

_FACTORS = sorted((10 ** (step / 2) for step in range(-6, 9)), key=lambda f: max(f, 1 / f))
_LEAST, _MOST = 1e-9, 1e9  # of a threshold
_LEAPS, _ROUNDS = 60, 2
_WORTHWHILE = 1e-4  # a smaller fall in the loss is no reason to leave the published value
_TIE = 0.01  # modes that are this close are both right
_FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Example:
    workload: str
    time: dict[str, float]  # in each mode
    samples: dict[str, str]  # of each mode, as the replay program takes them

    @property
    def better(self) -> str:
        return min(MODES, key=lambda mode: self.time[mode])

    @property
    def penalty(self) -> float:
        """What the worse mode loses."""
        return max(self.time.values()) / min(self.time.values()) - 1


@dataclass(frozen=True)
class Outcome:
    example: Example
    share: float  # of the work, done in the better mode

    @property
    def loss(self) -> float:
        return (1 - self.share) * self.example.penalty

    @property
    def is_right(self) -> bool:
        return self.share > 0.5 or self.example.penalty < _TIE


def examples(results: Results) -> list[Example]:
    """The workloads that have no phases, and a trace in each held mode."""
    figures, found = Figures(results.runs), []
    for workload in figures.workloads:
        time, samples = {}, {}
        for mode in MODES:
            label = figures.label_of(mode) or ""
            runs = [run for run in figures.of(workload, label) if _is_usable(run)]
            taken = traces.samples(traces.load(results.folder / runs[0]["trace"])) if runs else []
            if len(taken) >= _FEWEST_SAMPLES:
                time[mode] = fmean(run["time_ns"] for run in runs)
                samples[mode] = traces.replay_input(taken)
        if len(samples) == len(MODES):
            found.append(Example(workload, time, samples))
    return found


def _is_usable(run: Record) -> bool:
    return bool(run["ok"] and "trace" in run and len(run.get("parts", ())) <= 1)


def _share(verdicts: Mapping[str, Sequence[str]], mode: str, better: str) -> float:
    steps, spent = max(map(len, verdicts.values())), 0
    for step in range(steps):
        spent += mode == better
        verdict = verdicts[mode][step * len(verdicts[mode]) // steps]
        mode = verdict if verdict in MODES else mode
    return spent / steps


def _with(thresholds: Thresholds, key: str, value: float) -> Thresholds:
    """An upper threshold pushes its lower one down if need be, and the other way round."""
    changed = {**thresholds, key: value}
    name, _, end = key.rpartition("_")
    if end == "upper":
        changed[f"{name}_lower"] = min(value, changed[f"{name}_lower"])
    elif end == "lower":
        changed[f"{name}_upper"] = max(value, changed[f"{name}_upper"])
    return changed


def spell(value: float) -> str:
    return f"{value:.9f}".rstrip("0").rstrip(".")


class Tuner:
    def __init__(self, policy: str, parameters: Record) -> None:
        self.policy = policy
        self.start = {k: float(v) for k, v in parameters.items() if not isinstance(v, str)}
        self._outcomes: dict[tuple[str, ...], Outcome] = {}

    def play(self, example: Example, thresholds: Thresholds) -> Outcome:
        """The mean of a start in each mode."""
        words = [f"{key}={spell(value)}" for key, value in thresholds.items()]
        key = (example.workload, *words)
        if key not in self._outcomes:
            verdicts = {
                mode: [verdict for verdict, _ in traces.replay(samples, self.policy, words)]
                for mode, samples in example.samples.items()
            }
            share = fmean(_share(verdicts, mode, example.better) for mode in MODES)
            self._outcomes[key] = Outcome(example, share)
        return self._outcomes[key]

    def fit(self, training: Sequence[Example]) -> Thresholds:
        """Some rules change only when two thresholds do, so the search begins with wide leaps."""

        def loss(thresholds: Thresholds) -> float:
            return fmean(self.play(example, thresholds).loss for example in training)

        def first_of_best(trials: Sequence[Thresholds]) -> Thresholds:
            least = min(map(loss, trials))
            return next(trial for trial in trials if loss(trial) < least + _WORTHWHILE)

        best = first_of_best([self.start, *self._steps(self.start), *self._leaps()])
        for _ in range(_ROUNDS):
            if loss(best) > _WORTHWHILE:
                best = first_of_best([best, *self._steps(best)])
        for key, value in self.start.items():  # undo each change that buys nothing
            best = first_of_best([_with(best, key, value), best])
        return best

    def _scaled(self, thresholds: Thresholds, key: str, factor: float) -> Thresholds:
        value = float(f"{self.start[key] * factor:.2g}")
        return _with(thresholds, key, min(max(value, _LEAST), _MOST))

    def _steps(self, thresholds: Thresholds) -> list[Thresholds]:
        return [self._scaled(thresholds, key, factor) for factor in _FACTORS for key in self.start]

    def _leaps(self) -> list[Thresholds]:
        chance, leaps = random.Random(1), []
        for _ in range(_LEAPS):
            leap: Thresholds = self.start
            for key in self.start:
                leap = self._scaled(leap, key, chance.choice(_FACTORS))
            leaps.append(leap)
        return leaps

    def held_out(self, every: Sequence[Example]) -> list[Outcome]:
        """Each workload under thresholds that were fitted without it."""
        return [self.play(e, self.fit([other for other in every if other is not e])) for e in every]
