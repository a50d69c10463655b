//! `cyclemap watch`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};

use super::output::say;
use super::workspace::Workspace;
use super::{UsageError, duration};
use crate::catalog::Metric;
use crate::collect::Collector;
use crate::collect::cuda::{Injection, LaunchFilter, Settings};
use crate::collect::cupti_host::{self, Host, Profiler};
use crate::collect::host::monotonic_now;
use crate::collect::launch::Streams;
use crate::collect::record::{Request, record};
use crate::collect::watch::plan::{self, CpuPlan, TooMany, Wanted};
use crate::collect::watch::{CpuWatch, Tail};
use crate::profile::{Pass, Run, store};
use crate::recording::watch::GpuRequest;
use crate::resolve::Resolver;
use crate::resolve::watch::{Decoder, Event};
use crate::units::Nanos;
use crate::views::table::Screen;
use crate::views::watch::{Live, Records, Syntax, Ticker, summary};
use crate::warning::Warning;

const SHORTEST_INTERVAL: Nanos = Nanos(10_000);
const LONGEST_INTERVAL: Nanos = Nanos(60_000_000_000);
const POLL_EVERY: Duration = Duration::from_millis(50);
/// A write to a pipe of up to this many bytes is never mixed with the program's.
const PIPE_BUF: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A line of rates twice a second, and a summary
    Text,
    Csv,
    /// JSON Lines
    #[value(alias = "json")]
    Jsonl,
}

