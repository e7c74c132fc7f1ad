"""Booting and driving the nano guest."""

import re
from contextlib import contextmanager

import harness
from penumbra import tree

VM = "nano"
DONE = r"^nano: done passed=(\d+) failed=(\d+) skipped=(\d+)"

# How a run is paged: a mode to begin in, and a period for `flip`.
PAGINGS = {"nested": ("nested", "off"), "shadow": ("shadow", "off"), "flip": ("nested", "7exits")}
MIXED = "7exits vcpus"  # a `flip` that leaves the vCPUs in different modes

# The only reasons for which a check may be skipped: what each machine's processor lacks.
ON_QEMU = {
    "no PCID",
    "no INVPCID",
    "QEMU raises no #GP for these",
    "QEMU cannot intercept a task switch",
}
ON_ZEN = {"no PCID", "no INVPCID"}
ON_HASWELL = {"no SMAP"}
EXCUSES = {
    "qemu-svm": ON_QEMU,
    "bochs-svm": ON_ZEN,
    "lab-svm": ON_ZEN,
    "bochs-vmx": ON_HASWELL,
    "lab-vmx": ON_HASWELL,
}
BARE_AMD_EXCUSES = {"no x2APIC", "no TSC-deadline timer"}  # a VM has them anywhere


def excuse(session, machine, bare=False):
    """Lets `run` accept the skips that are due on this machine."""
    session.excuses = EXCUSES.get(machine, set())
    if bare and machine.endswith("svm"):
        session.excuses = session.excuses | BARE_AMD_EXCUSES


def section(**keys):
    return {"kernel": tree.built("guests/nano/nano.bin"), "memory": "16M", "cpus": 2} | keys


@contextmanager
def host(machine, **words):
    """A host whose one VM is nano, not yet started."""
    with harness.boot(machine, {VM: section(autostart="no")}, timeout=180, **words) as session:
        excuse(session, machine)
        yield session


def stop(session):
    """Leaves the VM stopped, and none of its records unread."""
    session.command(f"stop {VM}", check=False)
    for kind in ("guest", "stopped"):
        session.discard(kind)


def start(session, mode="nested", flip="off", execution="hybrid"):
    """Starts it afresh, and waits until it listens."""
    stop(session)
    session.command(f"paging {VM} {mode}")
    session.command(f"flip {VM} {flip}")
    session.command(f"execution {VM} {execution}")
    session.command(f"start {VM}")
    session.expect("^nano: ready")


def run(session, words, vm=None):
    """Runs checks, of which some must pass, none fail, and none be skipped without an excuse.

    Returns the lines that were printed.
    """
    first = len(session.records)
    session.send(f"skips=1 {words}", vm)
    passed, failed, skipped = map(int, session.expect(DONE, vm).groups())
    lines = [record["line"] for record in session.records[first:] if record["type"] == "guest"]
    problems = [line for line in lines if re.match("FAIL|nano: error", line)]
    assert not problems, "\n".join(problems)
    assert passed
    assert not failed
    skips = [line for line in lines if line.startswith("skip ")]
    assert len(skips) == skipped
    assert not [line for line in skips if line.partition(": ")[2] not in session.excuses]
    return lines


def run_across_switches(session, words, at_least=2):
    """As `run`, under a `flip` that must take the VM through both modes meanwhile."""
    before = session.stats(VM)["switches"]
    run(session, words)
    assert session.stats(VM)["switches"] - before >= at_least


def start_and_run(session, mode, flip, words, execution="hybrid"):
    """Starts afresh and runs checks, which must have met the paging that was asked for."""
    start(session, mode, flip, execution)
    if flip == "off":
        run(session, words)
        stats = session.stats(VM)
        assert (stats["mode"], stats["switches"]) == (mode, 0)
    else:
        run_across_switches(session, words)


def figures(session, words="bench"):
    """Runs benchmarks, and returns their ticks by name."""
    found = re.findall(r"^cycles (\w+) (\S+)", "\n".join(run(session, words)), re.M)
    return {name: float(figure) for name, figure in found}


def footprint_mib(session, guest_mib):
    """The memory that is neither free nor the guest's, once the guest is ready."""
    session.expect("^nano: ready")
    info = session.command("info")
    return (info["memory"] - info["free_memory"]) / 2**20 - guest_mib
