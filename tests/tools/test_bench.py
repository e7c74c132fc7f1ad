"""`penumbra bench`, against a fake host whose guest is a real shell."""

import csv
import json
import shlex
import time
from contextlib import contextmanager

import pytest

import fake_host
from penumbra_tool import cli, launch
from penumbra_tool.bench import shell, stages
from penumbra_tool.bench.progress import Progress, duration
from penumbra_tool.errors import HostLostError


class Bench:
    def __init__(self, folder):
        self.folder, self.out, self.hosts = folder, folder / "out", []

    def __call__(self, text, *words, machine="qemu-icount"):
        common = ["bench", "--machine", machine, "--out", str(self.out)]
        return cli.main([*common, *shlex.split(text), *words])

    @property
    def runs(self):
        return json.loads((self.out / "results.json").read_text())["runs"]

    def column(self, *keys):
        return [" ".join(str(run[key]) for key in keys) for run in self.runs]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    made = Bench(tmp_path)
    monkeypatch.setattr(launch, "boot", fake_host.booter(tmp_path, made.hosts))
    monkeypatch.setattr(shell, "_FOLDER", str(tmp_path / "guest"))
    monkeypatch.setattr(stages, "_SETTLE", "true")
    return made


def test_repeats_are_interleaved_and_have_intervals(bench, capsys):
    assert bench("--command a=true --config nested --config dsp", machine="qemu-svm") == 0
    assert bench.column("label", "repeat") == [
        f"{label} {repeat}" for repeat in (1, 2, 3) for label in ("nested", "dsp")
    ]
    assert len(bench.hosts) == 1
    assert bench.hosts[0].commands.count("start linux") == 6
    printed = capsys.readouterr()
    assert "90% confidence" in printed.out
    assert "remaining" in printed.err


def test_a_measured_part_has_its_own_figures(bench):
    assert bench("--workload compute --scale 0.0001 --config shadow") == 0
    [run] = bench.runs
    assert run["part_exits"] == fake_host.EXITS_PER_LINE
    assert run["exits"] == 4 * fake_host.EXITS_PER_LINE
    assert run["exits_per_op"] == run["part_exits"] / run["ops"]
    assert 0 < run["part_ns"] < run["time_ns"]


def test_a_built_in_workload_that_prints_another_checksum_is_wrong(bench, monkeypatch):
    send = fake_host.FakeHost._do_send
    monkeypatch.setattr(
        fake_host.FakeHost,
        "_do_send",
        lambda host, text: send(host, text.replace("compute", "compute 0.002")),
    )
    assert bench("--workload compute --scale 0.0001 --config shadow") == 1
    assert bench.column("status") == ["wrong"]


def test_every_failure_is_recorded_and_the_rest_go_on(bench):
    commands = """
        --command 'fails=echo no luck; exit 3'
        --command 'wrong=echo 41' --check 'wrong=grep -x 42'
        --command 'hangs=tail -f /dev/null' --command 'crashes=happen crash; tail -f /dev/null'
        --command 'panics=happen panic; tail -f /dev/null'
        --command 'right=echo 42' --check 'right=grep -x 42'
    """
    assert bench(f"{commands} --config nested --timeout 4s") == 1
    assert bench.column("workload", "status") == [
        *("fails failed", "wrong wrong", "hangs timeout", "crashes crash"),
        *("panics host_lost", "panics host_lost", "right ok"),
    ]
    assert bench.runs[0]["detail"] == "the command ended with status 3. no luck"
    dumps = [json.loads((bench.out / run["dump"]).read_text()) for run in bench.runs[2:4]]
    assert [dump["state"] for dump in dumps] == ["running", "crashed"]


def test_a_missing_flush_counts_against_every_run_of_its_boot(bench, monkeypatch):
    boot = launch.boot

    @contextmanager
    def alarmed(request, copies):
        with boot(request, copies) as session:
            yield session
        raise HostLostError("a stale translation")

    monkeypatch.setattr(launch, "boot", alarmed)
    assert bench("--config shadow --command a=true --command b=true --command c=false") == 1
    assert bench.column("status") == ["wrong", "wrong", "failed"]
    assert all("a stale translation" in run["detail"] for run in bench.runs)


def test_a_32_bit_guest_has_every_workload_of_mmuload(bench):
    words = "--set kernel=builtin:686 --workload traps --scale 0.0001 --config nested"
    assert bench(words) == 0


def test_a_duration_has_no_exponent():
    assert list(map(duration, (999.7e-6, 0.9997, 0.25))) == ["1 ms", "1 s", "250 ms"]


def test_a_result_outlives_a_dropped_line(bench):
    later = "(until grep -q ^job guest/command-end; do sleep 0.01; done; happen reconnect) &"
    assert bench("--config nested --command", f"a=happen drop; echo x >>count; {later}") == 0
    assert bench.column("status", "line_drops") == ["ok 1"]
    assert (bench.folder / "count").read_text() == "x\n"


def test_input_that_the_guest_loses_is_typed_again(bench, monkeypatch):
    send, losses = fake_host.FakeHost._do_send, ["_go", "printf"]

    def lossy(host, text):
        if losses and losses[-1] in text.split():
            losses.pop()
        else:
            send(host, text)

    monkeypatch.setattr(fake_host.FakeHost, "_do_send", lossy)
    monkeypatch.setattr(shell, "_RECEIPT", 2)
    assert bench("--config nested --command 'a=echo x >>count'") == 0
    assert (losses, (bench.folder / "count").read_text()) == ([], "x\n")


