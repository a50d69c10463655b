"""Merging many ranks: `python3 bench/ranks.py [RANKS]`.

Each rank is a real timing run and a real counting run of sqlite3, recorded as a launcher would
have it. Merging a quarter of them and all of them shows how the cost grows.
"""

import sys

from harness import CYCLEMAP, result, run, scratch
from large import RANKS, record_ranks


def main() -> None:
    ranks = int(sys.argv[1]) if len(sys.argv) > 1 else RANKS
    with scratch() as folder:
        record_ranks(CYCLEMAP, folder / "runs", ranks)
        profile = folder / "profile"
        part = run([CYCLEMAP, "merge", folder / "runs" / "0", "-o", profile])
        whole = run([CYCLEMAP, "merge", folder / "runs", "-o", profile])
        result(
            f"Merge of {ranks} ranks",
            f"{whole.wall_s:.1f} s, {whole.peak_mb:.0f} MB",
            "30 s, 1 GB",
            whole.wall_s < 30 and whole.peak_mb < 1000,
        )
        growth = whole.wall_s / part.wall_s, whole.peak_mb / part.peak_mb
        result(
            "Four times the ranks",
            f"{growth[0]:.1f} times the time, {growth[1]:.1f} times the memory",
            "linear",
            max(growth) < 5,
        )


if __name__ == "__main__":
    main()
