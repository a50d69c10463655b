"""Python's GPU libraries, which load their code as they run."""

import importlib.util
import signal
import sys
from collections.abc import Sequence
from typing import Any

from gpu import PROGRAMS, GpuTest, Report


class Frameworks(GpuTest):
    def python(self, package: str, words: str, flags: Sequence[str] = (), **more: Any) -> Report:
        if importlib.util.find_spec(package) is None:
            self.skipTest(f"it needs {package}")
        script, *arguments = words.split()
        # Python's own code would make up nearly all of the report.
        flags = [*flags, "--rate", "10", "--no-stacks"]
        return self.profile(flags, [sys.executable, PROGRAMS / script, *arguments], **more)

    def hottest_line(self, report: Report, kernel: str) -> str:
        row = report.rows(kernel)[0]
        return str(row["file"]).rsplit("/", 1)[-1]

    def test_training(self) -> None:
        report = self.python("torch", "train.py 3")
        self.assertEqual(report.gpu_warnings() - {"kernel-uncounted", "gpu-busy-wait"}, set())
        duration_ns = sum(kernel["duration_ns"]["value"] for kernel in report.kernels())
        self.assertTrue(0.7 * duration_ns < report.time_ns() < 1.02 * duration_ns)
        counted_ns = sum(row["time_ns"]["value"] for row in report.rows() if row["exact"])
        self.assertGreater(counted_ns, 0.7 * report.time_ns())
        # cuBLAS loads the same code under several names.
        for kernel in report.kernels("nvjet"):
            own = [row for row in report.rows() if row["function"] == kernel["name"]]
            self.assertTrue(own and all(row["text"] for row in own), kernel["name"])
            own_ns = sum(row["time_ns"]["value"] for row in own)
            self.assertGreater(own_ns, 0.4 * kernel["duration_ns"]["value"], kernel["name"])
        self.assertTrue(any("forward" in kernel["nvtx_ranges"] for kernel in report.kernels()))

    def test_training_that_outruns_the_decoder(self) -> None:
        """The period lengthens after some seconds, when CUPTI is seconds behind."""
        report = self.python("torch", "train.py 12s", passes=["time"])
        self.assertEqual(report.gpu_warnings(), {"gpu-counts-estimated"})
        duration_ns = sum(kernel["duration_ns"]["value"] for kernel in report.kernels())
        self.assert_near(report.time_ns(), 0.8 * duration_ns, 0.1)

    def test_torch_profiler_is_displaced(self) -> None:
        report = self.python("torch", "train.py 3 profiler", passes=["time"])
        self.assertEqual(report.gpu_warnings(), {"profiler-displaced", "gpu-counts-estimated"})
        self.assertGreater(report.time_ns(), 0)

    def test_triton(self) -> None:
        report = self.python("triton", "triton_matmul.py", ["--kernels", "matmul"])
        self.assertEqual([kernel["launches"] for kernel in report.kernels()], [100])
        self.assertEqual(self.hottest_line(report, "matmul"), "triton_matmul.py")
        self.assertTrue(all(row["exact"] for row in report.rows("matmul", "MMA")))

    def test_autotuning_is_not_trusted(self) -> None:
        report = self.python("triton", "triton_matmul.py autotune", ["--kernels", "matmul"])
        self.assertEqual(len(report.kernels()), 2)
        self.assertIn("runs-differ", report.warnings())

    def test_torch_compile(self) -> None:
        report = self.python("triton", "compiled.py", ["--kernels", "triton_"])
        self.assertGreaterEqual(sum(kernel["launches"] for kernel in report.kernels()), 50)
        self.assertTrue(self.hottest_line(report, "triton_").endswith(".py"))

    def test_jax(self) -> None:
        report = self.python("jax", "jax_matmul.py")
        self.assertNotIn("gpu-counting-stopped", report.warnings())
        self.assertTrue(any(row["exact"] for row in report.rows(text="MMA")))

    def test_cupy_stopped_by_ctrl_c(self) -> None:
        report = self.python("cupy", "cupy_kernel.py", status=128 + signal.SIGINT)
        self.assertEqual(report.gpu_warnings(), set())
        [row] = report.rows("wanted", "MUFU.EX2")
        self.assertEqual((row["executions"], row["exact"]), (20 * 64 * 20_000, True))
