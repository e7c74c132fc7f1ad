"""The measurements of docs/performance.md that `penumbra bench` does not make. They judge nothing.

make study STUDIES="pause footprint scaling overhead"
"""

import argparse
import functools
import re

import harness
import nano
from penumbra import guest, launch

MIB = 1 << 20
LARGE = "1920M"
PAPERS_OPERATIONS = ("syscall", "in", "cr8wr", "callret", "pgfault", "divzero", "ptemod")
TRACED = {"shadow.unsync": "off", "shadow.reclaim": "off"}  # so that every table write is seen
ROUND_TRIP = 400  # instructions outside an exit's handler: more than nano's whole `exit` takes


def boot(machine, vms=None, **words):
    """Linux's huge pages are as they were when the figures in the docs were taken."""
    if not vms:
        words[guest.THP_KEY] = "always" if words.get("memory") == LARGE else "never"
    return launch.boot(harness.request(machine, vms, **words), [])


def cycles(session, ns):
    return ns * session.command("info")["tsc_hz"] / 1e9


def measured_ns(result):
    return int(re.search(r" ns=(\d+)", result.output)[1])


def pause(machine):
    """How long a switch stops 4 busy vCPUs."""
    for memory in ("256M", "2G"):
        section = nano.section(cpus=4, memory=memory, cmdline="endless.spin", paging="nested")
        with boot(machine, {nano.VM: section}, host_memory=2600 * MIB) as session:
            session.expect("^endless")
            session.command("flip nano 200us")
            session.sleep(0.02)
            session.command("flip nano off")
            stats = session.stats()
            median, most = (cycles(session, stats["pause_ns"][key]) for key in ("median", "max"))
            print(f"{memory}: median {median:.0f}, longest {most:.0f} cycles")
            print(f"    {stats['switches']} switches, met in {stats['flipped_during']}")


def footprint(_):
    """The hypervisor's own memory with a guest running, at its largest: with 4K nested pages."""
    for mib in (256, 2048):
        section = nano.section(cpus=4, memory=f"{mib}M", nested_page="4K")
        with boot("qemu-svm", {nano.VM: section}, firmware="grub") as session:
            own = nano.footprint_mib(session, mib)
            print(f"{mib} MiB guest: {own:.1f} MiB; 16 MiB + 2% is {16 + mib / 50:.1f} MiB")


def handler_cycles(session, workload, processes, cpus):
    """Cycles in paging exits and shootdowns for each operation, with `processes` at once."""
    command = f"taskset -c $((i % {cpus})) mmuload {workload} >/tmp/$i"
    session.command("profile linux on")
    session.shell(f"for i in $(seq {processes}); do {command} & done; wait")
    exits = session.command("profile linux off")["exits"]
    ops = int(session.shell("sed -n 's/.* ops=\\([0-9]*\\) .*/\\1/p' /tmp/1").output) * processes
    paging = {"page_fault", "cr3_write", "cr3_read", "invlpg", "invpcid", "interrupt"}
    return sum(row["count"] * row["cycles_each"] for row in exits if row["reason"] in paging) / ops


def scaling(machine):
    """The cost of an operation in shadow mode as processes, memory and vCPUs are added."""
    workloads = ("0.016 forkwait", "0.016 pagefault", "0.016 ctxswitch")
    for cpus, memory, counts in ((1, "192M", (1, 3, 30)), (1, LARGE, (3,)), (4, "192M", (4,))):
        with boot(machine, cpus=cpus, memory=memory, paging="nested") as session:
            session.expect(guest.READY)
            session.command("paging linux shadow")
            for workload in workloads:
                handler_cycles(session, workload, cpus, cpus)  # to warm up
                for processes in counts:
                    cost = handler_cycles(session, workload, processes, cpus)
                    case = f"{cpus} vCPUs, {memory}, {processes} processes"
                    print(f"{workload}: {case}: {cost:.0f} cycles")


def own_instructions(session, command):
    session.command("paging linux nested")
    session.command("paging linux auto")
    session.command("stats linux reset")
    session.command("profile linux on")
    result = session.shell(command)
    exits = session.command("profile linux off")["exits"]
    return result, sum(row["count"] * (row["cycles_each"] + ROUND_TRIP) for row in exits)


def overhead(_):
    """The hypervisor's share of all instructions in nested mode, while the policy samples."""
    commands = [
        f"mmuload {each}" for each in ("0.5 compute", "0.5 gups", "0.5 pagefault", "0.5 forkwait")
    ]
    with boot("qemu-icount", bare=True) as session:
        session.expect(guest.READY)
        session.shell("sleep 2")
        bare = {command: measured_ns(session.shell(command)) for command in commands[:2]}
    with boot("qemu-icount", paging="auto") as session:
        session.expect(guest.READY)
        session.shell("sleep 2")
        _, console = own_instructions(session, "mmuload 0.000001 compute")
        for command in commands:
            result, own = own_instructions(session, command)
            own -= console
            print(f"{command}: {own / result.time_ns:.2%}, {session.stats()['switches']} switches")
            if command in bare:
                print(f"    {measured_ns(result) / bare[command] - 1:+.2%} over bare")


def show_executions(session, vm, measure):
    for execution in ("direct", "translated", "hybrid"):
        session.command(f"execution {vm} {execution}")
        measure()  # so that translating is done
        print(f"{execution}: {measure()}")


def operations(machine):
    """The nanobenchmarks of Adams and Agesen, in shadow mode."""
    every = " ".join(f"bench.{name}" for name in PAPERS_OPERATIONS)
    with boot(machine, {nano.VM: nano.section(cpus=1, memory="32M")}, bare=True) as session:
        session.expect("nano: ready")
        print(f"bare: {nano.figures(session, every)}")
    for keys, words in (({}, every), (TRACED, "bench.ptemod")):
        with boot(machine, {nano.VM: nano.section(cpus=1, paging="shadow") | keys}) as session:
            session.expect("^nano: ready")
            print(keys or "default settings")
            show_executions(session, nano.VM, functools.partial(nano.figures, session, words))


def fork_cycles(session, hertz):
    output = session.shell("mmuload 0.02 forkwait").output
    count, ns = map(int, re.search(r"ops=(\d+) ns=(\d+)", output).groups())
    return round(ns * hertz / 1e9 / count)


def forks(machine):
    """The last row of their table: the cycles of a fork and a wait, in shadow mode."""
    with boot(machine, paging="nested") as session:
        session.expect(guest.READY)
        hertz = session.command("info")["tsc_hz"]
        session.command("paging linux shadow")
        show_executions(session, "linux", functools.partial(fork_cycles, session, hertz))
    with boot(machine, bare=True) as session:
        session.expect(guest.READY)
        fork_cycles(session, hertz)
        print(f"bare: {fork_cycles(session, hertz)}")


STUDIES = {
    study.__name__: study for study in (pause, footprint, scaling, overhead, operations, forks)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--machine", default="lab-vmx")
    arguments = parser.parse_args()
    for name in arguments.studies:
        print(f"{name}: {STUDIES[name].__doc__}")
        STUDIES[name](arguments.machine)


if __name__ == "__main__":
    main()
