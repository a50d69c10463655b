"""Measures what timing costs Python programs, and how right their lines' shares and costs are.

    python3 bench/python.py [--python PATH]... [--py-spy PATH] [--only PART]

Shares are compared with the program's own clock, and with py-spy. Costs per execution are
compared with `timeit`, beside line_profiler's. pip has both peers; each Python needs the second.
"""

from __future__ import annotations

import argparse
import gzip
import json
import math
import re
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from harness import CYCLEMAP, REPOSITORY, Command, geomean, result, rows, run, scratch, side_by_side

SHARES: Command = [REPOSITORY / "bench/programs/python_shares.py", "600"]
# They make few system calls, in which py-spy would count the time that they wait for a core.
PROGRAMS: dict[str, Command] = {
    "objects.py": [REPOSITORY / "bench/programs/counting/objects.py", "2"],
    "python_text.py": [REPOSITORY / "bench/programs/python_text.py", "20"],
}
LINES = REPOSITORY / "bench/programs/python_lines.py"
UNSEEN = "[unseen Python calls]"
SECTION = "Title\n=====\n\nSome *text* with ``code``.\n\n- one\n- **two**\n\n  1. nested\n\n"
ROUNDS = 5
MOST_SLOWDOWN = 1.08
MOST_POINTS = 3.0
MOST_ERROR = 0.15

# A function, its file and a line. Stacks are innermost first.
Frame = tuple[str, str, int]
Stacks = Counter[tuple[Frame, ...]]


def varints(data: Iterator[int]) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


class Message:
    """A protocol buffer's fields, by number."""

    def __init__(self, encoded: bytes) -> None:
        self.numbers: dict[int, int] = defaultdict(int)
        self.parts: dict[int, list[bytes]] = defaultdict(list)
        data = iter(encoded)
        numbers = varints(data)
        for key, value in zip(numbers, numbers, strict=True):
            if key & 7 == 2:
                self.parts[key >> 3].append(bytes(next(data) for _ in range(value)))
            else:
                self.numbers[key >> 3] = value

    def messages(self, field: int) -> list[Message]:
        return [Message(part) for part in self.parts[field]]

    def packed(self, field: int) -> list[int]:
        return list(varints(iter(b"".join(self.parts[field]))))


def stacks_of(profile: Path) -> Stacks:
    """A profile's nanoseconds, from its pprof export."""
    exported = profile.with_suffix(".pb.gz")
    run([CYCLEMAP, "export", profile, "--to", "pprof", "-o", exported])
    pprof = Message(gzip.decompress(exported.read_bytes()))
    strings = [part.decode() for part in pprof.parts[6]]
    functions = {
        it.numbers[1]: (strings[it.numbers[2]], strings[it.numbers[4]]) for it in pprof.messages(5)
    }
    locations = {
        it.numbers[1]: [(*functions[line.numbers[1]], line.numbers[2]) for line in it.messages(4)]
        for it in pprof.messages(4)
    }
    stacks: Stacks = Counter()
    for sample in pprof.messages(2):
        frames = tuple(frame for it in sample.packed(1) for frame in locations[it])
        stacks[frames] += sample.packed(2)[0]
    return stacks


def sampled(command: Command) -> tuple[Stacks, bytes]:
    with scratch() as folder:
        profile = folder / "profile.cyclemap"
        output = run([CYCLEMAP, "run", "--untouched", "-o", profile, "--", *command]).stdout
        return stacks_of(profile), output


def spied(py_spy: str, command: Command) -> Stacks:
    with scratch() as folder:
        flags = ["--format", "raw", "--full-filenames", "--rate", "500", "-o", str(folder / "raw")]
        # py-spy fails when the program that it started ends first.
        run(["sh", "-c", '"$@" || true', "sh", py_spy, "record", *flags, "--", *command])
        stacks: Stacks = Counter()
        for line in (folder / "raw").read_text().splitlines():
            frames = re.findall(r"([^; ]+) \(([^;]+):(\d+)\)", line)[::-1]
            stacks[tuple((name, file, int(at)) for name, file, at in frames)] += int(
                line.split()[-1]
            )
        return stacks


def innermost_lines(stacks: Stacks) -> Counter[tuple[str, int]]:
    lines: Counter[tuple[str, int]] = Counter()
    for stack, samples in stacks.items():
        for _, file, line in [it for it in stack if it[1].endswith(".py")][:1]:
            lines[file, line] += samples
    return lines


def points_apart(ours: Mapping[str, float], theirs: Mapping[str, float]) -> float:
    """The largest difference between two shares of one line."""
    totals = sum(ours.values()), sum(theirs.values())
    gaps = (ours.get(it, 0) / totals[0] - theirs.get(it, 0) / totals[1] for it in {*ours, *theirs})
    return 100 * max(map(abs, gaps))


def agreement(name: str, points: float) -> None:
    result(name, f"{points:.1f} points", f"{MOST_POINTS:.0f}", points <= MOST_POINTS)


