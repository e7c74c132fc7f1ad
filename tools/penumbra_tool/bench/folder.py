"""Opens a bench's output folder: a new one, or one that an interrupted bench left."""

import fcntl
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path

from .. import tree
from ..errors import UsageError
from ..records import Record
from .results import FILE_NAME, SCHEMA, Results
from .runner import Plan


def _document(plan: Plan) -> Record:
    request = plan.request
    options = {key: value for key, value in asdict(request.options).items() if value}
    return {
        "schema": SCHEMA,
        "command": shlex.join(["penumbra", *sys.argv[1:]]),
        "version": tree.version(),
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "machine": "serial" if request.server else request.machine,
        "timing": request.timing,
        "info": None,
        "setup": {
            "configuration": None if plan.joins else request.effective().text(),
            "additions": list(request.additions),
            "options": " ".join(f"{key}={value}" for key, value in options.items()),
            "audit": request.audit,
            "reuse_guest": plan.reuse_guest,
            "trace": plan.trace,
        },
        "workloads": {w.name: {"command": w.command, "check": w.check} for w in plan.workloads},
        "configs": {v.label: {"config": v.base, "settings": v.settings} for v in plan.variants},
        "runs": [],
    }


def _resume(results: Results, wanted: Record) -> None:
    """More workloads, configurations and repeats may be asked for, but none may change meaning."""
    kept = results.document
    changes = [key for key in ("machine", "version") if kept.get(key) != wanted[key]]
    for group in ("setup", "workloads", "configs"):
        old = kept.setdefault(group, {})
        changes += [key for key, value in wanted[group].items() if old.get(key, value) != value]
        old |= wanted[group]
    if changes:
        raise UsageError(
            f"cannot resume {results.folder}: this call differs in {', '.join(changes)}."
            f" It was begun with:\n  {kept.get('command')}"
        )
    kept.setdefault("resumed", []).append(wanted["command"])


@contextmanager
def opened(folder: Path, plan: Plan, resume: bool) -> Iterator[Results]:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out {folder} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another bench is writing to {folder}") from None
        results = Results(folder, _document(plan))
        if any(folder.iterdir()):
            if not resume:
                raise UsageError(f"{folder} is not empty; add --resume, or name another folder")
            if not (folder / FILE_NAME).exists():
                raise UsageError(f"{folder} has no {FILE_NAME}, so there is no bench to resume")
            wanted, results = results.document, Results.load(folder)
            if results.runs:
                _resume(results, wanted)
            else:
                results.document = wanted
        results.save()
        yield results
    finally:
        os.close(lock)
