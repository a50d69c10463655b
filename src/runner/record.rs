//! One pass over a program, into a folder that many may share.

use std::path::Path;

use anyhow::Result;

use super::{Notice, Observer, Step, Subject, UsageError};
use crate::collect::launch::Streams;
use crate::collect::{cuda, host};
use crate::profile::{Device, Exit, Pass};
use crate::recording::RunFolder;

/// Without a `device`, it counts the GPU if the timing runs in `folder` used one.
pub fn run(
    subject: &Subject,
    pass: Pass,
    device: Option<Device>,
    folder: &Path,
    observer: &dyn Observer,
) -> Result<Exit> {
    let timed = timing_on_gpu(folder, subject);
    let step = match (pass, device) {
        (Pass::Count, None) if timed.is_some() => Step::Count(Device::Gpu),
        (Pass::Count, _) => Step::Count(device.unwrap_or(Device::Cpu)),
        (Pass::Calibrate, Some(Device::Cpu)) => {
            let message = "--pass calibrate is for the GPU; the CPU's clock is measured in every \
                           timing run";
            return Err(UsageError(message.into()).into());
        }
        (Pass::Calibrate, _) => Step::Calibrate,
        _ => Step::Time,
    };
    if step != Step::Time && subject.span.is_some() {
        let message = "--delay and --duration are for --pass time: other passes run at another \
                       speed, so the same span would hold other work";
        return Err(UsageError(message.into()).into());
    }
    once(subject, step, folder, timed.as_ref(), observer)
}

/// Records one run, and passes on what the collectors said.
pub(super) fn once(
    subject: &Subject,
    step: Step,
    folder: &Path,
    timed: Option<&RunFolder>,
    observer: &dyn Observer,
) -> Result<Exit> {
    let recorded = subject.record(step, folder, timed, Streams::default(), None)?;
    observer.warnings(recorded.warnings);
    let exit = recorded.end.exit;
    if matches!(exit, Exit::Signal(_)) {
        observer.notice(Notice::Killed(exit, folder.into()));
    }
    Ok(exit)
}

/// A timing run in `folder` that used CUDA: of this very command and rank, if there is one.
fn timing_on_gpu(folder: &Path, subject: &Subject) -> Option<RunFolder> {
    let this = host::run_start(Pass::Time, &subject.command, None);
    let mut runs = RunFolder::find(folder).ok()?;
    runs.retain(cuda::used_cuda);
    let rated = runs.into_iter().filter_map(|run| {
        let start = run.start().filter(|start| start.pass == Pass::Time)?;
        let likeness = (start.command == this.command, start.rank == this.rank);
        Some((likeness, run))
    });
    Some(rated.max_by_key(|it| it.0)?.1)
}
