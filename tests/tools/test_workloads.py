"""The built-in workloads on this machine: what they print, and what they ask of a guest."""

import os
import re
import subprocess

import pytest

from penumbra import cli, guest, tree
from penumbra.bench import reference, workloads
from penumbra.bench.boot import GuestRequest
from penumbra.bench.workloads import BUILTIN, GROUPS
from penumbra.config import Config
from penumbra.units import parse_size

KINDS = ("programs", "large", "parallel", "i386", "unseen")
QUICK = ("script", "bzip2")
FURTHER = [name for group in KINDS for name in GROUPS[group] if name not in QUICK]


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.long) for name in FURTHER)]
)
def test_a_program_prints_what_depends_on_its_size_and_nothing_else(tmp_path, name):
    def printed(folder, scale):
        (tmp_path / folder).mkdir()
        here = reference.Reference(tmp_path / folder)
        here.prepare(BUILTIN[name].workload(name, scale))
        return here._expected[name]

    assert printed("a", 0.05) == printed("b", 0.05) != printed("c", 0.5)


def provided(name, scale=1.0, *settings):
    request = GuestRequest(Config.builtin(), settings=list(settings))
    request.provide(BUILTIN[name].workload(name, scale))
    return request.effective().vms[guest.NAME]


@pytest.mark.parametrize(
    ("name", "key", "needed", "own"),
    [
        ("pigz", "cpus", "4", "2"),
        ("pair", "cpus", "2", "3"),
        ("suffixtree32", "kernel", "builtin:686-pae", "builtin:686"),
    ],
)
def test_a_workload_gets_what_it_needs_unless_the_user_has_chosen(name, key, needed, own):
    assert provided(name)[key] == needed
    assert provided(name, 1, f"{key}={own}")[key] == own


def test_memory_grows_with_a_large_program_s_scale():
    assert "memory" not in provided("bfs")
    assert parse_size(provided("bfs", 20)["memory"]) > 20 * parse_size("65M")


def test_the_usual_set_fits_any_machine_and_leaves_the_unseen_unseen():
    assert not any(each.needs for each in workloads.choose(workloads.USUAL, [], [], 1))
    assert not set(workloads.USUAL) & set(GROUPS["unseen"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--workload parallel", "qemu-icount"),
        ("--workload bfs --set kernel=builtin:686", "bfs needs a 64-bit"),
    ],
)
def test_a_guest_that_cannot_run_a_workload_is_refused(tmp_path, capsys, words, cause):
    common = ["bench", "--machine", "qemu-icount", "--out", str(tmp_path / "out")]
    assert cli.main([*common, *words.split()]) == 2
    assert cause in capsys.readouterr().err


def test_every_workload_is_described():
    page = (tree.ROOT / "docs/workloads.md").read_text()
    assert [name for name in workloads.NAMES if f"`{name}`" not in page] == []


def results(*words, **options):
    command = [tree.built("guests/linux/mmuload"), *words]
    printed = subprocess.check_output(command, text=True, timeout=60, **options)
    return re.findall(r"RESULT name=(\S+) ops=(\d+) ns=\d+ sum=(\w+)", printed)


def test_the_size_of_pages_changes_no_result():
    words = ("0.01", *GROUPS["pages"])
    found = results(*words)
    assert [name for name, _, _ in found] == GROUPS["pages"]
    assert results("--thp", *words) == found


def test_sparse_reads_back_what_it_wrote_under_each_table():
    checksum = 0
    for value in range(2048):
        checksum = ((checksum ^ value) * 0x9E3779B97F4A7C15 + 1) % 2**64
        checksum ^= checksum >> 29
    assert results("0.0625", "sparse") == [("sparse", "2048", f"{checksum:016x}")]


@pytest.mark.parametrize("processors", [1, 2])
def test_the_pair_does_the_work_of_its_sides(processors):
    allowed = sorted(os.sched_getaffinity(0))[:processors]
    together = results("0.01", "pair", preexec_fn=lambda: os.sched_setaffinity(0, allowed))
    assert together == results("0.01", "forkwait", "chase")
    assert len(together) == 2
