//! One run that traces kernels or reads their counters, as nvprof's did.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Observer;
use super::workspace::{Workspace, resolve};
use crate::collect::Collector;
use crate::collect::cuda::{Injection, LaunchFilter, Settings};
use crate::collect::host::run_start;
use crate::collect::launch::Streams;
use crate::collect::record::record;
use crate::profile::{Exit, Pass, Run};
use crate::recording::gpu_counters::Request;
use crate::resolve::Resolver;
use crate::views::nvprof::processes;

/// Names the file to save the profile in.
pub(crate) type Claim<'a> = &'a mut dyn FnMut(&Path) -> Result<()>;

pub(crate) struct Traced {
    pub run: Run,
    pub exit: Exit,
    /// `None` if no file was named, or no process used CUDA.
    pub saved: Option<Result<PathBuf>>,
}

/// `starting` gets the process's id before the program runs, so that no run is wasted on a file
/// that cannot be written.
pub fn run(
    command: &[OsString],
    request: &Request,
    filter: LaunchFilter,
    mut starting: impl FnMut(u32, Claim) -> Result<()>,
    observer: &dyn Observer,
) -> Result<Traced> {
    let pass = match request.scopes.is_empty() {
        true => Pass::Trace,
        false => Pass::Metrics,
    };
    let injection = Injection::new(Settings::new(pass, filter).with_options(request));
    let mut workspace = Workspace::new("nvprof", observer)?;
    let parent = &workspace.folder().to_owned();
    let opening = OnAttach(|pid| starting(pid, &mut |path| workspace.claim(path)));
    let collectors: Vec<Box<dyn Collector>> = vec![Box::new(injection), Box::new(opening)];
    let start = run_start(pass, command, None);
    let recorded = record(command, &start, parent, Streams::default(), collectors)?;
    workspace.recorded();
    let profile = resolve(Resolver::new(true), &recorded.folder)?;
    let used_cuda = profile.runs.values().any(|run| !processes(run).is_empty());
    let saved = (used_cuda && workspace.has_destination()).then(|| workspace.save(&profile));
    let run = profile.runs.into_values().next();
    let run = run.context("the run's recording is gone; run again")?;
    let exit = recorded.end.exit;
    Ok(Traced { run, exit, saved })
}

struct OnAttach<F>(F);

impl<F: FnMut(u32) -> Result<()>> Collector for OnAttach<F> {
    fn attach(&mut self, pid: u32) -> Result<()> {
        self.0(pid)
    }
}
