"""Whether CPU costs are right: `python3 bench/accuracy.py [PART...]`.

- `chains`: loops of known latency, against their cycles and the program's own clock.
- `lines`: seeded random chains, line by line. The estimator was tuned on seeds under 200.
- `phases`: a program that computes, sleeps and spins for known times.
- `intervals`: how often the intervals of three real programs hold the mean of other profiles,
  and how wide they are. SQLite and zstd are built with -g from the sources that Cargo has.
  The third is this Python.
- `dwarf`: a line report for the JVM, which needs its debug symbols (Debian: openjdk-17-dbg).
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import random_chains
from harness import CYCLEMAP, REPOSITORY, Command, result, rows, run, scratch

KNOWN = REPOSITORY / "tests/cpu_costs/programs"
PROGRAMS = REPOSITORY / "bench/programs/accuracy"
BUILT = REPOSITORY / "target/bench"
REAL = ["sqlite", "zstd", "python"]
LOOP_CYCLES = {"two_lines": 400, "one_imul": 3, "adds": 16, "mixed": 24}

Row = dict[str, Any]
Key = tuple[object, ...]


def build(name: str, folder: Path) -> Path:
    run(["gcc", "-O2", "-g", "-pthread", KNOWN / f"{name}.c", "-o", folder / name])
    return folder / name


def compare(name: str, measured: float, truth: float, tolerance: float) -> None:
    error = measured / truth - 1
    figure = f"{measured:.4g} for {truth:.4g} ({error:+.1%})"
    result(name, figure, f"within {tolerance:.0%}", abs(error) <= tolerance)


def chains(folder: Path) -> None:
    program, profile = build("chains", folder), folder / "chains.cyclemap"
    run([CYCLEMAP, "run", "-o", profile, "--", program])
    for loop in rows(profile, "loop", "--filter", "|".join(f"^{name}$" for name in LOOP_CYCLES)):
        name, cycles = loop["function"], loop["cycles_per_execution"]["value"]
        compare(f"Cycles per iteration of `{name}`", cycles, LOOP_CYCLES[name], 0.05)
    lines = rows(profile, "line", "--filter", "^two_lines$")[:2]
    for line, (name, cpi) in zip(lines, [("imul", 3), ("add", 1)], strict=True):
        compare(f"CPI of a line of dependent `{name}`", line["cpi"]["value"], cpi, 0.1)
    _, iterations, own_ns = run([program]).stdout.decode().splitlines()[0].split()
    both_ns = sum(line["ns_per_execution"]["value"] for line in lines)
    compare("Their ns, against a native run's clock", both_ns, int(own_ns) / int(iterations), 0.1)


def chain_lines(folder: Path, seed: int) -> Iterator[tuple[str, float, Row]]:
    """Each line's family of chains, its true cycles, and its estimate."""
    source, lines = random_chains.generate(seed, loops=12, cycles=2e8)
    program, profile = folder / f"random{seed}", folder / f"random{seed}.cyclemap"
    printed = program.with_suffix(".txt")
    if not profile.exists():
        program.with_suffix(".c").write_text(source)
        run(["gcc", "-O2", "-g", program.with_suffix(".c"), "-o", program])
        printed.write_bytes(run([program, "time"]).stdout)
        run([CYCLEMAP, "run", "-o", profile, "--", program])
    timed = {name: float(it) for name, it in map(str.split, printed.read_text().splitlines())}
    for row in rows(profile, "line", "--filter", "^chain", "--top", "9999"):
        if line := lines.get(row["line"]):
            yield line.family, round(timed.get(line.instruction, 0)), row["cycles_per_execution"]


def lines(folder: Path, seeds: list[int]) -> None:
    every = [line for seed in seeds for line in chain_lines(folder, seed)]
    for family in random_chains.FAMILIES:
        own = [(truth, it) for its, truth, it in every if its == family]
        tolerance = 0.5 if family == "integer" else 1
        for which, chosen in [("lines", own), ("links alone", [it for it in own if it[0]])]:
            what = f"{family} chains, {len(chosen)} {which}"
            near = statistics.fmean(abs(it["value"] - true) <= tolerance for true, it in chosen)
            held = statistics.fmean(it["low"] <= true <= it["high"] for true, it in chosen)
            width = statistics.median((it["high"] - it["low"]) / 2 for _, it in chosen)
            figures = f"{near:.0%} within {tolerance}, {held:.0%} held, half-width {width:.2f}"
            if family == "called":
                result(what, figures, "90% held", held >= 0.9)
            else:
                result(what, figures, "90%, 90%, under 0.7", min(near, held) >= 0.9 and width < 0.7)


def phases(folder: Path) -> None:
    program, profile = build("phases", folder), folder / "phases.cyclemap"
    output = run([CYCLEMAP, "run", "--once", "-o", profile, "--", program, "900", "600", "400"])
    own_ns = dict(line.split() for line in output.stdout.decode().splitlines())
    cpu = json.loads(run([CYCLEMAP, "report", profile, "--format", "json"]).stdout)["cpu"]
    for name, phase, ns in [
        ("Effective", "compute", cpu["effective_ns"]["value"]),
        ("Waiting", "sleep", cpu["waiting_ns"]),
        ("Spin", "spin", cpu["spin_ns"]["value"]),
    ]:
        compare(f"{name} time in ms", ns / 1e6, int(own_ns[phase]) / 1e6, 0.05)


