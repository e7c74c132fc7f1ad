"""Booting and driving the nano guest."""

import re
from contextlib import contextmanager

import harness
from penumbra_tool import tree

VM = "nano"
DONE = r"^nano: done passed=(\d+) failed=(\d+) skipped=(\d+)"


def section(**keys):
    return {"kernel": tree.built("guests/nano/nano.bin"), "memory": "16M", "cpus": 2} | keys


@contextmanager
def host(machine, **words):
    """A host whose one VM is nano, not yet started."""
    with harness.boot(machine, {VM: section(autostart="no")}, **words) as session:
        yield session


def stop(session):
    """Leaves the VM stopped, and no `stopped` record unread."""
    session.command(f"stop {VM}", check=False)
    while len(session.seen("stopped")) > getattr(session, "stops_read", 0):
        stopped(session)


def stopped(session):
    session.stops_read = getattr(session, "stops_read", 0) + 1
    return session.wait("stopped", vm=VM)


def start(session, mode="nested", flip="off"):
    """Starts it afresh, and waits until it listens."""
    stop(session)
    session.command(f"paging {VM} {mode}")
    session.command(f"flip {VM} {flip}")
    session.command(f"start {VM}")
    session.expect("^nano: ready")


def run(session, words):
    """Runs checks, which must all pass or be skipped. Returns the lines that they printed."""
    first = len(session.records)
    session.send(words)
    passed, failed, _ = map(int, session.expect(DONE).groups())
    lines = [record["line"] for record in session.records[first:] if record["type"] == "guest"]
    assert [line for line in lines if re.match("FAIL|nano: error", line)] == []
    assert passed
    assert not failed
    return lines