def test_a_guest_whose_lines_wait_behind_held_samples_is_not_deaf(bench, monkeypatch):
    read, held = fake_host.FakeHost.read, []

    def release(host, words):
        if words == "off":
            held.extend([time.monotonic_ns()] * 40)

    def slow_read(host, timeout):
        if not held or host._output:
            return read(host, timeout)
        time.sleep(0.1)  # what the line takes to carry a sample
        host._emit("sample", vm="linux", period_ns=1, late_ns=time.monotonic_ns() - held.pop())
        return b""

    monkeypatch.setattr(fake_host.FakeHost, "_do_trace", release, raising=False)
    monkeypatch.setattr(fake_host.FakeHost, "read", slow_read)
    monkeypatch.setattr(shell, "_RECEIPT", 1)
    assert bench("--config nested --command 'a=echo done'") == 0
    assert bench.column("status", "output") == ["ok done"]


def test_a_peer_that_goes_deaf_is_booted_again(bench, monkeypatch):
    send = fake_host.FakeHost._do_send
    monkeypatch.setattr(
        fake_host.FakeHost,
        "_do_send",
        lambda host, text: None if host is bench.hosts[0] else send(host, text),
    )
    monkeypatch.setattr(
        stages.Stage, "start", lambda stage, _: stage.session.command("start linux")
    )
    monkeypatch.setattr(shell, "_RECEIPT", 1)
    assert bench("--config bare --command a=true") == 0
    assert bench.column("status") == ["host_lost", "ok"]


def test_a_command_arrives_as_it_was_given(bench):
    text = "-%s\\n \t 'é' \"$x\" !" * 100
    assert bench("--config nested --command", f"a=cat <<'END' >copy\n{text}\nEND") == 0
    assert (bench.folder / "copy").read_text() == text + "\n"


def test_parameters_do_not_leak_into_later_runs(bench):
    assert bench("--command a=true --config eager:dsp,policy.tlb_upper=5 --config dsp") == 0
    assert [run["parameters"]["tlb_upper"] for run in bench.runs] == [5, 10]
    assert bench.column("label", "config") == ["eager dsp", "dsp dsp"]


def test_a_setting_that_needs_a_boot_gets_one(bench):
    words = "--command a=true --config nested --config nested,nested_page=4K --config shadow"
    assert bench(words, machine="lab-vmx") == 0
    vms = [host.request.effective().vms["linux"] for host in bench.hosts]
    assert [vm.get("nested_page") for vm in vms] == [None, "4K"]
    assert vms[0]["period"] == "3333us"


def test_an_interrupted_bench_resumes(bench, monkeypatch, capsys):
    def interrupt(_progress, _run):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "end", interrupt)
        assert bench("--command a=true") == 130
    [first] = bench.runs
    assert bench("--command a=true") == 2
    assert bench("--command a=false --resume") == 2
    assert bench("--command a=true --set memory=1G --resume") == 2
    assert "differs in configuration" in capsys.readouterr().err
    assert bench("--command a=true --resume") == 0
    assert bench.column("label") == ["nested", "shadow", "adaptive"]
    assert bench.runs[0] == first


def test_names_and_output_stay_plain_text(bench):
    name = "@SUM(1),<script>$x^$"
    assert bench("--config", "_<i>:dsp", "--command", f"{name}=echo '<img src=x>'") == 0
    page = (bench.out / "report.html").read_text()
    assert not any(tag in page for tag in ("<script", "<img", "<i>"))
    assert "&lt;img src=x&gt;" in page
    assert "<td>_&lt;i&gt;</td><td>dsp</td>" in page
    assert page.count("<svg") == page.count("timing: emulated") == 3
    with (bench.out / "results.csv").open() as file:
        assert next(csv.DictReader(file))["workload"] == f"'{name}"


def test_control_characters_and_absurd_figures_from_a_guest_do_no_harm(bench):
    command = f"a\u202e=echo RESULT name=a ops=1 ns={'9' * 400}"
    check = "a\u202e=printf 'x\\033[2J\\000y'; false"
    assert bench("--config nested --command", command, "--check", check) == 1
    assert bench.column("status", "parts") == ["wrong []"]
    for name in ("results.csv", "report.html"):
        text = (bench.out / name).read_text()
        assert "a\\u202e" in text
        assert not set(text) & set("\0\033\u202e")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--workload gup", "did you mean gups"),
        ("--command true", "NAME=CMD"),
        ("--command a=x --command a=y", "twice"),
        ("--command a=x --check b=y", "no such workload"),
        ("--config fast", "not one of"),
        ("--config dsp,policy.tlb_uper=5", "tlb_upper"),
        ("--config nested,policy.tlb_upper=5", "no policy"),
        ("--config a:nested --config a:shadow", "two configurations"),
        ("--config nested,bounce=often", "not a time"),
        ("--set memroy=1G", "memory"),
        ("--add /no/such/file", "does not exist"),
        ("--set kernel=builtin:686 --workload perl", "64-bit"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(bench, capsys, words, message):
    assert bench(words) == 2
    assert message in capsys.readouterr().err
    assert not bench.out.exists()
