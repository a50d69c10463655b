"""The targets of `cyclemap nvprof`. It needs a GPU, nvcc, ncu and PyTorch.

    nvprof.py [ncu] [speed] [training] [--program 'PROGRAM ARGS']...

`ncu` compares every launch of each --program, so give programs with few launches. `speed`
uses the first one.
"""

from __future__ import annotations

import argparse
import csv
import shlex
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable

from harness import CYCLEMAP, REPOSITORY, Command, result, run, scratch, side_by_side

GB = 1024**3
GLOBAL = "pipe_lsu_mem_global_op"
SHARED = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op"
THREADS = "smsp__sass_thread_inst_executed_op"

# nvprof's name: ncu's own metric, and the factor that turns its unit into nvprof's.
COUNTS = {
    "inst_executed": ("smsp__inst_executed.sum", 1.0),
    "gld_transactions": (f"l1tex__t_sectors_{GLOBAL}_ld.sum", 1.0),
    "gst_transactions": (f"l1tex__t_sectors_{GLOBAL}_st.sum", 1.0),
    "global_load_requests": (f"l1tex__t_requests_{GLOBAL}_ld.sum", 1.0),
    "global_store_requests": (f"l1tex__t_requests_{GLOBAL}_st.sum", 1.0),
    "inst_executed_global_loads": ("smsp__inst_executed_op_global_ld.sum", 1.0),
    "inst_executed_shared_loads": ("smsp__inst_executed_op_shared_ld.sum", 1.0),
    "inst_executed_shared_stores": ("smsp__inst_executed_op_shared_st.sum", 1.0),
    "flop_count_sp_add": (f"{THREADS}_fadd_pred_on.sum", 1.0),
    "flop_count_sp_fma": (f"{THREADS}_ffma_pred_on.sum", 1.0),
    "inst_fp_32": (f"{THREADS}_fp32_pred_on.sum", 1.0),
    "inst_integer": (f"{THREADS}_integer_pred_on.sum", 1.0),
    "inst_control": (f"{THREADS}_control_pred_on.sum", 1.0),
    "divergent_branch": ("smsp__sass_branch_targets_threads_divergent.sum", 1.0),
    "warps_launched": ("smsp__warps_launched.sum", 1.0),
}
# Shared transactions are here since they include retries, which differ between any two runs.
RATES = {
    "branch_efficiency": ("smsp__sass_average_branch_targets_threads_uniform.pct", 1.0),
    "warp_execution_efficiency": ("smsp__thread_inst_executed_per_inst_executed.ratio", 100 / 32),
    "gld_efficiency": ("smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct", 1.0),
    "gst_efficiency": ("smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct", 1.0),
    "shared_efficiency": ("smsp__sass_average_data_bytes_per_wavefront_mem_shared.pct", 1.0),
    "shared_load_transactions": (f"{SHARED}_ld.sum", 1.0),
    "shared_store_transactions": (f"{SHARED}_st.sum", 1.0),
    "gld_transactions_per_request": (
        f"l1tex__average_t_sectors_per_request_{GLOBAL}_ld.ratio",
        1.0,
    ),
    "gst_transactions_per_request": (
        f"l1tex__average_t_sectors_per_request_{GLOBAL}_st.ratio",
        1.0,
    ),
}
# Each is collected alone, so that it does not depend on which pass finds the caches cold.
OVER_TIME = {
    "achieved_occupancy": ("sm__warps_active.avg.pct_of_peak_sustained_active", 1 / 100),
    "ipc": ("sm__inst_executed.avg.per_cycle_active", 1.0),
    "sm_efficiency": ("sm__cycles_active.avg.pct_of_peak_sustained_elapsed", 1.0),
    "gld_throughput": (f"l1tex__t_bytes_{GLOBAL}_ld.sum.per_second", 1 / GB),
    "gst_throughput": (f"l1tex__t_bytes_{GLOBAL}_st.sum.per_second", 1 / GB),
    "dram_read_throughput": ("dram__bytes_read.sum.per_second", 1 / GB),
}

Row = dict[str, str]


def launches(text: bytes, first_column: str) -> list[Row]:
    """The rows of a CSV table that has a row of units."""
    lines = text.decode().splitlines()
    start = next(at for at, line in enumerate(lines) if line.startswith(f'"{first_column}"'))
    return list(csv.DictReader(line for line in lines[start:] if not line.startswith("==")))[1:]


