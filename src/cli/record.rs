//! `cyclemap record`.

use super::flags::{self, TimedSubjectFlags};
use super::output::Terminal;
use crate::profile::{Device, Pass};
use crate::runner::record;

#[derive(Clone, Copy, clap::ValueEnum)]
enum PassName {
    /// Sample the program at full speed
    Time,
    /// Count every instruction
    Count,
    /// Read the GPU's warp-cycle counter on a few launches of each kernel
    Calibrate,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long)]
    pass: PassName,
    /// What to count [default: the GPU if the timing recordings in DIR used one, else the CPU]
    #[arg(long, value_parser = flags::device())]
    device: Option<Device>,
    /// The folder to add the recordings to. Many may write to it at once
    #[arg(short, long, value_name = "DIR")]
    output: std::path::PathBuf,
    #[command(flatten)]
    subject: TimedSubjectFlags,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let pass = match args.pass {
        PassName::Time => Pass::Time,
        PassName::Count => Pass::Count,
        PassName::Calibrate => Pass::Calibrate,
    };
    let subject = args.subject.into();
    Ok(record::run(&subject, pass, args.device, &args.output, &Terminal)?.status())
}
