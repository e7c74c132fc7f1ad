"""The public kvm-unit-tests: what passes on the bare emulator passes under Penumbra too.

KVM_UNIT_TESTS names a folder of built images, with the 32-bit ones in its subfolder i386.
"""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import harness
from penumbra.errors import PoweredOffError

pytestmark = pytest.mark.long

MEMORY_MIB = 128
LEAST_ACCESS_CASES = 200_000
VARIANTS = harness.PROMOTIONS | {"translated": {"execution": "translated"}}


@dataclass(frozen=True)
class Image:
    name: str
    cpus: int = 1
    flip: str = "100us"
    timeout: int = 120
    last_line: str = "^SUMMARY: [1-9]"  # an image that gets this far has run to its end
    models: dict = field(default_factory=dict)  # where the usual processor lacks the feature
    reference: str = ""  # where it runs bare, if not on the same machine


IMAGES = [
    Image("access_test", flip="1ms", timeout=1800),
    Image("rmap_chain", last_line="^PASS$"),
    Image("smap", models={"bochs-vmx": "broadwell_ult"}),
    Image("memory"),
    Image("eventinj"),
    Image("smptest", cpus=2, reference="qemu-svm"),
    Image("xsave"),
    Image("syscall"),
    Image("tsc"),
    Image("i386/taskswitch", last_line="^post fault$"),
    Image("i386/taskswitch2"),
]


def settings(image, machine, scratch):
    folder = os.environ.get("KVM_UNIT_TESTS")
    if not folder:
        pytest.skip("KVM_UNIT_TESTS does not name a folder of built kvm-unit-tests")
    kernel = Path(folder, f"{image.name}.flat").absolute()
    if not kernel.exists():
        pytest.skip(f"{kernel} is missing")
    # The suite reads from its module what it would otherwise ask of QEMU's own devices.
    module = scratch / "environment"
    module.write_text(
        f"NR_CPUS={image.cpus}\nMEMSIZE={MEMORY_MIB}\nMEMLIMIT={MEMORY_MIB}\nTEST_DEVICE=0\n"
    )
    return {
        "kernel": kernel,
        "initrd": module,
        "memory": f"{MEMORY_MIB}M",
        "cpus": image.cpus,
        "cpu": image.models.get(machine),
        "firmware": "grub",
        "timeout": image.timeout,
    }


def lines_of(records):
    return [record["line"].strip() for record in records if record["type"] == "guest"]


def run_bare(machine, words):
    with harness.boot(machine, bare=True, **words) as session:
        with suppress(PoweredOffError):
            session.wait("stopped")
        return [*lines_of(session.records), session.transcript.unfinished.strip()]


def run_as_guest(session, mode, period):
    flips = {"flip": period, "mixed": f"{period} vcpus"}
    session.command(f"flip linux {flips[mode]}" if mode in flips else f"paging linux {mode}")
    first = len(session.records)
    session.command("format text")  # JSON would keep the serial line busy three times as long
    session.command("start linux")
    stopped = session.wait("stopped")
    session.command("format json")
    stats = session.stats()
    assert stopped["reason"] == "exit"
    assert stats["switches"] > 0 if mode in flips else stats["mode"] == mode
    return lines_of(session.records[first:])


def checks(lines, verdict):
    """Names hold addresses and clock readings, which differ from run to run."""
    names = (line.partition(": ")[2] for line in lines if line.startswith(f"{verdict}: "))
    return Counter(re.sub(r"\b(0x)?[0-9a-f]{5,}\b", "N", name) for name in names)


def differences(image, bare, lines):
    lost = checks(bare, "PASS") - checks(lines, "PASS")
    found = [f"does not pass: {name}" for name in lost]
    found += [f"fails: {name}" for name in checks(lines, "FAIL") - checks(bare, "FAIL")]
    found += [line for line in lines if line.startswith("ABORT: ")]
    if not any(re.search(image.last_line, line) for line in lines):
        found.append("did not run to its end")
    for cases, failures in re.findall(r"^(\d+) tests, (\d+) failures", "\n".join(lines), re.M):
        if int(cases) < LEAST_ACCESS_CASES or int(failures):
            found.append(f"{failures} of {cases} cases fail")
    return found


def tally(lines):
    counts = (f"{checks(lines, word).total()} {word}" for word in ("PASS", "FAIL", "SKIP"))
    return ", ".join(counts)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("machine", ["bochs-vmx", "bochs-svm"])
@pytest.mark.parametrize("image", IMAGES, ids=lambda image: image.name)
def test_results_are_those_of_the_bare_emulator(image, machine, variant, keep, tmp_path):
    words = settings(image, machine, tmp_path)
    bare = run_bare(image.reference or machine, words)
    print(f"RESULT {image.name} {machine} bare: {tally(bare)}")
    session = keep(harness.boot(machine, autostart="no", **words, **VARIANTS[variant]))
    found = {}
    for mode in (*harness.MODES, "flip", *(["mixed"] if image.cpus > 1 else [])):
        lines = run_as_guest(session, mode, image.flip)
        stats = session.stats()
        effects = f"{stats['switches']} switches, {stats['mmu']['promotions']} promotions"
        effects += f", {stats['emulator']['cluster_instructions']} translated instructions"
        print(f"RESULT {image.name} {machine} {mode}: {tally(lines)}; {effects}")
        found[mode] = differences(image, bare, lines)
    assert not any(found.values()), found
