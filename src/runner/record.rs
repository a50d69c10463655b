//! One pass over a program, into a folder that many may share.

use std::path::Path;

use anyhow::Result;

use super::workspace::resolve;
use super::{Notice, Observer, Step, Subject, UsageError, within};
use crate::collect::launch::Streams;
use crate::collect::record::Recorded;
use crate::collect::{cuda, host};
use crate::profile::{Device, Exit, Pass};
use crate::recording::RunFolder;
use crate::resolve::Resolver;

/// Without a `device`, it counts the GPU if the timing runs in `folder` used one.
pub fn run(
    subject: &Subject,
    pass: Pass,
    device: Option<Device>,
    folder: &Path,
    observer: &dyn Observer,
) -> Result<Exit> {
    let timed = timing_on_gpu(folder, subject);
    let device = match pass {
        Pass::Count => within::device(subject, device)?,
        _ => device,
    };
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
    let is_found = within::check_program(subject)?;
    let recorded = once(subject, step, folder, timed.as_ref(), observer)?;
    // Another rank may be the one that makes the calls.
    if !is_found && host::rank().is_none() {
        within::check_profile(&resolve(Resolver::new(true), &recorded.folder)?)?;
    }
    Ok(recorded.end.exit)
}

/// Records one run, and passes on what the collectors said.
pub(super) fn once(
    subject: &Subject,
    step: Step,
    folder: &Path,
    timed: Option<&RunFolder>,
    observer: &dyn Observer,
) -> Result<Recorded> {
    let recorded = subject.record(step, folder, timed, Streams::default(), None)?;
    observer.warnings(recorded.warnings.clone());
    let exit = recorded.end.exit;
    if matches!(exit, Exit::Signal(_)) {
        observer.notice(Notice::Killed(exit, folder.into()));
    }
    Ok(recorded)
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
