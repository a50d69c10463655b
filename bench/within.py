"""`--within` against callgrind's `--toggle-collect`, and what it adds to the counting run."""

from __future__ import annotations

import argparse
import shutil
from collections import Counter
from pathlib import Path

import counting
import harness
from harness import CYCLEMAP, Command

PLAIN = harness.REPOSITORY / "tests/counting/programs/plain.c"
CALLGRIND = (
    "valgrind --tool=callgrind --skip-plt=no --dump-instr=yes --dump-line=no --compress-pos=no "
    "--compress-strings=no"
)
QUERY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000) "
    "SELECT count(DISTINCT i * 7919 % 10007), sum(length(printf('%d', i))) FROM n"
)
# Each holds nearly all of the program's work.
ENTRIES = {
    "xz": "lzma_code",
    "sqlite3": "sqlite3_step",
    "python3": "PyEval_EvalCode",
    "lua": "lua_pcallk",
    "cc1plus": "toplev::main",
    "pigz -p2": "^deflate$",
}


def by_callgrind(command: Command, function: str, module: str, folder: Path) -> Counter[int]:
    """Executions by address in one module."""
    output = folder / "callgrind.out"
    flags = [f"--toggle-collect={function}", f"--callgrind-out-file={output}"]
    harness.run([*CALLGRIND.split(), *flags, *command])
    counts: Counter[int] = Counter()
    in_module = is_inclusive = False
    for line in output.read_text().splitlines():
        if line.startswith("ob="):
            in_module = Path(line[3:]).name.startswith(module)
        elif line.startswith("0x") and in_module and not is_inclusive:
            address, *count = line.split()
            counts[int(address, 16)] += sum(map(int, count))
        is_inclusive = line.startswith("calls=")
    return +counts


def compare(command: Command, function: str, module: str, folder: Path) -> None:
    """libc is left out, since it picks other code for valgrind's processor."""
    truth, profile = by_callgrind(command, function, module, folder), folder / "profile"
    harness.run([CYCLEMAP, "count", "-o", profile, f"--within=^{function}$", "--", *command])
    ours: Counter[int] = Counter()
    for row in harness.rows(profile, "instruction"):
        address = row["address"]
        # callgrind counts each repetition of a string instruction, and takes only `.text` to be
        # part of a module.
        if row["module"] == module and row["text"].startswith("rep"):
            del truth[address]
        elif row["module"] == module and min(truth) <= address <= max(truth):
            ours[address] += row["executions"]
    differing = sum(ours[address] != truth[address] for address in ours | truth)
    figures = f"{ours.total():,} against {truth.total():,}; {differing} of {len(truth):,} differ"
    harness.result(f"{function} in {module}", figures, "Equal", differing == 0 and len(truth) > 0)


def report_counts(folder: Path) -> None:
    plain, text = folder / "plain", counting.write_text(folder / "text", 1)
    harness.run(["gcc", "-O2", "-fno-plt", PLAIN, "-o", plain])
    compare([plain], "qsort", "plain", folder)
    compare(["sqlite3", ":memory:", QUERY], "sqlite3_step", "libsqlite3.so.0", folder)
    compare(["xz", "-c", "-1", "-T1", text], "lzma_code", "liblzma.so.5", folder)
    compare(["bzip2", "-c", text], "BZ2_compressBlock", "libbz2.so.1.0", folder)


def report_speed(folder: Path, rounds: int) -> None:
    recordings, workloads = folder / "recordings", counting.workloads(folder)

    def slowdown(command: Command, pattern: str) -> float:
        def cpu_s(*flags: str) -> float:
            shutil.rmtree(recordings, ignore_errors=True)
            record: Command = [CYCLEMAP, "record", "--pass=count", "--device=cpu", "-o", recordings]
            return harness.run([*record, *flags, "--", *command]).cpu_s

        return harness.side_by_side(cpu_s, lambda: cpu_s(f"--within={pattern}"), rounds)

    ratios = []
    for name, pattern in ENTRIES.items():
        ratios.append(slowdown(workloads[name], pattern))
        harness.result(
            f"Counting {name}: CPU time with --within over without", f"{ratios[-1]:.2f}x"
        )
    harness.result("Geomean", f"{harness.geomean(ratios):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with harness.scratch() as folder:
        report_counts(folder)
        report_speed(folder, options.rounds)


if __name__ == "__main__":
    main()
