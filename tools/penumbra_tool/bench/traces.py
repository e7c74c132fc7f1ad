"""Traces: the `sample` and `switch` records of a run, and what a policy makes of the samples."""

import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import records, tree
from ..errors import UsageError
from ..records import Record
from .shapes import NULL, NUMBER, misfit
from .variants import MODES

KINDS = ("sample", "switch", "dropped")
_COUNTS = ("period_ns", "instructions", "cycles", "walks", "guest_faults", "cr3_loads", "exits")
_RECORD = {
    **dict.fromkeys((*_COUNTS, "invalidations", "exit_price"), (NUMBER, NULL)),
    **dict.fromkeys(("time", "late_ns"), NUMBER),
    "mode": set(MODES),
    "to": set(MODES),
    "reason": str,
}
_ESSENTIALS = {"sample": ("mode",), "switch": ("to", "reason")}


def moment(record: Record) -> int:
    """When the event happened, which may be well before its record was printed."""
    return int(record["time"] - record.get("late_ns", 0))


def overlaps(sample: Record, start: int | None, end: int | None) -> bool:
    began = moment(sample) - sample["period_ns"]
    return (start is None or start < moment(sample)) and (end is None or began < end)


@dataclass(frozen=True)
class Stay:
    """A stretch of time in one mode, and the reason for the switch that began it."""

    mode: str
    start: int
    end: int
    reason: str = ""


def stays(trace: Iterable[Record], mode: str, start: int, end: int) -> list[Stay]:
    found, reason = [], ""
    for switch in (r for r in trace if r["type"] == "switch" and moment(r) <= end):
        if moment(switch) > start:
            found.append(Stay(mode, start, moment(switch), reason))
            start, reason = moment(switch), switch["reason"]
        mode = switch["to"]
    return [*found, Stay(mode, start, end, reason)]


def load(path: Path) -> list[Record]:
    """The records in a trace, or in any log of the console in JSON format."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:  # no file can have such a name
        raise UsageError(f"cannot read {str(path)!r}: {error}") from None
    found = []
    for number, record in enumerate(map(records.parse, lines), 1):
        if not record or record["type"] not in KINDS:
            continue
        if field := misfit(record, _RECORD):
            raise UsageError(f"{path}:{number}: {field} has an impossible value")
        for field in (key for key in _ESSENTIALS.get(record["type"], ()) if key not in record):
            raise UsageError(f"{path}:{number}: this {record['type']} lacks {field}")
        found.append(record)
    return found


def samples(trace: Iterable[Record]) -> list[Record]:
    return [record for record in trace if record["type"] == "sample"]


def replay_input(taken: Sequence[Record]) -> str:
    lines = (
        " ".join(
            f"{key}={''.join(str(value).split())}"
            for key, value in sample.items()
            if key.isidentifier() and isinstance(value, str if key == "mode" else int | float)
        )
        for sample in taken
    )
    return "".join(line + "\n" for line in lines)


def replay(text: str, policy: str, parameters: Sequence[str]) -> list[list[str]]:
    """The verdict and the reason that the hypervisor's own code gives for each sample."""
    done = subprocess.run(
        [tree.built("tools/replay"), policy, *parameters],
        input=text,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise UsageError(done.stderr.strip())
    return [line.split("\t", 1) for line in done.stdout.splitlines()]
