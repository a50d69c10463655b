//! `cyclemap run`.

use std::ffi::OsString;

use anyhow::Result;

use super::flags::{OutputFlags, ReportFlags, TimedSubjectFlags};
use super::output::{Terminal, height_of, say, to_stderr};
use super::report;
use crate::runner::run::{self, Options, Outcome};
use crate::runner::within;
use crate::text::shell_path;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run the program only once. Counts are then estimates, from short stretches of that run
    #[arg(long, conflicts_with_all = ["runs", "calibrate", "cpu"])]
    once: bool,
    /// Time the program N times, however long that takes. Without --delay or --duration, count it too, and with CUDA read its counters
    #[arg(long, conflicts_with = "untouched", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    runs: Option<u32>,
    /// A shell command to run before each run
    #[arg(long, value_name = "CMD")]
    prepare: Option<OsString>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    shown: ReportFlags,
    /// Count the CPU's instructions too when the program uses CUDA
    #[arg(long, conflicts_with = "untouched", help_heading = "GPU")]
    cpu: bool,
    /// Read the hardware's counters in a run of their own, even if windows of the first run have them
    #[arg(long, conflicts_with = "untouched", help_heading = "GPU")]
    calibrate: bool,
    #[command(flatten)]
    subject: TimedSubjectFlags,
}

pub fn run(args: Args) -> Result<u8> {
    let mut options = Options {
        subject: args.subject.into(),
        once: args.once,
        runs: args.runs,
        prepare: args.prepare,
        calibrate: args.calibrate,
    };
    options.subject.cpu_too = args.cpu;
    conclude(
        run::run(options, &args.output.into(), &Terminal)?,
        &args.shown,
    )
}

/// Reports on standard error, since standard output is the program's, and gives its exit status.
pub(super) fn conclude(outcome: Outcome, shown: &ReportFlags) -> Result<u8> {
    let made = match outcome {
        Outcome::Made(made) => made,
        Outcome::Recorded(exit) => return Ok(exit.status()),
    };
    if let Err(error) = within::check_profile(&made.profile) {
        say(&format!("{error:#}"));
        let file = shell_path(&made.saved?);
        say(&format!("the program {}; saved {file}", made.exit));
        return Ok(made.exit.status().max(1));
    }
    // The blank line ends whatever the program left on its last.
    let height = height_of(&std::io::stderr()).map(|it| it.saturating_sub(1));
    // A closed standard error must not change the exit status.
    let _ = to_stderr(|out, screen| {
        writeln!(out).and_then(|()| report::of_made(&made, shown, height, out, screen))
    });
    // Freeing a large profile takes a while, and the user need not wait.
    std::mem::forget(made.profile);
    say(&format!("saved {}", shell_path(&made.saved?)));
    Ok(made.exit.status())
}
