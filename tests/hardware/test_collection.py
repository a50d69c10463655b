"""Launches, samples and counts against what the programs are known to do."""

import re
import signal
import statistics
import subprocess

from gpu import GpuTest, Report, Word

# Of `scenarios.cu`.
BLOCKS = 64
ITERATIONS = 20_000


class Scenarios(GpuTest):
    def check(
        self,
        scenario: str,
        launches: int,
        flags: str = "",
        status: int = 0,
        build: tuple[str, ...] = (),
    ) -> Report:
        """Both passes must have seen exactly `launches` of the kernel `wanted`."""
        command: list[Word] = [self.build("scenarios.cu", *build), *scenario.split()]
        report = self.profile(flags.split(), command, status=status)
        self.assertEqual(report.gpu_warnings(), set())
        [kernel] = report.kernels("wanted")
        self.assertEqual(kernel["launches"], launches)
        [row] = report.rows("wanted", "MUFU.EX2")
        self.assertEqual((row["executions"], row["exact"]), (launches * BLOCKS * ITERATIONS, True))
        # Each block has an SM to itself, unless launches overlap.
        if scenario != "threads":
            busy_ns = kernel["duration_ns"]["value"] * BLOCKS / kernel["sm_count"]
            self.assert_near(report.time_ns("wanted"), busy_ns, 0.05)
        return report

    def test_streams_and_threads(self) -> None:
        self.check("threads", 20)

    def test_graph(self) -> None:
        self.check("graph", 20)

    def test_a_graph_that_has_warmed_up(self) -> None:
        self.check("graph 3", 20)

    def test_some_launches_of_a_graph(self) -> None:
        self.check("graph", 6, "--launch-skip 2 --launch-count 3")

    def test_children_and_resets(self) -> None:
        self.check("child", 30)

    def test_reset_after_the_last_chosen_launch(self) -> None:
        self.check("reset", 12, "--launch-count 12")

    def test_exit_without_handlers(self) -> None:
        self.check("_exit", 20, status=3)

    def test_exit_without_waiting(self) -> None:
        self.check("unwaited", 20)

    def test_signal_in_the_midst_of_work(self) -> None:
        command: list[Word] = [self.build("scenarios.cu"), "stopped"]
        report = self.profile([], command, ["time"], 128 + signal.SIGTERM)
        self.assertEqual(report.gpu_warnings(), {"gpu-counts-estimated"})
        self.assertGreater(report.kernels()[0]["launches"], 100)

    def test_a_kernel_that_faults(self) -> None:
        report = self.profile([], [self.build("scenarios.cu"), "fault"], status=1)
        self.assertIn("illegal memory access", report.stdout)
        self.assertIn("gpu-records-dropped", report.warnings())
        unharmed = self.profile([], [self.build("scenarios.cu"), "plain"], ["time"])
        self.assert_near(report.time_ns("wanted"), unharmed.time_ns("wanted"), 0.1)

    def test_a_filter_that_switches_while_other_threads_use_the_driver(self) -> None:
        command: list[Word] = [self.build("scenarios.cu"), "crowd", "300"]
        report = self.profile(["--nvtx", "step"], command, ["time"])
        self.assertGreaterEqual(report.kernels()[0]["launches"], 150)

    def test_signal(self) -> None:
        self.check(f"signal {signal.SIGTERM:d}", 20, status=128 + signal.SIGTERM)

    def test_debug_build(self) -> None:
        self.check("plain", 2, "--launch-count 2", build=("-G",))

    def test_relocatable_build(self) -> None:
        report = self.check("plain", 20, build=("-rdc=true",))
        self.assertEqual({row["executions"] for row in report.rows("halve", "RET")}, {20 * BLOCKS})

    def test_nvtx_range(self) -> None:
        report = self.check("ranges", 20, "--nvtx step")
        self.assertEqual([kernel["nvtx_ranges"] for kernel in report.kernels()], [["all/step"]])

    def test_names_skip_and_count(self) -> None:
        report = self.check("ranges", 7, "--kernels wanted --launch-skip 4 --launch-count 7")
        self.assertEqual(report.rows("other"), [])

    def test_profiler_start_and_stop(self) -> None:
        self.assertEqual(self.check("warm-up", 20).rows("other"), [])


