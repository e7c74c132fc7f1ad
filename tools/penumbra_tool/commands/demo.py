"""Run a workload with phases under each paging mode, and show the switches as they happen."""

import argparse
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .. import arguments as shared
from .. import guest, launch
from ..errors import ToolError
from ..records import Record
from ..session import Session

EXAMPLES = """\
penumbra demo
penumbra demo --phase 'mmuload 1 forkexec' --phase 'mmuload 2 gups'
penumbra demo --add ./solver --add input --phase 'solver input' --phase 'mmuload cow'
"""

_PHASES = ("mmuload 1 gups", "mmuload 0.5 forkwait")
_SETTINGS = ("auto", "nested", "shadow")


@dataclass(frozen=True)
class Timing:
    seconds: float
    checksums: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_content(parser)
    parser.add_argument(
        "--phase",
        action="append",
        metavar="CMD",
        help="a shell command for the guest; default: random access, then forks",
    )
    parser.add_argument("--log", type=Path, metavar="FILE", help="write the console here")
    shared.add_machine(parser)


def _show_switch(record: Record) -> None:
    if record["type"] == "switch":
        pause = f"paused {record['pause_ns'] / 1000:.0f} us"
        print(f"      -> {record['to']} ({pause}): {record['reason']}", flush=True)


def _run_phases(session: Session, setting: str, phases: Sequence[str]) -> list[Timing]:
    vm = session.vms[0]
    print(f"\npaging {vm} {setting}", flush=True)
    if setting == "auto":
        session.command(f"paging {vm} nested")
    session.command(f"paging {vm} {setting}")
    session.listeners.append(_show_switch)
    timings = []
    for phase in phases:
        print(f"   $ {phase}", flush=True)
        result = session.shell(phase)
        timings.append(Timing((result.time_ns or 0) / 1e9, re.findall(r"sum=(\w+)", result.output)))
        print(f"      {timings[-1].seconds:.2f} s", flush=True)
    session.listeners.remove(_show_switch)
    return timings


def _summarize(phases: Sequence[str], results: dict[str, list[Timing]], timing: str) -> None:
    columns = sorted(results, key=lambda setting: setting == "auto")
    rows = [
        (phase, [results[column][index].seconds for column in columns])
        for index, phase in enumerate(phases)
    ]
    rows.append(("total", [sum(t.seconds for t in results[column]) for column in columns]))
    width = max(len(title) for title, _ in rows)
    print(f"\nSummary: seconds, measured once each ({timing} timing)")
    print(" " * (width + 3) + "".join(f"{column:>9}" for column in columns))
    for title, seconds in rows:
        print(f"   {title:<{width}}" + "".join(f"{value:9.2f}" for value in seconds))


def main(arguments: argparse.Namespace) -> int:
    phases = arguments.phase or _PHASES
    request = shared.machine_request(arguments)
    vcpus = [] if arguments.config_file else ["cpus=2"]
    request.settings = [*vcpus, "paging=nested", *request.settings, "format=json"]
    with ExitStack() as stack:
        logs = [stack.enter_context(arguments.log.open("w"))] if arguments.log else []
        print(f"Booting Penumbra on {arguments.serial or request.machine}.", flush=True)
        session = stack.enter_context(launch.boot(request, logs))
        if not request.server or request.server.boots:
            session.expect(guest.READY)
        kernel, cpus = session.shell("uname -r; nproc").output.split()
        print(f"Linux {kernel} is up on {cpus} vCPUs.")
        results = {setting: _run_phases(session, setting, phases) for setting in _SETTINGS}
    _summarize(phases, results, request.timing)
    checksums = [[timing.checksums for timing in timings] for timings in results.values()]
    if any(sums != checksums[0] for sums in checksums):
        raise ToolError("the workloads' checksums differ between the paging modes")
    return 0
