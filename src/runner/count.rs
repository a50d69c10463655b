//! Counts a program in its only run, and saves that.

use anyhow::Result;

use super::run::Outcome;
use super::workspace::Workspace;
use super::{Notice, Observer, Output, Step, Subject, record, within};
use crate::collect::interrupt::Shield;
use crate::collect::launch::Streams;
use crate::collect::{Program, cuda, host};
use crate::profile::Device;

pub fn run(
    subject: &Subject,
    device: Option<Device>,
    output: &Output,
    observer: &dyn Observer,
) -> Result<Outcome> {
    let program = Program::find(&subject.command)?;
    let device = within::device(subject, device)?;
    within::check_program(subject)?;
    let step = device.map_or_else(|| step_for(&program), Step::Count);
    if let Some(rank) = host::rank().filter(|rank| rank.size != Some(1)) {
        let folder = output.path.with_extension("recordings");
        let exit = record::once(subject, step, &folder, None, observer)?
            .end
            .exit;
        let (rank, file) = (rank.index, output.path.clone());
        observer.notice(Notice::CountedAsRank { rank, folder, file });
        return Ok(Outcome::Recorded(exit));
    }
    let mut workspace = Workspace::saving_to("count", &output.path, observer)?;
    let shield = Shield::raise();
    let recorded = subject.record(step, workspace.folder(), None, Streams::default(), None)?;
    workspace.recorded();
    drop(shield);
    let used_cuda = cuda::used_cuda(&recorded.folder);
    if (used_cuda && device.is_none()) || (!used_cuda && step == Step::Count(Device::Gpu)) {
        observer.notice(Notice::CountedGpu(used_cuda));
    }
    let made = workspace.conclude(output.resolver(), &recorded)?;
    Ok(Outcome::Made(Box::new(made)))
}

/// Only running a script tells whether it uses CUDA, and there is no second run.
fn step_for(program: &Program) -> Step {
    if !cuda::has_driver() {
        Step::Count(Device::Cpu)
    } else if cuda::holds_kernels(&program.executable) {
        Step::Count(Device::Gpu)
    } else {
        Step::CountEither
    }
}
