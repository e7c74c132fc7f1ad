"""Takes each flush out of a copy of the hypervisor, and requires test_lab.py to notice."""

import os
import shutil
import subprocess
import sys

import pytest

from penumbra import tree

VMX, SVM, NANO, SOFT = "lab-vmx", "lab-svm", "evicted_tables", "soft_source"
EVICTED = "retired_count - retired;\n    "
FORGED = "shadow->flushed_count = shadow->retired_count;"  # as if they had been flushed
FLUSH_ALL = "mmu_add_duties(cpu, MMU_FLUSH_ALL);"
FLUSH_ONLY_NON_GLOBAL = "{ if (!global_too) flush_guest(vmcb, false); }"

# Which tests of flushes to run, the file under hv/, a piece of it, and what is put in its place.
MUTANTS = {
    "state": (VMX, "mmu/mmu.c", "MMU_LOAD_HARDWARE | MMU_FLUSH_ALL", "MMU_LOAD_HARDWARE"),
    "restart": (VMX, "mmu/mmu.c", "mmu_add_duties(cpu, MMU_FLUSH_NESTED);", ";"),
    "switch-tables": (SVM, "mmu/shadow/verify.c", "mmu->shadow->epoch++;", ""),
    "sampled-cr3": (SVM, "mmu/mmu.c", "mmu_add_duties(cpu, MMU_FLUSH_NON_GLOBAL);", "{}"),
    "sampled-invlpg": (SVM, "mmu/mmu.c", f"else\n        {FLUSH_ALL}", ""),
    "invpcid-all": (VMX, "mmu/mmu.c", f"{FLUSH_ALL}\n    }}", "}"),
    "shadow-cr3": (SVM, "mmu/shadow/root.c", " | MMU_FLUSH_NON_GLOBAL;", ";"),
    "shadow-pcid": (VMX, "mmu/shadow/stale.c", "table->tagged_in = 0;", ""),
    "shadow-invlpg": (VMX, "mmu/shadow/sync.c", " flush_page(cpu, gva);", ""),
    "write-protection": (VMX, "mmu/shadow/sync.c", "pool_shootdown(shadow);", ""),
    "large-page": (SVM, "mmu/shadow/entry.c", "stale_flush_later(shadow);", "{}"),
    "svm-asid": (SVM, "svm/run.c", "flush_guest(vmcb, global_too);", FLUSH_ONLY_NON_GLOBAL),
    "svm-page": (SVM, "svm/instructions.h", '"invlpga"', '""'),
    "vmx-non-global": (VMX, "vmx/run.c", "invvpid(INVVPID_NON_GLOBAL, GUEST_VPID, 0);", "{}"),
    "table-reuse": (
        NANO,
        "mmu/shadow/pool.c",
        f"{EVICTED}pool_shootdown(shadow);",
        f"{EVICTED}{FORGED}",
    ),
    "unpaged-root": (NANO, "mmu/shadow/root.c", " | MMU_FLUSH_NESTED;", ";"),
    "spurious-fault": (
        NANO,
        "mmu/shadow/fault.c",
        "gva;\n    flush_page(cpu, fault->gva);",
        "gva;",
    ),
    "soft-source": (SOFT, "mmu/probe.c", " | MMU_FLUSH_NESTED);", ");"),
}
NOTICED = ("stale translation", "{'wrong': ")
QUICK_LINK = os.environ | {"LTO": ""}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mutants") / "tree"
    shutil.copytree(tree.ROOT, folder, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    return folder


@pytest.mark.parametrize("name", MUTANTS)
def test_each_piece_is_in_its_file_once(name):
    _, file, piece, _ = MUTANTS[name]
    assert (tree.ROOT / "hv" / file).read_text().count(piece) == 1


@pytest.mark.long
@pytest.mark.parametrize("name", MUTANTS)
def test_a_missing_flush_fails_a_test(copy, name):
    tests, file, piece, replacement = MUTANTS[name]
    path = copy / "hv" / file
    original = path.read_text()
    assert original.count(piece) == 1
    path.write_text(original.replace(piece, replacement))
    try:
        choice = ["-x", "--tb=short", "--show-capture=no", "-m", "", "-k", f"flushes and {tests}"]
        command = [sys.executable, "-m", "pytest", "tests/system/test_lab.py", *choice]
        done = subprocess.run(
            command,
            cwd=copy,
            env=QUICK_LINK,
            capture_output=True,
            text=True,
            timeout=1200,
            check=False,
        )
    finally:
        path.write_text(original)
    lines = (done.stdout + done.stderr).splitlines()
    noticed = [line for line in lines if any(words in line for words in NOTICED)]
    assert noticed, done.stdout
    print(noticed[0])
