//! `cyclemap attach`.

use super::flags::{self, OutputFlags, ReportFlags, SamplingFlags};
use super::output::{Terminal, height_of, say, to_stdout};
use super::report;
use crate::runner::existing::attach;
use crate::units::Nanos;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The process. All its threads are timed, and the children that it starts meanwhile
    pid: u32,
    /// For how long; Ctrl-C ends it sooner
    #[arg(long, value_parser = flags::duration, default_value = "10s")]
    duration: Nanos,
    /// Give costs per execution too. This traces the process, and puts counting code into it
    #[arg(long)]
    count: bool,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    shown: ReportFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let (sampling, output) = (args.sampling.into_sampling(!args.count), args.output.into());
    let made = attach(args.pid, args.duration, sampling, &output, &Terminal)?;
    let height = height_of(&std::io::stdout());
    let shown = to_stdout(|out, screen| report::of_made(&made, &args.shown, height, out, screen));
    let path = made.saved?;
    shown?;
    say(&format!("saved {}", path.display()));
    Ok(0)
}
