"""Counts and costs from bursts in a timing run: `python3 bench/one_run.py [PART...]`.

- `uneven`: a default `run` of programs whose runs do unequal work, against their known costs.
  Cargo fetches criterion for it.
- `naps`: `run --once` of a program that works and sleeps in turn, against its known count.
- `agreement`: `run --once` against exact counts, in the hottest rows of eight programs.
- `overhead`: `run --once` and `run --untouched` over native, on the same eight.
- `redis`: `attach --count` on a server under load. It needs Debian's redis-server, which
  scripts/install-test-tools leaves out because installing it starts a service.
- `kills`: a program must come to no harm when cyclemap is killed during `attach --count`.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import shutil
import statistics
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import one_run_attach
from accuracy import Key, Row
from counting import workloads
from harness import CYCLEMAP, REPOSITORY, Command, geomean, result, rows, run, scratch

PROGRAMS = REPOSITORY / "bench/programs/one_run"
UNEVEN_WORK = REPOSITORY / "tests/bursts/programs/uneven_work.c"
STEP_CYCLES, HASH_CYCLES = 300, 256
MODES = ["cache-once", "cache", "benchmark", "alarm", "background", "print"]
CASES = [*MODES, "fixed", "criterion", "google"]
# A little under the seconds that one step of each program's scale adds.
STEP_S = {
    "gzip": 0.6,
    "xz": 0.9,
    "zstd": 0.5,
    "sqlite3": 0.75,
    "python3": 0.9,
    "lua": 0.8,
    "cc1plus": 0.28,
    "pigz -p2": 0.28,
}

Estimate = Mapping[str, float]
Trial = tuple[Estimate | None, float]
"""A figure, or None if there is none, and its truth."""


def report(profile: Path) -> Any:
    return json.loads(run([CYCLEMAP, "report", profile, "--format", "json"]).stdout)


def profiling(profile: Path, command: Command, *flags: str) -> Command:
    """The command that makes a profile. An earlier one is removed."""
    profile.unlink(missing_ok=True)
    return [CYCLEMAP, "run", *flags, "-o", profile, "--", *command]


def cost(profile: Path, function: str, field: str = "cycles_per_execution") -> Estimate | None:
    found = rows(profile, "function", "--filter", f"^{function}$")
    return found[0][field] if found else None


def score(trials: list[Trial]) -> tuple[float, int, int]:
    """The median error, how many intervals hold the truth, and how many trials have a figure."""
    given = [(it, truth) for it, truth in trials if it]
    errors = [abs(it["value"] / truth - 1) for it, truth in given]
    held = sum(it["low"] <= truth <= it["high"] for it, truth in given)
    return statistics.median(errors or [math.nan]), held, len(given)


def judge_costs(name: str, trials: list[Trial]) -> None:
    error, held, given = score(trials)
    count = len(trials)
    each = (
        f"{it['value']:.4g} ({it['low']:.4g} to {it['high']:.4g}) for {truth:.4g}" if it else "none"
        for it, truth in trials
    )
    result(f"{name}, each profile", "; ".join(each))
    figures = f"{held} of {count} hold, median error {error:.1%}, {count - given} withheld"
    met = held >= 0.9 * count and error < 0.1
    result(name, figures, "9 of 10 hold, under 10%, at most 1 in 10 withheld", met)


def run_on_terminal(command: Command, folder: Path) -> None:
    ours, theirs = os.openpty()
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=theirs, stderr=subprocess.DEVNULL
    ) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while terminal.read(1 << 16):
                pass
    if process.returncode != 0:
        raise RuntimeError(f"{command} exited with {process.returncode}")


def step_cycles(program: Path, mode: str, profile: Path) -> Estimate | None:
    (program.parent / "cache.bin").unlink(missing_ok=True)
    flags = ["--runs", "1"] if mode == "cache-once" else []
    command = profiling(profile, [program, mode.removesuffix("-once")], *flags)
    (run_on_terminal if mode == "print" else run)(command, program.parent)
    return cost(profile, "step")


def is_taken_for_even(program: Path, profile: Path) -> bool:
    run(profiling(profile, [program, "fixed"]))
    codes = {warning["code"] for warning in report(profile)["warnings"]}
    return not codes & {"runs-differ", "work-differs"} and bool(cost(profile, "dispatch"))


def naps(folder: Path) -> None:
    program, profile = folder / "naps", folder / "naps.cyclemap"
    run(["gcc", "-O2", "-g", PROGRAMS / "naps.c", "-o", program])
    for rounds, iterations, sleep_us in [
        (4000, 30000, 200),
        (20000, 3000, 50),
        (1500, 30000, 2000),
    ]:
        command: Command = [program, str(rounds), str(iterations), str(sleep_us)]
        counts = []
        for _ in range(5):
            run(profiling(profile, command, "--once"))
            loop = next(it for it in rows(profile, "instruction") if it["function"] == "main")
            counts.append(loop["executions"] or math.nan)
        errors = ", ".join(f"{it / (rounds * iterations) - 1:+.0%}" for it in counts)
        result(
            f"{iterations} iterations between sleeps of {sleep_us} µs: the count's error", errors
        )


def criterion(folder: Path) -> tuple[Command, Callable[[bytes], float]]:
    """The command, and how to read its ns per iteration from what it prints."""
    project = folder / "criterion"
    program = project / "target/release/under-criterion"
    if not program.exists():
        project.mkdir(exist_ok=True)
        shutil.copy(PROGRAMS / "criterion.toml", project / "Cargo.toml")
        shutil.copy(PROGRAMS / "criterion.rs", project)
        run(["cargo", "build", "--release", "--target-dir", "target"], cwd=project)
    flags = "--bench --noplot --discard-baseline --warm-up-time 1 --measurement-time 1".split()
    middle = re.compile(rb"time: +\[\S+ \S+ (\S+) ns")
    return [program, *flags], lambda printed: float(middle.findall(printed)[0])


def google(folder: Path) -> tuple[Command, Callable[[bytes], float]]:
    program = folder / "google_benchmark"
    if not program.exists():
        run(["g++", "-O2", "-g", PROGRAMS / "google_benchmark.cpp", "-lbenchmark", "-o", program])
    command: Command = [program, "--benchmark_min_time=1", "--benchmark_format=json"]
    return command, lambda printed: float(json.loads(printed)["benchmarks"][0]["cpu_time"])


def uneven(folder: Path, cases: list[str], count: int) -> None:
    program = folder / "uneven_work"
    if not program.exists():
        run(["gcc", "-O1", "-g", "-pthread", UNEVEN_WORK, "-o", program])
    for case in cases:
        profiles = [folder / f"{case}.{number}.cyclemap" for number in range(count)]
        if case in MODES:
            costs = [step_cycles(program, case, profile) for profile in profiles]
            judge_costs(f"{case}: cycles a call", [(it, STEP_CYCLES) for it in costs])
        elif case == "fixed":
            even = sum(is_taken_for_even(program, profile) for profile in profiles)
            what = "fixed: profiles with a cost and no warning of unequal work"
            result(what, f"{even} of {count}", "all", even == count)
        else:
            command, own_ns = {"criterion": criterion, "google": google}[case](folder)
            own = {it: own_ns(run(profiling(it, command), folder).stdout) for it in profiles}
            times = [(cost(it, "fnv1a", "ns_per_execution"), own[it]) for it in profiles]
            native = statistics.median(own_ns(run(command, folder).stdout) for _ in range(3))
            judge_costs(
                f"{case}: ns a call, as it says natively", [(it, native) for it, _ in times]
            )
            # The program's own clock also counts the time of samples and bursts.
            judge_costs(f"{case}: ns a call, as it says in that run", times)
            judge_costs(f"{case}: cycles a call", [(cost(it, "fnv1a"), HASH_CYCLES) for it in own])


def keyed(profile: Path, by: str, top: int) -> list[tuple[Key, Row]]:
    found = rows(profile, by, "--top", str(top))
    if by == "loop":
        return [((row["module"], row["header"]), row) for row in found]
    # Only the text report tells functions without symbols apart, by their addresses.
    text = run([CYCLEMAP, "report", profile, "--by", by, "--top", str(top)]).stdout.decode()
    lines = text.split("\nshare ")[1].splitlines()[1 : len(found) + 1]
    return [
        ((row["module"], row["function"], *re.findall(r"\+0x\w+", line)), row)
        for row, line in zip(found, lines, strict=True)
    ]


def matched(reference: Path, profiles: list[Path], by: str) -> list[tuple[Row, Row]]:
    """The reference's ten hottest rows, each with its like in each profile, or an empty row."""
    hottest = keyed(reference, by, 10)
    usable = [(key, row) for key, row in hottest if row["exact"] and row["executions"]]
    if len(usable) < len(hottest):
        result(f"{reference.stem}: {by}s with no exact count", str(len(hottest) - len(usable)))
    # Where two rows have the same key, the hotter one stays.
    found = [dict(reversed(keyed(profile, by, 5000))) for profile in profiles]
    return [(row, others.get(key, {})) for others in found for key, row in usable]


