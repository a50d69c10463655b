"""CPython's own regression tests give the same result, test by test, counted as native.

`--once` compares them under `run --once`, which counts by bursts, in place of the counting run.
It needs a Python with its `test` package, which Debian ships as libpython3-testsuite.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from xml.etree import ElementTree

import harness

SUITES = """
signal subprocess threading mmap ctypes os posix faulthandler fork1 resource thread threadsignals
threading_local select selectors poll epoll fcntl pty tempfile shutil wait3 wait4 time gc
exceptions generators math struct re json zlib bz2 lzma hashlib sqlite3 queue
""".split()
RECORD = [harness.CYCLEMAP, "record", "--pass", "count", "-o", "recordings", "--"]
ONCE = [harness.CYCLEMAP, "run", "--once", "-o", "once.cyclemap", "--"]
VERDICTS = ("failure", "error", "skipped")

Outcomes = dict[str, str]


def outcomes(launcher: list[str], python: str, suite: str) -> Outcomes:
    with harness.scratch() as folder:
        report = folder / "junit.xml"
        command = [python, "-m", "test", "--timeout", "900", "--junit-xml", str(report)]
        finished = subprocess.run(
            [*launcher, *command, f"test_{suite}"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        found = {f"test_{suite}": f"status {finished.returncode}"}
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else []:
            verdicts = (part.tag for part in case if part.tag in VERDICTS)
            found[case.get("name", suite)] = next(verdicts, "passed")
    for line in finished.stderr.decode(errors="replace").splitlines():
        if line.startswith("cyclemap") and not line.startswith("cyclemap: saved"):
            print(f"test_{suite}: {line}", file=sys.stderr)
    return found


def compare(launcher: list[str], python: str, suite: str) -> tuple[int, int]:
    """How many tests pass natively, and how many end otherwise when counted."""
    native, counted = outcomes([], python, suite), outcomes(launcher, python, suite)
    differing = sorted(name for name in native | counted if native.get(name) != counted.get(name))
    for name in differing:
        print(f"{name}: {native.get(name)} natively, {counted.get(name)} counted", file=sys.stderr)
    passed = sum(outcome == "passed" for outcome in native.values())
    print(f"test_{suite}: {passed} pass natively, {len(differing)} differ", file=sys.stderr)
    return passed, len(differing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--once", action="store_true")
    parser.add_argument("suites", nargs="*", default=SUITES)
    options = parser.parse_args()
    # A shell starts background jobs with these ignored, which several tests would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    launcher, how = (ONCE, "under `run --once`") if options.once else (RECORD, "counted")
    with ThreadPoolExecutor(options.jobs) as pool:
        suites = list(pool.map(partial(compare, launcher, options.python), options.suites))
    passed, differing = (sum(column) for column in zip(*suites, strict=True))
    figures = f"{differing} differ; {passed} pass natively, in {len(suites)} suites"
    met = differing == 0 and all(passed for passed, _ in suites)
    harness.result(f"CPython's tests, {how}", figures, "0 differ, and every suite runs", met)


if __name__ == "__main__":
    main()