def nvprof(flags: list[str], program: Command) -> list[Row]:
    command = [CYCLEMAP, "nvprof", "--csv", "--print-gpu-trace", *flags, *program]
    return launches(run(command).stderr, "Device")


def is_comparable(name: str, ours: float, theirs: float) -> bool:
    if name == "branch_efficiency":
        # ncu gives a kernel without branches 0%, and nvprof 100%.
        return (ours, theirs) != (100, 0)
    # A kernel that reads nothing still sees a few KB of the GPU's own traffic.
    return name != "dram_read_throughput" or max(ours, theirs) > 1


def against_ncu(programs: list[Command]) -> None:
    compare(programs, COUNTS | RATES)
    for name, metric in OVER_TIME.items():
        compare(programs, {name: metric})


def compare(programs: list[Command], table: dict[str, tuple[str, float]]) -> None:
    """Counts are compared launch by launch, and rates as each kernel's median."""
    flags = ["--csv", "--page=raw", "--print-units=base", "--clock-control=none"]
    flags += ["--cache-control=none", "--metrics", ",".join(name for name, _ in table.values())]
    errors: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for program in programs:
        theirs = launches(run(["ncu", *flags, *program]).stdout, "ID")
        pairs = list(zip(nvprof(["-m", ",".join(table)], program), theirs, strict=True))
        for name, (counter, factor) in table.items():
            groups: dict[tuple[str, int], list[tuple[float, float]]] = defaultdict(list)
            for index, (ours, other) in enumerate(pairs):
                values = float(ours[name]), factor * float(other[counter].replace(",", ""))
                if is_comparable(name, *values):
                    groups[ours["Kernel"], index if name in COUNTS else 0].append(values)
            for (kernel, _), group in groups.items():
                a, b = (statistics.median(side) for side in zip(*group, strict=True))
                # ncu prints two decimals.
                apart = max(0.0, abs(a - b) - 0.005 * factor)
                errors[name].append((apart / max(a, b, 1e-9), f"{kernel}: {a:g} and {b:g}"))
    report_agreement(errors)


def report_agreement(errors: dict[str, list[tuple[float, str]]]) -> None:
    for name, found in errors.items():
        limit = 0.0 if name in COUNTS else 0.05
        (worst, where), within = max(found), sum(error <= limit for error, _ in found)
        figure = f"{within} of {len(found)} agree; worst {worst:.1%}"
        figure += f" ({where})" if worst > limit else ""
        result(f"{name} against ncu", figure, "5%" if limit else "equal", worst <= limit)


def speed(program: Command) -> None:
    ncu = ["ncu", "--metrics", RATES["branch_efficiency"][0], *program]
    ours = [CYCLEMAP, "nvprof", "--metrics", "branch_efficiency", *program]
    ratio = side_by_side(lambda: run(ncu).wall_s, lambda: run(ours).wall_s, 3)
    result("--metrics branch_efficiency, time over ncu's", f"{ratio:.2f}", "below 1", ratio < 1)


def training() -> None:
    def step_ms(prefix: list[str], *flags: str) -> float:
        script = REPOSITORY / "tests/hardware/programs/train.py"
        printed = run([*prefix, sys.executable, script, "100", *flags]).stdout
        return float(printed.split()[0].removeprefix(b"step_ms="))

    native, ours = step_ms([]), step_ms([CYCLEMAP, "nvprof"])
    peer = step_ms([], "profiler")
    figure = f"{ours / native:.2f} ({ours:.1f} and {native:.1f} ms)"
    result("Summary of a training step, over native", figure, "1.35", ours <= 1.35 * native)
    result("The same, over torch.profiler", f"{ours / peer:.2f}", "below 1", ours < peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--program", action="append", type=shlex.split, default=[])
    arguments = parser.parse_args()
    parts = arguments.parts or ["ncu", "speed", "training"]
    with scratch() as folder:
        programs = arguments.program or [[folder / "known_counts"]]
        if not arguments.program and parts != ["training"]:
            source = REPOSITORY / "tests/nvprof/programs/known_counts.cu"
            run(["nvcc", "-arch=native", "-O2", source, "-o", *programs[0]])
        benchmarks: dict[str, Callable[[], None]] = {
            "ncu": lambda: against_ncu(programs),
            "speed": lambda: speed(programs[0]),
            "training": training,
        }
        for part in parts:
            benchmarks[part]()


if __name__ == "__main__":
    main()