def judge_agreement(name: str, pairs: list[tuple[Row, Row]], has_targets: bool = False) -> None:
    def show(what: str, figure: str, target: str, met: bool) -> None:
        result(f"{name}: {what}", figure, *((target, met) if has_targets else ("", None)))

    for count, ratio in [("executions", "ns_per_execution"), ("instructions", "cpi")]:
        errors = [abs(it[count] / exact[count] - 1) for exact, it in pairs if it.get(count)]
        error = statistics.median(errors or [math.nan])
        missing = f"{len(pairs) - len(errors)} of {len(pairs)} have no figure"
        show(count, f"median error {error:.1%}; {missing}", "under 8%", error < 0.08)
        theirs = [(it.get(ratio), exact[ratio]["value"]) for exact, it in pairs if exact[ratio]]
        # The row's own time or cycles over the exact count is free of the machine's drift.
        own = [
            (it[ratio], amount(it, ratio) / exact[count]) for exact, it in pairs if it.get(ratio)
        ]
        for against, trials in [("the reference's", theirs), ("own time ÷ exact count", own)]:
            trials = [(it, truth) for it, truth in trials if truth]
            error, held, given = score(trials)
            figure = f"median error {error:.1%}; {held} of {given} hold"
            figure += f" ({held / given:.0%})" if given else ""
            met = error < 0.08 and held >= 0.9 * given
            show(f"{ratio} against {against}", figure, "under 8%, 90% hold", met)
        result(f"{name}: no {ratio}", f"{len(pairs) - len(own)} of {len(pairs)}")


