//! The command line. Each command parses its flags, calls the runner or a view, prints,
//! and returns its exit status.

mod annotate;
mod attach;
mod count;
mod diff;
mod doctor;
mod export;
mod flags;
mod html;
mod import;
mod man;
mod merge;
mod metrics;
mod nvprof;
mod output;
mod progress;
mod record;
mod report;
mod run;
mod selftest;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use clap::{CommandFactory, Parser};

use crate::profile::Exit;
use crate::runner::{Interrupted, LaunchError, UsageError};
use crate::views::format::printable;

/// What one execution of an instruction or a source line costs, on x86-64 CPUs and NVIDIA GPUs.
#[derive(Parser)]
#[command(
    name = "cyclemap",
    version,
    after_help = "Start with: cyclemap run -- PROGRAM [ARGS...]"
)]
enum Command {
    /// Time a program, count its instructions, save a profile and print a report
    Run(run::Args),
    /// Run a program once to count its instructions, save a profile and print a report
    Count(count::Args),
    /// Time a process that is already running
    Attach(attach::Args),
    /// Run a program once, and add its recordings to a folder
    Record(record::Args),
    /// Make one profile from folders of recordings and other profiles
    Merge(merge::Args),
    /// Print costs by function, loop, line, instruction, file or module
    Report(report::Args),
    /// Print source and disassembly with their costs
    Annotate(annotate::Args),
    /// Write a profile as one offline web page
    Html(html::Args),
    /// Tell what changed between two profiles
    Diff(diff::Args),
    /// Write a profile in another tool's format
    Export(export::Args),
    /// Make a profile from a perf.data file
    Import(import::Args),
    /// Run nvprof's commands on today's GPUs
    Nvprof(nvprof::Args),
    /// Search and explain counter names, old and new
    Metrics(metrics::Args),
    /// Show counters while a program runs
    Watch(watch::Args),
    /// Tell what this machine can measure, and how to fix what it cannot
    Doctor(doctor::Args),
    /// Profile built-in loops of known cost, and compare with the truth
    Selftest(selftest::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page; read it with `cyclemap man | man -l -`
    Man,
}

/// Runs a command line, and returns the exit status.
pub fn main(mut arguments: Vec<OsString>) -> u8 {
    let name = arguments
        .first()
        .and_then(|path| Path::new(path).file_name());
    if name.is_some_and(|name| name == "nvprof") {
        arguments.insert(1, "nvprof".into());
    }
    match Command::try_parse_from(arguments) {
        Ok(command) => {
            let outcome = dispatch(command);
            progress::hide();
            outcome.unwrap_or_else(|error| explain(&error))
        }
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { 2 } else { 0 }
        }
    }
}

fn dispatch(command: Command) -> anyhow::Result<u8> {
    // Every rank of a job starts a `record`, and `selftest` is also the program that is profiled.
    if !matches!(command, Command::Record(_) | Command::Selftest(_)) {
        crate::runner::start_threads();
    }
    match command {
        Command::Run(args) => run::run(args),
        Command::Count(args) => count::run(args),
        Command::Attach(args) => attach::run(args),
        Command::Record(args) => record::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Report(args) => report::run(args),
        Command::Annotate(args) => annotate::run(args),
        Command::Html(args) => html::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Export(args) => export::run(args),
        Command::Import(args) => import::run(args),
        Command::Nvprof(args) => nvprof::run(args),
        Command::Metrics(args) => metrics::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Selftest(args) => selftest::run(args),
        Command::Man => {
            output::buffered(std::io::stdout(), |out| man::write(Command::command(), out))?;
            Ok(0)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "cyclemap", &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(0)
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<std::io::Error>();
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe)
}

fn explain(error: &anyhow::Error) -> u8 {
    if is_closed_pipe(error) {
        return 0;
    }
    // It may quote a damaged file.
    for line in format!("cyclemap: {error:#}").lines() {
        let _ = writeln!(std::io::stderr(), "{}", printable(line));
    }
    match (error.downcast_ref::<LaunchError>(), error.downcast_ref()) {
        (Some(launch), _) => launch.status(),
        (_, Some(&Interrupted(signal))) => Exit::Signal(signal).status(),
        _ if error.is::<UsageError>() => 2,
        _ => 1,
    }
}
