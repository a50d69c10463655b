"""What the tests that need a GPU share. Run them with

    python3 -m unittest discover -v tests/hardware

CYCLEMAP names the binary to test, and CYCLEMAP_KEEP a folder in which each test leaves its files.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAMS = REPOSITORY / "tests/hardware/programs"
CYCLEMAP = os.path.abspath(os.environ.get("CYCLEMAP", REPOSITORY / "target/release/cyclemap"))
# A command that takes longer than this has hung.
PATIENCE_S = float(os.environ.get("CYCLEMAP_PATIENCE", 300))

Word = str | Path
Json = dict[str, Any]


def build(source: Word, *flags: str) -> Path:
    """Compiles a program in `programs`, or at any absolute path, unless that is done already."""
    source = PROGRAMS / source
    program = REPOSITORY / "target/hardware" / "".join([source.stem, *flags])
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        program.parent.mkdir(parents=True, exist_ok=True)
        options = flags if "-G" in flags else ("-O2", "-lineinfo", *flags)
        subprocess.run(["nvcc", "-arch=native", *options, source, "-o", program], check=True)
    return program


@dataclass(frozen=True)
class Report:
    """A JSON report by instruction, and what the program printed when it was timed."""

    json: Json
    stdout: str

    def warnings(self) -> set[str]:
        return {warning["code"] for warning in self.json["warnings"]}

    def gpu_warnings(self) -> set[str]:
        """Those that say that something of the GPU's work is missing or in doubt."""
        starts = ("gpu-", "cupti-", "kernel-", "profiler-", "no-launch", "runs-differ")
        return {code for code in self.warnings() if code.startswith(starts)}

    def time_ns(self, function: str = "") -> float:
        return sum(float(row["time_ns"]["value"]) for row in self.rows(function) if row["time_ns"])

    def kernels(self, name: str = "") -> list[Json]:
        return [kernel for kernel in self.json["kernels"] if name in kernel["name"]]

    def rows(self, function: str = "", text: str = "") -> list[Json]:
        return [
            row
            for row in self.json["rows"]
            if row["device"] == "gpu"
            and function in (row["function"] or "")
            and text in (row["text"] or "")
        ]


class GpuTest(unittest.TestCase):
    """Each test runs in a folder of its own, and is skipped without a GPU."""

    folder: Path
    build = staticmethod(build)

    def setUp(self) -> None:
        if not (shutil.which("nvcc") and os.path.exists("/dev/nvidiactl")):
            self.skipTest("it needs an NVIDIA GPU and nvcc")
        if keep := os.environ.get("CYCLEMAP_KEEP"):
            self.folder = Path(keep).resolve() / self.id()
            self.folder.mkdir(parents=True)
        else:
            self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def cyclemap(self, *arguments: Word, status: int = 0) -> subprocess.CompletedProcess[str]:
        """Runs cyclemap, which must exit with `status`."""
        command = [CYCLEMAP, *arguments]
        pipe = subprocess.PIPE
        sizeless = {name: it for name, it in os.environ.items() if name not in ("COLUMNS", "LINES")}
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env=sizeless,
            stdout=pipe,
            stderr=pipe,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=PATIENCE_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        self.assertEqual(process.returncode, status, stderr)
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def profile(
        self,
        flags: Sequence[str],
        command: Sequence[Word],
        passes: Sequence[str] = ("time", "count"),
        status: int = 0,
    ) -> Report:
        """Records each pass, with no windows, and merges them."""
        shutil.rmtree(self.folder / "recordings", ignore_errors=True)
        record = ["record", "-o", "recordings", "--untouched", *flags, "--pass"]
        runs = [self.cyclemap(*record, name, "--", *command, status=status) for name in passes]
        self.cyclemap("merge", "recordings", "-o", "profile.cyclemap")
        return self.report(runs[0].stdout)

    def report(self, stdout: str = "") -> Report:
        printed = self.cyclemap("report", "--by", "instruction", "--format", "json")
        return Report(json.loads(printed.stdout), stdout)

    def assert_near(self, value: float, truth: float, share: float) -> None:
        self.assertAlmostEqual(value, truth, delta=share * truth)