#[derive(clap::Args)]
pub struct Args {
    /// perf's, nvprof's or Nsight's names [default: CPU time, instructions and faults; GPU
    /// instructions, occupancy and DRAM traffic]
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    metrics: Vec<String>,
    /// The time between two samples, from 10us to 1m. A GPU's is at most 100ms
    #[arg(long, default_value = "10ms", value_parser = interval)]
    interval: Nanos,
    /// [default: text on a terminal, csv otherwise]
    #[arg(long)]
    format: Option<Format>,
    /// Write the counters here, and not to standard error
    #[arg(long, value_name = "PATH")]
    log_file: Option<PathBuf>,
    /// Do not record when each kernel ran
    #[arg(long)]
    no_kernels: bool,
    /// The profile to write
    #[arg(short, long, value_name = "FILE", default_value = store::DEFAULT_PATH)]
    output: PathBuf,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn interval(text: &str) -> Result<Nanos, String> {
    let interval = duration::parse(text)?;
    let allowed = (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&interval);
    allowed
        .then_some(interval)
        .ok_or("it must be from 10us to 1m".to_owned())
}

pub fn run(args: Args) -> Result<u8> {
    let collectors = collectors(&args).map_err(|error| match error.is::<TooMany>() {
        true => UsageError(error.to_string()).into(),
        false => error,
    })?;
    let mut workspace = Workspace::saving_to("watch", &args.output)?;
    let mut display = Display::open(&args)?;
    let parent = workspace.folder();
    let request = Request {
        command: &args.command,
        pass: Pass::Watch,
        span: None,
        parent,
    };
    let recorded = std::thread::scope(|scope| {
        let (running, ended) = mpsc::channel();
        scope.spawn(|| display.follow(parent, ended));
        let recorded = record(&request, Streams::default(), collectors);
        recorded.iter().for_each(|_| workspace.recorded());
        drop(running);
        recorded
    })?;

    let mut resolver = Resolver::default();
    resolver.add(&recorded.folder)?;
    let profile = resolver.into_profile();
    let saved = workspace.save(&profile);
    for run in profile.runs.values() {
        display.conclude(run);
    }
    saved?;
    if display.format == Format::Text || args.log_file.is_some() {
        say(&format!("saved {}", workspace.output().display()));
    }
    Ok(recorded.end.exit.status())
}

fn collectors(args: &Args) -> Result<Vec<Box<dyn Collector>>> {
    let mut names = args.metrics.clone();
    names.retain(|name| !name.trim().is_empty());
    let wanted = Wanted::sort(&names, || cupti_host::start_driver().is_ok());
    let wanted = wanted.map_err(|error| UsageError(error.to_string()))?;
    let interval = args.interval;
    let (cpu, gpu) = match names.is_empty() {
        true => (
            Some(CpuPlan::default_set()),
            Some(GpuRequest {
                interval,
                ..Default::default()
            }),
        ),
        false => (
            (!wanted.cpu.is_empty())
                .then(|| CpuPlan::new(&wanted.cpu))
                .transpose()?,
            (!wanted.gpu.is_empty())
                .then(|| gpu_request(&wanted.gpu, interval))
                .transpose()?,
        ),
    };
    let mut collectors: Vec<Box<dyn Collector>> = Vec::new();
    if let Some(mut request) = gpu {
        request.without_kernels = args.no_kernels;
        let settings = Settings::new(Pass::Watch, LaunchFilter::default());
        collectors.push(Box::new(Injection::new(settings.with_options(&request))));
    }
    if let Some(plan) = cpu {
        collectors.push(Box::new(CpuWatch::new(
            plan,
            Duration::from_nanos(interval.0),
        )));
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

/// Where the counters go. If they cannot be written, the run goes on and is still saved.
struct Display {
    format: Format,
    screen: Screen,
    view: Box<dyn Live + Send>,
    out: Option<BufWriter<Box<dyn Write + Send>>>,
    /// The file that the user named, whose troubles are told on standard error.
    log_file: Option<PathBuf>,
    shown: Vec<Warning>,
}

impl Display {
    fn open(args: &Args) -> Result<Display> {
        let (stream, screen): (Box<dyn Write + Send>, _) = match &args.log_file {
            Some(path) => {
                let file = File::create(path);
                let file = file.with_context(|| format!("cannot write {}", path.display()))?;
                let screen = Screen::of(&file);
                (Box::new(anstream::AutoStream::auto(file)), screen)
            }
            None => (Box::new(anstream::stderr()), Screen::of(&io::stderr())),
        };
        let named_json = |path: &PathBuf| {
            path.extension()
                .is_some_and(|it| it == "jsonl" || it == "json")
        };
        let format = args.format.unwrap_or(match screen.width {
            Some(_) => Format::Text,
            None if args.log_file.iter().any(named_json) => Format::Jsonl,
            None => Format::Csv,
        });
        Ok(Display {
            format,
            screen,
            view: match format {
                Format::Text => Box::new(Ticker::new(screen)),
                Format::Csv => Box::new(Records::new(Syntax::Csv)),
                Format::Jsonl => Box::new(Records::new(Syntax::JsonLines)),
            },
            out: Some(BufWriter::with_capacity(PIPE_BUF, stream)),
            log_file: args.log_file.clone(),
            shown: Vec::new(),
        })
    }

    /// Shows what is recorded in `parent`, until `ended` loses its sender.
    fn follow(&mut self, parent: &Path, ended: Receiver<()>) {
        let (mut run, mut last) = (None, false);
        while !last && self.out.is_some() {
            last = ended.recv_timeout(POLL_EVERY) != Err(RecvTimeoutError::Timeout);
            run = run.or_else(|| Tail::find(parent).map(|tail| (Decoder::new(tail.origin), tail)));
            let Some((decoder, tail)) = &mut run else {
                continue;
            };
            tail.poll(|file, frame| decoder.decode(file, frame, &mut |event| self.show(event)));
            let now = monotonic_now().since(tail.origin);
            self.write(|view, out| view.caught_up(out, now).and_then(|()| out.flush()));
        }
    }

    fn show(&mut self, event: Event) {
        if let Event::Warning(warning) = &event {
            if self.shown.contains(warning) {
                return;
            }
            self.shown.push(warning.clone());
            if self.log_file.is_some() {
                return say(&warning.message);
            }
        }
        self.write(|view, out| view.event(out, event));
    }

    fn conclude(&mut self, run: &Run) {
        if let (Format::Text, Some(watch), screen) = (self.format, &run.watch, self.screen) {
            self.write(|_, out| writeln!(out).and_then(|()| summary(out, screen, watch)));
        }
        for warning in &run.warnings {
            self.show(Event::Warning(warning.clone()));
        }
        if run.watch.is_none() && run.warnings.is_empty() {
            let message = "No counter was read, because the program launched no kernel.";
            self.show(Event::Warning(Warning::new("watch-nothing", message)));
        }
        self.write(|_, out| out.flush());
    }

    fn write(&mut self, write: impl FnOnce(&mut dyn Live, &mut dyn Write) -> io::Result<()>) {
        let Some(out) = &mut self.out else { return };
        if let Err(error) = write(&mut *self.view, out) {
            self.out = None;
            if let Some(path) = &self.log_file {
                say(&format!(
                    "{} is incomplete: {error}. The profile is not.",
                    path.display()
                ));
            }
        }
    }
}
