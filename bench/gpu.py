"""The speed and memory of GPU collection. It needs a GPU, nvcc, ncu and PyTorch.

Usage: gpu.py [ncu] [training] [memory] [long[=SECONDS]]

The default is all but `long`, which trains for ten minutes.
"""

from __future__ import annotations

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import CYCLEMAP, REPOSITORY, Measured, result, run, scratch

PROGRAMS = REPOSITORY / "tests/hardware/programs"
TRAIN = [sys.executable, str(PROGRAMS / "train.py")]
STEPS = 120
ROUNDS = 3
LAUNCHES = 5_000_000


def build(name: str, folder: Path) -> Path:
    run(["nvcc", "-arch=native", "-O2", "-lineinfo", PROGRAMS / f"{name}.cu", "-o", folder / name])
    return folder / name


def printed(measured: Measured, name: str) -> list[float]:
    return [float(value) for value in re.findall(rf"{name}=([\d.]+)", measured.stdout.decode())]


def against_ncu(folder: Path) -> None:
    program = build("known_latency", folder)
    ncu = run(["ncu", "--section", "SourceCounters", program], folder).wall_s
    for command in ["run --runs 1", "run --runs 1 --executions-only"]:
        ours = run([CYCLEMAP, *command.split(), "--", program], folder).wall_s
        figure = f"{ncu / ours:.1f} times faster ({ours:.1f} s against {ncu:.1f} s)"
        result(f"`{command}` against ncu", figure, "5 times", ncu >= 5 * ours)


def training(folder: Path) -> None:
    command = [*TRAIN, str(STEPS)]
    natives, ratios, waits_s = [], [], []
    for number in range(ROUNDS):
        natives += printed(run(command), "step_ms")
        no_cache = {"XDG_CACHE_HOME": str(folder / f"cache{number}")}
        profiled = run([CYCLEMAP, "run", "--once", "--", *command], folder, env=no_cache)
        waits_s.append(time.time() - printed(profiled, "ended")[0])
        ratios.append(printed(profiled, "step_ms")[0] / natives[-1])
    native, ours, wait_s = map(statistics.median, (natives, ratios, waits_s))
    torch = printed(run([*TRAIN, str(STEPS // 4), "profiler"]), "step_ms")[0] / native
    result("Training step under `torch.profiler`", f"{torch:.2f} times native")
    figure = f"{ours:.2f} times native's {native:.1f} ms ({min(ratios):.2f} to {max(ratios):.2f})"
    met = ours <= 1.2 and ours < torch
    result("Training step under `run --once`", figure, "1.2, and under the profiler's", met)
    figure = f"{wait_s:.1f} s ({min(waits_s):.1f} to {max(waits_s):.1f})"
    result("From its last line to the report", figure, "5 s", wait_s < 5)


def resident_mb(measured: Measured) -> tuple[list[float], str]:
    sizes = [kilobytes / 1024 for kilobytes in printed(measured, "resident_kb")]
    return sizes, ", ".join(f"{size:.0f}" for size in sizes) + " MB"


def memory(folder: Path) -> None:
    program = build("scenarios", folder)
    native = run([program, "many", str(LAUNCHES // 20)])
    ours = run([CYCLEMAP, "run", "--once", "--", program, "many", str(LAUNCHES)], folder)
    sizes, figure = resident_mb(ours)
    result("Memory after each million launches", figure, "flat", sizes[-1] - sizes[0] < 8)
    ours_us, native_us = (statistics.median(printed(it, "launch_us")) for it in (ours, native))
    result("An empty launch", f"{ours_us:.1f} µs against {native_us:.1f} µs")


def long_job(folder: Path, seconds: str = "600") -> None:
    natives = printed(run([*TRAIN, str(STEPS)]), "step_ms")
    profiled = run([CYCLEMAP, "run", "--", *TRAIN, f"{seconds}s"], folder)
    wait_s = time.time() - printed(profiled, "ended")[0]
    report = json.loads(run([CYCLEMAP, "report", "--format", "json"], folder).stdout)
    duration_ns = sum(kernel["duration_ns"]["value"] for kernel in report["kernels"])
    launches = sum(kernel["launches"] for kernel in report["kernels"])
    sampled_ns = sum(row["time_ns"]["value"] for row in report["rows"] if row["device"] == "gpu")
    megabytes = (folder / "profile.cyclemap").stat().st_size / 1e6
    figure = f"{sampled_ns / duration_ns:.1%} of it in rows, in a profile of {megabytes:.1f} MB"
    result(f"{seconds} s of training, {duration_ns / 1e9:.0f} s in {launches:,} launches", figure)
    result("Its warnings", ", ".join(sorted({it["code"] for it in report["warnings"]})))
    result("Its memory after each fifth", resident_mb(profiled)[1])
    result("From its last line to the report", f"{wait_s:.1f} s")
    natives += printed(run([*TRAIN, str(STEPS)]), "step_ms")
    ratio = printed(profiled, "step_ms")[0] / statistics.fmean(natives)
    figure = f"{ratio:.2f} times native's {natives[0]:.1f} ms before and {natives[1]:.1f} ms after"
    result("Its step", figure, "1.2", ratio <= 1.2)


def main() -> None:
    parts: dict[str, Callable[..., None]] = {
        "ncu": against_ncu,
        "training": training,
        "memory": memory,
        "long": long_job,
    }
    for word in sys.argv[1:] or ["ncu", "training", "memory"]:
        name, *arguments = word.split("=")
        with scratch() as folder:
            parts[name](folder, *arguments)


if __name__ == "__main__":
    main()
