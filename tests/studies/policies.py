"""The measurements of docs/results.md: each mode and policy on many workloads. They judge nothing.

make policy-study [PARTS="programs unseen"]

Each guest is a `penumbra bench` of its own under build/policy-study, so that they can run side by
side. Finished runs are kept: delete that folder after changing the hypervisor.
"""

import argparse
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from penumbra import tree
from penumbra.bench import tables
from penumbra.bench.figures import Figures
from penumbra.bench.results import Results
from penumbra.bench.variants import MODES

OUT = tree.ROOT / "build/policy-study"
PENUMBRA = tree.ROOT / "tools/penumbra"

USUAL = (*MODES, "adaptive")
BARE = ("bare", "bare-huge:bare,guest.thp=always")

# Workloads and their scale. The lab is slow, so they are small, and mmuload's share a guest.
PROGRAMS = {"large": 0.5, "compile,script": 0.15}
TABLE_BOUND = "forkwait,forkexec,pagefault,cow,mprotect,ctxswitch,compute"
CHURN = {"remap-thp,forkheap-thp": 0.3}
LASTING = {
    "bfs-long": 0.5,
    "suffixtree-long": 0.5,
    "randomaccess": 4,
    "chase-thp": 3,
    "gups-thp": 20,
    "kvstore-long": 0.5,
    "sat-long": 0.5,
}


@dataclass(frozen=True)
class Experiment:
    name: str
    scales: dict
    configs: tuple = USUAL
    thp: str = "never"
    options: tuple = ()
    machine: str = "lab-svm"
    traced: bool = False

    @property
    def folder(self):
        return OUT / f"{self.name}-{self.thp}"

    def runs(self):
        return [(workload, config) for workload in self.scales for config in self.configs]

    def folder_of(self, workload, config):
        return self.folder / f"{workload.partition(',')[0]}-{re.split('[:,]', config)[0]}"


def bench(experiment, workload, config):
    folder = experiment.folder_of(workload, config)
    if (folder / "done").exists():
        return
    words = ["--workload", workload, "--scale", str(experiment.scales[workload]), "--resume"]
    words += ["--config", config, "--machine", experiment.machine, "--out", folder, "--reuse-guest"]
    words += ["--set", f"guest.thp={experiment.thp}", *experiment.options]
    words += ["--no-trace"] * (not experiment.traced)
    done = subprocess.run([PENUMBRA, "bench", *words], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{folder}:\n{done.stderr}")
    (folder / "done").touch()


def pooled(experiment):
    """The runs as those of one bench, which `report` and `tune` can read."""
    parts = [Results.load(experiment.folder_of(*run)) for run in experiment.runs()]
    runs = [
        run | ({"trace": f"{part.folder.name}/{run['trace']}"} if "trace" in run else {})
        for part in parts
        for run in part.runs
    ]
    results = Results(experiment.folder, parts[0].document | {"runs": runs})
    results.save()
    return results


def show(experiment):
    results = pooled(experiment)
    print(f"==== {experiment.folder.name}, on {experiment.machine}", *experiment.options)
    for table in tables.summary(results.runs, results.document)[:2]:
        print(table.text())
    figures = Figures(results.runs)
    if "adaptive" in figures.labels:
        counts = [f"{w} {figures.of(w, 'adaptive')[-1]['switches']}" for w in figures.workloads]
        print(f"Switches by adaptive: {', '.join(counts)}\n")


def run_all(experiments, jobs):
    with ThreadPoolExecutor(jobs) as pool:
        for experiment in experiments:
            list(pool.map(lambda run, each=experiment: bench(each, *run), experiment.runs()))
            show(experiment)


def both_ways(experiment):
    return [experiment, replace(experiment, thp="always")]


def programs(_):
    return both_ways(Experiment("programs", PROGRAMS))


def micro(_):
    """`mmuload` asks for small pages in the first of these, whatever the guest's setting."""
    return [
        Experiment("tables", {TABLE_BOUND: 0.1}),
        *both_ways(Experiment("pages", CHURN)),
    ]


def superpages(_):
    return [Experiment("superpages", LASTING, (*BARE, "nested", "adaptive"))]


def intel(_):
    options = ("--profile", "server-intel")
    return [Experiment("intel", LASTING, (*BARE, "adaptive"), "never", options, "lab-vmx")]


def tuned(training, policy):
    command = [PENUMBRA, "tune", training.folder, "--policy", policy]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(lines)
    settings = [
        f"{key}={value}" for key, value in re.findall(r"^(policy\.\w+) = (.*)", lines, re.M)
    ]
    return ",".join([f"{policy}-tuned:{policy}", *settings])


def unseen(jobs):
    """No rule, price or threshold has been adjusted with these programs in view."""
    scales = {f"{TABLE_BOUND},chase": 0.03, "bfs": 0.2}
    training = Experiment("training", scales, MODES, traced=True)
    run_all([training], jobs)
    configs = (*USUAL, tuned(training, "dsp"))
    return [Experiment("unseen", {"unseen": 0.3}, configs)]


def guests(_):
    isolated = ("--set", "guest.mitigations=on")
    return [
        Experiment("parallel", {"parallel": 0.25}),
        Experiment("i386", {"suffixtree32": 0.5}),
        Experiment("isolated", {"script,kvstore": 0.15}, options=isolated),
    ]


def pair(_):
    return [
        Experiment("pair", {"pair": 0.3}, (*USUAL, "whole:adaptive,paging_scope=vm")),
        Experiment("pair-long", {"pair": 2}),
    ]


def execution(_):
    """What the hybrid costs, or gains, beside a hypervisor with no translator."""
    usual = ("adaptive", "direct:adaptive,execution=direct")
    held = ("shadow", "direct:shadow,execution=direct")
    return [
        Experiment("execution", PROGRAMS | CHURN | {TABLE_BOUND: 0.1, "unseen": 0.3}, usual),
        Experiment("execution-shadow", {TABLE_BOUND: 0.1}, held),
    ]


def costs(_):
    return [
        Experiment(name, {"bfs,script": 0.3}, options=("--profile", profile))
        for name, profile in {
            "exits-doubled": "server,exit.scale=2",
            "memory-halved": "server,memory.scale=0.5,l2.cycles=6,l3.cycles=23",
            "opteron": "opteron-2008",
        }.items()
    ]


def traps(_):
    return [Experiment("traps", {"traps,mixes": 0.5}, (*USUAL, "dsp", "dpms", "trend"))]


PARTS = {
    part.__name__: part
    for part in (programs, micro, superpages, intel, unseen, guests, pair, execution, costs, traps)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}; there are {', '.join(PARTS)}")
    for name in arguments.parts or PARTS:
        run_all(PARTS[name](arguments.jobs), arguments.jobs)


if __name__ == "__main__":
    main()
