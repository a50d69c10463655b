//! Real samples and counts of programs whose costs are known, from an AMD and an Intel core.
//! `fixtures/record` makes them.

use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, repository};

const MACHINES: [&str; 2] = ["zen3", "xeon"];

struct Fixture {
    machine: &'static str,
    path: String,
}

impl Fixture {
    fn all(program: &str) -> [Fixture; MACHINES.len()] {
        Fixture::from(MACHINES, program)
    }

    /// Profiles that hold a measurement of the processor.
    fn measured() -> [Fixture; 2] {
        Fixture::from(["zen1", "xeon"], "bounds")
    }

    fn from(machines: [&'static str; 2], program: &str) -> [Fixture; 2] {
        machines.map(|machine| {
            let path = repository(&format!("tests/cpu_costs/fixtures/{machine}/{program}"));
            let path = path.to_str().unwrap().to_owned();
            Fixture { machine, path }
        })
    }

    fn report(&self, by: &str, function: &str) -> Value {
        let (profile, filter) = (format!("{}.cyclemap", self.path), format!("^{function}$"));
        Sandbox::default().json(&["report", &profile, "--by", by, "--filter", &filter])
    }

    /// The function's hottest row.
    fn hottest(&self, by: &str, function: &str) -> Value {
        self.report(by, function)["rows"][0].take()
    }

    /// The numbers that the program printed after a name.
    fn printed(&self, name: &str) -> Vec<f64> {
        let output = fs::read_to_string(format!("{}.txt", self.path)).unwrap();
        let numbers = output.lines().find_map(|line| line.strip_prefix(name));
        numbers
            .unwrap()
            .split_whitespace()
            .map(|it| it.parse().unwrap())
            .collect()
    }

    #[track_caller]
    fn assert_near(&self, measured: f64, truth: f64, tolerance: f64) {
        let error = measured / truth - 1.0;
        assert!(
            error.abs() <= tolerance,
            "{}: {measured} for {truth}",
            self.machine
        );
    }
}

fn value(estimate: &Value) -> f64 {
    estimate["value"].as_f64().unwrap()
}

#[test]
fn loops_cost_the_latency_of_their_chains() {
    for chains in Fixture::all("chains") {
        for (name, cycles) in [
            ("two_lines", 400.0),
            ("one_imul", 3.0),
            ("adds", 16.0),
            ("mixed", 24.0),
        ] {
            let row = chains.hottest("loop", name);
            chains.assert_near(value(&row["cycles_per_execution"]), cycles, 0.05);
            assert_eq!(row["executions"].as_f64(), Some(chains.printed(name)[0]));
        }
    }
}

#[test]
fn lines_read_their_cpi_and_add_up_to_the_programs_own_clock() {
    for chains in Fixture::all("chains") {
        let lines = chains.report("line", "two_lines");
        let figures = |name: &str| [0, 1].map(|row| value(&lines["rows"][row][name]));
        let [imul, add] = figures("cpi");
        chains.assert_near(imul, 3.0, 0.1);
        chains.assert_near(add, 1.0, 0.1);
        chains.assert_near(
            figures("time_ns").iter().sum(),
            chains.printed("two_lines")[1],
            0.1,
        );
    }
}

#[test]
fn the_slow_instruction_is_the_hottest() {
    let causes = [
        ("join", "sqrtsd"),
        ("root", "sqrtsd"),
        ("kernel_entry", "syscall"),
        ("fused", "cmp ["),
        ("copy", "rep movsb"),
        ("main", "mov byte ptr ["),
        ("coin", "je"),
    ];
    for skid in Fixture::all("skid") {
        for (function, cause) in causes {
            let row = skid.hottest("instruction", function);
            assert!(
                row["text"].as_str().unwrap().starts_with(cause),
                "{}: {row}",
                skid.machine
            );
            assert_eq!(
                row["inferred"],
                function == "coin",
                "{}: {row}",
                skid.machine
            );
        }
    }
}

#[test]
fn waiting_at_a_barrier_is_spin_and_the_work_keeps_its_ratios() {
    for barriers in Fixture::all("barriers") {
        let report = barriers.report("loop", "work");
        barriers.assert_near(value(&report["rows"][0]["cycles_per_execution"]), 3.0, 0.1);
        barriers.assert_near(
            value(&report["cpu"]["effective_ns"]),
            barriers.printed("work")[0],
            0.1,
        );
        barriers.assert_near(
            value(&report["cpu"]["spin_ns"]),
            barriers.printed("rest")[0],
            0.1,
        );
    }
}

fn holds(estimate: &Value, truth: f64) -> bool {
    (estimate["low"].as_f64().unwrap()..=estimate["high"].as_f64().unwrap()).contains(&truth)
}

#[test]
fn each_line_of_a_mixed_chain_costs_its_latency() {
    for bounds in Fixture::measured() {
        let report = bounds.report("line", "mixed");
        for (line, truth) in (11..).zip([1.0, 3.0, 1.0, 1.0, 3.0, 3.0, 1.0]) {
            let mut rows = report["rows"].as_array().unwrap().iter();
            let cycles = &rows.find(|it| it["line"] == line).unwrap()["cycles_per_execution"];
            bounds.assert_near(value(cycles), truth, 0.1);
            let is_narrow = !holds(cycles, truth - 0.7) && !holds(cycles, truth + 0.7);
            assert!(holds(cycles, truth) && is_narrow, "{line}: {cycles}");
        }
        assert_eq!(
            bounds.hottest("loop", "mixed")["least_cycles"]["chain"],
            13.0
        );
    }
}

#[test]
fn a_line_says_how_many_iterations_it_covers_and_what_runs_seldom() {
    for bounds in Fixture::measured() {
        let scale = bounds.hottest("line", "scale");
        assert_eq!(scale["source_iterations"], 4);
        let whole = &scale["cycles_per_execution"];
        let each = value(&scale["cycles_per_source_iteration"]);
        bounds.assert_near(4.0 * each, value(whole), 1e-9);
        assert!(bounds.hottest("line", "products")["source_iterations"].is_null());
        // Forty multiplications, and then a loop of ten trips.
        let line = bounds.hottest("line", "rare");
        let rare = &line["rare_part"];
        assert_eq!(
            [&line["executions"], &rare["executions"]],
            [5_000_000, 500_000]
        );
        assert!(value(&rare["cycles_per_execution"]) > 100.0, "{rare}");
    }
}

#[test]
fn a_single_chain_and_a_division_are_findings_and_other_loops_are_not() {
    for bounds in Fixture::measured() {
        let report = bounds.report("function", ".*");
        let own = ["dependency_chain", "slow_instruction"];
        let all = report["findings"].as_array().unwrap().iter();
        let mut found = Vec::from_iter(
            all.map(|it| ["function", "kind"].map(|name| it[name].as_str().unwrap())),
        );
        found.retain(|it| own.contains(&it[1]));
        found.sort();
        let expected = [
            ["mixed", own[0]],
            ["product", own[0]],
            ["remainders", own[1]],
        ];
        assert_eq!(found, expected, "{}", bounds.machine);
    }
}

#[test]
fn a_division_is_not_blamed_on_its_load_nor_told_that_a_callees_result_is_fixed() {
    let profile = repository("tests/cpu_costs/fixtures/zen1/divisors.cyclemap");
    let report = Sandbox::default().json(&["report", profile.to_str().unwrap()]);
    let findings = report["findings"].as_array().unwrap();
    for function in ["strided", "called"] {
        let own = Vec::from_iter(findings.iter().filter(|it| it["function"] == function));
        assert_eq!(own.len(), 1, "{own:?}");
        assert_eq!(own[0]["kind"], "slow_instruction");
        assert!(
            !own[0]["advice"]
                .as_str()
                .unwrap()
                .contains("does not change")
        );
    }
}
