"""`penumbra bench` on emulators, and on one that stands in for a real machine."""

import json
import shlex
import sys

import pytest

import stand_in
from harness import penumbra
from test_real_machine import RELAY


def bench(out, *arguments):
    status = penumbra("bench", "--out", out, "--repeat", 1, *arguments).returncode
    return status, json.loads((out / "results.json").read_text())


def test_a_server_is_booted_and_then_joined_over_a_line_that_drops(keep, tmp_path):
    server = keep(stand_in.server(tmp_path))
    status, results = bench(
        tmp_path / "booted",
        *server.boot_arguments,
        *("--config", "adaptive", "--set", "period=20ms", "--scale", 0.02, "--workload", "sqlite"),
        *("--command", "dies=echo c >/proc/sysrq-trigger"),
    )
    assert (status, results["timing"], results["info"]["vendor"]) == (1, "hardware", "svm")
    sqlite, dies = results["runs"]
    assert (sqlite["status"], dies["status"]) == ("ok", "crash")
    assert (tmp_path / "booted" / dies["dump"]).exists()
    assert penumbra("replay", tmp_path / "booted" / sqlite["trace"], "--policy", "dsp").stdout

    relay = "exec:" + shlex.join([sys.executable, "-c", RELAY, str(server.port)])
    status, results = bench(
        tmp_path / "joined",
        *("--serial", relay, "--config", "shadow"),
        *("--command", "drops=echo drop-$((6 * 7)) >/dev/ttyS0; echo once >>count"),
        *("--check", "drops=test $(wc -l <count) = 1"),
    )
    assert status == 0
    assert [(run["status"], run["line_drops"]) for run in results["runs"]] == [("ok", 1)]


@pytest.mark.long
@pytest.mark.parametrize("machine", ["qemu-icount", "lab-vmx", "lab-svm"])
def test_against_kvm(tmp_path, machine):
    words = f"--machine {machine} --against kvm --workload pagefault --scale 0.02"
    status, results = bench(tmp_path / "out", *words.split())
    exits = {run["label"]: run["exits_per_op"] for run in results["runs"]}
    assert (status, exits["bare"]) == (0, None)
    assert exits["nested"] < 0.5 < exits["shadow"]
    assert exits["kvm-nested"] < 0.5 < exits["kvm-shadow"]
