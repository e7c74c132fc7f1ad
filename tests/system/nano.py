"""Booting and driving the nano guest."""

import re
from contextlib import contextmanager

import harness
from penumbra_tool import tree

VM = "nano"
DONE = r"^nano: done passed=(\d+) failed=(\d+) skipped=(\d+)"

# How a run is paged: a mode to begin in, and a period for `flip`.
PAGINGS = {"nested": ("nested", "off"), "shadow": ("shadow", "off"), "flip": ("nested", "7exits")}


def section(**keys):
    return {"kernel": tree.built("guests/nano/nano.bin"), "memory": "16M", "cpus": 2} | keys


@contextmanager
def host(machine, **words):
    """A host whose one VM is nano, not yet started."""
    with harness.boot(machine, {VM: section(autostart="no")}, timeout=180, **words) as session:
        yield session


def stop(session):
    """Leaves the VM stopped, and none of its records unread."""
    session.command(f"stop {VM}", check=False)
    for kind in ("guest", "stopped"):
        session.discard(kind)


def start(session, mode="nested", flip="off"):
    """Starts it afresh, and waits until it listens."""
    stop(session)
    session.command(f"paging {VM} {mode}")
    session.command(f"flip {VM} {flip}")
    session.command(f"start {VM}")
    session.expect("^nano: ready")


def run(session, words):
    """Runs checks, of which some must pass and none fail. Returns the lines that were printed."""
    first = len(session.records)
    session.send(words)
    passed, failed, _ = map(int, session.expect(DONE).groups())
    lines = [record["line"] for record in session.records[first:] if record["type"] == "guest"]
    problems = [line for line in lines if re.match("FAIL|nano: error", line)]
    assert not problems, "\n".join(problems)
    assert passed
    assert not failed
    return lines
