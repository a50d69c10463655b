//! No view takes code that bursts missed for code that did not run.

use std::io::Read;

use cyclemap::profile::store;
use serde_json::Value;

use crate::support::{Sandbox, repository, stdout, succeed};

fn fixture(name: &str) -> String {
    let path = repository(&format!("tests/bursts/fixtures/{name}.cyclemap"));
    path.to_str().unwrap().to_owned()
}

/// What a command prints, on one line.
fn text(arguments: &[&str]) -> String {
    let text = stdout(&succeed(&mut Sandbox::default().cyclemap(arguments)));
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn row<'a>(report: &'a Value, function: &str) -> &'a Value {
    let mut rows = report["rows"].as_array().unwrap().iter();
    rows.find(|row| row["function"] == function).unwrap()
}

fn warns(report: &Value, code: &str) -> bool {
    let mut warnings = report["warnings"].as_array().unwrap().iter();
    warnings.any(|warning| warning["code"] == code)
}

#[test]
fn trips_are_known_only_from_exact_counts() {
    let loops = |name| Sandbox::default().json(&["report", &fixture(name), "--by", "loop"]);
    let estimated = loops("alarm-span");
    assert!(row(&estimated, "dispatch")["executions"].is_u64());
    assert!(row(&estimated, "dispatch")["trip_count"].is_null());
    let exact = loops("cache");
    assert!(
        exact["rows"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["trip_count"].is_f64())
    );
}

#[test]
fn code_that_bursts_missed_is_neither_gone_nor_new() {
    let says = |old, new, word| {
        let arguments = ["diff", &fixture(old), &fixture(new), "--by", "function"];
        let diff = stdout(&succeed(&mut Sandbox::default().cyclemap(&arguments)));
        let other = diff.lines().find(|line| line.contains(" other ")).unwrap();
        other.split_whitespace().any(|it| it == word)
    };
    assert!(says("cache", "background", "gone"));
    assert!(!says("cache", "fixed-once", "gone"));
    assert!(!says("fixed-once", "cache", "new"));
}

#[test]
fn formats_that_cannot_say_unknown_get_no_counts() {
    let sandbox = Sandbox::default();
    for (name, has_counts) in [("alarm-span", false), ("cache", true)] {
        let export = |to| {
            let path = format!("{name}.{to}");
            succeed(&mut sandbox.cyclemap(&["export", &fixture(name), "--to", to, "-o", &path]));
            std::fs::read(sandbox.path(&path)).unwrap()
        };
        let callgrind = String::from_utf8(export("callgrind")).unwrap();
        let words = |key| {
            Vec::from_iter(
                callgrind
                    .lines()
                    .find_map(|it| it.strip_prefix(key))
                    .unwrap()
                    .split(' '),
            )
        };
        assert_eq!(words("events: ").contains(&"Ir"), has_counts);
        assert_eq!(words("events: ").len(), words("summary: ").len());
        let mut pprof = Vec::new();
        flate2::read::GzDecoder::new(&export("pprof")[..])
            .read_to_end(&mut pprof)
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&pprof).contains("cpu_instructions"),
            has_counts
        );
    }
}

#[test]
fn text_says_what_is_from_bursts() {
    let estimated = text(&[
        "annotate",
        &fixture("alarm-span"),
        "--filter",
        "dispatch",
        "--all",
    ]);
    assert!(
        estimated.contains("taken ~") && estimated.contains("may have run"),
        "{estimated}"
    );
    let exact = text(&[
        "annotate",
        &fixture("cache"),
        "--filter",
        "^__libc_start_main$",
        "--all",
    ]);
    assert!(
        exact.contains("taken ") && !exact.contains("taken ~") && !exact.contains("may have run"),
        "{exact}"
    );
    let callers = text(&["report", &fixture("alarm-span"), "--callers"]);
    assert!(callers.contains("without a counting run"), "{callers}");
}

/// `alarm-span` with a second job, which has no counts and so many times its samples' weight.
fn with_uncounted_job(weight: f64) -> Value {
    let load = |name| store::load(fixture(name).as_ref()).unwrap();
    let mut profile = load("alarm-span");
    let mut run = profile.runs.values().next().unwrap().clone();
    run.start.id = *load("fixed-once").runs.keys().next().unwrap();
    run.start.command.push("again".to_owned());
    let timing = run.cpu_timing.as_mut().unwrap();
    timing.measured.as_mut().unwrap().clear();
    timing.ns_per_weight = timing.ns_per_weight.map(|ns| ns * weight);
    profile.runs.insert(run.start.id, run);
    let sandbox = Sandbox::default();
    store::save(&profile, &sandbox.path("profile.cyclemap")).unwrap();
    sandbox.json(&["report", "--by", "function"])
}

#[test]
fn a_brief_job_is_counted_by_the_others() {
    let alone = Sandbox::default().json(&["report", &fixture("alarm-span"), "--by", "function"]);
    let both = with_uncounted_job(0.25);
    let ratio = |pointer| {
        let [alone, both] =
            [&alone, &both].map(|it| row(it, "step").pointer(pointer).unwrap().as_f64().unwrap());
        both / alone
    };
    assert!((ratio("/executions") - 1.25).abs() < 0.02);
    assert!((ratio("/ns_per_execution/value") - 1.0).abs() < 0.01);
    assert!(ratio("/ns_per_execution/allowance") > 1.0);
    assert!(warns(&both, "counts-estimated") && !warns(&both, "no-counts"));
}

#[test]
fn a_long_job_is_not() {
    let both = with_uncounted_job(2.0);
    assert!(row(&both, "step")["executions"].is_null() && !warns(&both, "no-counts"));
}
