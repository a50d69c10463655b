//! `cyclemap record`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::UsageError;
use super::output::say;
use super::passes::{Step, Subject};
use crate::collect::launch::Streams;
use crate::collect::{cuda, host};
use crate::profile::{Device, Exit, Pass};
use crate::recording::RunFolder;

#[derive(Clone, Copy, clap::ValueEnum)]
enum PassName {
    /// Sample the untouched program
    Time,
    /// Count every instruction
    Count,
    /// Read the GPU's warp-cycle counter on a few launches of each kernel
    Calibrate,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DeviceName {
    Cpu,
    Gpu,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    pass: PassName,
    /// What to count [default: the GPU if the timing recordings in DIR used one, else the CPU]
    #[arg(long)]
    device: Option<DeviceName>,
    /// The folder to add the recordings to. Many may write to it at once
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    subject: Subject,
}

pub fn run(args: Args) -> Result<u8> {
    let timed = timing_on_gpu(&args.output, &args.subject);
    let step = match (args.pass, args.device) {
        (PassName::Time, _) => Step::Time,
        (PassName::Count, Some(DeviceName::Gpu)) => Step::Count(Device::Gpu),
        (PassName::Count, None) if timed.is_some() => Step::Count(Device::Gpu),
        (PassName::Count, _) => Step::Count(Device::Cpu),
        (PassName::Calibrate, Some(DeviceName::Cpu)) => {
            let message = "--pass calibrate is for the GPU; the CPU's clock is measured in every \
                           timing run";
            return Err(UsageError(message.into()).into());
        }
        (PassName::Calibrate, _) => Step::Calibrate,
    };
    if step != Step::Time && args.subject.span().is_some() {
        let message = "--delay and --duration are for --pass time: other passes run at another \
                       speed, so the same span would hold other work";
        return Err(UsageError(message.into()).into());
    }
    once(&args.subject, step, &args.output, timed.as_ref())
}

/// Records one run, passes on what the collectors said, and returns the program's status.
pub fn once(subject: &Subject, step: Step, folder: &Path, timed: Option<&RunFolder>) -> Result<u8> {
    let recorded = subject.record(step, folder, timed, Streams::default(), None)?;
    recorded
        .warnings
        .iter()
        .for_each(|warning| say(&warning.message));
    let exit = recorded.end.exit;
    if matches!(exit, Exit::Signal(_)) {
        let place = folder.display();
        say(&format!(
            "the program {exit}; what was recorded until then is in {place}"
        ));
    }
    Ok(exit.status())
}

/// A timing run in `folder` that used CUDA: of this very command and rank, if there is one.
fn timing_on_gpu(folder: &Path, subject: &Subject) -> Option<RunFolder> {
    let this = host::run_start(Pass::Time, &subject.command, None);
    let runs = RunFolder::find(folder)
        .ok()?
        .into_iter()
        .filter(cuda::used_cuda);
    let likeness = runs.filter_map(|run| {
        let start = run.start().filter(|start| start.pass == Pass::Time)?;
        Some((
            (start.command == this.command, start.rank == this.rank),
            run,
        ))
    });
    likeness
        .max_by_key(|(likeness, _)| *likeness)
        .map(|(_, run)| run)
}
