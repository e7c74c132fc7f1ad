"""A bench's folder. Every file in it is replaced whole after each run, so a crash loses nothing."""

import csv
import io
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..records import Record

SCHEMA = 1
FILE_NAME = "results.json"
COLUMNS = (
    *("workload", "config", "label", "repeat", "attempt", "status", "ok", "time_ns", "exits"),
    *("switches", "ops", "part_ns", "part_exits", "ns_per_op", "exits_per_op", "detail"),
)
_RUN_TYPES = {
    "workload": str,
    "config": str,
    "label": str,
    "repeat": int,
    "ok": bool,
    "status": str,
}


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _cell(value: object) -> object:
    """A spreadsheet must not take a name, or a guest's words, for a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


def _is_run(run: object) -> bool:
    return (
        isinstance(run, dict)
        and all(isinstance(run.get(key), kind) for key, kind in _RUN_TYPES.items())
        and (not run["ok"] or "ticks" in run or isinstance(run.get("time_ns"), int | float))
    )


@dataclass
class Results:
    folder: Path
    document: Record

    @classmethod
    def load(cls, folder: Path) -> "Results":
        path = folder if folder.is_file() else folder / FILE_NAME
        try:
            document = json.loads(path.read_bytes())
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except ValueError as error:
            raise UsageError(f"{path} is not JSON: {error}") from None
        if not isinstance(document, dict) or document.get("schema") != SCHEMA:
            raise UsageError(f"{path} is not the results of `penumbra bench` in schema {SCHEMA}")
        runs = document.get("runs")
        if not isinstance(runs, list) or not all(map(_is_run, runs)) or "timing" not in document:
            raise UsageError(f"{path} is damaged: it lacks `timing`, or some of a run's fields")
        return cls(path.parent, document)

    @property
    def runs(self) -> list[Record]:
        runs: list[Record] = self.document["runs"]
        return runs

    def attach(self, kind: str, run: Record, text: str) -> str:
        """Keep a trace or a dump. Returns its path within the folder."""
        title = re.sub(r"[^\w.-]+", "_", f"{run['workload']}-{run['label']}", flags=re.ASCII)[:80]
        suffix = "jsonl" if kind == "trace" else "json"
        name = f"{kind}s/{len(self.runs) + 1:03}-{title}-{run['repeat']}.{suffix}"
        (self.folder / name).parent.mkdir(exist_ok=True)
        write_whole(self.folder / name, text)
        return name

    def save(self) -> None:
        write_whole(self.folder / FILE_NAME, json.dumps(self.document, indent=1) + "\n")
        table = io.StringIO()
        writer = csv.writer(table)
        writer.writerow([*COLUMNS, "timing"])
        for run in self.runs:
            writer.writerow([*(_cell(run.get(key)) for key in COLUMNS), self.document["timing"]])
        write_whole(self.folder / "results.csv", table.getvalue())
