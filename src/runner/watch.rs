//! One run whose counters are shown as they come.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};

use super::workspace::Workspace;
use super::{Made, Observer, UsageError};
use crate::catalog::Metric;
use crate::collect::Collector;
use crate::collect::cuda::{Injection, LaunchFilter, Settings};
use crate::collect::cupti_host::{self, Host, Profiler};
use crate::collect::host::{monotonic_now, run_start};
use crate::collect::launch::Streams;
use crate::collect::record::record;
use crate::collect::watch::plan::{self, CpuPlan, TooMany, Wanted};
use crate::collect::watch::{CpuWatch, Tail};
use crate::profile::Pass;
use crate::recording::watch::GpuRequest;
use crate::resolve::Resolver;
use crate::resolve::watch::{Decoder, Event};
use crate::units::Nanos;

const POLL_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct Options {
    pub command: Vec<OsString>,
    /// None stands for the default set.
    pub metrics: Vec<String>,
    pub interval: Nanos,
    pub no_kernels: bool,
    pub output: PathBuf,
}

/// Follows a run, on a thread of its own.
pub(crate) trait Viewer: Send {
    fn event(&mut self, event: Event);

    /// Every event so far has been given. Returns whether more are wanted.
    fn caught_up(&mut self, since_start: Nanos) -> bool;
}

/// `open` is called once the options are known to be good, before the program starts.
pub fn run<V: Viewer>(
    options: &Options,
    open: impl FnOnce() -> Result<V>,
    observer: &dyn Observer,
) -> Result<(Made, V)> {
    let collectors = collectors(options).map_err(|error| match error.is::<TooMany>() {
        true => UsageError(error.to_string()).into(),
        false => error,
    })?;
    let mut workspace = Workspace::saving_to("watch", &options.output, observer)?;
    let (mut viewer, parent, command) = (open()?, workspace.folder(), &options.command);
    let recorded = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(|| follow(&mut viewer, parent, ended));
        let streams = Streams::default();
        let start = run_start(Pass::Watch, command, None);
        let recorded = record(command, &start, parent, streams, collectors);
        recorded.inspect(|_| workspace.recorded())
    })?;
    Ok((workspace.conclude(Resolver::default(), &recorded)?, viewer))
}

/// Shows what is recorded in `parent`, until `ended` loses its sender.
fn follow(viewer: &mut impl Viewer, parent: &Path, ended: Receiver<()>) {
    let (mut run, mut last) = (None, false);
    while !last {
        last = ended.recv_timeout(POLL_EVERY) != Err(RecvTimeoutError::Timeout);
        run = run.or_else(|| Tail::find(parent).map(|tail| (Decoder::new(tail.origin), tail)));
        if let Some((decoder, tail)) = &mut run {
            tail.poll(|file, frame| decoder.decode(file, frame, &mut |it| viewer.event(it)));
            last |= !viewer.caught_up(monotonic_now().since(tail.origin));
        }
    }
}

fn collectors(options: &Options) -> Result<Vec<Box<dyn Collector>>> {
    let mut names = options.metrics.clone();
    names.retain(|name| !name.trim().is_empty());
    let wanted = Wanted::sort(&names, || cupti_host::start_driver().is_ok());
    let wanted = wanted.map_err(|error| UsageError(error.to_string()))?;
    let (interval, by_default) = (options.interval, names.is_empty());
    let mut collectors: Vec<Box<dyn Collector>> = Vec::new();
    if by_default || !wanted.cpu.is_empty() {
        let plan = match by_default {
            true => CpuPlan::default_set(),
            false => CpuPlan::new(&wanted.cpu)?,
        };
        collectors.push(Box::new(CpuWatch::new(
            plan,
            Duration::from_nanos(interval.0),
        )));
    }
    if by_default || !wanted.gpu.is_empty() {
        let mut request = match by_default {
            true => GpuRequest::default(),
            false => gpu_request(&wanted.gpu, interval)?,
        };
        (request.interval, request.without_kernels) = (interval, options.no_kernels);
        let settings = Settings::new(Pass::Watch, LaunchFilter::default());
        collectors.insert(0, Box::new(Injection::new(settings.with_options(&request))));
    }
    Ok(collectors)
}

fn gpu_request(metrics: &[Metric], interval: Nanos) -> Result<GpuRequest> {
    let cannot = || format!("cannot watch {}, which is a GPU's", metrics[0].name);
    let chip = cupti_host::local_chip().with_context(cannot)?;
    let host = Host::new(Profiler::PmSampling, &chip, &[]).with_context(|| {
        format!(
            "{}: sampling a {chip} takes Turing or later and CUPTI 12.6 or later",
            cannot()
        )
    })?;
    plan::gpu_request(metrics, &host, interval)
}
