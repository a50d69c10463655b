//! `diff --metric instructions`, on programs that are counted here.

use serde_json::Value;

use crate::row_with;
use crate::support::{Sandbox, stderr, stdout, succeed};

const GATE: [&str; 7] = [
    "diff",
    "old",
    "new",
    "--metric",
    "instructions",
    "--fail-above",
    "0.5",
];

fn waiting(sandbox: &Sandbox, optimisation: &str) -> String {
    let flags = [optimisation, "-g", "-pthread"];
    sandbox.compile("cc", "tests/workflow/programs/waiting.c", &flags)
}

fn count(sandbox: &Sandbox, file: &str, program: &str, arguments: &str) {
    let mut command = sandbox.cyclemap(&["count", "-o", file, program]);
    command.args(arguments.split(' ')).output().unwrap();
}

/// The exit status, and what was printed.
fn gate(sandbox: &Sandbox, flags: &[&str]) -> (i32, String, String) {
    let output = sandbox.cyclemap(&GATE).args(flags).output().unwrap();
    (
        output.status.code().unwrap(),
        stdout(&output),
        stderr(&output),
    )
}

#[test]
fn one_percent_more_fails_with_its_line_first_in_every_format() {
    let sandbox = Sandbox::default();
    let program = waiting(&sandbox, "-O2");
    count(&sandbox, "old", &program, "0 3000000");
    count(&sandbox, "new", &program, "0 3030000");
    for format in ["text", "markdown", "csv", "json"] {
        let (status, printed, error) = gate(&sandbox, &["--format", format, "--by", "line"]);
        assert_eq!(status, 3);
        assert!(error.contains("above the limit of 0.5%"), "{error}");
        assert!(printed.contains("waiting.c"), "{printed}");
    }
    // Without times, rows are ranked by instructions whatever the metric.
    let diff = sandbox.json(&["diff", "old", "new", "--by", "line"]);
    let (total, first) = (&diff["instructions"][0], &diff["rows"][0]);
    assert_eq!(first["line"], 17);
    let added = first["steady_instructions_added"].as_i64().unwrap();
    let of = |side: &str| total[side]["instructions"].as_i64().unwrap();
    assert!(
        added % 30_000 == 0 && (of("new") - of("old") - added).abs() < 1000,
        "{total}"
    );
    let text = stdout(&succeed(&mut sandbox.cyclemap(&GATE[..3])));
    assert!(
        text.contains("work  (waiting)") && text.contains("waiting.c:17"),
        "{text}"
    );
    assert!(!text.contains("too-few-runs"));
    succeed(sandbox.cyclemap(&GATE[..6]).arg("1.5"));
    succeed(sandbox.cyclemap(&["diff", "new", "old"]).args(&GATE[3..]));
}

#[test]
fn waiting_is_set_apart_and_shown() {
    for optimisation in ["-O0", "-O2"] {
        let sandbox = Sandbox::default();
        let program = waiting(&sandbox, optimisation);
        // Nothing may hang on whether a run happened to wait at all.
        count(&sandbox, "old", &program, "00000 1000000");
        count(&sandbox, "new", &program, "50000 1000000");
        let (status, printed, _) = gate(&sandbox, &["--format", "json", "--top", "3"]);
        let total = &serde_json::from_str::<Value>(&printed).unwrap()["instructions"][0];
        assert!(total["change"]["value"].as_f64().unwrap() > 0.5);
        let steady = total["steady_change"].as_f64().unwrap();
        assert!(
            status == 0 && steady.abs() < 0.001,
            "{optimisation}: {printed}"
        );
        let text = gate(&sandbox, &[]).1;
        assert!(text.contains("set apart  function"), "{text}");
    }
}

