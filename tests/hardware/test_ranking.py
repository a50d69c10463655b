"""Which kernel comes first, and which line is blamed for queueing, on a real GPU."""

from __future__ import annotations

import importlib.util
import json
import re
import sys

from gpu import PROGRAMS, REPOSITORY, GpuTest, Json, Word

QUEUEING = REPOSITORY / "tests/gpu_costs/programs/queueing.cu"


class Ranking(GpuTest):
    def rows(self, by: str) -> list[Json]:
        report = json.loads(self.cyclemap("report", "--by", by, "--format", "json").stdout)
        return [row for row in report["rows"] if row["device"] == "gpu"]

    def test_a_long_kernel_on_few_sms_comes_first(self) -> None:
        report = self.profile([], [self.build("two_kernels.cu"), "wide", "narrow"], ["time"])
        truths = dict(re.findall(r"(\w+) (\d+) ns", report.stdout))
        narrow, wide = self.rows("function")
        self.assertEqual((narrow["function"], wide["function"]), ("narrow", "wide"))
        self.assertLess(narrow["time_ns"]["value"], wide["time_ns"]["value"])
        self.assert_near(narrow["duration_ns"]["value"], 50 * float(truths["narrow"]), 0.1)
        self.assertEqual(self.rows("line")[0]["function"], "narrow")

    def test_two_processes_have_half_each_whichever_is_sampled(self) -> None:
        program = self.build("two_kernels.cu")
        command = ["sh", "-c", '"$0" first & "$0" second; wait', str(program)]
        report = self.profile([], command, ["time", "time", "time", "count"])
        first, second = (row["duration_ns"]["value"] for row in self.rows("function"))
        self.assert_near(first, second, 0.1)
        self.assertNotIn("runs-differ", report.warnings())

    def test_the_autotuners_choice_comes_first_and_each_variant_is_calibrated(self) -> None:
        if importlib.util.find_spec("triton") is None:
            self.skipTest("it needs triton")
        flags = ["--rate", "10", "--no-stacks"]
        command: list[Word] = [sys.executable, PROGRAMS / "autotuned.py"]
        report = self.profile(flags, command, ["time", "calibrate"])
        rows = self.rows("function")
        outcomes = [row["variant"]["autotuning"] for row in rows if row["function"] == "double"]
        self.assertEqual(outcomes, ["won", "lost", "lost"])
        self.assertEqual(rows[0]["variant"]["block"], [int(report.stdout), 1, 1])
        self.assertEqual([it["calibrated"] for it in report.kernels("double")], [True] * 3)

    def test_barriers_and_queues_are_blamed_on_their_causes(self) -> None:
        self.profile([], [self.build(QUEUEING)])
        lines = {text: number for number, text in enumerate(QUEUEING.read_text().splitlines(), 1)}
        rows = self.rows("line")
        for kernel in ["late_barrier", "shared_queue", "global_queue", "special_queue"]:
            with self.subTest(kernel):
                [cause] = (it for text, it in lines.items() if text.endswith(f"cause: {kernel}"))
                own = [row for row in rows if row["function"] == kernel]
                self.assertEqual(own[0]["line"], cause)
                self.assertGreater(own[0]["samples"], 0.7 * sum(row["samples"] for row in own))
