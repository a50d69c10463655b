//! One execution of a program under some collectors.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::interrupt::{self, Shield};
use super::launch::{Process, Streams};
use super::{Collector, Program, host};
use crate::recording::RunFolder;
use crate::recording::run::{RunEnd, RunFrame, RunStart};
use crate::units::Nanos;
use crate::warning::Warning;

pub struct Recorded {
    pub folder: RunFolder,
    pub end: RunEnd,
    /// What the collectors had to say. The recording holds these too.
    pub warnings: Vec<Warning>,
}

/// Runs the program to its end, into a new folder in `parent`. If it cannot be started, no
/// recording is left behind. Once it runs, a collector's failure is a warning and never stops it.
pub fn record(
    command: &[OsString],
    start: &RunStart,
    parent: &Path,
    streams: Streams,
    mut collectors: Vec<Box<dyn Collector + '_>>,
) -> Result<Recorded> {
    let program = Program::find(command)?;
    let (folder, mut frames) = RunFolder::create(parent, start)?;
    let started = start_under(&mut collectors, program, streams, &folder);
    let (mut process, shield, released) = match started {
        Ok(started) => started,
        Err(error) => {
            drop(collectors);
            let _ = std::fs::remove_dir_all(folder.path());
            return Err(error);
        }
    };
    let pid = process.pid();
    let started = collectors.iter_mut().map(|it| it.started(pid));
    let mut warnings: Vec<_> = started.filter_map(Result::err).map(failure).collect();
    let usage = process.wait().context("cannot wait for the program")?;
    shield.forward_to(None);
    let end = RunEnd {
        exit: usage.exit,
        wall: host::monotonic_now().since(released),
        user: usage.user,
        system: usage.system,
        interrupted: interrupt::received().is_some(),
    };
    for collector in collectors {
        warnings.extend(collector.finish().unwrap_or_else(|it| vec![failure(it)]));
    }

    let last_frames = warnings.iter().cloned().map(RunFrame::Warning);
    let mut last_frames = last_frames.chain([RunFrame::End(end.clone())]);
    last_frames
        .try_for_each(|frame| frames.write(&frame))
        .with_context(|| {
            let place = parent.display();
            format!("the program ran to its end, but its recording in {place} is incomplete")
        })?;
    Ok(Recorded {
        folder,
        end,
        warnings,
    })
}

/// Gives the instant of its release too.
fn start_under(
    collectors: &mut [Box<dyn Collector + '_>],
    mut program: Program,
    streams: Streams,
    folder: &RunFolder,
) -> Result<(Process, Shield, Nanos)> {
    for collector in collectors.iter_mut() {
        collector.prepare(folder, &mut program)?;
    }
    let before_exec = || collectors.iter().for_each(|it| it.before_exec());
    let mut process = Process::hold(&program, streams, &before_exec).context("cannot fork")?;
    let shield = Shield::raise();
    shield.forward_to(Some(process.pid()));
    for collector in collectors {
        collector.attach(process.pid())?;
    }
    ensure!(
        interrupt::received().is_none(),
        "interrupted before the program started"
    );
    let released = host::monotonic_now();
    process.release()?;
    Ok((process, shield, released))
}

fn failure(error: anyhow::Error) -> Warning {
    let message = format!("Part of the run was not recorded: {error:#}.");
    Warning::new("collector-failed", message)
}
