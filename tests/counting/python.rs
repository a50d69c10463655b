//! Python's lines, against what a program says of itself and what `sys.settrace` sees.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::support::{Sandbox, pythons, repository, stderr, stdout, succeed};

fn copied(sandbox: &Sandbox, name: &str) -> String {
    let source = repository(&format!("tests/counting/programs/{name}"));
    let source = std::fs::read_to_string(source).unwrap();
    std::fs::write(sandbox.path(name), &source).unwrap();
    source
}

/// Gives what the program prints, and the executions by a file's name and line.
fn count(
    sandbox: &Sandbox,
    python: &Path,
    words: &[&str],
) -> (String, BTreeMap<(String, u64), u64>) {
    let _ = std::fs::remove_file(sandbox.path("profile.cyclemap"));
    let output = succeed(sandbox.cyclemap(&["count", "--"]).arg(python).args(words));
    assert!(
        !stderr(&output).contains("counts-incomplete"),
        "{}",
        stderr(&output)
    );
    let place = |row: &Value| Some((name(row["file"].as_str()?), row["line"].as_u64()?));
    let rows = sandbox.rows("own-line");
    let rows = rows
        .iter()
        .filter_map(|it| place(it).zip(it["executions"].as_u64()));
    (stdout(&output), rows.collect())
}

fn name(path: &str) -> String {
    path.rsplit('/').next().unwrap().to_owned()
}

#[test]
fn lines_are_counted_exactly_and_the_program_sees_nothing() {
    for python in pythons() {
        let sandbox = Sandbox::default();
        let source = copied(&sandbox, "lines.py");
        let twins = ["twin_a.py", "twin_b.py", "twin_c.py"];
        for twin in twins {
            std::fs::write(sandbox.path(twin), "for _ in range(5):\n    _ = 1\n").unwrap();
        }
        let words = ["-I", "-S", "lines.py"];
        let native = stdout(&succeed(sandbox.command(&python).args(words)));
        let (output, counts) = count(&sandbox, &python, &words);
        assert!(output.starts_with(&native), "{python:?}: {output}");
        let of = |file: &str, line| counts.get(&(file.to_owned(), line)).copied().unwrap_or(0);
        let wrong = (1..).zip(source.lines()).filter_map(|(line, text)| {
            let expected: u64 = text.rsplit_once("# ")?.1.parse().unwrap();
            Some((text, of("lines.py", line))).filter(|it| it.1 != expected)
        });
        assert_eq!(Vec::from_iter(wrong), [], "{python:?}");
        assert_eq!(twins.map(|it| of(it, 2)), [5; 3], "{python:?}");
    }
}

#[test]
fn plain_lines_have_the_events_of_settrace_with_or_without_it() {
    const COPY: &str = "import argparse, difflib, _pydecimal, shutil
for it in argparse, difflib, _pydecimal:
    shutil.copy(it.__file__, 'own_' + it.__file__.rsplit('/')[-1].lstrip('_'))";
    for python in pythons() {
        let sandbox = Sandbox::default();
        copied(&sandbox, "traced.py");
        succeed(sandbox.command(&python).args(["-c", COPY]));
        let (output, traced) = count(&sandbox, &python, &["traced.py", "trace"]);
        let (_, untraced) = count(&sandbox, &python, &["traced.py"]);
        let events: Vec<(String, u64, u64)> =
            serde_json::from_str(output.lines().next().unwrap()).unwrap();
        assert!(events.len() > 500, "{python:?}");
        std::fs::write(
            sandbox.path("imports.py"),
            "import own_argparse, own_difflib, own_pydecimal",
        )
        .unwrap();
        let (_, imports) = count(&sandbox, &python, &["imports.py"]);
        for counts in [traced, untraced] {
            let wrong = events.iter().filter_map(|(file, line, events)| {
                let place = (name(file), *line);
                let [all, before] = [&counts, &imports].map(|it| *it.get(&place).unwrap_or(&0));
                (all != before + events).then_some((place, all - before, *events))
            });
            assert_eq!(Vec::from_iter(wrong), [], "{python:?}");
        }
    }
}

/// The JSON report of a script's own lines, from some passes.
fn report(script: &str, passes: &[&str]) -> Option<Value> {
    let (sandbox, python) = (Sandbox::default(), pythons().pop()?);
    // Its lines are read from the living process, and on a busy machine late.
    let script = format!("{script}import time; time.sleep(1.5)\n");
    std::fs::write(sandbox.path("script.py"), script).unwrap();
    for &pass in passes {
        let mut command = sandbox.cyclemap(&["record", "--pass", pass, "-o", "runs"]);
        command.args((pass == "time").then_some("--untouched"));
        succeed(command.arg("--").arg(&python).arg("script.py"));
    }
    succeed(&mut sandbox.cyclemap(&["merge", "runs"]));
    Some(sandbox.json(&["report", "--by", "own-line"]))
}

fn row(report: &Value, line: u64) -> &Value {
    let mut rows = report["rows"].as_array().unwrap().iter();
    rows.find(|it| it["line"] == line).unwrap()
}

fn warns(report: &Value, code: &str) -> bool {
    let mut warnings = report["warnings"].as_array().unwrap().iter();
    warnings.any(|it| it["code"] == code)
}

#[test]
fn a_line_costs_its_time_over_its_executions_and_one_run_has_a_note() {
    let script = "total = 0\nfor i in range(2_000_000):\n    total += i * i % 7\n";
    let (Some(both), Some(timed)) = (
        report(script, &["time", "count"]),
        report(script, &["time"]),
    ) else {
        return;
    };
    let line = row(&both, 3);
    assert_eq!(line["executions"], 2_000_000);
    let [time, each] = ["time_ns", "ns_per_execution"].map(|it| line[it]["value"].as_f64());
    assert!(
        (time.unwrap() / each.expect("a cost") / 2e6 - 1.0).abs() < 1e-3,
        "{line}"
    );
    assert!(!warns(&both, "python-uncounted"));

    let line = row(&timed, 3);
    assert!(line["executions"].is_null() && !line["time_ns"].is_null());
    assert!(warns(&timed, "python-uncounted"));
}

#[test]
fn a_line_that_differs_between_counting_runs_has_no_cost_per_execution() {
    const SCRIPT: &str = "import os
for i in range(1_000_000 + 300_000 * len(os.listdir('runs'))):
    i *= i
";
    let Some(report) = report(SCRIPT, &["count", "time", "count"]) else {
        return;
    };
    let line = row(&report, 3);
    assert!(line["ns_per_execution"].is_null(), "{line}");
    assert!(!line["executions"].is_null() && warns(&report, "runs-differ"));
}
