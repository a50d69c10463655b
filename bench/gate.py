"""The gate on instructions: false alarms beside a load, what moves counts, growth, and speed.

It needs gzip, sqlite3, python3, lua5.4, pigz, git and valgrind, and zstd's sources from Cargo.
`speed` wants a quiet machine.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from accuracy import crate
from counting import workloads, write_text
from harness import CYCLEMAP, REPOSITORY, Command, result, rows, run, scratch

LIMIT = "0.5"
FAILED = 3
# Keeps a core busy, and sweeps the caches.
LOAD = "data = bytearray(1 << 25)\nwhile True: data.reverse()"
QUERY = """
    with recursive n(i) as (select 1 union all select i + 1 from n where i < 50000)
    select count(distinct printf('%x', i * 7919 % 50021)) from n
"""
LUA = """
    local words = {}
    for i = 1, 100000 do words[i] = "k" .. i * 7919 % 5003 end
    table.sort(words)
"""
PYTHON = "import json, re; re.findall(r'\\d+', json.dumps({str(i): [i] for i in range(50000)}))"
POINTERS = """
    #include <unordered_set>
    int main() {
        std::unordered_set<void *> set;
        for (int i = 0; i < 200000; i++) set.insert(new char[i % 300]);
    }
"""
SSE2 = "-AVX512VL,-AVX2,-AVX_Fast_Unaligned_Load,-ERMS,-FSRM,-SSSE3,-SSE4_1,-SSE4_2"
# Two instructions for each pass.
PLANT = '{{ long n = {passes}; __asm__ volatile("1: dec %0; jnz 1b" : "+r"(n)); }}'
# The files that compile in a second or two.
PLANT_IN = ["hist", "fse_compress", "zstd_compress_literals", "zstd_compress_sequences", "xxhash"]


def count(profile: Path, command: Command) -> Path:
    run([CYCLEMAP, "count", "-o", profile, "--", *command])
    return profile


def gate(old: Path, new: Path) -> tuple[bool, dict[str, Any]]:
    """Whether the gate fails, and the comparison with its first line. A refusal is an error."""
    flags = f"--metric instructions --fail-above {LIMIT} --by line --top 1 --format json".split()
    done = subprocess.run([CYCLEMAP, "diff", old, new, *flags], capture_output=True, check=False)
    if done.returncode not in (0, FAILED):
        raise RuntimeError(done.stderr.decode())
    return done.returncode == FAILED, json.loads(done.stdout)


@contextmanager
def heavy_load() -> Iterator[None]:
    """One busy process for each core."""
    load = [subprocess.Popen([sys.executable, "-c", LOAD]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in load:
            process.kill()
            process.wait()


def false_alarms(folder: Path, trials: int) -> None:
    """Nothing is pinned, so Python and Lua seed their hashes anew in each run."""
    text = write_text(folder / "text", 2)
    programs: dict[str, Command] = {
        "gzip": ["gzip", "-c", text],
        "sqlite3": ["sqlite3", ":memory:", QUERY],
        "python3": ["/usr/bin/python3", "-c", PYTHON],
        "lua": ["lua5.4", "-e", LUA],
        "pigz -p4": ["pigz", "-c", "-p4", "-b32", text],
    }
    for name, command in programs.items():
        with heavy_load():
            profiles = [count(folder / f"{it}.cyclemap", command) for it in range(trials + 1)]
        verdicts = [gate(old, new) for old, new in pairwise(profiles)]
        alarms = sum(failed for failed, _ in verdicts)
        most = max(abs(diff["instructions"][0]["steady_change"]) for _, diff in verdicts)
        figure = f"{alarms} of {trials}; the largest change is {100 * most:.4f}%"
        result(f"False alarms at {LIMIT}%, {name}", figure, "None", alarms == 0)


def instructions(folder: Path, command: Command, under: Command = ()) -> tuple[int, int]:
    """All of them, and those that a gate judges."""
    profile = folder / "spread.cyclemap"
    run([*under, CYCLEMAP, "count", "-o", profile, "--", *command])
    cpu = json.loads(run([CYCLEMAP, "report", profile, "--format", "json"]).stdout)["cpu"]
    return cpu["instructions"], cpu["instructions"] - cpu["speed_dependent_instructions"]


def spread(folder: Path) -> None:
    def extents(command: Command, under: Command = ()) -> list[str]:
        runs = [instructions(folder, command, under) for _ in range(5)]
        return [f"{max(it) / min(it) - 1:.5%}" for it in zip(*runs, strict=True)]

    pointers, barriers = folder / "pointers", folder / "barriers"
    pointers.with_suffix(".cpp").write_text(POINTERS)
    run(["g++", "-O2", pointers.with_suffix(".cpp"), "-o", pointers])
    source = REPOSITORY / "tests/cpu_costs/programs/barriers.c"
    run(["gcc", "-O2", "-fopenmp", source, "-o", barriers])
    python: Command = ["/usr/bin/python3", "-c", PYTHON]
    grep: Command = ["git", "-C", REPOSITORY, "grep", "-cIe", "cycles"]
    cases: dict[str, tuple[Command, Command]] = {
        "random addresses": ([pointers], [pointers]),
        "seeded hashes": (python, python),
        "the allocator": ([*grep, "--threads=4"], [*grep, "--threads=1"]),
    }
    for name, (loose, fixed) in cases.items():
        pinned = extents(fixed, ["env", "PYTHONHASHSEED=0", "setarch", "-R"])
        result(f"Spread from {name}", f"{extents(loose)[0]}; pinned {pinned[0]}")
    with heavy_load():
        whole, steady = extents([barriers])
    result("Spread of two OpenMP threads beside a load", f"{whole}; {steady} as a gate judges it")

    query: Command = ["/usr/bin/sqlite3", ":memory:", QUERY]
    variables = [f"VARIABLE_{it}=value" for it in range(50)]
    bare, full, sse2 = (
        instructions(folder, query, ["env", "-i", *added, "setarch", "-R"])[0]
        for added in ([], variables, [f"GLIBC_TUNABLES=glibc.cpu.hwcaps={SSE2}"])
    )
    result("Instructions that 50 environment variables add", f"{full - bare:,}")
    result("What glibc's SSE2 routines add to an SQLite query", f"{sse2 / bare - 1:.1%}")


class Zstd:
    """A copy of zstd's compressor, of which one file at a time can be edited and rebuilt."""

    def __init__(self, folder: Path) -> None:
        self.folder = shutil.copytree(crate("zstd-sys") / "zstd/lib", folder / "zstd")
        self.program = self.folder / "zstd"
        self.sources = [
            it for part in ["common", "compress"] for it in (self.folder / part).glob("*.c")
        ]
        self.sources.append(self.folder / "main.c")
        shutil.copy(REPOSITORY / "bench/programs/accuracy/zstd.c", self.sources[-1])
        self.build(self.sources)

    def build(self, changed: list[Path]) -> None:
        def compile_one(source: Path) -> None:
            run(
                ["cc", "-O1", "-g", "-I", self.folder, "-c", source, "-o", source.with_suffix(".o")]
            )

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(compile_one, changed))
        run(["cc", *(it.with_suffix(".o") for it in self.sources), "-o", self.program])


