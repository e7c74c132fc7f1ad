"""A conversation with the hypervisor's console.

    with launch.boot(launch.Request(settings=["format=json"])) as session:
        session.expect(guest.READY)
        session.command("paging linux shadow")
        print(session.shell("mmuload gups").output, session.stats()["exits"])

There are no threads: the line is read while, and only while, something is waited for.
"""

import re
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from . import guest, records
from .errors import (
    GuestStoppedError,
    HostLostError,
    PoweredOffError,
    RefusedError,
    ToolError,
    WaitTimeoutError,
)
from .line import Line
from .records import Record
from .transcript import Transcript

T = TypeVar("T")

CLEAR_LINE = b"\x1d\x15"  # Ctrl-] then Ctrl-U
_POLL = 0.25
_LAST_WORDS = 1.0  # seconds given to a panic's backtrace


@dataclass(frozen=True)
class ShellResult:
    status: int
    output: str
    time_ns: int | None  # from start to exit on the host's clock, which only JSON records tell


class Session:
    """Understands both formats, but replies have their fields only in JSON."""

    def __init__(
        self, line: Line, transcript: Transcript, vms: Sequence[str], patience: float
    ) -> None:
        self.line, self.transcript, self.vms = line, transcript, list(vms)
        self.patience = patience  # the time limit of a wait that names none, in seconds
        self.records: list[Record] = []
        self.listeners: list[Callable[[Record], None]] = []  # told of each record as it comes
        self.json = False
        self.ready = False
        self.may_reset = False
        self._unread: dict[str, list[Record]] = defaultdict(list)
        self._stopped: dict[str, Record] = {}
        self._echoes: dict[str, guest.Echoes] = defaultdict(guest.Echoes)
        self._failure: str | None = None
        self._failed_at = 0.0
        self._text_reply: Record | None = None
        self._serial = 0

    def wait_until_ready(self) -> None:
        self._until(lambda: self.ready, "the console", None)

    def join(self) -> None:
        """Find the console of a host that is already running, whatever state it was left in."""
        self.line.write(CLEAR_LINE + b"format json\r")
        self._until(lambda: self._take("reply", {}), "the console", None)
        self.ready = self.json = True
        self.vms = [vm["name"] for vm in self.command("list")["vms"]]

    def command(self, text: str, check: bool = True, timeout: float | None = None) -> Record:
        """Give a console command and return its reply. With `check`, a refusal raises."""
        verb, vm, rest = [*text.split(maxsplit=2), "", ""][:3]
        if verb == "start":
            self._stopped.pop(vm, None)
        elif verb == "send":
            self._echoes[vm].expect(rest)
        self._unread["reply"].clear()
        self.line.write(text.encode(errors="surrogateescape") + b"\r")
        reply = self._until(lambda: self._take("reply", {}), f"the reply to '{text}'", timeout)
        if check and not reply["ok"]:
            raise RefusedError(f"'{text}' was refused: {reply['error']}")
        return reply

    def stats(self, vm: str | None = None) -> Record:
        return self.command(f"stats {vm or self.vms[0]}")

    def send(self, text: str, vm: str | None = None) -> None:
        self.command(f"send {vm or self.vms[0]} {text}")

    def wait(self, kind: str, timeout: float | None = None, **fields: Any) -> Record:
        """The first record of that type with those fields that no call has returned yet."""
        return self._until(lambda: self._take(kind, fields), f"a {kind} record", timeout)

    def seen(self, kind: str, **fields: Any) -> list[Record]:
        """Every record so far of that type with those fields."""
        return [r for r in self.records if r["type"] == kind and fields.items() <= r.items()]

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
        self._serial += 1
        job = self._serial
        self.send(f"echo {job}:begin; eval {shlex.quote(command)}; echo {job}:end:$?", vm)
        return job

    def finish_shell(
        self, job: int, vm: str | None = None, check: bool = True, timeout: float | None = None
    ) -> ShellResult:
        vm = vm or self.vms[0]
        begin = self._read_guest(rf"{job}:begin$", vm, timeout)[1][-1]
        end, lines = self._read_guest(rf"{job}:end:(\d+)$", vm, timeout)
        text = "".join(r["line"] + ("" if r.get("partial") else "\n") for r in lines)
        output = text.replace("\r\n", "\n").rpartition(end[0])[0]
        if check and int(end[1]):
            raise ToolError(f"the guest's command ended with status {end[1]}:\n{output}")
        time_ns = lines[-1]["time"] - begin["time"] if self.json else None
        return ShellResult(int(end[1]), output, time_ns)

    def sleep(self, seconds: float) -> None:
        end = self.line.clock() + seconds
        while (left := end - self.line.clock()) > 0:
            self.poll(min(left, _POLL))

    def power_off(self) -> None:
        with suppress(PoweredOffError):  # the machine may be gone before its reply is out
            self.command("poweroff")

    def reboot(self) -> None:
        """Restart the host and wait for its console."""
        self.command("reboot")
        self.ready = self.json = False
        self.transcript.unfinished = ""
        self._unread.clear()
        self._stopped.clear()
        self.wait_until_ready()

    def poll(self, timeout: float) -> bytes:
        """Read what there is, and return it as it came."""
        if self._failure and time.monotonic() > self._failed_at + _LAST_WORDS:
            raise HostLostError(self._failure)
        try:
            data = self.line.read(timeout)
        except EOFError:
            if self._failure:
                raise HostLostError(self._failure) from None
            raise PoweredOffError(self.line.epitaph()) from None
        for raw in self.transcript.feed(data):
            self._read_line(raw)
        self._notice_prompt(self.transcript.unfinished)
        return data

    def _read_line(self, raw: str) -> None:
        self._notice_prompt(raw)
        if record := records.parse(raw):
            self._accept(record)

    def _notice_prompt(self, raw: str) -> None:
        """In text format a reply is all that lies between a command's echo and the next prompt."""
        if records.shows_prompt(raw):
            if self.json:  # `format text` has taken effect
                self.json, self._text_reply = False, {"type": "reply", "ok": True}
            self.ready = True
            if self._text_reply:
                self._accept(self._text_reply)

    def _accept(self, record: Record) -> None:
        kind = record["type"]
        if kind == "echo":
            self._text_reply = {"type": "reply", "ok": True}
            return
        if kind == "refusal" and self._text_reply:
            self._text_reply |= {"ok": False, "error": record["error"]}
        elif kind == "reply":
            self._text_reply = None
        elif kind == "stopped":
            self._stopped[record["vm"]] = record
        elif kind in ("boot_error", "panic"):
            self._fail(("panic: " if kind == "panic" else "") + record["message"])
        elif kind == "ready":
            if self.ready and self.json and not self.may_reset:
                self._fail("the host reset")
            self.ready = True
        self.json |= "seq" in record
        self.records.append(record)
        for listener in self.listeners:
            listener(record)
        if kind != "guest" or not self._echoes[record["vm"]].matches(record["line"]):
            self._unread[kind].append(record)

    def _fail(self, message: str) -> None:
        if not self._failure:
            self._failure, self._failed_at = message, time.monotonic()

    def _take(self, kind: str, fields: Record) -> Record | None:
        unread = self._unread[kind]
        for index, record in enumerate(unread):
            if fields.items() <= record.items():
                return unread.pop(index)
        return None

    def _read_guest(
        self, pattern: str, vm: str | None, timeout: float | None
    ) -> tuple[re.Match[str], list[Record]]:
        """The match, and all the lines that were consumed up to it."""
        lines: list[Record] = []
        watched = [vm] if vm else self.vms

        def search() -> re.Match[str] | None:
            while record := self._take("guest", {"vm": vm} if vm else {}):
                lines.append(record)
                if match := re.search(pattern, record["line"].rstrip("\r")):
                    return match
            if watched and all(name in self._stopped for name in watched):
                reason = self._stopped[watched[0]]["reason"]
                raise GuestStoppedError(
                    f"VM {watched[0]} stopped ({reason}) before it printed '{pattern}'"
                )
            return None

        return self._until(search, f"a guest line that matches '{pattern}'", timeout), lines

    def _until(self, found: Callable[[], T | None], what: str, timeout: float | None) -> T:
        limit = self.patience if timeout is None else timeout
        deadline = time.monotonic() + limit
        while not (result := found()):
            if time.monotonic() > deadline:
                raise WaitTimeoutError(f"waited {limit:g} s for {what}")
            self.poll(_POLL)
        while self._failure:
            self.poll(_POLL)
        return result


class BareSession(Session):
    """A kernel with no hypervisor under it: every line is the guest's, and there is no console."""

    def wait_until_ready(self) -> None:
        self.ready = True

    def send(self, text: str, vm: str | None = None) -> None:
        self._echoes[self.vms[0]].expect(text)
        self.line.write(text.encode() + b"\n")

    def command(self, text: str, check: bool = True, timeout: float | None = None) -> Record:
        verb, _, rest = [*text.split(maxsplit=2), "", ""][:3]
        if verb != "send":
            raise RefusedError(f"'{text}' needs the hypervisor; a bare kernel takes only `send`")
        self.send(rest)
        return {"type": "reply", "ok": True}

    def _read_line(self, raw: str) -> None:
        self._accept({"type": "guest", "vm": self.vms[0], "line": raw.rstrip("\r")})