def amount(row: Row, ratio: str) -> float:
    """What a row's ratio divides: its ns or its cycles."""
    cycles = ratio == "cpi"
    return float(row["cpi"]["value"] * row["instructions"] if cycles else row["time_ns"]["value"])


def agreement(folder: Path, programs: Mapping[str, tuple[str, Command]], count: int) -> None:
    pooled: dict[str, list[tuple[Row, Row]]] = {"loop": [], "function": []}
    for name, (stem, command) in programs.items():
        reference = folder / f"{stem}.reference.cyclemap"
        if not reference.exists():
            run(profiling(reference, command, "--runs", "3"))
        profiles = [folder / f"{stem}.{number}.cyclemap" for number in range(count)]
        for profile in profiles:
            run(profiling(profile, command, "--once"))
        for by, pairs in pooled.items():
            pairs += (own := matched(reference, profiles, by))
            judge_agreement(f"{name}, {by}s", own)
    for by, pairs in pooled.items():
        judge_agreement(f"All {by}s", pairs, has_targets=True)


def overhead(folder: Path, programs: Mapping[str, tuple[str, Command]], rounds: int) -> None:
    def slowdowns(command: Command, profile: Path) -> list[float]:
        """The native seconds, then the ratios."""
        native = run(command)
        native_s, ratios = native.wall_s, []
        for flags in (["--once"], ["--once", "--untouched"]):
            whole = run(profiling(profile, command, *flags))
            if whole.stdout != native.stdout:
                raise RuntimeError(f"{command} printed something else under {flags}")
            ratios += [report(profile)["cpu"]["wall_ns"] / 1e9 / native_s, whole.wall_s / native_s]
        return [native_s, *ratios]

    figures = "{:.3f}x, whole command {:.3f}x; untouched {:.3f}x, whole command {:.3f}x"
    table = []
    for name, (stem, command) in programs.items():
        measured = [slowdowns(command, folder / f"{stem}.overhead.cyclemap") for _ in range(rounds)]
        native_s, *ratios = map(statistics.median, zip(*measured, strict=True))
        table.append(ratios)
        result(f"`--once` on {name} ({native_s:.1f} s natively)", figures.format(*ratios))
    means = [geomean(column) for column in zip(*table, strict=True)]
    result("`--once`, geomean", figures.format(*means), "1.10x", means[0] <= 1.1)


def scaled(folder: Path, names: list[str], seconds: float) -> dict[str, tuple[str, Command]]:
    """Each program's command, and a stem for its profiles that tells its scale."""
    scales = {name: math.ceil(seconds / STEP_S[name]) for name in names}
    commands = workloads(folder, scales)
    return {name: (f"{name.split()[0]}.x{scales[name]}", commands[name]) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--profiles", type=int, help="of each program: 10 in `uneven`, else 3")
    parser.add_argument("--programs", nargs="+", choices=list(STEP_S), default=list(STEP_S))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="of `uneven`")
    parser.add_argument("--seconds", type=float, help="of each of the eight (5), or of redis (10)")
    parser.add_argument("--kills", type=int, default=200, help="in each series")
    parser.add_argument("--keep", type=Path, help="for profiles; references and builds are reused")
    options = parser.parse_args()
    os.environ["PYTHONHASHSEED"] = "1"
    with scratch() as temporary:
        folder, count = (options.keep or temporary).resolve(), options.profiles or 3
        folder.mkdir(parents=True, exist_ok=True)
        programs = partial(scaled, folder, options.programs, options.seconds or 5)
        parts: dict[str, Callable[[], None]] = {
            "uneven": lambda: uneven(folder, options.cases, options.profiles or 10),
            "naps": lambda: naps(folder),
            "agreement": lambda: agreement(folder, programs(), count),
            "overhead": lambda: overhead(folder, programs(), count),
            "redis": lambda: one_run_attach.redis(folder, count, options.seconds or 10),
            "kills": lambda: one_run_attach.kills(folder, options.kills),
        }
        for part in set(options.parts) - set(parts):
            parser.error(f"there is no part {part}; choose from {', '.join(parts)}")
        for part in options.parts or parts:
            parts[part]()


if __name__ == "__main__":
    main()
