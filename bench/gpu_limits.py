"""Each kernel's limit against ncu's, and predicted speed-ups against those of real fixes.

The programs are public ones that you have built with -lineinfo; docs/benchmarks.md lists them.
Where a fix keeps a kernel's name, build it with -DNAME=NAME_fixed. Profiling needs a GPU and ncu.
Whatever the folder already holds is not run again, so a changed estimator is judged with neither.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
import shlex
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import CYCLEMAP, result, run

Json = dict[str, Any]

OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
# Each of ncu's metrics, and the unit that it is part of.
UNITS = {
    "dram__throughput": "dram",
    "lts__throughput": "l2",
    "l1tex__throughput": "l1",
    "sm__inst_executed_pipe_lsu": "l1",
    "sm__pipe_tensor_cycles_active": "tensor",
    "sm__pipe_fma_cycles_active": "fp32",
    "sm__pipe_fp64_cycles_active": "fp64",
    "sm__pipe_alu_cycles_active": "integer",
    "sm__pipe_fmaheavy_cycles_active": "integer",
    "sm__inst_executed_pipe_xu": "special",
    "sm__issue_active": "issue",
}


@dataclass(frozen=True)
class Pair:
    """Two kernels, and the kinds of finding, or the stall, that name the change between them."""

    before: str
    after: str
    causes: tuple[str, ...]


@dataclass(frozen=True)
class Cases:
    kernels: list[str]
    pairs: list[Pair]


CASES = {
    # The model was developed on these.
    "tuning": Cases(
        [
            *["copy", "copySharedMem", "transposeNaive", "transposeCoalesced"],
            *["transposeNoBankConflicts", "sgemm_naive", "sgemm_shared_mem_block"],
            *["sgemm1DBlocktiling", "sgemmVectorize"],
            *[f"reduce{step}" for step in range(5)],
        ],
        [
            Pair("transposeNaive", "transposeCoalesced", ("uncoalesced",)),
            Pair("transposeCoalesced", "transposeNoBankConflicts", ("bank_conflicts",)),
            Pair("sgemm_naive", "sgemm_global_mem_coalesce", ("uncoalesced",)),
            Pair("sgemm_shared_mem_block", "sgemm1DBlocktiling", ("repeated_loads",)),
            Pair("reduce0", "reduce1", ("divergence", "slow_arithmetic")),
            Pair("reduce1", "reduce2", ("bank_conflicts",)),
            Pair("reduce3", "reduce4", ("barrier",)),
            Pair("bpnn_layerforward_opt1", "bpnn_layerforward_opt2", ("slow_arithmetic",)),
            Pair("needle_cuda_shared_1", "needle_cuda_shared_1_fixed", ("barrier",)),
            Pair("likelihood_kernel", "likelihood_kernel_fixed", ("small_grid",)),
        ],
    ),
    # These were chosen at the same time, and first profiled when the model was finished.
    "held-out": Cases(
        [
            *["sgemmWarptiling", "MatrixMulCUDA", "compute_gemm", "compute_dgemm_async_copy"],
            *["binomialOptionsKernel", "convolutionRowsKernel", "histogram256Kernel"],
            *["histogram64Kernel", "bitonicSortShared", "kernel_gpu_cuda", "dynproc_kernel"],
            *["calculate_temp", "derivative_x", "derivative_z", "testKernel<RGBA32_misaligned>"],
        ],
        [
            Pair("sgemm_global_mem_coalesce", "sgemm_shared_mem_block", ("repeated_loads",)),
            Pair("sgemm1DBlocktiling", "sgemm2DBlocktiling", ("repeated_loads",)),
            Pair("transposeCoalesced", "transposeNoBankConflicts", ("bank_conflicts",)),
            Pair("testKernel<RGBA32_misaligned>", "testKernel<RGBA32>", ("uncoalesced",)),
            Pair("derivative_z", "derivative_z_lPencils", ("uncoalesced",)),
            Pair("histogram", "histogram_fixed", ("contended_atomic",)),
            Pair("bpnn_layerforward_CUDA", "bpnn_layerforward_opt1", ("barrier",)),
            Pair("calculate_temp", "calculate_temp_fixed", ("double_precision",)),
            Pair("Fan2", "Fan2_fixed", ("small_blocks",)),
            Pair("kernel_compute_cost", "kernel_compute_cost_fixed", ("small_grid",)),
        ],
    ),
}


def measure(folder: Path, name: str, command: list[str]) -> None:
    """ncu reads each kernel's second launch, or its only one, at the clocks that cyclemap saw."""
    profile, truth = folder / f"{name}.cyclemap", folder / f"{name}.csv"
    if not profile.exists():
        run([CYCLEMAP, "run", "--runs", "1", "--calibrate", "-o", profile, "--", *command])
    if not truth.exists():
        flags = "--cache-control none --clock-control none --kernel-name-base mangled"
        flags += " --kernel-id :::1|2 --page raw --csv --print-units base"
        flags += " --print-kernel-base demangled"
        metrics = ",".join(metric + OF_PEAK for metric in UNITS)
        run(["ncu", *flags.split(), "--metrics", metrics, "--log-file", truth, *command])


