//! What "one execution" of a function, a loop and a line means.

use serde_json::Value;

use crate::support::{Sandbox, repository, stdout, succeed};
use crate::{nested_loops, row_with, warning_codes};

fn counted() -> Sandbox {
    let sandbox = Sandbox::default();
    let program = nested_loops(&sandbox);
    count(&sandbox, &program);
    sandbox
}

fn count(sandbox: &Sandbox, program: &str) {
    succeed(&mut sandbox.cyclemap(&["record", "--pass", "count", "-o", "runs", "--", program]));
    succeed(&mut sandbox.cyclemap(&["merge", "runs"]));
}

fn own_rows(sandbox: &Sandbox, by: &str) -> Vec<Value> {
    sandbox
        .rows(by)
        .into_iter()
        .filter(|row| row["module"] == "nested_loops")
        .collect()
}

#[test]
fn a_line_adds_up_its_inlined_copies_and_a_calling_line_takes_their_cost() {
    let sandbox = counted();
    let (lines, calling) = (
        own_rows(&sandbox, "line"),
        own_rows(&sandbox, "calling-line"),
    );
    assert_eq!(row_with(&lines, "line", 6)["executions"], 100_000 + 100);
    assert_eq!(row_with(&calling, "line", 11)["executions"], 100_000);
    assert!(calling.iter().all(|row| row["line"] != 6));
    let instructions =
        |rows: &[Value]| rows.iter().flat_map(|it| it["instructions"].as_u64()).sum();
    let total: u64 = instructions(&own_rows(&sandbox, "instruction"));
    assert_eq!([instructions(&lines), instructions(&calling)], [total; 2]);
    assert_eq!(instructions(&own_rows(&sandbox, "function")), total);
}

#[test]
fn a_loop_has_iterations_and_a_trip_count() {
    let loops = own_rows(&counted(), "loop");
    let figures = |line: u32| {
        let row = row_with(&loops, "line", line);
        (
            row["executions"].as_u64().unwrap(),
            row["trip_count"].as_f64().unwrap(),
        )
    };
    assert_eq!(
        [figures(10), figures(20)],
        [(100_000, 1000.0), (100, 100.0)]
    );
}

#[test]
fn an_instruction_carries_its_chain_of_inlined_calls() {
    let rows = own_rows(&counted(), "instruction");
    let is_multiply = |row: &&Value| row["text"].as_str().unwrap().starts_with("imul");
    let multiply = rows
        .iter()
        .filter(is_multiply)
        .find(|row| row["executions"] == 100_000)
        .unwrap();
    let chain = multiply["inlined"].as_array().unwrap().iter();
    let chain: Vec<_> = chain
        .map(|it| format!("{}:{}", it["function"], it["line"]))
        .collect();
    assert_eq!(chain, ["\"scramble\":6", "\"inner\":11"]);
}

#[test]
fn a_filter_finds_an_inlined_function_and_gives_only_its_instructions() {
    let sandbox = counted();
    let rows = |by: &str, filter: &str| {
        let report = sandbox.json(&["report", "--by", by, "--filter", filter]);
        report["rows"].as_array().unwrap().clone()
    };
    let line = row_with(&own_rows(&sandbox, "line"), "line", 6).clone();
    assert_eq!(rows("line", "^scramble$"), std::slice::from_ref(&line));
    let [function] = &rows("function", "^scramble$")[..] else {
        panic!("not one row");
    };
    assert_eq!(function["function"], "scramble");
    assert_eq!(function["inlined_into"], "inner");
    assert_eq!(function["instructions"], line["instructions"]);
    assert_eq!(rows("calling-line", "^scramble$")[0]["executions"], 100_100);
    assert!(rows("loop", "^scramble$").is_empty());
    assert_eq!(rows("function", "^(scramble|inner)$").len(), 1);

    for command in [&["report"][..], &["annotate", "--all"]] {
        let mut command = sandbox.cyclemap(command);
        let text = stdout(&succeed(command.args(["--filter", "^scramble$"])));
        assert!(text.contains("inlined in inner") && text.contains("nested_loops.c:6"));
        assert!(
            !text.contains("nested_loops.c:1") && !text.contains("  ret\n"),
            "{text}"
        );
    }
}

#[test]
fn a_line_is_marked_as_widened_just_when_it_ran_less_often_than_in_the_source() {
    const SOURCE: &str = "tests/workflow/programs/widths.c";
    let text = std::fs::read_to_string(repository(SOURCE)).unwrap();
    for level in ["-O0", "-O1", "-O2", "-O3"] {
        let sandbox = Sandbox::default();
        count(&sandbox, &sandbox.compile("gcc", SOURCE, &[level, "-g"]));
        let mut rows = sandbox.rows("line");
        rows.retain(|row| row["module"] == "widths");
        for (number, line) in (1..)
            .zip(text.lines())
            .filter(|it| it.1.ends_with("// marked"))
        {
            let row = row_with(&rows, "line", number);
            let is_widened = row["executions"].as_u64().unwrap() < 4000;
            assert_eq!(row["widened"], is_widened, "{level} {line}");
        }
    }
}

#[test]
fn the_linkers_stubs_do_not_ask_for_debug_info() {
    let sandbox = Sandbox::default();
    let flags = ["-O2", "-g", "-fno-builtin"];
    let program = sandbox.compile("cc", "tests/workflow/programs/stubs.c", &flags);
    succeed(&mut sandbox.cyclemap(&["run", "--runs", "1", &program]));
    row_with(&sandbox.rows("function"), "function", "abs@plt");
    let report = stdout(&succeed(&mut sandbox.cyclemap(&["report"])));
    assert!(!report.contains("Rebuild with -g"), "{report}");
    assert!(!warning_codes(&sandbox).contains(&"source-missing".to_owned()));
}