def crate(name: str) -> Path:
    platform = ["--filter-platform", "x86_64-unknown-linux-gnu"]
    metadata = run(["cargo", "metadata", "--format-version", "1", *platform], cwd=REPOSITORY)
    packages = json.loads(metadata.stdout)["packages"]
    return next(Path(it["manifest_path"]).parent for it in packages if it["name"] == name)


def real_program(name: str) -> Command:
    text = BUILT / "text"
    if not text.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        shutil.copy(crate("libsqlite3-sys") / "sqlite3/sqlite3.c", text)
    if name == "python":
        return [sys.executable, PROGRAMS / "words.py", text]
    if not (BUILT / name).exists():
        if name == "sqlite":
            headers = crate("libsqlite3-sys") / "sqlite3"
            sources = [headers / "sqlite3.c"]
        else:
            headers = crate("zstd-sys") / "zstd/lib"
            sources = [*headers.glob("common/*.c"), *headers.glob("compress/*.c")]
        driver = PROGRAMS / f"{name}.c"
        run(["gcc", "-O2", "-g", "-I", headers, driver, *sources, "-lm", "-o", BUILT / name])
    return [BUILT / name, text]


def times(profile: Path, by: str) -> dict[Key, Row]:
    """Each row's time. A row that drew no sample is left out, and stands for zero."""
    found = rows(profile, by, "--top", "3000")
    fields = ("module", "function", "file", "line", "address", "header")
    known = (row for row in found if row["samples"] and (by != "line" or row["line"]))
    return {tuple(row.get(field) for field in fields): row["time_ns"] for row in known}


def holds(profiles: list[dict[Key, Row]]) -> Iterator[bool]:
    """For each profile's 30 hottest rows: whether the interval holds the others' mean."""
    for profile in profiles:
        others = [other for other in profiles if other is not profile]
        for key, time in list(profile.items())[:30]:
            mean = statistics.fmean(it[key]["value"] if key in it else 0 for it in others)
            yield time["low"] <= mean <= time["high"]


def half_widths(profile: Path, by: str, top: int) -> list[float]:
    costs = (row["cycles_per_execution"] for row in rows(profile, by, "--top", str(top)))
    return [(it["high"] - it["low"]) / 2 / it["value"] for it in costs if it and it["value"]]


def intervals(folder: Path, names: list[str], count: int) -> None:
    programs = {name: real_program(name) for name in names}
    paths = {name: [folder / f"{name}.{n}.cyclemap" for n in range(count)] for name in programs}
    # Taking turns spreads each program's profiles over the whole benchmark.
    for number in range(count):
        for name, command in programs.items():
            if not paths[name][number].exists():
                run([CYCLEMAP, "run", "-o", paths[name][number], "--", *command])
    for name, profiles in paths.items():
        for by in ("instruction", "line", "loop"):
            held = list(holds([times(profile, by) for profile in profiles]))
            what = f"{name}: intervals of the 30 hottest {by}s that hold"
            if held:
                result(what, f"{statistics.fmean(held):.1%}", "90%", statistics.fmean(held) >= 0.9)
            else:
                result(what, "not measured: no debug info")
        for by, top, most in [("instruction", 30, 0.4), ("line", 30, 0.3), ("loop", 10, 0.25)]:
            if widths := [it for path in profiles for it in half_widths(path, by, top)]:
                width = statistics.median(widths)
                what = f"{name}: median half-width of the {top} hottest {by}s"
                result(what, f"{width:.1%}", f"under {most:.0%}", width < most)


def dwarf(folder: Path) -> None:
    recordings, profile = folder / "jvm", folder / "jvm.cyclemap"
    command: Command = ["java", "-XX:+UseSerialGC", PROGRAMS / "Collect.java"]
    for name, passes in [("timed", "time"), ("timed and counted", "count")]:
        run([CYCLEMAP, "record", "--pass", passes, "-o", recordings, "--", *command])
        merge = run([CYCLEMAP, "merge", recordings, "-o", profile])
        report = run([CYCLEMAP, "report", profile, "--by", "line"])
        what = f"From recordings to a line report for the JVM, {name}"
        hottest = rows(profile, "line", "--top", "200")
        if not any(row["module"] == "libjvm.so" and row["line"] for row in hottest):
            result(what, "not measured: libjvm has no debug symbols")
            return
        seconds, peak_mb = merge.wall_s + report.wall_s, max(merge.peak_mb, report.peak_mb)
        figures = f"merge {merge.wall_s:.1f} s + report {report.wall_s:.1f} s, {peak_mb:.0f} MB"
        result(what, figures, "5 s, 1 GB", seconds < 5 and peak_mb < 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["chains", "lines", "phases", "intervals", "dwarf"]
    parser.add_argument("parts", nargs="*", default=every)
    parser.add_argument("--seeds", nargs="+", type=int, default=[201, 202, 203, 204])
    parser.add_argument("--programs", nargs="+", choices=REAL, default=REAL)
    parser.add_argument("--profiles", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a folder for the profiles, which are reused")
    options = parser.parse_args()
    if options.profiles < 2:
        parser.error("--profiles must be 2 or more, since each is judged by the others")
    with scratch() as folder:
        parts = {
            "chains": lambda: chains(folder),
            "lines": lambda: lines(options.keep or folder, options.seeds),
            "phases": lambda: phases(folder),
            "intervals": lambda: intervals(
                options.keep or folder, options.programs, options.profiles
            ),
            "dwarf": lambda: dwarf(folder),
        }
        for part in options.parts:
            if part not in parts:
                parser.error(f"there is no part {part}; choose from {', '.join(parts)}")
            parts[part]()


if __name__ == "__main__":
    main()
