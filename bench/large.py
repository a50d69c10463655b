"""Reports and exports of large profiles: wall time, CPU time and peak memory."""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import CYCLEMAP, Measured, result, run, scratch

RANKS = 1000
QUERY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) "
    "SELECT count(DISTINCT i % 977) FROM n"
)
REGEX = """#include <regex>
bool has_word(const std::string &text) { return std::regex_search(text, std::regex("[a-z]+")); }
"""
PAGE = """<!doctype html><ol></ol><script>
for (let i = 0; i < 2000; i++) document.querySelector("ol").append(document.createElement("li"), i);
</script>"""
CHROMIUM = [
    "chromium",
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


def compiler(cyclemap: str, folder: Path, profile: Path) -> None:
    (folder / "regex.cpp").write_text(REGEX)
    command = ["g++", "-O2", "-c", "regex.cpp"]
    run([cyclemap, "run", "--runs", "3", "-o", profile, "--", *command], cwd=folder)


def browser(cyclemap: str, folder: Path, profile: Path) -> None:
    page, data = folder / "page.html", folder / "data"
    page.write_text(PAGE)
    command = [*CHROMIUM, f"--user-data-dir={data}", "--screenshot=page.png", page.as_uri()]
    for name in ("time", "count"):
        shutil.rmtree(data, ignore_errors=True)
        run([cyclemap, "record", "--pass", name, "-o", "runs", "--", *command], cwd=folder)
    run([cyclemap, "merge", folder / "runs", "-o", profile])


def record_ranks(cyclemap: str, runs: Path, ranks: int) -> None:
    """Times and counts sqlite3 as each rank, into a folder for each quarter of them."""

    def record(rank: int) -> None:
        launcher = {"PMI_RANK": str(rank), "PMI_SIZE": str(ranks)}
        quarter = runs / str(rank * 4 // ranks)
        for name in ("time", "count"):
            command = ["record", "--pass", name, "-o", str(quarter), "--", "sqlite3", ":memory:"]
            run([cyclemap, *command, QUERY], env=launcher)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(record, range(ranks)))


def parallel_job(cyclemap: str, folder: Path, profile: Path) -> None:
    record_ranks(cyclemap, folder / "runs", RANKS)
    run([cyclemap, "merge", folder / "runs", "-o", profile])


@dataclass(frozen=True)
class Case:
    command: str
    most_s: float | None
    most_mb: int


EXPORTS = [f"export --to {it} -o {it}" for it in ("pprof", "parquet", "callgrind", "perfetto")]
INPUTS: dict[str, tuple[Callable[[str, Path, Path], None], list[Case]]] = {
    "g++": (
        compiler,
        [
            Case("report", 1.5, 400),
            Case("report --by instruction --top 10", 3, 500),
            *(Case(export, 6, 700) for export in EXPORTS[:2]),
        ],
    ),
    "chromium": (browser, [Case("report", 4, 800), *(Case(it, None, 1500) for it in EXPORTS)]),
    "ranks": (parallel_job, [Case("report", 8, 1000)]),
}


def medians(rounds: list[Measured]) -> tuple[float, float, str]:
    wall_s, cpu_s, peak_mb = (
        statistics.median(getattr(it, figure) for it in rounds)
        for figure in ("wall_s", "cpu_s", "peak_mb")
    )
    return wall_s, peak_mb, f"{wall_s:.1f} s ({cpu_s:.1f} s of CPU), {peak_mb:.0f} MB"


def measure(name: str, case: Case, profiles: dict[str, Path], rounds: int, folder: Path) -> None:
    """The binaries take turns. The first is the one under test."""
    measured: dict[str, list[Measured]] = {binary: [] for binary in profiles}
    for _ in range(rounds):
        for binary, profile in profiles.items():
            measured[binary].append(run([binary, *case.command.split(), profile], cwd=folder))
    (wall_s, peak_mb, figures), *others = map(medians, measured.values())
    result(
        f"{name}: `{case.command.split(' -o ')[0]}`",
        "; before: ".join([figures, *(other[2] for other in others)]),
        f"{case.most_s} s, {case.most_mb} MB" if case.most_s else f"{case.most_mb} MB",
        wall_s < (case.most_s or float("inf")) and peak_mb < case.most_mb,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="record into this folder only what it lacks")
    parser.add_argument("--before", type=os.path.abspath, help="an older cyclemap, which records")
    parser.add_argument("--only", choices=INPUTS, action="append")
    parser.add_argument("--rounds", type=int, default=3, help="0 only records")
    args = parser.parse_args()
    for name in args.only or INPUTS:
        record, cases = INPUTS[name]
        with scratch() as folder:
            recorded = (args.keep or folder).resolve() / f"{name}.cyclemap"
            if not recorded.exists():
                recorded.parent.mkdir(parents=True, exist_ok=True)
                record(args.before or CYCLEMAP, folder, recorded)
            if args.rounds == 0:
                continue
            # Each binary reads the format that it writes.
            profiles = {CYCLEMAP: folder / "rewritten.cyclemap"}
            run([CYCLEMAP, "merge", recorded, "-o", profiles[CYCLEMAP]])
            if args.before:
                profiles[args.before] = recorded
            sizes = (f"{it.stat().st_size / 1e6:.0f} MB" for it in profiles.values())
            result(f"{name}: the file", "; before: ".join(sizes))
            for case in cases:
                measure(name, case, profiles, args.rounds, folder)


if __name__ == "__main__":
    main()