def is_named(full: str, name: str) -> bool:
    return re.match(rf"(void )?{re.escape(name)}[<(]", full) is not None


def busiest_units(path: Path) -> dict[str, tuple[str, float]]:
    lines = [line for line in path.read_text().splitlines() if line.startswith('"')]
    busiest = {}
    for row in csv.DictReader(lines):
        if row["Kernel Name"]:
            loads = [(unit, float(row[metric + OF_PEAK])) for metric, unit in UNITS.items()]
            busiest[row["Kernel Name"]] = max(loads, key=lambda load: load[1])
    return busiest


class Saved:
    """The kernels and findings of all profiles in a folder, and ncu's verdicts."""

    def __init__(self, folder: Path) -> None:
        self.kernels: list[Json] = []
        self.findings: list[Json] = []
        self.truths: dict[str, tuple[str, float]] = {}
        for path in sorted(folder.glob("*.cyclemap")):
            report = json.loads(run([CYCLEMAP, "report", path, "--format", "json"]).stdout)
            self.kernels += report["kernels"]
            self.findings += report["findings"]
        for path in sorted(folder.glob("*.csv")):
            self.truths |= busiest_units(path)

    def kernel(self, name: str) -> Json | None:
        found = [it for it in self.kernels if is_named(it["name"], name)]
        if len(found) > 1:
            raise SystemExit(f"{len(found)} of the profiled kernels are named {name}")
        return found[0] if found else None


def judge_limits(saved: Saved, names: list[str]) -> None:
    """A kernel that was not measured counts against the target."""
    same = close = judged = 0
    for name in names:
        kernel = saved.kernel(name)
        truth = next((it for full, it in saved.truths.items() if is_named(full, name)), None)
        if not kernel or not truth:
            result(name, "not measured")
            continue
        limit = kernel["limit"] or {"unit": "none", "percent": float("nan")}
        unit, percent = truth
        judged += 1
        same += limit["unit"] == unit
        close += limit["unit"] == unit and abs(limit["percent"] - percent) <= 5
        result(name, f"{limit['unit']} {limit['percent']:.0f}%", f"{unit} {percent:.0f}%")
    least = len(names) - 2
    target = f"{least} of {len(names)}"
    result("ncu's busiest unit", f"{same} of {judged}", target, same >= least)
    result("And within 5 points", f"{close} of {judged}", target, close >= least)


def judge_gains(saved: Saved, pairs: list[Pair]) -> None:
    """The prediction is the first finding's, whatever it names. With none, it is no speed-up."""
    named, held, errors = 0, 0, []
    for pair in pairs:
        before, after = saved.kernel(pair.before), saved.kernel(pair.after)
        if not before or not after:
            result(pair.before, "not measured")
            continue
        ns = before["duration_ns"]["value"]
        speed_up = ns / before["launches"] / (after["duration_ns"]["value"] / after["launches"])
        first = next((it for it in saved.findings if it["function"] == before["name"]), {})
        cause = first.get("reason", first.get("kind", "no finding"))
        gain = first.get("gain_ns") or {"value": 0, "low": 0, "high": 0}
        predicted = ns / (ns - gain["value"])
        named += cause in pair.causes
        held += gain["low"] <= ns - ns / speed_up <= gain["high"]
        errors.append(abs(predicted / speed_up - 1))
        result(pair.before, f"{cause}, {predicted:.2f}x", f"{pair.causes[0]}, {speed_up:.2f}x")
    error = statistics.median(errors or [float("nan")])
    result("The first finding names the fix", f"{named} of {len(errors)}", "8 of 10", named >= 8)
    result("Median error of the speed-up", f"{error:.0%}", "under 20%", error < 0.2)
    result("The gain's interval holds", f"{held} of {len(errors)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", choices=CASES)
    parser.add_argument("folder", type=Path, help="where profiles and ncu's output are kept")
    parser.add_argument(
        "programs", nargs="*", metavar="NAME=COMMAND", help="a program with some of the kernels"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for program in arguments.programs:
        name, _, command = program.partition("=")
        measure(arguments.folder, name, shlex.split(command))
    saved, cases = Saved(arguments.folder), CASES[arguments.cases]
    judge_limits(saved, cases.kernels)
    judge_gains(saved, cases.pairs)


if __name__ == "__main__":
    main()
