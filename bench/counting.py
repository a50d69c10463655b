"""The cost of the counting run: wall time over native, with start-up and saving included.

`--callgrind` puts callgrind beside it, which takes minutes. Beside the programs that it runs, it
needs GNU time.
"""

from __future__ import annotations

import argparse
import random
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import harness
from harness import CYCLEMAP, Command

PROGRAMS = harness.REPOSITORY / "bench/programs/counting"
SCALING = harness.REPOSITORY / "tests/counting/programs/threads.c"


def write_text(path: Path, megabytes: int) -> Path:
    """Seeded words with the frequencies of natural language."""
    generator = random.Random(1)
    letters = "eeettaaooiinnsshrdlcumwfgypbvk"
    words = ["".join(generator.choices(letters, k=generator.randint(2, 10))) for _ in range(30_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    text = " ".join(generator.choices(words, weights, k=megabytes * 150_000))
    path.write_text(text)
    return path


def workloads(folder: Path, scales: Mapping[str, int] | None = None) -> dict[str, Command]:
    """A program with a scale does its work that many times, still in one process."""
    scale = defaultdict(lambda: 1, scales or {})
    small, large = write_text(folder / "small.txt", 2), write_text(folder / "large.txt", 16)
    source = folder / "containers.ii"
    copies = [f"-DCOPIES={scale['cc1plus'] - 1}"] if scale["cc1plus"] > 1 else []
    harness.run(["g++", "-E", *copies, PROGRAMS / "containers.cpp", "-o", source])
    compiler = harness.run(["g++", "-print-prog-name=cc1plus"]).stdout.decode().strip()
    queries = f".read '{PROGRAMS / 'queries.sql'}'"
    more_queries = ["DROP TABLE orders", queries] * (scale["sqlite3"] - 1)
    return {
        "gzip": ["gzip", "-c", *[large] * scale["gzip"]],
        "xz": ["xz", "-c", "-T1", *[small] * scale["xz"]],
        "zstd": ["zstd", "-c", "-9", "--single-thread", *[large] * scale["zstd"]],
        "sqlite3": ["sqlite3", ":memory:", queries, *more_queries],
        "python3": ["/usr/bin/python3", PROGRAMS / "objects.py", str(scale["python3"])],
        "lua": ["lua5.4", PROGRAMS / "tables.lua", str(scale["lua"])],
        "cc1plus": [compiler, "-quiet", "-fpreprocessed", "-O2", source, "-o", "-"],
        "pigz -p2": ["pigz", "-c", "-p2", *[large] * scale["pigz -p2"]],
    }


def counted(command: Command, recordings: Path, launcher: Command = ()) -> harness.Measured:
    shutil.rmtree(recordings, ignore_errors=True)
    record = [CYCLEMAP, "record", "--pass", "count", "--device", "cpu", "-o", str(recordings)]
    return harness.run([*launcher, *record, "--", *command])


def slowdown(command: Command, folder: Path, rounds: int) -> float:
    native = harness.run(command)

    def counted_s() -> float:
        measured = counted(command, folder / "recordings")
        if measured.stdout != native.stdout:
            raise RuntimeError(f"{command} printed something else when counted")
        return measured.wall_s

    return harness.side_by_side(lambda: harness.run(command).wall_s, counted_s, rounds)


def callgrind_slowdown(command: Command) -> float:
    callgrind = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"]
    return harness.run([*callgrind, *command]).wall_s / harness.run(command).wall_s


def report_speed(folder: Path, rounds: int, with_callgrind: bool) -> None:
    ours, theirs = [], []
    for name, command in workloads(folder).items():
        ours.append(slowdown(command, folder, rounds))
        harness.result(f"Counting {name}", f"{ours[-1]:.2f}x", "3.5x", ours[-1] <= 3.5)
        if with_callgrind:
            theirs.append(callgrind_slowdown(command))
            harness.result(f"callgrind on {name}", f"{theirs[-1]:.0f}x")
    geomean = harness.geomean(ours)
    harness.result("Counting, geomean", f"{geomean:.2f}x", "1.4x", geomean <= 1.4)
    if with_callgrind:
        harness.result("callgrind, geomean", f"{harness.geomean(theirs):.0f}x")


def footprint(command: Command, recordings: Path) -> tuple[float, float]:
    """Peak memory in MB, and the recording's size in kB."""
    # A child of this script would inherit its peak.
    measured = counted(command, recordings, launcher=["time", "--format", "%M"])
    size = sum(file.stat().st_size for file in recordings.rglob("*") if file.is_file())
    return int(measured.stderr.split()[-1]) / 1024, size / 1024


def report_growth(folder: Path) -> None:
    """Memory and the recording must follow the code that ran, not how much it ran."""
    program = folder / "threads"
    harness.run(["gcc", "-O1", "-pthread", SCALING, "-o", program])
    base: Command = [program, "1000", "20000", "10"]
    tenfold: dict[str, Command] = {
        "work": [program, "1000", "200000", "10"],
        "threads": [program, "10000", "20000", "10"],
        "threads at once": [program, "1000", "20000", "100"],
    }
    before = footprint(base, folder / "recordings")
    for name, command in tenfold.items():
        after = footprint(command, folder / "recordings")
        memory = f"{before[0]:.1f} to {after[0]:.1f} MB"
        figures = f"memory {memory}, recording {before[1]:.0f} to {after[1]:.0f} kB"
        is_flat = all(new <= 1.5 * old for old, new in zip(before, after, strict=True))
        harness.result(f"Counting ten times the {name}", figures, "1.5x", is_flat)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--callgrind", action="store_true")
    options = parser.parse_args()
    with harness.scratch() as folder:
        report_growth(folder)
        report_speed(folder, options.rounds, options.callgrind)


if __name__ == "__main__":
    main()
