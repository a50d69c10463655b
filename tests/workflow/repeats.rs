//! Repeating a program changes neither what it reads nor what the user sees.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::process::{Command, Output, Stdio};

use crate::support::{Sandbox, stderr, stdout, succeed};
use crate::{passes, warning_codes};

fn with_piped_input(command: &mut Command, input: Vec<u8>) -> Output {
    let command = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    std::thread::spawn(move || pipe.write_all(&input));
    child.wait_with_output().unwrap()
}

fn lines_of(sandbox: &Sandbox, file: &str) -> Vec<String> {
    fs::read_to_string(sandbox.path(file))
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect()
}

#[test]
fn output_is_shown_once_and_the_status_is_the_programs() {
    let sandbox = Sandbox::default();
    let script = "printf 'o%s\\n' ut; printf 'e%s\\n' rror-once >&2; exit 7";
    let output = sandbox
        .cyclemap(&["run", "--", "sh", "-c", script])
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), stdout(&output).as_str()),
        (Some(7), "out\n")
    );
    let said = stderr(&output);
    assert_eq!(said.matches("error-once").count(), 1);
    assert!(
        said.find("run again") < said.find("error-once"),
        "it is announced first: {said}"
    );
}

#[test]
fn piped_input_reaches_every_run() {
    let sandbox = Sandbox::default();
    let input: Vec<u8> = (0..1_000_000u32).flat_map(u32::to_le_bytes).collect();
    let mut run = sandbox.cyclemap(&["run", "--runs", "2", "--", "sh", "-c", "cksum | tee -a log"]);
    let output = with_piped_input(&mut run, input.clone());
    let native = stdout(&with_piped_input(&mut Command::new("cksum"), input));
    assert_eq!(stdout(&output), native);
    assert_eq!(lines_of(&sandbox, "log"), [native.trim(); 3]);
}

#[test]
fn a_pipe_that_stays_open_does_not_hold_up_the_runs() {
    let sandbox = Sandbox::default();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"first\n").unwrap();
    let run = ["run", "--runs", "2", "--", "sh", "-c", "head -n 1 >> log"];
    succeed(sandbox.cyclemap(&run).stdin(reader));
    assert_eq!(lines_of(&sandbox, "log"), ["first"; 3]);
}

#[test]
fn a_file_is_rewound_to_where_it_stood() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("input"), "skipped read\n").unwrap();
    let mut input = File::open(sandbox.path("input")).unwrap();
    input.seek(SeekFrom::Start(8)).unwrap();
    succeed(
        sandbox
            .cyclemap(&["run", "--runs", "1", "--", "sh", "-c", "cat >> log"])
            .stdin(input),
    );
    assert_eq!(lines_of(&sandbox, "log"), ["read"; 2]);
    let script = "$0 run --runs 1 -- sh -c 'cat <&3 >> third' 3< input";
    let mut shell = sandbox.command("sh");
    succeed(shell.args(["-c", script, env!("CARGO_BIN_EXE_cyclemap")]));
    assert_eq!(lines_of(&sandbox, "third"), ["skipped read"; 2]);
}

#[test]
fn a_program_that_read_the_terminal_is_not_repeated() {
    let on_terminal = |script: &str| {
        let sandbox = Sandbox::default();
        let mut python = sandbox.command("python3");
        python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
        python.args([
            env!("CARGO_BIN_EXE_cyclemap"),
            "run",
            "--runs",
            "1",
            "sh",
            "-c",
            script,
        ]);
        with_piped_input(&mut python, b"typed\n".to_vec());
        passes(&sandbox)
    };
    assert_eq!(on_terminal("read line"), ["time"]);
    assert_eq!(on_terminal("true"), ["count", "time"]);
}

#[test]
fn a_program_that_depends_on_a_passing_pipe_is_not_repeated() {
    for script in ["$0 run -- yes | head -n 1", "$0 run -- cat <(echo once)"] {
        let sandbox = Sandbox::default();
        let mut shell = sandbox.command("bash");
        succeed(shell.args(["-c", script, env!("CARGO_BIN_EXE_cyclemap")]));
        assert_eq!(passes(&sandbox), ["time"], "{script}");
    }
}

#[test]
fn a_script_without_an_interpreter_line_runs_in_every_pass() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("bare"), "echo $1 >> log").unwrap();
    succeed(sandbox.command("chmod").args(["+x", "bare"]));
    succeed(&mut sandbox.cyclemap(&["run", "--runs", "1", "--", "./bare", "ran"]));
    assert_eq!(lines_of(&sandbox, "log"), ["ran"; 2]);
}

#[test]
fn a_child_that_works_on_after_the_end_is_reported() {
    let sandbox = Sandbox::default();
    // The child spins until the sandbox is gone.
    let script = "(: > up; while [ -e up ]; do :; done) > /dev/null 2>&1 & \
                  until [ -e up ]; do :; done";
    let record = [
        "record", "--pass", "count", "-o", "runs", "sh", "-c", script,
    ];
    let said = stderr(&succeed(&mut sandbox.cyclemap(&record)));
    assert!(said.contains("still running"), "{said}");
}

#[test]
fn once_runs_once_and_prepare_runs_before_each() {
    let sandbox = Sandbox::default();
    let program = [
        "--prepare",
        "echo prepare >> log",
        "--",
        "sh",
        "-c",
        "echo run >> log",
    ];
    succeed(sandbox.cyclemap(&["run", "--once"]).args(program));
    assert_eq!(lines_of(&sandbox, "log"), ["prepare", "run"]);
    fs::remove_file(sandbox.path("log")).unwrap();
    succeed(sandbox.cyclemap(&["run", "--runs", "2"]).args(program));
    assert_eq!(lines_of(&sandbox, "log"), ["prepare", "run"].repeat(3));
    assert_eq!(passes(&sandbox), ["count", "time", "time"]);
}

#[test]
fn a_run_that_finds_its_input_gone_is_not_divided_into_the_time() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("text"), "to be compressed".repeat(100_000)).unwrap();
    succeed(&mut sandbox.cyclemap(&["run", "--runs", "2", "--", "gzip", "text"]));
    assert!(warning_codes(&sandbox).contains(&"runs-differ".to_owned()));
    assert!(
        sandbox
            .rows("function")
            .iter()
            .all(|row| row["executions"].is_null())
    );
}

#[test]
fn the_previous_profile_is_kept() {
    let sandbox = Sandbox::default();
    succeed(&mut sandbox.cyclemap(&["run", "--once", "--", "true"]));
    let previous = fs::read(sandbox.path("profile.cyclemap")).unwrap();
    succeed(&mut sandbox.cyclemap(&["run", "--runs", "1", "--", "true"]));
    assert_eq!(
        fs::read(sandbox.path("profile.cyclemap.old")).unwrap(),
        previous
    );
    assert_eq!(
        fs::read_dir(sandbox.path("")).unwrap().count(),
        2,
        "nothing else is left"
    );
}