class Periods(GpuTest):
    """No flag is given, whatever the amount of work."""

    def check(self, report: Report, share: float) -> None:
        self.assertEqual(report.gpu_warnings() - {"gpu-counts-estimated"}, set())
        [kernel] = report.kernels()
        self.assert_near(report.time_ns(), kernel["duration_ns"]["value"], share)

    def test_one_kernel_of_20_microseconds(self) -> None:
        self.cyclemap("run", "--", self.build("scenarios.cu"), "one", "1000")
        report = self.report()
        self.check(report, 0.2)
        # At the first run's period, five runs would give some 1,500.
        self.assertGreater(sum(row["samples"] for row in report.rows()), 10_000)

    def test_one_kernel_of_seconds(self) -> None:
        command: list[Word] = [self.build("scenarios.cu"), "one", "100000000"]
        self.check(self.profile([], command, ["time"]), 0.03)

    def test_a_queue_that_is_never_empty(self) -> None:
        command: list[Word] = [self.build("scenarios.cu"), "queued", "6000"]
        self.check(self.profile([], command, ["time"]), 0.03)

    def recover(self, in_graph: bool) -> None:
        """The first run promises so little work that the second samples far too finely."""
        command: list[Word] = [self.build("scenarios.cu"), "surge", f"{in_graph:d}"]
        record = ["record", "--pass", "time", "-o", "recordings", "--", *command]
        self.cyclemap(*record)
        first = set(self.folder.glob("recordings/*"))
        self.cyclemap(*record)
        [second] = set(self.folder.glob("recordings/*")) - first
        self.cyclemap("merge", second, "-o", "profile.cyclemap")
        report = self.report()
        expected = {"gpu-sample-overflow", "gpu-counts-estimated"}
        self.assertEqual(report.gpu_warnings() - {"gpu-partly-sampled"}, expected)
        [kernel] = report.kernels("wanted")
        busy_ns = kernel["duration_ns"]["value"] * BLOCKS / kernel["sm_count"]
        self.assert_near(report.time_ns("wanted"), busy_ns, 0.05)

    def test_recovery_from_an_overflow(self) -> None:
        self.recover(in_graph=False)

    def test_recovery_from_an_overflow_in_a_graph(self) -> None:
        self.recover(in_graph=True)


class Truth(GpuTest):
    def test_known_latencies(self) -> None:
        command: list[Word] = [self.build("known_latency.cu"), "500", "40"]
        printed = self.cyclemap("run", "--runs", "1", "--", *command).stdout
        report = self.report()
        self.assertEqual(report.gpu_warnings(), set())
        if "H100" not in report.kernels()[0]["device"]:
            self.skipTest("the latencies are an H100's")
        l2_load = statistics.median(map(float, re.findall(r"l2 W=1 .* per_op=(.*)", printed)))
        for kernel, instruction, cycles in [
            ("ffma<1>", "FFMA", 4),
            ("dfma<1>", "DFMA", 8),
            ("lds<1>", "LDS", 23),
            ("lds<32>", "LDS", 32),
            ("l2<1>", "LDG", l2_load),
        ]:
            with self.subTest(kernel):
                costs = [row["cycles_per_execution"] for row in report.rows(kernel, instruction)]
                median = statistics.median(cost["value"] for cost in costs if cost)
                self.assert_near(median, cycles, 0.05)

    def test_counts_are_those_of_ncu(self) -> None:
        program = self.build("patterns.cu")
        metric = "smsp__inst_executed.sum"
        ncu = ["ncu", "--metrics", metric, "--print-units", "base", str(program)]
        printed = subprocess.run(ncu, capture_output=True, text=True, check=True).stdout
        counts = re.findall(metric + r" +inst +([\d,]+)", printed)
        truth = sum(int(count.replace(",", "")) for count in counts)
        rows = self.profile([], [program]).rows()
        self.assertTrue(all(row["exact"] for row in rows))
        self.assert_near(sum(row["instructions"] for row in rows), truth, 0.002)
