"""What one run with default flags gives on a GPU, and what it costs. Needs nvcc, ncu and PyTorch.

The public programs are given by path: nanoGPT's folder with the data of `shakespeare_char`
prepared, SGEMM_CUDA's `sgemm` built with -lineinfo, and any commands for `--public`.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
import shlex
import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpu_accuracy import CYCLES, INSTRUCTIONS, SHORTEST_NS, Pair, by_symbol, coverage, half_width
from harness import CYCLEMAP, REPOSITORY, Command, result, rows, run, scratch

PROGRAMS = REPOSITORY / "tests/hardware/programs"
NO_GRAPHS = {"XLA_FLAGS": "--xla_gpu_enable_command_buffer="}
STEPS = 200
COUNTED_STEPS = 3


def step_and_loss(printed: bytes) -> tuple[float, float]:
    """nanoGPT prints each step, and our own programs their median."""
    text = printed.decode()
    if steps := re.findall(r"iter \d+: loss (\S+), time (\S+)ms", text):
        later = steps[len(steps) // 2 :]
        return statistics.median(float(ms) for _, ms in later), float(steps[-1][0])
    [(step_ms, loss)] = re.findall(r"step_ms=(\S+) result=(\S+)", text)
    return float(step_ms), float(loss)


def report(profile: Path) -> dict[str, Any]:
    flags = ["--by", "function", "--format", "json"]
    whole: dict[str, Any] = json.loads(run([CYCLEMAP, "report", profile, *flags]).stdout)
    return whole


def job(
    name: str, command: Command, profile: Path, cwd: Path, env: Mapping[str, str] | None = None
) -> None:
    native_ms, native_loss = step_and_loss(run(command, cwd, env=env).stdout)
    profiled = run([CYCLEMAP, "run", "--once", "-o", profile, "--", *command], cwd, env=env)
    step_ms, loss = step_and_loss(profiled.stdout)
    whole = report(profile)
    times = [(it, it["duration_ns"]["value"]) for it in whole["kernels"]]
    known = sum(ns for it, ns in times if it["counts"] == "scaled" and it["limit"])
    share = known / sum(ns for _, ns in times)
    result(f"{name}: counts, causes and a limit", f"{share:.1%}", "90%", share >= 0.9)
    result("Its last loss", f"{loss} against {native_loss}")
    ratio, paused_s = step_ms / native_ms, whole["gpu"]["paused_ns"] / 1e9
    result("Its step", f"{ratio:.2f} times native's {native_ms:.1f} ms", "1.12", ratio <= 1.12)
    result("Its windows and other pauses", f"{paused_s:.1f} s", "6 s", paused_s < 6)


def totals(scaled: Path, command: Command, folder: Path) -> None:
    """Against a counting run of a few steps, for the kernels that each step launches alike."""
    counted = folder / "counted.cyclemap"
    run([CYCLEMAP, "count", "--device", "gpu", "--executions-only", "-o", counted, "--", *command])

    def per_step(profile: Path, steps: int, counts: str) -> dict[str, tuple[float, float]]:
        whole = report(profile)
        instructions = {it["function"]: it["instructions"] for it in whole["rows"]}
        return {
            it["name"]: (it["launches"] / steps, instructions[it["name"]] / steps)
            for it in whole["kernels"]
            if it["counts"] == counts and not it["variant"]
        }

    ours, truths = per_step(scaled, STEPS, "scaled"), per_step(counted, COUNTED_STEPS, "exact")
    alike = [name for name, it in truths.items() if name in ours and ours[name][0] == it[0]]
    errors = [abs(ours[name][1] / truths[name][1] - 1) for name in alike]
    close = sum(error <= 0.01 for error in errors)
    figure = f"{close} of {len(errors)} kernels within 1%; worst {max(errors):.2%}"
    result("Scaled instruction totals", figure, "all of fixed work", close == len(errors))
    for name, error in zip(alike, errors, strict=True):
        if error > 0.01:
            result(f"`{name[:70]}`", f"{error:.1%}")


def judge(name: str, by_kernel: Mapping[str, Pair]) -> None:
    pairs = list(by_kernel.values())
    error = statistics.median(abs(it["value"] / truth - 1) for it, truth in pairs)
    held, width = coverage(pairs), half_width(pairs)
    figure = f"median error {error:.1%}, half-width {width:.1%}, {held:.0%} of {len(pairs)} held"
    result(name, figure, "3%, 10%, 90%", error < 0.03 and width < 0.1 and held >= 0.9)
    for kernel, (it, truth) in by_kernel.items():
        if not it["low"] <= truth <= it["high"]:
            result(f"`{kernel[:70]}`", f"{it['low']:.1f} to {it['high']:.1f}, for {truth:.1f}")


def clocked(folder: Path) -> None:
    """Loops whose truth is `clock64()`, and so owes nothing to the counters that calibrate."""
    program, profile = folder / "occupancy", folder / "occupancy.cyclemap"
    source = REPOSITORY / "bench/programs/occupancy.cu"
    run(["nvcc", "-arch=native", "-O2", "-lineinfo", source, "-o", program])
    printed = run([CYCLEMAP, "run", "-o", profile, "--", program], folder).stdout.decode()
    loops = [it for it in rows(profile, "loop") if it["device"] == "gpu"]
    pairs = {
        name: (
            next(it for it in loops if name in it["function"])["cycles_per_execution"],
            float(cycles),
        )
        for name, cycles in re.findall(r"truth (.*) (\S+)", printed)
    }
    judge("Crowded, uneven and brief loops against `clock64()`", pairs)


def public(commands: Sequence[str], folder: Path) -> None:
    """Against ncu's reading of some later launches, in a run of its own."""
    pairs: dict[str, Pair] = {}
    for number, command in enumerate(map(shlex.split, commands)):
        profile = folder / f"public{number}.cyclemap"
        run([CYCLEMAP, "run", "-o", profile, "--", *command], folder)
        tool = ["ncu", "--metrics", f"{CYCLES},{INSTRUCTIONS}", "--kernel-id", ":::2|3|5"]
        tool += ["--kernel-name-base", "mangled"]
        steady = ["--cache-control", "none", "--clock-control", "none"]
        printing = ["--csv", "--print-kernel-base", "mangled", "--print-units", "base"]
        printed = run([*tool, *steady, *printing, *command], folder).stdout.decode()
        sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for row in csv.DictReader(it for it in printed.splitlines() if it.startswith('"')):
            value = float(row["Metric Value"].replace(",", ""))
            sums[row["Kernel Name"]][row["Metric Name"]] += value
        pairs |= {
            it["function"]: (it["cpi"], sums[symbol][CYCLES] / sums[symbol][INSTRUCTIONS])
            for symbol, it in by_symbol(profile).items()
            if symbol in sums and it["cpi"]
            if it["duration_ns"]["value"] >= SHORTEST_NS * it["launches"]
        }
    judge("Public kernels' CPI against ncu", pairs)


