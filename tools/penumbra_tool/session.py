"""A conversation with the hypervisor's console.

with launch.boot(launch.Request(settings=["format=json"])) as session:
    session.expect(guest.READY)
    session.command("paging linux shadow")
    print(session.shell("mmuload gups").output, session.stats()["exits"])
"""

import itertools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from . import guest, records
from .errors import (
    GuestStoppedError,
    HostLostError,
    LineDroppedError,
    PoweredOffError,
    RefusedError,
    ToolError,
    WaitTimeoutError,
)
from .line import Line
from .receiver import Receiver
from .records import Record
from .transcript import Transcript

CLEAR_LINE = b"\x1d\x15"  # Ctrl-] then Ctrl-U
_UNREPEATABLE = ("send", "start", "stop", "pause", "resume", "nmi", "reboot")
_KNOCK_SECONDS = 3.0
ATTEMPTS = 10  # at a question, on a line that drops at every answer


@dataclass(frozen=True)
class ShellResult:
    status: int
    output: str
    time_ns: int | None  # from start to exit on the host's clock, which only JSON records tell


def _split(command: str) -> tuple[str, str, str]:
    """A command's verb, its VM, and the rest."""
    verb, vm, rest = [*re.sub(r"^\s*@\S+", "", command).split(maxsplit=2), "", "", ""][:3]
    return verb.lower(), vm, rest


