"""The timing run: what it costs, whether its times and stacks are right, and how it grows."""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import harness
from counting import workloads
from harness import CYCLEMAP, REPOSITORY, Command

WITH_STACKS = ["python3", "sqlite3", "cc1plus"]
PARTS = ["cost", "truth", "fallback", "stacks", "deep-stacks", "runtimes", "growth"]


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int
    under: Command = ()
    """The command that starts cyclemap, if any."""

    def record(self, command: Command, *flags: str) -> harness.Measured:
        shutil.rmtree(self.folder / "runs", ignore_errors=True)
        record = [CYCLEMAP, "record", "--pass", "time", "--untouched", "-o", "runs", *flags]
        return harness.run([*self.under, *record, "--", *command], cwd=self.folder)

    def merge(self) -> harness.Measured:
        return harness.run([CYCLEMAP, "merge", "runs"], cwd=self.folder)

    def report(self) -> Any:
        """Of the last recording."""
        self.merge()
        printed = harness.run([CYCLEMAP, "report", "--format", "json"], cwd=self.folder)
        return json.loads(printed.stdout)

    def slowdown(self, command: Command) -> tuple[float, float]:
        """Of the program itself, and with cyclemap's start and end.

        A shared host slows some runs by a third, so the fastest of alternating runs are compared.
        """
        timed = ["bash", "-c", 'TIMEFORMAT=%3R; time "$@"', "bash", *command]
        rounds = [(harness.run(timed), self.record(timed)) for _ in range(self.rounds)]
        native, sampled = zip(*rounds, strict=True)
        own = [min(float(it.stderr.split()[-1]) for it in runs) for runs in (native, sampled)]
        whole = [min(it.wall_s for it in runs) for runs in (native, sampled)]
        return own[1] / own[0], whole[1] / whole[0]

    def rows_over_native(self, command: Command) -> float:
        return harness.side_by_side(
            lambda: harness.run(command).cpu_s, lambda: self.sampled_s(command), self.rounds
        )

    def sampled_s(self, command: Command, *flags: str) -> float:
        self.record(command, *flags)
        return total_ns(self.report()) / 1e9

    def build(self, source: str) -> Path:
        program = self.folder / Path(source).stem
        harness.run(["gcc", "-O2", "-pthread", REPOSITORY / source, "-o", program])
        return program


def total_ns(report: Any) -> float:
    return float(sum(row["time_ns"]["value"] for row in report["rows"]))


def both(own: float, whole: float) -> str:
    return f"{own:.3f}x, or {whole:.3f}x with start-up"


def report_cost(bench: Bench, programs: Mapping[str, Command]) -> None:
    """Wall time over native, with stacks."""
    ratios = []
    for name, command in programs.items():
        ratios.append(bench.slowdown(command))
        harness.result(f"Timing {name}", both(*ratios[-1]), "1.08x", ratios[-1][0] <= 1.08)
    own, whole = (harness.geomean(column) for column in zip(*ratios, strict=True))
    harness.result("Timing, geomean", both(own, whole), "1.05x", own <= 1.05)
    start_s = min(bench.record(["true"]).wall_s for _ in range(bench.rounds))
    harness.result("Timing `true`", f"{start_s * 1e3:.0f} ms")


def report_truth(bench: Bench, name: str, command: Command) -> None:
    """The counts are the same in every run, so total time stands for ns per execution."""
    ratio = bench.rows_over_native(command)
    harness.result(f"Rows of {name}, over its native CPU time", f"{ratio:.3f}x")
    ratio = harness.side_by_side(
        lambda: bench.sampled_s(command, "--no-stacks"),
        lambda: bench.sampled_s(command),
        bench.rounds,
    )
    met = abs(ratio - 1) <= 0.03
    harness.result(
        f"ns per execution in {name}, with stacks over without", f"{ratio:.3f}x", "±3%", met
    )


def report_fallback(bench: Bench, command: Command) -> None:
    denied = replace(bench, under=[bench.build("tests/sampling/programs/deny_perf.c")])
    harness.result("Timing gzip without perf events", both(*denied.slowdown(command)))
    ratio = denied.rows_over_native(command)
    harness.result("Rows of gzip without perf events, over its native CPU time", f"{ratio:.3f}x")


def perf_inclusive(folder: Path, program: str) -> tuple[Counter[str], int]:
    """How many of perf's samples have each function on their stack, and how many there are."""
    script = ["perf", "script", "-i", "perf.data", "--no-inline", "--max-stack", "4096"]
    printed = harness.run([*script, "--comms", program, "-F", "ip,sym"], cwd=folder).stdout
    stacks = [
        block.strip().splitlines() for block in printed.decode().split("\n\n") if block.strip()
    ]
    names = [{line.split(None, 1)[-1] for line in stack} for stack in stacks]
    return Counter(name for stack in names for name in stack), len(stacks)


def report_stacks(bench: Bench, name: str, command: Command) -> None:
    """perf samples the very same execution. Its own sampling error widens the intervals."""
    perf = ["perf", "record", "-q", "-N", "-o", "perf.data", "-e", "cpu-clock:u", "-F", "997"]
    perf += ["--call-graph", "dwarf,65528", "-m", "8192", "--"]
    has_perf = shutil.which("perf") is not None
    replace(bench, under=perf if has_perf else ()).record(command)
    report = bench.report()
    complete = report["cpu"]["complete_stacks"]
    harness.result(f"Complete stacks in {name}", f"{complete:.1%}", "95%", complete >= 0.95)
    if has_perf:
        compare_with_perf(bench, name, report)


