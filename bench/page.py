"""The size of the page that `html` writes, and the time that Chromium takes to show it."""

from __future__ import annotations

import argparse
import statistics
from pathlib import Path

from harness import CYCLEMAP, REPOSITORY, result, run, scratch
from large import compiler

OPENER = REPOSITORY / "tests/views/browser/screenshot.js"


def measure(profile: Path, page: Path) -> None:
    written = run([CYCLEMAP, "html", profile, "-o", page])
    size_mb = page.stat().st_size / 1e6
    open_s = statistics.median(
        int(run(["node", OPENER, page, "light"]).stdout) / 1e3 for _ in range(3)
    )
    result(f"html: {profile.stem}, written in", f"{written.wall_s:.1f} s")
    result(f"html: {profile.stem}, size", f"{size_mb:.1f} MB", "under 10 MB", size_mb < 10)
    result(f"html: {profile.stem}, opens in", f"{open_s:.2f} s", "under 2 s", open_s < 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiles", nargs="*", type=Path, help="default: one of g++ at work")
    profiles = parser.parse_args().profiles
    with scratch() as folder:
        if not profiles:
            profiles = [folder / "g++.cyclemap"]
            compiler(CYCLEMAP, folder, profiles[0])
        for profile in profiles:
            measure(profile, folder / "page.html")


if __name__ == "__main__":
    main()
