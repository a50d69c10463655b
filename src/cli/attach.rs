//! `cyclemap attach`.

use std::path::PathBuf;

use anyhow::Result;

use super::output::{say, to_stdout};
use super::workspace::Workspace;
use super::{UsageError, duration};
use crate::collect::cpu::{self, Options};
use crate::collect::scratch::Scratch;
use crate::estimate::{Analysis, Selection};
use crate::profile::store;
use crate::units::Nanos;
use crate::views::format::Unit;
use crate::views::report::{self, Report};

#[derive(clap::Args)]
pub struct Args {
    /// The process. All its threads are timed, and the children that it starts meanwhile
    pid: u32,
    /// For how long; Ctrl-C ends it sooner
    #[arg(long, value_parser = duration::parse, default_value = "10s")]
    duration: Nanos,
    /// The profile to write. The previous one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = store::DEFAULT_PATH)]
    output: PathBuf,
    /// Do not sample call stacks
    #[arg(long)]
    no_stacks: bool,
    /// Samples per second of CPU time [default: up to 4000]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=50_000))]
    rate: Option<u32>,
    #[command(flatten)]
    sources: super::sources::SourceFlags,
}

pub fn run(args: Args) -> Result<u8> {
    if args.duration == Nanos(0) {
        return Err(UsageError("--duration must be more than 0, such as 10s".into()).into());
    }
    Scratch::clear_abandoned("attach");
    let mut workspace = Workspace::saving_to("attach", &args.output)?;
    let options = Options {
        stacks: !args.no_stacks,
        rate_hz: args.rate,
        retired: true,
        ..Options::default()
    };
    let (pid, duration) = (args.pid, Unit::Auto.duration(args.duration.as_f64()));
    let began = || {
        say(&format!(
            "timing process {pid} for {duration}; Ctrl-C ends it sooner"
        ))
    };
    let recorded = cpu::attach(pid, args.duration, options, workspace.folder(), began)?;
    workspace.recorded();

    let mut resolver = args.sources.resolver();
    resolver.add(&recorded.folder)?;
    let profile = resolver.into_profile();
    workspace.save(&profile)?;
    let analysis = Analysis::new(&profile, &Selection::default());
    to_stdout(|out, screen| report::text::write(&Report::overview(&analysis), out, screen))?;
    say(&format!("saved {}", workspace.output().display()));
    Ok(0)
}
