"""Findings on the CPU: the cause, its absence once it is mended, and the gain.

    python3 bench/causes.py [--others FOLDER] [--only REGEX] [--keep FOLDER]

Each program in programs/causes is built twice, with its planted cause and without. FOLDER holds
more such pairs, as executables named KIND.NAME.slow and KIND.NAME.mended. KIND may be several
kinds, joined by +, where the same fault goes by either name.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import CYCLEMAP, REPOSITORY, result, run, scratch

ROUNDS = 3
# These are shown beside the ten kinds that the targets count.
FURTHER = ("denormals", "scalar_loop")


@dataclass(frozen=True)
class Pair:
    name: str
    kinds: list[str]
    slow: Path
    mended: Path
    # Where the finding must be, if that is known.
    lines: list[int]


def build(source: Path, folder: Path) -> Pair:
    slow, mended = (folder / f"{source.stem}.{it}" for it in ("slow", "mended"))
    for program, flags in ((slow, []), (mended, ["-DMENDED"])):
        run(["cc", "-O2", "-g", "-pthread", *flags, source, "-o", program])
    text = source.read_text().splitlines()
    lines = [number for number, line in enumerate(text, 1) if line.endswith("// planted")]
    return Pair(source.stem, [source.stem], slow, mended, lines)


def findings(program: Path, folder: Path) -> list[dict[str, Any]]:
    profile = folder / f"{program.name}.cyclemap"
    run([CYCLEMAP, "run", "-o", profile, "--", program])
    report = run([CYCLEMAP, "report", profile, "--format", "json"])
    found: list[dict[str, Any]] = json.loads(report.stdout)["findings"]
    return found


def real_gain_ms(pair: Pair) -> float:
    """Of CPU time in all threads, but of wall time where they wait."""
    gains = []
    for _ in range(ROUNDS):
        slow, mended = run([pair.slow]), run([pair.mended])
        if slow.stdout != mended.stdout:
            raise RuntimeError(f"{pair.name} prints something else once it is mended")
        waits = "lock_wait" in pair.kinds
        gains.append(slow.wall_s - mended.wall_s if waits else slow.cpu_s - mended.cpu_s)
    return 1e3 * statistics.median(gains)


def judge(pair: Pair, folder: Path) -> tuple[bool, bool, bool]:
    """Whether the first finding is right, whether it goes, and whether its range holds the gain."""
    before, after = findings(pair.slow, folder), findings(pair.mended, folder)
    real = real_gain_ms(pair)
    first = before[0] if before else {}
    is_right = first.get("kind") in pair.kinds and (not pair.lines or first["line"] in pair.lines)
    low, high = (first["gain_ns"][it] / 1e6 if first else 0 for it in ("low", "high"))
    left = [it["kind"] for it in after]
    verdict = is_right, not set(left) & set(pair.kinds), is_right and low <= real <= high
    said = (
        f"{first['kind']} at line {first['line']}, {low:.0f} to {high:.0f} ms" if first else "none"
    )
    mended = ", ".join(left) or "none"
    result(pair.name, f"{said}; real gain {real:.0f} ms; mended: {mended}", "", all(verdict))
    return verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--others", type=Path, help="a folder of pairs that are built already")
    parser.add_argument("--only", default="", help="only the pairs whose names match")
    parser.add_argument("--keep", type=Path, help="a folder for the programs and the profiles")
    options = parser.parse_args()
    with scratch() as temporary:
        folder = (options.keep or temporary).resolve()
        sources = sorted((REPOSITORY / "bench/programs/causes").glob("*.c"))
        pairs = [build(it, folder) for it in sources if re.search(options.only, it.stem)]
        for slow in sorted(options.others.resolve().glob("*.slow")) if options.others else []:
            kinds = slow.name.split(".")[0].split("+")
            if re.search(options.only, slow.stem):
                pairs.append(Pair(slow.stem, kinds, slow, slow.with_suffix(".mended"), []))
        verdicts = {pair.name: judge(pair, folder) for pair in pairs}
    counted = [verdict for name, verdict in verdicts.items() if name not in FURTHER]
    targets = [
        ("The first finding is right", 17),
        ("The mended program has none of that kind", 20),
        ("The real gain is in the range", 16),
    ]
    for index, (name, target) in enumerate(targets):
        held = sum(verdict[index] for verdict in counted)
        met = 20 * held >= target * len(counted)
        result(name, f"{held} of {len(counted)}", f"{target} of 20", met)


if __name__ == "__main__":
    main()
