//! `run`, `record`, `merge` and `report`, used as a person would use them.

#[path = "../support/mod.rs"]
pub mod support;

mod count;
mod damage;
mod disks;
mod endings;
mod forgery;
mod formats;
mod gate;
mod harm;
mod hidden;
mod layers;
mod merging;
mod outputs;
mod ranks;
mod repeats;
mod reports;
mod rows;
mod sources;
mod within;

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use support::{Sandbox, succeed};

/// A program whose lines run a known number of times; see its source.
fn nested_loops(sandbox: &Sandbox) -> String {
    sandbox.compile(
        "cc",
        "tests/workflow/programs/nested_loops.c",
        &["-O1", "-g"],
    )
}

/// Starts a command in its own process group, and waits until the program has printed a line.
fn start(command: &mut Command) -> Child {
    let command = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.process_group(0).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    child
}

fn send(signal: &str, target: String) {
    succeed(Command::new("sh").args(["-c", "kill -s $0 -- $1", signal, &target]));
}

fn read(sandbox: &Sandbox, file: &str) -> String {
    std::fs::read_to_string(sandbox.path(file)).unwrap()
}

/// What the folder holds, sorted.
fn names(sandbox: &Sandbox) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path("")).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// The first row whose `field` is `value`.
#[track_caller]
fn row_with<'a>(rows: &'a [Value], field: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let found = rows.iter().find(|row| row[field] == value);
    found.unwrap_or_else(|| panic!("no row has {field} = {value}"))
}

fn warning_codes(sandbox: &Sandbox) -> Vec<String> {
    let report = sandbox.json(&["report", "--top", "1"]);
    let warnings = report["warnings"].as_array().unwrap().iter();
    warnings
        .map(|warning| warning["code"].as_str().unwrap().to_owned())
        .collect()
}

/// The pass of each run in `profile.cyclemap`, sorted.
fn passes(sandbox: &Sandbox) -> Vec<&'static str> {
    let profile = cyclemap::profile::store::load(&sandbox.path("profile.cyclemap")).unwrap();
    let mut passes: Vec<_> = profile
        .runs
        .values()
        .map(|run| run.start.pass.name())
        .collect();
    passes.sort();
    passes
}