def planted(folder: Path, trials: int) -> None:
    """Each trial adds a line to one of zstd's functions, which moves all the lines below it."""
    zstd = Zstd(folder)
    command = [zstd.program, write_text(folder / "text", 1)]
    old = count(folder / "old.cyclemap", command)
    functions = rows(old, "function")
    total = sum(it["instructions"] for it in functions)

    def can_take_it(row: dict[str, Any]) -> bool:
        source = Path(row["file"] or "")
        if source.stem not in PLANT_IN or source.suffix != ".c" or row["executions"] > total / 1e4:
            return False
        # An inlined copy of it would add more.
        is_inlined = len(rows(old, "function", "--filter", f"^{row['function']}$")) > 1
        return not is_inlined and bool(source.read_text().splitlines()[row["line"] - 1] == "{")

    places = list(filter(can_take_it, functions))
    found, changes = 0, []
    edited: list[Path] = []
    for trial in range(trials):
        place = places[trial % len(places)]
        source, line = Path(place["file"]), place["line"]
        before = source.read_text()
        lines = before.splitlines()
        lines.insert(line, PLANT.format(passes=round(total / 200 / place["executions"])))
        source.write_text("\n".join(lines) + "\n")
        zstd.build(list({source, *edited}))
        failed, diff = gate(old, count(folder / "new.cyclemap", command))
        first = diff["rows"][0]
        found += failed and (first["file"], first["line"]) == (str(source), line + 1)
        changes.append(100 * diff["instructions"][0]["steady_change"])
        source.write_text(before)
        edited = [source]
    figure = (
        f"{found} of {trials}, in {min(trials, len(places))} functions; "
        f"measured as {min(changes):.2f} to {max(changes):.2f}%"
    )
    result("A planted 1% in zstd, found with its line first", figure, "All", found == trials)


def speed(folder: Path, names: list[str]) -> None:
    """Each program's work is repeated until it takes a second."""
    once = workloads(folder)
    scales = {name: int(1 / run(once[name]).wall_s) + 1 for name in names}
    commands, calls = workloads(folder, scales), folder / "callgrind.out"
    for name in names:
        command = commands[name]
        native_s = run(command).wall_s
        counting: Command = [CYCLEMAP, "count", "-o", folder / "speed.cyclemap", "--", *command]
        ours_s = sorted(run(counting).wall_s for _ in range(3))[1]
        callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={calls}"]
        theirs_s = run([*callgrind, *command]).wall_s + run(["callgrind_annotate", calls]).wall_s
        ratio = theirs_s / ours_s
        times = f"native {native_s:.1f} s, count {ours_s:.1f} s, callgrind {theirs_s:.0f} s"
        figure = f"{ratio:.1f}x: {times}"
        result(f"Faster than callgrind, {name}", figure, "10x", ratio >= 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["alarms", "spread", "planted", "speed"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--trials", type=int, default=20)
    timed = ["gzip", "xz", "zstd", "sqlite3", "python3"]
    parser.add_argument("--programs", nargs="+", default=timed, help="of counting.py's, for speed")
    options = parser.parse_args()
    with scratch() as folder:
        if "alarms" in options.only:
            false_alarms(folder, options.trials)
        if "spread" in options.only:
            spread(folder)
        if "planted" in options.only:
            planted(folder, options.trials)
        if "speed" in options.only:
            speed(folder, options.programs)


if __name__ == "__main__":
    main()