def compare_with_perf(bench: Bench, name: str, report: Any) -> None:
    theirs, samples = perf_inclusive(bench.folder, name)
    named = [(row["function"].split("(")[0], row) for row in report["rows"] if row["function"]]
    overloads = Counter(function for function, _ in named)
    shared = [(it, row["inclusive_ns"]) for it, row in named if overloads[it] == 1 and it in theirs]
    shared.sort(key=lambda pair: -pair[1]["value"])
    total, agreeing = total_ns(report), 0
    for function, ours in shared[:30]:
        share = theirs[function] / samples
        their_error = 1.96 * math.sqrt(share * (1 - share) / samples)
        our_error = (ours["high"] - ours["low"]) / 2 / total
        if abs(ours["value"] / total - share) <= math.hypot(our_error, their_error):
            agreeing += 1
        else:
            harness.result(function, f"{ours['value'] / total:.1%}, and {share:.1%} in perf")
    compared = len(shared[:30])
    figure, met = f"{agreeing} of {compared}", agreeing >= 0.9 * compared > 0
    harness.result(f"Inclusive shares in {name} that agree with perf's", figure, "90%", met)


def report_deep_stacks(bench: Bench) -> None:
    """Less locked memory gives the shorter copies of stacks that a machine with many cores has."""
    listing = [
        "cargo",
        "metadata",
        "--locked",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ]
    packages = json.loads(harness.run(listing, cwd=REPOSITORY).stdout)["packages"]
    [crate] = (it["targets"][0]["src_path"] for it in packages if it["name"] == "regex-lite")
    features = ['--cfg=feature="std"', '--cfg=feature="string"']
    source = REPOSITORY / "bench/programs/microbenchmarks.cpp"
    harness.run(["g++", "-O2", source, "-lbenchmark", "-o", "microbenchmarks"], cwd=bench.folder)
    programs: dict[str, Command] = {
        "rustc": ["rustc", "-O", "--edition=2021", "--crate-type=lib", *features, crate],
        "Google Benchmark": ["./microbenchmarks", "--benchmark_min_time=0.2"],
    }
    for name, command in programs.items():
        for copy_kib, locked_kib in [(63, 4096), (16, 256), (8, 0)]:
            limit = (locked_kib << 10) * len(os.sched_getaffinity(0))
            replace(bench, under=["prlimit", f"--memlock={limit}"]).record(command)
            whole = bench.report()["cpu"]["complete_stacks"]
            title = f"Whole stacks in {name}, with copies of {copy_kib} KiB"
            harness.result(title, f"{whole:.1%}", "95%", whole >= 0.95)


def report_runtimes(bench: Bench) -> None:
    """Runtimes that are not installed are left out."""
    tsc = REPOSITORY / "node_modules/typescript/bin/tsc"
    programs = REPOSITORY / "bench/programs"
    go = Path(shutil.which("gofmt") or "").resolve().parent.parent
    commands: list[Command] = [
        ["node", "--perf-basic-prof", tsc, "--project", REPOSITORY],
        ["python3.12", "-X", "perf", programs / "counting/objects.py", "1"],
        ["java", programs / "accuracy/Collect.java"],
        ["gofmt", "-l", go / "src/net"],
    ]
    for command in (it for it in commands if shutil.which(it[0])):
        bench.record(command)
        whole = bench.report()["cpu"]["complete_stacks"]
        harness.result(f"Whole stacks in {command[0]}", f"{whole:.1%}")


def report_growth(bench: Bench, seconds: float) -> None:
    program = bench.build("bench/programs/wandering_calls.c")
    for length, threads in [
        (seconds / 10, 2),
        (seconds / 10, 200),
        (seconds / 10, 2000),
        (seconds, 2),
    ]:
        recording = bench.record([program, str(length), str(threads)])
        recording_mb = sum(file.stat().st_size for file in bench.folder.glob("runs/*/*")) / 1e6
        merging = bench.merge()
        size_mb = (bench.folder / "profile.cyclemap").stat().st_size / 1e6
        harness.result(
            f"{length:.0f} s in {threads} threads, two at a time ({recording.cpu_s:.0f} s of CPU)",
            f"{size_mb:.1f} MB profile, {recording_mb:.0f} MB recording; "
            f"{recording.peak_mb:.0f} MB to record, "
            f"{merging.peak_mb:.0f} MB and {merging.wall_s:.0f} s to merge",
            "20 MB profile",
            size_mb <= 20,
        )


def report_programs(bench: Bench, parts: list[str], names: list[str] | None) -> None:
    """Programs that are not installed are left out."""
    programs = {name: it for name, it in workloads(bench.folder).items() if shutil.which(it[0])}
    if "cost" in parts:
        report_cost(bench, {name: programs[name] for name in names or programs})
    for name in ["gzip", "python3"] if "truth" in parts else []:
        report_truth(bench, name, programs[name])
    if "fallback" in parts:
        report_fallback(bench, programs["gzip"])
    for name, command in programs.items():
        if "stacks" in parts and name in WITH_STACKS:
            report_stacks(bench, name, command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--programs", nargs="+", help="those whose cost to measure")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=600, help="of the longest run")
    options = parser.parse_args()
    parts = options.only or PARTS
    with harness.scratch() as folder:
        bench = Bench(folder, options.rounds)
        # It goes first, since a child's peak memory counts that of this script.
        if "growth" in parts:
            report_growth(bench, options.seconds)
        if "deep-stacks" in parts:
            report_deep_stacks(bench)
        if "runtimes" in parts:
            report_runtimes(bench)
        if set(parts) - {"growth", "deep-stacks", "runtimes"}:
            report_programs(bench, parts, options.programs)


if __name__ == "__main__":
    main()
