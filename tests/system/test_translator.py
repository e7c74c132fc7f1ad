"""Guests whose kernel code runs in the translator, all the time or where the hybrid chooses."""

import pytest

import harness
import nano
import walk_study
from penumbra import guest

LAB = ("lab-vmx", "lab-svm")
TABLE_BOUND = "forkwait forkexec pagefault cow mprotect ctxswitch"
LEAST_SHARE = 0.9


def translated(session, vm=None):
    return session.stats(vm)["emulator"]["cluster_instructions"]


@pytest.mark.parametrize(
    ("machine", "paging"),
    harness.cases(
        (*harness.MACHINES, *LAB),
        nano.PAGINGS,
        quick=[("bochs-vmx", "flip")],
    ),
)
def test_every_check_of_nano_passes_translated(machine, paging):
    with nano.host(machine, audit=machine not in LAB) as host:
        nano.start_and_run(host, *nano.PAGINGS[paging], "quiet=1 all", "translated")
        stats = host.stats()
        assert stats["emulator"]["exits_saved"] > stats["exits_by_reason"].get("io", 0)
        assert stats["emulator"]["adaptations"] > 0


@pytest.mark.parametrize("machine", harness.cases(LAB, quick=["lab-vmx"]))
def test_the_hybrid_translates_dense_exits_and_nothing_else(machine):
    with harness.boot(machine, {nano.VM: nano.section(cpus=1, paging="shadow")}) as host:
        host.expect("^nano: ready")
        nano.excuse(host, machine)

        def run(execution, words):
            assert host.command(f"execution nano {execution}")["execution"] == execution
            host.command("stats nano reset")
            nano.run(host, words)
            return host.stats()

        dense = "bench.remap"
        assert run("direct", dense)["exits_by_reason"]["invlpg"] >= 2000
        assert translated(host) == 0
        run("hybrid", dense)  # in which it learns
        assert run("hybrid", dense)["exits_by_reason"].get("invlpg", 0) < 600
        assert run("hybrid", "bench.divzero")["emulator"]["cluster_instructions"] < 20_000
        assert run("translated", "bench.divzero")["emulator"]["cluster_instructions"] > 40_000


def test_a_stopped_vm_gives_its_cache_back():
    with nano.host("bochs-vmx") as host:
        free = host.command("info")["free_memory"]
        nano.start_and_run(host, "nested", "off", "smp.startup", "translated")
        assert host.stats()["emulator"]["units"] > 0
        nano.stop(host)
        assert host.command("info")["free_memory"] == free


@pytest.mark.long
@pytest.mark.parametrize("machine", LAB)
def test_linux_runs_from_the_cache(machine, keep):
    """The lab counts all that runs directly, user code too, so the kernel's share is higher."""
    settings = {"cpus": 2, "paging": "nested", "execution": "translated", "timeout": 3600}
    session = keep(harness.boot(machine, **settings))
    counted = (0, 0)

    def check_share(what):
        nonlocal counted
        now = translated(session), walk_study.report_of(session).counts["guest_instructions"]
        cached, direct = (end - start for start, end in zip(counted, now, strict=True))
        counted = now
        print(f"RESULT {what}: {cached} translated and {direct} direct instructions")
        assert cached / (cached + direct) > LEAST_SHARE

    session.expect(guest.READY)
    check_share("boot")
    for command in ("paging linux nested", "paging linux shadow", "flip linux 5ms"):
        session.command(command)
        harness.check_mmuload(session, f"0.005 {TABLE_BOUND}")
        check_share(command)
    assert session.stats()["switches"] > 2
    harness.check_mmuload(session, "0.002 compute")


@pytest.mark.long
@pytest.mark.parametrize("machine", ["bochs-vmx", "qemu-svm"])
def test_32_bit_linux_passes_its_checks_translated(machine):
    settings = {"cpus": 2, "paging": "shadow", "execution": "translated", "timeout": 900}
    with harness.linux(machine, kernel="builtin:686-pae", **settings) as session:
        booted = translated(session)
        session.command("flip linux 5ms")
        harness.check_mmuload(session, f"0.005 {TABLE_BOUND}")
        assert translated(session) > booted > 0
