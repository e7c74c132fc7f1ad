"""Performance counters inside a guest, against the lab machine's own counts."""

import re

import pytest

import harness
import nano
import walk_study

MACHINES = {"lab-vmx": "guest_load_walks", "lab-svm": "guest_completed_data_walks"}
PAGINGS = {"nested": ("nested", "off"), "shadow": ("shadow", "off"), "flip": ("nested", "5ms")}


@pytest.mark.parametrize("execution", ["direct", "translated"])
@pytest.mark.parametrize("machine", MACHINES)
def test_nano_counts_known_work_across_switches_while_the_sampler_runs(machine, execution):
    words = "counters.instructions counters.emulated counters.overflow"
    vm = nano.section(cpus=1, cmdline=words, autostart="no", paging="shadow", period="1ms")
    vm["execution"] = execution
    with harness.boot(machine, {"nano": vm}) as session:
        for command in ("trace nano hold", "flip nano 1ms", "start nano"):
            session.command(command)
        assert session.expect(nano.DONE).groups() == ("3", "0", "0")
        stats = session.stats()
        assert stats["switches"] > 2
        assert (stats["emulator"]["cluster_instructions"] > 0) == (execution == "translated")


@pytest.fixture(scope="module", params=MACHINES)
def linux(request):
    with harness.linux(request.param, packages=["linux-perf"], period="10ms") as session:
        session.lab_misses = MACHINES[request.param]
        session.shell("perf stat -e instructions true")
        yield session


def totals(session):
    counts = walk_study.report_of(session).counts
    return counts["guest_instructions"], counts[session.lab_misses]


@pytest.mark.long
@pytest.mark.parametrize("paging", PAGINGS)
def test_perf_stat_agrees_with_the_lab(linux, paging):
    """The lab's counts are read while the command waits, before and after its work."""
    mode, flip = PAGINGS[paging]
    for command in (f"paging linux {mode}", f"flip linux {flip}", "trace linux hold"):
        linux.command(command)
    work = "echo from; read _; mmuload 0.5 stride; mmuload 0.01 forkwait; echo to; read _"
    job = linux.start_shell(f"perf stat -x, -e instructions,dTLB-load-misses sh -c '{work}'")
    switches = linux.stats()["switches"]
    linux.expect(rf"{job}:begin$")
    linux.expect("^from$")
    before = totals(linux)
    linux.send("")
    linux.expect("^to$")
    after = totals(linux)
    linux.send("")
    counted = [
        int(linux.expect(rf"^(\d+),,{event},")[1]) for event in ("instructions", "dTLB-load-misses")
    ]
    linux.expect(rf":{job}:end:0$")
    modelled = [end - start for start, end in zip(before, after, strict=True)]
    print("perf counted", counted, "and the lab", modelled)
    assert counted == pytest.approx(modelled, rel=0.02)
    assert (linux.stats()["switches"] > switches + 1) == (paging == "flip")

    linux.command("flip linux off")
    first = len(linux.records)
    linux.command("trace linux off")
    linux.shell("true")
    samples = [record for record in linux.records[first:] if record["type"] == "sample"]
    assert samples
    assert all(s["instructions"] is not None and "walks" not in s["estimated"] for s in samples)


@pytest.mark.long
def test_perf_record_gets_its_interrupts(linux):
    command = "perf record -e instructions:u -c 200000 -o /tmp/data mmuload 0.1 stride"
    counted = linux.shell("perf stat -x, -e instructions:u mmuload 0.1 stride").output
    recorded = linux.shell(command).output
    instructions = int(re.search(r"(\d+),,instructions", counted)[1])
    assert int(re.search(r"\((\d+) samples", recorded)[1]) == pytest.approx(
        instructions / 200000, rel=0.1
    )


@pytest.mark.long
def test_the_probe_stands_in_while_the_guest_has_every_counter(linux):
    events = ",".join(f"r{code:x}" for code in range(0xC1, 0xC9))
    linux.command("paging linux nested")
    linux.command("trace linux hold")
    linux.shell(f"perf stat -a -e {events} mmuload 0.5 stride")
    first = len(linux.records)
    linux.command("trace linux off")
    linux.shell("true")
    samples = [record for record in linux.records[first:] if record["type"] == "sample"]
    assert any("walks" in sample["estimated"] and sample["walks"] for sample in samples)
