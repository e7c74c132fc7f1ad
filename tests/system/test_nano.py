"""The nano guest's checks in both modes and across switches, on each machine."""

import pytest

import harness
import nano

# A check, and what vCPUs must have been in the middle of at some of the switches during it.
MOMENTS = [
    ("mmio", "mmio"),
    ("exception", "exception"),
    ("interrupt", "interrupt"),
    ("nmi", "nmi"),
    ("interrupt_shadow", "interrupt_shadow"),
    ("string", "string"),
    ("port_string", "string"),
    ("halted", "halt"),
    ("others_halted", "halt"),
    ("awaiting_startup", "sipi_wait"),
    ("spinning", "interrupts_off"),
]
LAB_PAGINGS = nano.PAGINGS | {"mixed": ("shadow", nano.MIXED)}
BENCHMARKS = {"exit", "syscall", "in", "cr8wr", "callret", "pgfault", "divzero", "ptemod"}


@pytest.fixture(scope="module", params=harness.EACH_VENDOR)
def host(request):
    with nano.host(request.param, audit=True) as session:
        yield session


@pytest.mark.parametrize("mode", harness.MODES)
def test_every_check_passes_in_a_fixed_mode(host, mode):
    nano.start(host, mode)
    nano.run(host, "quiet=1 all")
    stats = host.stats()
    assert (stats["mode"], stats["switches"]) == (mode, 0)
    assert bool(stats["mmu"]["tables_made"]) == (mode == "shadow")


@pytest.mark.parametrize(
    "period", ["1ms", "7exits", pytest.param(nano.MIXED, marks=pytest.mark.long)]
)
def test_every_check_passes_across_switches(host, period):
    nano.start(host, flip=period)
    nano.run_across_switches(host, "quiet=1 all", at_least=20)


@pytest.mark.parametrize("first", harness.MODES)
def test_a_vm_switches_away_and_back_from_either_mode(host, first):
    nano.start(host, first)
    for mode in (first, *set(harness.MODES) - {first}, first):
        host.command(f"paging nano {mode}")
        nano.run(host, "smp.startup paging.self_map")
        assert host.stats()["mode"] == mode
    assert host.stats()["switches"] == 2


@pytest.mark.parametrize(("check", "circumstance"), MOMENTS)
def test_a_switch_at_an_awkward_moment(host, check, circumstance):
    nano.start(host)
    for period in ("1exit", "2exits", "3exits", "5exits"):
        host.command(f"flip nano {period}")
        nano.run_across_switches(host, f"switch.{check}")
    assert host.stats()["flipped_during"].get(circumstance, 0) > 0


def test_circumstances_are_not_counted_where_they_do_not_hold(host):
    nano.start(host)
    host.command("flip nano 1exit")
    nano.run_across_switches(host, "cpu.xsave_leaf")
    met = host.stats()["flipped_during"]
    assert not met.keys() & {"mmio", "interrupt", "nmi", "interrupt_shadow", "halt"}


@pytest.mark.parametrize("mode", harness.MODES)
def test_the_benchmarks_give_figures(host, mode):
    nano.start(host, mode)
    figures = nano.figures(host)
    assert figures.keys() >= BENCHMARKS
    assert all(figure > 0 for figure in figures.values())
    assert host.stats()["exits_by_reason"]["hypercall"] == 2000


@pytest.mark.parametrize("mib", harness.cases((256, 2048), quick=[256]))
def test_the_hypervisor_takes_at_most_16_mib_and_2_percent(mib):
    keys = {"nested_page": "4K", "execution": "direct"}
    section = nano.section(cpus=4, memory=f"{mib}M", **keys)
    with harness.boot("qemu-svm", {nano.VM: section}, firmware="grub") as session:
        assert nano.footprint_mib(session, mib) <= 16 + mib / 50


def test_selftest_reports_on_every_run_and_frees_its_memory(host):
    nano.start(host)
    assert host.command("selftest", check=False)["error_code"] == "no_cores"
    nano.stop(host)
    free = host.command("info")["free_memory"]
    report = host.command("selftest")
    assert (report["passed"], report["problems"], report["cpus"]) == (True, [], 2)
    assert [bool(run["switches"]) for run in report["runs"]] == [False, False, True, True]
    assert all(run["checks"] > 80 for run in report["runs"])
    assert host.excuses or not any(run["skipped"] for run in report["runs"])
    assert report["free_memory"] == free
    assert not host.seen("stopped", vm="selftest")


@pytest.mark.parametrize(("words", "code"), [("smp", 0), ("paging.of", 2)])
def test_the_command_line_is_run_and_gives_an_exit_code(words, code):
    with harness.boot(vms={"nano": nano.section(cmdline=words)}) as session:
        stopped = session.wait("stopped")
        assert (stopped["reason"], stopped["code"]) == ("exit", code)
        assert not [record for record in session.seen("guest") if record["line"].startswith("skip")]


@pytest.mark.parametrize("machine", harness.cases(harness.MACHINES, quick=["qemu-svm"]))
def test_the_checks_pass_on_the_bare_machine(machine):
    vms = {"nano": nano.section(memory="32M")}
    with harness.boot(machine, vms, bare=True, firmware="grub", timeout=180) as session:
        session.expect("nano: ready cpus=2")
        nano.excuse(session, machine, bare=True)
        nano.run(session, "quiet=1 all")


@pytest.fixture(scope="module", params=["lab-vmx", "lab-svm"])
def lab(request):
    """It keeps its TLB's entries, and its checker fails the test if a stale one is ever used."""
    with nano.host(request.param) as session:
        yield session


@pytest.mark.parametrize("paging", harness.cases(LAB_PAGINGS, quick=["mixed"]))
def test_no_flush_is_missing(lab, paging):
    nano.start_and_run(lab, *LAB_PAGINGS[paging], "quiet=1 all")


@pytest.mark.long
def test_no_flush_is_missing_after_a_remap_between_two_switches(lab):
    nano.start_and_run(lab, "shadow", "2exits", "paging.remap_between_exits")