def against_clock(python: str) -> None:
    stacks, output = sampled([python, *SHARES])
    lines: Counter[str] = Counter()
    for stack, samples in stacks.items():
        lines.update({str(at): samples for name, _, at in stack if name == "main"})
    agreement(
        f"{python}: calling lines, against the clock", points_apart(lines, json.loads(output))
    )


def against_py_spy(python: str, py_spy: str) -> None:
    for name, program in PROGRAMS.items():
        both = sampled([python, *program])[0], spied(py_spy, [python, *program])
        ours, theirs = ({str(line): n for line, n in innermost_lines(it).items()} for it in both)
        agreement(f"{python} {name}: lines, against py-spy", points_apart(ours, theirs))


def unseen_calls(python: str) -> None:
    """On pygments and docutils too, if this Python has them."""
    with scratch() as folder:
        (folder / "text.rst").write_text(SECTION * 300)
        programs: dict[str, Command] = {
            "python_text.py": PROGRAMS["python_text.py"],
            "pygments": ["-m", "pygments", "-f", "html", argparse.__file__],
            "docutils": ["-m", "docutils", folder / "text.rst"],
        }
        for name, program in programs.items():
            try:
                stacks = sampled([python, *program])[0]
            except RuntimeError:
                result(f"{python} {name}: time with unseen calls", "skipped: it failed")
                continue
            unseen = sum(ns for it, ns in stacks.items() if any(UNSEEN == f[0] for f in it))
            result(f"{python} {name}: time with unseen calls", f"{unseen / stacks.total():.0%}")


def against_timeit(python: str) -> None:
    def median_error(each: Mapping[str, float]) -> float:
        errors = (abs(each.get(line, math.inf) / ns - 1) for line, ns in truth.items())
        return statistics.median(errors)

    before = json.loads(run([python, LINES, "timeit"]).stdout)
    with scratch() as folder:
        profile = folder / "profile.cyclemap"
        run([CYCLEMAP, "run", "-o", profile, "--", python, LINES], cwd=folder)
        own = [it for it in rows(profile, "own-line") if it["function"] == "work"]
        costs = {str(it["line"]): it["ns_per_execution"] for it in own}
        if withheld := {it["withheld"] for it in own if it.get("withheld")}:
            result(f"{python}: withheld", ", ".join(sorted(withheld)))
        record = [CYCLEMAP, "record", "--pass", "count", "-o", str(folder / "runs")]
        counting_s = run([*record, "--", python, LINES]).wall_s
    after = json.loads(run([python, LINES, "timeit"]).stdout)
    truth: dict[str, float] = {line: (ns + after[line]) / 2 for line, ns in before.items()}
    ours = {line: it["value"] for line, it in costs.items() if it}
    peer = run([python, LINES, "line_profiler"])
    theirs = json.loads(peer.stdout)
    for line, ns in truth.items():
        each = (ns, ours.get(line), theirs.get(line))
        figures = ", ".join("none" if it is None else f"{it:,.0f}" for it in each)
        result(f"{python} line {line}: ns by timeit, cyclemap, line_profiler", figures)
    error = median_error(ours)
    shown = f"{error:.0%}" if math.isfinite(error) else "none: most lines have no cost"
    result(f"{python}: median error", shown, f"{MOST_ERROR:.0%}", error < MOST_ERROR)
    result(f"{python}: line_profiler's", f"{median_error(theirs):.0%}")
    native = native_s([python, LINES])
    slowdowns = (timed_s([python, LINES]), counting_s, peer.wall_s)
    figures = ", ".join(f"{it / native:.2f}" for it in slowdowns)
    result(f"{python}: timed, counted and with line_profiler, over native", figures)


def native_s(command: Command) -> float:
    return run(command).wall_s


def timed_s(command: Command, *flags: str) -> float:
    with scratch() as folder:
        record = [CYCLEMAP, "record", "--pass", "time", "--untouched", "-o", str(folder / "runs")]
        return run([*record, *flags, "--", *command]).wall_s


def cost(python: str) -> None:
    ratios = []
    for name, program in PROGRAMS.items():
        command = [python, *program]
        ratios.append(side_by_side(partial(native_s, command), partial(timed_s, command), ROUNDS))
        bare = partial(timed_s, command, "--no-stacks")
        without = side_by_side(partial(native_s, command), bare, ROUNDS)
        figure = f"{ratios[-1]:.2f}; {without:.2f} without stacks"
        result(f"{python} {name}: timed over native", figure)
    mean = geomean(ratios)
    result(f"{python}: geometric mean", f"{mean:.2f}", f"{MOST_SLOWDOWN}", mean <= MOST_SLOWDOWN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append", help="an interpreter; by default this one")
    parser.add_argument("--py-spy", default="py-spy")
    parser.add_argument("--only", choices=["clock", "py-spy", "unseen", "timeit", "cost"])
    options = parser.parse_args()
    for python in options.python or [sys.executable]:
        if options.only in (None, "clock"):
            against_clock(python)
        if options.only in (None, "py-spy"):
            against_py_spy(python, options.py_spy)
        if options.only in (None, "unseen"):
            unseen_calls(python)
        if options.only in (None, "timeit"):
            against_timeit(python)
        if options.only in (None, "cost"):
            cost(python)


if __name__ == "__main__":
    main()
