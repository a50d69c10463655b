//! `cyclemap count`.

use super::flags::{self, OutputFlags, ReportFlags, SubjectFlags};
use super::output::Terminal;
use crate::profile::Device;
use crate::runner::count;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to count [default: the GPU if the program uses CUDA, else the CPU]
    #[arg(long, value_parser = flags::device())]
    device: Option<Device>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    shown: ReportFlags,
    #[command(flatten)]
    subject: SubjectFlags,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let (subject, output) = (args.subject.into(), args.output.into());
    super::run::conclude(
        count::run(&subject, args.device, &output, &Terminal)?,
        &args.shown,
    )
}
