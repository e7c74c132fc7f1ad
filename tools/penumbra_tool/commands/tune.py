"""Fit the thresholds of dsp and dpms to a bench's traces, and print configuration lines."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from ..bench import tuning
from ..bench.results import Results
from ..bench.tuning import Outcome, Tuner
from ..errors import ToolError

EXAMPLES = """\
penumbra tune results
penumbra tune results --policy dpms
"""

_POLICIES = ("dsp", "dpms")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a bench with nested and shadow")
    parser.add_argument(
        "--policy",
        choices=_POLICIES,
        help="default: both, with the lines of the less accurate one commented out",
    )


def _loss(outcomes: Sequence[Outcome]) -> float:
    return fmean(outcome.loss for outcome in outcomes)


def _score(title: str, outcomes: Sequence[Outcome]) -> str:
    right = sum(outcome.is_right for outcome in outcomes)
    wrong = ", ".join(outcome.example.workload for outcome in outcomes if not outcome.is_right)
    text = f"#   {title}: right on {right} of {len(outcomes)} ({right / len(outcomes):.0%}),"
    return f"{text} predicted loss {_loss(outcomes):.1%}" + f"; wrong on {wrong}" * bool(wrong)


def main(arguments: argparse.Namespace) -> int:
    results = Results.load(arguments.folder)
    examples, parameters = tuning.examples(results), results.document.get("policies")
    if len(examples) < 2 or not parameters:
        raise ToolError(
            "tuning needs two or more workloads without phases, each traced for some periods under"
            f" --config nested and --config shadow; {arguments.folder} has {len(examples)}"
        )
    names = [arguments.policy] if arguments.policy else _POLICIES
    tuners = [Tuner(name, parameters[name]) for name in names]
    held_out = {tuner: tuner.held_out(examples) for tuner in tuners}
    print(f"# Fitted to {len(examples)} workloads; timing: {results.document['timing']}.")
    for rank, tuner in enumerate(sorted(tuners, key=lambda tuner: _loss(held_out[tuner]))):
        fitted, prefix = tuner.fit(examples), "# " * bool(rank)
        print(f"\n# Accuracy of {tuner.policy}")
        print(_score("untuned", [tuner.play(example, tuner.start) for example in examples]))
        print(_score("on the workloads fitted", [tuner.play(e, fitted) for e in examples]))
        print(_score("on each workload when held out", held_out[tuner]))
        print(f"{prefix}policy = {tuner.policy}")
        for key, value in fitted.items():
            print(f"{prefix}policy.{key} = {tuning.spell(value)}")
    return 0
