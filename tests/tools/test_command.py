"""The command line, as far as it goes without booting."""

import argparse
import os
import re

import pytest

from harness import penumbra
from penumbra_tool import cli, tree

CLEAN = "[vm web]\nkernel = boot/vmlinuz\nmemory = 512M\npaging = shadow\n"
MESSY = '[VM web]\r\n\r\n\tKernel = ".\\boot\\vmlinuz"\r\nMEMORY=0.5G ; half\r\npaging = Shadow'


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("", "COMMAND"),
        ("run --machine vax", "qemu-svm"),
        ("run absent.cfg", "absent.cfg does not exist"),
        ("run --script absent", "cannot read the script"),
        ("run --set cpus", "KEY=VALUE"),
        ("run --set memory=512", "memory = 512"),
        ("run --add absent", "absent does not exist"),
        ("run --timeout soon", "not a time"),
        ("run --machine qemu-svm --profile x", "lab-vmx"),
        ("run --machine qemu-icount --set cpus=2", "one core"),
        ("run --pxe tftp", "needs --serial"),
        ("run --serial loop:// --set cpus=2", "--pxe"),
        ("image", "--usb"),
        ("image --usb pipe --force", "not a regular file"),
        ("image --iso absent/x.iso", "does not exist"),
    ],
)
def test_a_wrong_call(tmp_path, call, message):
    os.mkfifo(tmp_path / "pipe")
    done = penumbra(*call.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_gives_every_spelling_one_meaning(tmp_path, encoding):
    (tmp_path / "clean.cfg").write_text(CLEAN)
    (tmp_path / "messy.cfg").write_bytes(MESSY.encode(encoding))
    clean, messy = (penumbra("check", tmp_path / name) for name in ("clean.cfg", "messy.cfg"))
    assert (messy.returncode, messy.stdout) == (0, clean.stdout)
    assert set(CLEAN.splitlines()) < set(messy.stdout.splitlines())
    assert "vmlinuz, is not here" in messy.stderr


def test_check_names_the_line_and_the_spelling(tmp_path):
    (tmp_path / "penumbra.cfg").write_text(CLEAN + "cpsu = 2\n")
    done = penumbra("check", tmp_path / "penumbra.cfg")
    assert done.returncode == 1
    assert re.search(r"penumbra.cfg:5: .*cpsu.*cpus", done.stderr)


@pytest.mark.parametrize("kind", ["usb", "iso", "pxe"])
def test_image_overwrites_only_by_force(tmp_path, kind):
    target = tmp_path / "target"
    precious = target / "penumbra.cfg" if kind == "pxe" else target
    precious.parent.mkdir(exist_ok=True)
    precious.write_bytes(b"precious")
    assert penumbra("image", f"--{kind}", target).returncode == 2
    assert penumbra("image", f"--{kind}", target, "--force", "--set=kernel=absent").returncode == 1
    assert precious.read_bytes() == b"precious"
    assert penumbra("image", f"--{kind}", target, "--force").returncode == 0
    assert b"[vm linux]" in precious.read_bytes()
    assert list(tmp_path.iterdir()) == [target]


def test_doctor_finds_a_working_machine():
    done = penumbra("doctor")
    assert done.returncode == 0
    assert re.search(r"qemu-svm +ok", done.stdout)


def test_doctor_names_the_package_that_is_missing(tmp_path):
    done = penumbra("doctor", env=os.environ | {"PATH": str(tmp_path)})
    assert done.returncode == 1
    assert re.search(r"qemu-svm +no +install the package qemu-system-x86", done.stdout)


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_the_manual_has_every_command_and_option(name):
    manual = "".join(page.read_text() for page in (tree.ROOT / "docs").glob("*.md"))
    parser = argparse.ArgumentParser(add_help=False)
    cli.describe(parser, name)
    options = set(re.findall(r"--[a-z-]+", parser.format_usage()))
    assert f"penumbra {name}" in manual
    assert {option for option in options if option not in manual} == set()
