"""`penumbra run --serial`, against an emulator that stands in for the machine."""

import shlex
import sys

import stand_in
from harness import penumbra

# Carries the serial line, as ipmitool would, but ends when the guest prints "drop-42".
RELAY = """
import os, select, socket, sys
line, seen = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), b""
while b"drop-42" not in seen:
    for source in select.select([0, line.fileno()], [], [])[0]:
        data = os.read(source, 4096)
        os.write(1 if source else line.fileno(), data)
        seen += data
"""


def test_boot_then_join_over_a_line_that_drops(keep, tmp_path):
    server = keep(stand_in.server(tmp_path))
    script = "expect penumbra-guest: ready\nsend linux x=42"
    assert penumbra("run", *server.boot_arguments, script=script).returncode == 0

    relay = "exec:" + shlex.join([sys.executable, "-c", RELAY, str(server.port)])
    script = """
        send linux sleep 1; echo drop-$x; while sleep 1; do echo still-$x; done
        expect still-42
        list
    """
    done = penumbra("run", "--serial", relay, script=script)
    assert done.returncode == 0
    assert "reconnecting" in done.stderr