def sgemm(program: Path, kernels: Sequence[str], folder: Path) -> None:
    ratios = []
    for kernel in kernels:
        ncu = run(["ncu", "--set", "full", "-c", "1", program, kernel], folder).wall_s
        profile = folder / f"sgemm{kernel}.cyclemap"
        ours = run([CYCLEMAP, "run", "-o", profile, "--", program, kernel], folder).wall_s
        result(f"SGEMM's kernel {kernel}", f"{ours:.1f} s against ncu's {ncu:.1f} s")
        ratios.append(ncu / ours)
    ratio = statistics.median(ratios)
    result("Their median", f"{ratio:.2f} times faster", "1.7", ratio >= 1.7)


def main() -> None:
    parts = ["eager", "compiled", "convnet", "jax", "jax-no-graphs", "clock", "public", "sgemm"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--nanogpt", type=Path)
    parser.add_argument("--sgemm", type=Path)
    parser.add_argument("--sgemm-kernels", default="1,3,6,10")
    parser.add_argument("--public", action="append", default=[], help="a command to judge")
    parser.add_argument("--keep", type=Path, help="keep the profiles in this folder")
    options = parser.parse_args()
    with scratch() as temporary:
        folder = (options.keep or temporary).resolve()
        for part in options.only or parts:
            profile = folder / f"{part}.cyclemap"
            if part in ("eager", "compiled") and options.nanogpt:
                settings = [f"--compile={part == 'compiled'}", f"--max_iters={STEPS}"]
                settings += ["--eval_iters=20", "--log_interval=1", f"--out_dir={temporary}"]
                train = [sys.executable, "train.py", "config/train_shakespeare_char.py", *settings]
                job(f"nanoGPT, {part}", train, profile, options.nanogpt)
            elif part == "convnet":
                script: Command = [sys.executable, PROGRAMS / "convnet.py"]
                job("ResNet-18", [*script, str(STEPS)], profile, folder)
                totals(profile, [*script, str(COUNTED_STEPS)], folder)
            elif part.startswith("jax"):
                script = [sys.executable, PROGRAMS / "jax_train.py", str(STEPS)]
                job(part, script, profile, folder, None if part == "jax" else NO_GRAPHS)
            elif part == "clock":
                clocked(folder)
            elif part == "public" and options.public:
                public(options.public, folder)
            elif part == "sgemm" and options.sgemm:
                sgemm(options.sgemm.resolve(), options.sgemm_kernels.split(","), folder)


if __name__ == "__main__":
    main()
