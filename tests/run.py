"""Runs make's checks and then pytest, goes on after a failure, and counts the results."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

MOST_EMULATORS = 4  # at once; each takes a gigabyte or more, and up to two cores


def run_check(target, jobs):
    """A target counts as the cmocka cases that it ran, or else as one test."""
    print(f"make {target} ...", end=" ", flush=True)
    started = time.monotonic()
    done = subprocess.run(
        ["make", "--silent", "--keep-going", "--output-sync", f"--jobs={jobs}", target],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=os.environ | {"MAKEFLAGS": ""},
        check=False,
    )
    passed = len(re.findall(r"^\[ +OK \]", done.stdout, re.MULTILINE))
    failed = sum(map(int, re.findall(r"^\[ +FAILED +\] .*?(\d+) test", done.stdout, re.MULTILINE)))
    print(f"{'FAILED' if done.returncode else 'ok'} ({time.monotonic() - started:.0f} s)")
    if done.returncode:
        print(re.sub(r"(?m)^\[ +(RUN|OK) +\].*\n", "", done.stdout), flush=True)
        return Counter(passed=passed, failed=failed or 1)
    return Counter(passed=passed or 1)


def run_pytest(jobs, long):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        options = [f"-n{min(jobs, MOST_EMULATORS)}", "--dist=loadgroup", f"--junitxml={report}"]
        options += ["--durations=10", "-m", "long" if long else "not long"]
        status = subprocess.call([sys.executable, "-m", "pytest", *options])
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
    counts = Counter(outcome(case) for case in cases)
    if status and not counts["failed"]:
        counts["failed"] = 1
    return counts


def outcome(case):
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--long", action="store_true")
    arguments = parser.parse_args()
    counts = sum((run_check(target, arguments.jobs) for target in arguments.checks), Counter())
    counts += run_pytest(arguments.jobs, arguments.long)
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped, for the reasons above")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