class Session(Receiver):
    """Understands both formats, but replies have their fields only in JSON."""

    def __init__(
        self, line: Line, transcript: Transcript, vms: Sequence[str], patience: float
    ) -> None:
        super().__init__(line, transcript, patience)
        self.vms = list(vms)  # the first is meant where a call names none
        self._numbers = itertools.count(1)
        self._connection = line.reconnections  # the latest on which the console was found

    def join(self) -> None:
        """Find the console of a host that is already running, whatever state it was left in."""
        self._synchronize()
        self.ready = True
        self.vms = [vm["name"] for vm in self.command("list")["vms"]]

    def command(self, text: str, check: bool = True, timeout: float | None = None) -> Record:
        """Give a console command and return its reply. With `check`, a refusal raises."""
        verb, name, rest = _split(text)
        vm = next((vm for vm in self.vms if vm.lower() == name.lower()), name)
        if verb == "send":
            self._echoes[vm].expect(rest)
        reply = self._insist(text, verb not in _UNREPEATABLE, timeout)
        if verb == "start" and reply["ok"]:
            self._forget_stop(vm, reply)
        if check and not reply["ok"]:
            raise RefusedError(f"'{text}' was refused: {reply['error']}")
        return reply

    def stats(self, vm: str | None = None) -> Record:
        return self.command(f"stats {vm or self.vms[0]}")

    def send(self, text: str, vm: str | None = None) -> None:
        self.command(f"send {vm or self.vms[0]} {text}")

    def expect(
        self, pattern: str, vm: str | None = None, timeout: float | None = None
    ) -> re.Match[str]:
        """Consume a VM's lines, or any VM's, up to and including one that the pattern is in."""
        return self._read_guest(pattern, vm, timeout)[0]

    def shell(
        self, command: str, vm: str | None = None, check: bool = True, timeout: float | None = None
    ) -> ShellResult:
        """Run a command in a guest's shell. With `check`, a failure raises."""
        return self.finish_shell(self.start_shell(command, vm), vm, check, timeout)

    def start_shell(self, command: str, vm: str | None = None) -> int:
        """The first half of `shell`, for doing something else meanwhile. Returns a job number."""
        job = next(self._numbers)
        typed = f"echo {job}:begin; eval {guest.typed_quote(command)}; echo :{job}:end:$?"
        for line in typed.split("\n"):
            self.send(line, vm)
        return job

    def finish_shell(
        self, job: int, vm: str | None = None, check: bool = True, timeout: float | None = None
    ) -> ShellResult:
        vm = vm or self.vms[0]
        begin = self._read_guest(rf"{job}:begin$", vm, timeout)[1][-1]
        end, lines = self._read_guest(rf":{job}:end:(\d+)$", vm, timeout)
        text = "".join(records.guest_text(r) + ("" if r.get("partial") else "\n") for r in lines)
        output = text.rpartition(end[0])[0]
        if check and int(end[1]):
            raise ToolError(f"the guest's command ended with status {end[1]}:\n{output}")
        time_ns = records.moment(lines[-1]) - records.moment(begin) if self.json else None
        return ShellResult(int(end[1]), output, time_ns)

    def power_off(self) -> None:
        self._give("poweroff")
        if self.line.closes_at_power_off:
            with suppress(PoweredOffError):
                self._until(lambda: None, "the machine to turn off", None)
        elif self.json:
            self.wait("reply")

    def reboot(self) -> None:
        """Restart the host and wait for its console."""
        self._unread.clear()
        self.may_reset = True
        self._give("reboot")
        self.json = "seq" in self.wait("ready")
        self.may_reset = False
        self._stopped.clear()

    def _give(self, text: str) -> None:
        if self._has_dropped():
            self._recover()
        self._command = text
        self._unread["reply"].clear()
        self.line.write(text.encode(errors="surrogateescape") + b"\r")

    def _insist(self, text: str, repeatable: bool, timeout: float | None) -> Record:
        for _ in range(ATTEMPTS):
            if reply := self._ask(text, timeout):
                return reply
            if not repeatable:
                raise LineDroppedError(f"the line dropped; '{text}' may or may not have run")
        raise HostLostError(f"the line dropped {ATTEMPTS} times in the reply to '{text}'")

    def _ask(self, text: str, timeout: float | None) -> Record | None:
        """The reply, or None if it was lost with the line."""
        self._give(text)
        self._until(
            lambda: bool(self._unread["reply"]) or self._has_dropped(),
            f"the reply to '{text}'",
            timeout,
        )
        return self._take("reply", {}) or self._recover()

    def _has_dropped(self) -> bool:
        return self.line.reconnections != self._connection

    def _recover(self) -> Record | None:
        """Find the console after a drop, and keep its format. Returns a reply that came late.

        The console may hold half a command, and a new connection may lose its first input.
        """
        was_json = self.json
        self._synchronize()
        reply = self._take("reply", {})
        if not ("seq" in reply if reply else was_json):
            self.command("format text")
        return reply

    def _synchronize(self) -> None:
        """Knock until the console answers. Replies come in order, so then none is on its way."""
        prefix = f"knock-{os.getpid()}-"
        for attempts_left in reversed(range(max(1, round(self.patience / _KNOCK_SECONDS)))):
            name = f"{prefix}{next(self._numbers)}"
            self.line.write(CLEAR_LINE + f"@{name} format json\r".encode())
            try:
                self.wait("reply", _KNOCK_SECONDS, id=name)
                break
            except WaitTimeoutError:
                if not attempts_left:
                    raise WaitTimeoutError("no Penumbra console answers on this line") from None
        self._connection = self.line.reconnections
        replies = self._unread["reply"]
        replies[:] = [reply for reply in replies if not reply.get("id", "").startswith(prefix)]

    def _forget_stop(self, vm: str, reply: Record) -> None:
        """A stop that came after the reply to `start` is the new run's, and stands."""
        for record in reversed(self.records):
            if record is reply:
                self._stopped.pop(vm, None)
            if record is reply or record is self._stopped.get(vm):
                return

    def _read_guest(
        self, pattern: str, vm: str | None, timeout: float | None
    ) -> tuple[re.Match[str], list[Record]]:
        """The match, and all the lines that were consumed up to it."""
        lines: list[Record] = []
        watched = [vm] if vm else self.vms

        def search() -> re.Match[str] | None:
            while record := self._take("guest", {"vm": vm} if vm else {}):
                lines.append(record)
                if match := re.search(pattern, records.guest_text(record)):
                    return match
            if watched and all(name in self._stopped for name in watched):
                reason = self._stopped[watched[0]]["reason"]
                raise GuestStoppedError(
                    f"VM {watched[0]} stopped ({reason}) before it printed '{pattern}'"
                )
            return None

        return self._until(search, f"a guest line that matches '{pattern}'", timeout), lines


class BareSession(Session):
    """A kernel with no hypervisor under it: every line is the guest's, and there is no console."""

    def wait_until_ready(self) -> None:
        self.ready = True

    def command(self, text: str, check: bool = True, timeout: float | None = None) -> Record:
        verb, _, rest = _split(text)
        if verb != "send":
            raise RefusedError(f"'{text}' needs the hypervisor; a bare kernel takes only `send`")
        self._echoes[self.vms[0]].expect(rest)
        self.line.write(rest.encode() + b"\n")
        return {"type": "reply", "ok": True}

    def _read_line(self, raw: str) -> None:
        self._accept({"type": "guest", "vm": self.vms[0], "line": raw})
