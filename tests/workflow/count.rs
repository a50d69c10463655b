//! `count`: one run, with the program's own streams and status.

use std::io::Write;
use std::process::Stdio;

use crate::support::{Sandbox, stderr, stdout, succeed};
use crate::{names, nested_loops, passes, read, row_with};

#[test]
fn it_reports_and_saves_instructions_by_function_and_line() {
    let sandbox = Sandbox::default();
    let program = nested_loops(&sandbox);
    let report = stderr(&succeed(&mut sandbox.cyclemap(&["count", &program, "70"])));
    for part in ["instructions", "inner", "nested_loops.c:11", "70,000"] {
        assert!(report.contains(part), "no {part} in {report}");
    }
    assert_eq!(passes(&sandbox), ["count"]);
    let rows = sandbox.rows("function");
    assert_eq!(row_with(&rows, "function", "inner")["executions"], 70);
}

#[test]
fn the_program_runs_once_with_its_streams_and_its_status() {
    let sandbox = Sandbox::default();
    let script = "read line; echo $line; echo $line >> log; echo oops >&2; exit 7";
    let mut command = sandbox.cyclemap(&["count", "-o", "mine", "--", "sh", "-c", script]);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(b"in\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(stdout(&output), "in\n");
    assert!(stderr(&output).starts_with("oops\n"));
    assert_eq!(read(&sandbox, "log"), "in\n");
    assert_eq!(names(&sandbox), ["log", "mine"]);
}

#[test]
fn nothing_runs_if_the_output_is_another_file_or_the_program_is_missing() {
    let sandbox = Sandbox::default();
    std::fs::write(sandbox.path("notes"), "mine").unwrap();
    let status = |words: &[&str]| sandbox.cyclemap(words).output().unwrap().status.code();
    assert_eq!(status(&["count", "-o", "notes", "touch", "ran"]), Some(1));
    assert_eq!(status(&["count", "./missing"]), Some(127));
    assert_eq!(names(&sandbox), ["notes"]);
    assert_eq!(read(&sandbox, "notes"), "mine");
}

#[test]
fn ranks_count_into_one_folder() {
    let sandbox = Sandbox::default();
    for rank in ["0", "1"] {
        let mut command = sandbox.cyclemap(&["count", "true"]);
        let command = command.envs([("PMI_RANK", rank), ("PMI_SIZE", "2")]);
        assert!(stderr(&succeed(command)).contains("merge"));
    }
    succeed(&mut sandbox.cyclemap(&["merge", "profile.recordings"]));
    assert_eq!(passes(&sandbox), ["count", "count"]);
}
