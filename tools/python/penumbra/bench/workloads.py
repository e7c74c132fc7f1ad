"""What can be measured: the built-in workloads, and the user's commands."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from ..errors import UsageError
from ..guest import MEMORY
from ..units import MIB, mebibytes, round_up
from . import datasets, hpcc, supplies
from .supplies import debian

GUEST_FOLDER = "/opt/workloads"

_THREADS = 4  # of each parallel program
_KERNELS = {"i386": "builtin:686-pae"}
_SYSTEM_MEMORY = 192 * MIB  # for Linux and the programs' own files, with room for huge pages
_HEAP_GROWTH = 1.5  # tables that double in size make a heap grow in steps

Needs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Workload:
    name: str
    command: str
    check: str | None = None  # the user's, run afterwards
    setup: str | None = None  # the user's, run first
    collect: tuple[str, ...] = ()  # globs of the files to bring back
    collect_limit: int = 0  # bytes
    builtin: bool = False  # it prints the same on every correct machine
    marks_parts: bool = False  # it prints BEGIN and END around what it measures
    program: "Program | None" = None
    count: int = 0
    kernel: str | None = None  # under build/: it boots in Linux's place, with `command` as its own
    needs: Needs = ()  # keys of the VM, for a user who has not set them

    @property
    def stamp(self) -> str:
        """The guest's file with the command that a program's inputs were made for."""
        return f"{GUEST_FOLDER}/{self.name}.command"


@dataclass(frozen=True)
class Program:
    """A function of programs.sh."""

    count: int  # at scale 1
    supply: supplies.Supply | None = None
    mebibytes: int = 0  # of heap and files at scale 1, if they are large and grow with the count
    cpus: int = 1
    architecture: str = "amd64"
    rounds: int = 1  # of its main work, on the same heap

    def workload(self, name: str, scale: float) -> Workload:
        count = max(1, round(self.count * scale))
        command = f"{GUEST_FOLDER}/programs.sh {name} {count} {self.cpus} {self.rounds}"
        memory = _SYSTEM_MEMORY + round(self.mebibytes * MIB * scale * _HEAP_GROWTH)
        needs = _needs(self.cpus, memory, _KERNELS.get(self.architecture))
        return Workload(name, command, builtin=True, program=self, count=count, needs=needs)


@dataclass(frozen=True)
class Phases:
    """Workloads of mmuload, one after the other, each with its own share of the scale."""

    shares: Sequence[tuple[str, float]]
    mmuload: str = "mmuload"  # with its options
    cpus: int = 1

    def workload(self, name: str, scale: float) -> Workload:
        steps = [f"{self.mmuload} {share * scale:.6g} {phase}" for phase, share in self.shares]
        command = " && ".join(steps)
        return Workload(name, command, builtin=True, marks_parts=True, needs=_needs(self.cpus))


def _needs(cpus: int, memory: int = 0, kernel: str | None = None) -> Needs:
    """Only what the usual guest lacks, so that the workloads which fit it can share a boot."""
    keys = {
        "cpus": cpus > 1 and str(cpus),
        "memory": memory > MEMORY and f"{mebibytes(round_up(memory, 64 * MIB))}M",
        "kernel": kernel,
    }
    return tuple((key, value) for key, value in keys.items() if value)


# The scales at which mmuload takes a billion cycles or so on the lab machine, in nested mode.
_MMULOAD = {
    "forkwait": 5.0,
    "forkexec": 4.5,
    "pagefault": 6.0,
    "cow": 6.5,
    "mprotect": 5.5,
    "ctxswitch": 6.0,
    "gups": 0.25,
    "compute": 7.0,
    "stride": 3.2,
}
# These are built to make a policy oscillate.
_TRAPS = {"boundary": 2.1, "seesaw": 2.3}
# These are for a hypervisor that chooses the size of pages: one to gain on, and two to lose on.
_PAGES = {"chase": 5.0, "remap": 1.0, "forkheap": 1.0}
_SCALES = _MMULOAD | _TRAPS | _PAGES | {"pair": 5.0, "sparse": 6.0}


def _mix(*phases: tuple[str, float]) -> Phases:
    """Each phase runs at that share of its own scale."""
    return Phases([(name, _SCALES[name] * share) for name, share in phases])


def _each(names: Iterable[str]) -> dict[str, Phases]:
    return {name: _mix((name, 1)) for name in names}


_GRAPHS = supplies.driver("graphs", "liblemon-dev")
_STORE = supplies.driver("store", "libtkrzw-dev", "zlib1g-dev")
_JELLYFISH = debian("jellyfish", "usr/bin/jellyfish", datasets.genome)

_PROGRAMS = {
    "compile": Program(5, debian("cpp-12", "usr/lib/gcc/*/*/cc1", supplies.c_sources)),
    "script": Program(180),
    "mincost": Program(200_000, _GRAPHS, 90),
    "bzip2": Program(2_700_000, debian("bzip2", "bin/bzip2", datasets.prose)),
    "perl": Program(75_000, debian("perl-base", "usr/bin/perl")),
    "randomaccess": Program(16384, hpcc.supply),
    "fft": Program(65536, hpcc.supply),
    "sqlite": Program(110_000, debian("sqlite3", "usr/bin/sqlite3")),
}
# These take about a billion instructions each.
_LARGE = {
    "kvstore": Program(400_000, _STORE, 70),
    "bfs": Program(800_000, _GRAPHS, 65),
    "sat": Program(70_000, debian("cadical", "usr/bin/cadical", datasets.formula), 55),
    "kmers": Program(600_000, _JELLYFISH, 60),
    "suffixtree": Program(2_500_000, debian("mummer", "usr/bin/mummer", datasets.genome), 45),
    "partition": Program(400_000, debian("metis", "usr/bin/gpmetis", datasets.mesh), 70),
    "svm": Program(
        30_000, debian("liblinear-tools", "usr/bin/liblinear-train", datasets.examples), 60
    ),
    "perfecthash": Program(1_000_000, debian("libcmph-tools", "usr/bin/cmph", datasets.keys), 50),
}
# As in real use, the time to build the heap is then a small part of the whole.
_ROUNDS = {"kvstore": 10, "bfs": 10, "sat": 10, "suffixtree": 20}
_LONG = {f"{name}-long": replace(_LARGE[name], rounds=rounds) for name, rounds in _ROUNDS.items()}
_PARALLEL = {
    "pigz": Program(5_000_000, debian("pigz", "usr/bin/pigz", datasets.prose), 10, _THREADS),
    "zstd": Program(3_200_000, debian("zstd", "usr/bin/zstd", datasets.prose), 60, _THREADS),
    "mergesort": Program(530_000, debian("coreutils", "usr/bin/sort", datasets.keys), 80, _THREADS),
    "align": Program(
        2_000_000, debian("minimap2", "usr/bin/minimap2", datasets.genome), 50, _THREADS
    ),
}
_I386 = {
    "suffixtree32": Program(
        2_000_000,
        debian("mummer", "usr/bin/mummer", datasets.genome, "i386"),
        35,
        architecture="i386",
    )
}
# For judging a policy. Never look at these while developing or tuning one.
_UNSEEN = {
    "xz": Program(350_000, debian("xz-utils", "usr/bin/xz", datasets.prose)),
    "mawk": Program(2_500_000, debian("mawk", "usr/bin/mawk", datasets.prose), 25),
    "gnugo": Program(3, debian("gnugo", "usr/games/gnugo")),
    "make": Program(200, debian("make", "usr/bin/make")),
    "lua": Program(120_000, debian("lua5.4", "usr/bin/lua5.4"), 35),
}

_USUAL: dict[str, Mapping[str, Program | Phases]] = {
    "micro": _each(_MMULOAD),
    "programs": _PROGRAMS,
    "mixes": {
        "mix-fork": _mix(("stride", 0.4), ("forkwait", 0.12), ("stride", 0.4), ("forkexec", 0.12)),
        "mix-memory": _mix(("pagefault", 0.12), ("gups", 0.5), ("mprotect", 0.12), ("stride", 0.3)),
    },
    "traps": _each(_TRAPS),
}
_GROUPS: dict[str, Mapping[str, Program | Phases]] = _USUAL | {
    "large": _LARGE,
    "long": _LONG,
    "parallel": _PARALLEL,
    "i386": _I386,
    "unseen": _UNSEEN,
    "pages": _each(_PAGES),
    "thp": {
        f"{name}-thp": replace(phases, mmuload="mmuload --thp")
        for name, phases in _each(("gups", *_PAGES)).items()
    },
}

BUILTIN = {name: kind for group in _GROUPS.values() for name, kind in group.items()}
BUILTIN["pair"] = replace(_mix(("pair", 1)), cpus=2)
BUILTIN["sparse"] = _mix(("sparse", 1))
USUAL = [name for group in _USUAL.values() for name in group]  # when none is asked for

# The cost of single operations. It is not in the usual set, as it needs a boot of its own.
NANO = Workload("nano", "bench", kernel="guests/nano/nano.bin")

GROUPS = {name: list(group) for name, group in _GROUPS.items()}
NAMES = [*BUILTIN, NANO.name, *GROUPS]


def portable(architecture: str | None) -> list[str]:
    """Those that need no files, and the programs for a guest of that architecture."""
    return [
        name
        for name, kind in BUILTIN.items()
        if isinstance(kind, Phases) or kind.architecture == architecture
    ]


def _builtin_names(words: Sequence[str]) -> list[str]:
    names = []
    for word in (part.strip().lower() for text in words for part in text.split(",")):
        if word not in NAMES:
            hint = "".join(f" (did you mean {near}?)" for near in get_close_matches(word, NAMES, 1))
            raise UsageError(f"no workload is called '{word}'{hint}; there are {', '.join(NAMES)}")
        names += GROUPS.get(word, [word])
    return list(dict.fromkeys(names))


def _named(option: str, words: Sequence[str]) -> dict[str, str]:
    commands: dict[str, str] = {}
    for word in words:
        name, _, command = word.partition("=")
        name = name.strip()
        if not name or not command.strip() or re.search(r"[\x00-\x1f\x7f]", name):
            raise UsageError(f"{option} takes NAME=CMD, not {shlex.quote(word)}")
        if name in commands:
            raise UsageError(f"{option} is given twice for {name}")
        commands[name] = command
    return commands


def steps(option: str, words: Sequence[str], chosen: Sequence[Workload]) -> dict[str, str]:
    """The commands of --check or --setup, by the workloads that they go with."""
    commands, names = _named(option, words), [workload.name for workload in chosen]
    for name in commands.keys() - names:
        raise UsageError(f"{option} {name}: no such workload is run; there are {', '.join(names)}")
    if any(workload.kernel and workload.name in commands for workload in chosen):
        raise UsageError(f"{option} {NANO.name}: that guest has no shell")
    return commands


def choose(
    names: Sequence[str], commands: Sequence[str], checks: Sequence[str], scale: float
) -> list[Workload]:
    """What --workload, --command, --check and --scale ask for."""
    chosen = {
        name: NANO if name == NANO.name else BUILTIN[name].workload(name, scale)
        for name in _builtin_names(names)
    }
    for name, command in _named("--command", commands).items():
        if name in chosen:
            raise UsageError(f"--command {name} has the name of a --workload; give it another")
        chosen[name] = Workload(name, command)
    checking = steps("--check", checks, list(chosen.values()))
    return [replace(workload, check=checking.get(name)) for name, workload in chosen.items()]
