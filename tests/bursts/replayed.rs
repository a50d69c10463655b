//! Real profiles of `uneven_work.c`, whose `step` and `other` take 300 cycles a call however often
//! they are called. `fixtures/record` makes them.

use serde_json::Value;

use crate::support::{Sandbox, repository};

struct Report(Value);

impl Report {
    fn of(fixture: &str, by: &str) -> Report {
        let profile = repository(&format!("tests/bursts/fixtures/{fixture}.cyclemap"));
        Report(Sandbox::default().json(&["report", profile.to_str().unwrap(), "--by", by]))
    }

    /// The hottest of a function.
    fn row(&self, function: &str) -> &Value {
        let mut rows = self.0["rows"].as_array().unwrap().iter();
        rows.find(|row| row["function"] == function).unwrap()
    }

    fn warns(&self, code: &str) -> bool {
        let mut warnings = self.0["warnings"].as_array().unwrap().iter();
        warnings.any(|warning| warning["code"] == code)
    }
}

#[track_caller]
fn assert_costs_300_cycles(row: &Value) {
    let end = |name| row["cycles_per_execution"][name].as_f64().unwrap();
    let (low, high) = (end("low"), end("high"));
    assert!(low < 300.0 && 300.0 < high && high < 1.5 * low, "{row}");
}

#[test]
fn unequal_work_gets_its_own_counts_and_equal_work_keeps_exact_ones() {
    for fixture in ["cache", "cache-once"] {
        let report = Report::of(fixture, "function");
        let (step, other) = (report.row("step"), report.row("other"));
        [step, other].into_iter().for_each(assert_costs_300_cycles);
        assert_eq!([&step["exact"], &other["exact"]], [false, true]);
        assert_eq!(other["executions"], 3_000_000);
        assert!(report.warns("work-differs") && !report.warns("runs-differ"));
    }
}

#[test]
fn a_thread_that_runs_until_it_is_stopped_gets_its_cost() {
    assert_costs_300_cycles(Report::of("background", "function").row("step"));
}

#[test]
fn a_span_has_costs_by_function_and_by_line() {
    for by in ["function", "line"] {
        let report = Report::of("alarm-span", by);
        assert_costs_300_cycles(report.row("step"));
        assert_eq!(report.row("step")["exact"], false);
        assert!(report.warns("counts-estimated") && !report.warns("no-pmu"));
    }
}

#[test]
fn a_tight_loop_is_counted_by_its_induction_variable() {
    let report = Report::of("fixed-once", "loop");
    let iterations = report.row("dispatch")["executions"].as_f64().unwrap();
    assert!((iterations / 200e6 - 1.0).abs() < 0.05, "{iterations}");
}

#[test]
fn calls_that_no_burst_saw_are_unknown_and_not_zero() {
    let report = Report::of("fixed-once", "function");
    let dispatch = report.row("dispatch");
    assert!(dispatch["executions"].is_null() && dispatch["ns_per_execution"].is_null());
    assert!(dispatch["cpi"]["value"].is_f64());
}
