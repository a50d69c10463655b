"""Graphs and device-side launches are seen or named, and counting harms none of them."""

from gpu import GpuTest, Report


class Graphs(GpuTest):
    def play(self, scenario: str) -> Report:
        """The program checks its own results, in each pass."""
        return self.profile([], [self.build("graphs.cu"), scenario])

    def assert_counted(self, report: Report, name: str, launches: int) -> None:
        [kernel] = report.kernels(name)
        self.assertEqual(kernel["launches"], launches)
        first = min(report.rows(name), key=lambda row: int(row["address"]))
        self.assertEqual((first["executions"], first["exact"]), (launches * 128, True))

    def test_the_body_of_a_loop(self) -> None:
        for scenario, launches in [("loop", 200), ("warm-loop", 201)]:
            with self.subTest(scenario):
                report = self.play(scenario)
                [work], [again] = report.kernels("work"), report.kernels("again")
                self.assertEqual((work["launches"], again["launches"]), (launches, 200))
                self.assertIn("gpu-conditional-graph", report.warnings())
                self.assertNotIn("runs-differ", report.warnings())
        busy_ns = work["duration_ns"]["value"] * 64 / work["sm_count"]
        self.assert_near(report.time_ns("work"), busy_ns, 0.15)
        self.assert_counted(report, "work", 201)

    def test_a_kernel_of_a_body_that_is_launched_later(self) -> None:
        report = self.play("late-loop")
        self.assertIn("gpu-counting-stopped", report.warnings())
        self.assert_counted(report, "other", 1)

    def test_changed_nodes_and_child_graphs(self) -> None:
        report = self.play("changes")
        self.assertEqual(report.gpu_warnings(), set())
        self.assert_counted(report, "work", 7)
        self.assert_counted(report, "other", 13)

    def test_clusters(self) -> None:
        self.assert_counted(self.play("clusters"), "clustered", 11)
        self.assertIn("gpu-counting-stopped", self.play("two-clusters").warnings())

    def test_kernels_that_wait_for_each_other(self) -> None:
        for scenario in ["handshake", "threads"]:
            with self.subTest(scenario):
                report = self.play(scenario)
                self.assertIn("gpu-counting-stopped", report.warnings())

    def test_device_side_launches(self) -> None:
        nested = self.build("nested.cu", "-rdc=true")
        for command in [[self.build("graphs.cu"), "device"], [nested], [nested, "both"]]:
            with self.subTest(command):
                self.assertIn("gpu-device-launches", self.profile([], command).warnings())
                self.assertIn("from the device", self.cyclemap("nvprof", *command).stderr)