#[test]
fn code_that_is_set_apart_on_one_side_only_is_no_saving() {
    let sandbox = Sandbox::default();
    let count_with = |file, flags: &[&str]| {
        let program = sandbox.compile(
            "cc",
            "tests/workflow/programs/clocked.c",
            &[&["-O2"], flags].concat(),
        );
        count(&sandbox, file, &program, "x");
    };
    count_with("old", &["-DREST=2000000"]);
    for (rest, status) in [("-DREST=2000000", 0), ("-DREST=2040000", 3)] {
        count_with("new", &["-DCLOCKED", rest]);
        assert_eq!(gate(&sandbox, &[]).0, status, "{rest}");
    }
    count_with("old", &["-DREST=1"]);
    count_with("new", &["-DCLOCKED", "-DREST=1"]);
    assert_eq!(gate(&sandbox, &[]).0, 1);
}

#[test]
fn a_program_that_ends_otherwise_is_not_judged() {
    let sandbox = Sandbox::default();
    let program = waiting(&sandbox, "-O2");
    count(&sandbox, "old", &program, "0 1000000");
    for (arguments, reason) in [
        ("0 10 2", "status 0 and now with 2"),
        ("0", "did not run to its end"),
    ] {
        count(&sandbox, "new", &program, arguments);
        let (status, _, error) = gate(&sandbox, &[]);
        assert!(status == 1 && error.contains(reason), "{error}");
    }
}

#[test]
fn the_total_is_the_sum_of_every_kind_of_row() {
    let sandbox = Sandbox::default();
    let program = waiting(&sandbox, "-O2");
    count(&sandbox, "profile.cyclemap", &program, "1000 1000");
    let cpu = &sandbox.json(&["report", "--top", "0"])["cpu"];
    assert_eq!(
        (&cpu["exact"], &cpu["cpi"], &cpu["wall_ns"]),
        (&true.into(), &Value::Null, &Value::Null)
    );
    for by in ["module", "file", "function", "line"] {
        let rows = sandbox.rows(by);
        for field in ["instructions", "speed_dependent_instructions"] {
            let sum: u64 = rows.iter().map(|row| row[field].as_u64().unwrap()).sum();
            assert!(sum > 1000 && cpu[field] == sum, "{field} by {by}");
        }
    }
    let functions = sandbox.rows("function");
    let paced = |name| &row_with(&functions, "function", name)["speed_dependent_instructions"];
    assert!(paced("watching").as_u64() > Some(8) && paced("work") == 0);
    let modules = sandbox.rows("module");
    let own = row_with(&modules, "module", "waiting");
    assert!(
        ["function", "file", "line", "executions"]
            .iter()
            .all(|it| own[it].is_null())
    );
}

#[test]
fn a_binary_that_is_gone_leaves_a_lower_bound() {
    let sandbox = Sandbox::default();
    waiting(&sandbox, "-O2");
    let script = "./waiting 0 1000; rm waiting";
    let report = stderr(&succeed(
        &mut sandbox.cyclemap(&["count", "-o", "old", "sh", "-c", script]),
    ));
    assert!(
        report.contains('≥') && report.contains("not all were counted"),
        "{report}"
    );
    assert_eq!(sandbox.json(&["report", "old"])["cpu"]["exact"], false);
    std::fs::copy(sandbox.path("old"), sandbox.path("new")).unwrap();
    let (status, _, error) = gate(&sandbox, &[]);
    assert!(status == 1 && error.contains("lacks some"), "{error}");
}

#[test]
fn the_total_and_the_gate_keep_to_the_calls_of_within() {
    let sandbox = Sandbox::default();
    let program = waiting(&sandbox, "-O2");
    for (file, waits, steps) in [("old", "0", "10000"), ("new", "1000", "10100")] {
        let flags = ["count", "--within", "^work$", "-o", file];
        succeed(sandbox.cyclemap(&flags).args([&program, waits, steps]));
    }
    let report = sandbox.json(&["report", "old"]);
    assert_eq!(
        report["cpu"]["instructions"],
        report["rows"][0]["instructions"]
    );
    assert_eq!(report["cpu"]["exact"], true);
    assert_eq!(gate(&sandbox, &[]).0, 3);
}
