//! The flags that `run` and `record` share, and the collectors that make up each pass.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use regex_lite::Regex;

use super::duration;
use crate::collect::Collector;
use crate::collect::counter::Counter;
use crate::collect::cpu::{self, Sampler};
use crate::collect::cuda::{Injection, LaunchFilter, Settings, calibration};
use crate::collect::embedded::AGENT;
use crate::collect::launch::Streams;
use crate::collect::record::{Recorded, Request, record};
use crate::profile::{Device, Pass, Span};
use crate::recording::RunFolder;
use crate::units::Nanos;

/// One execution of the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Time,
    Count(Device),
    Calibrate,
}

impl Step {
    pub fn pass(self) -> Pass {
        match self {
            Step::Time => Pass::Time,
            Step::Count(_) => Pass::Count,
            Step::Calibrate => Pass::Calibrate,
        }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

/// What to run, and which part of it to observe.
#[derive(clap::Args)]
pub struct Subject {
    /// Start timing after this long, such as 30s
    #[arg(long, value_parser = duration::parse, help_heading = "Part of a run")]
    delay: Option<Nanos>,
    /// Stop timing after this long; the program runs on
    #[arg(long, value_parser = duration::parse, help_heading = "Part of a run")]
    duration: Option<Nanos>,
    /// Do not sample call stacks
    #[arg(long)]
    no_stacks: bool,
    /// CPU samples a second, for each thread
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=50_000))]
    rate: Option<u32>,
    /// No counting run will follow, so the PMU should sample instructions too.
    #[arg(skip)]
    pub only_run: bool,
    /// The CPU is a subject even if the program uses a GPU.
    #[arg(skip)]
    pub cpu_too: bool,
    /// Only the kernels whose names match
    #[arg(long, value_name = "REGEX", help_heading = "GPU")]
    kernels: Option<Regex>,
    /// Leave out the first N launches that match
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "GPU")]
    launch_skip: u64,
    /// Stop after N launches
    #[arg(long, value_name = "N", help_heading = "GPU")]
    launch_count: Option<u64>,
    /// Only the launches inside this NVTX range
    #[arg(long, value_name = "RANGE", help_heading = "GPU")]
    nvtx: Option<String>,
    /// With off, wait for cudaProfilerStart
    #[arg(long, default_value = "on", help_heading = "GPU")]
    profile_from_start: Switch,
    /// Count faster, without active threads, branch efficiency, sectors and bank conflicts
    #[arg(long, help_heading = "GPU")]
    executions_only: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

impl Subject {
    pub fn span(&self) -> Option<Span> {
        let span = Span {
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
        };
        (span != Span::default()).then_some(span)
    }

    /// Runs the program once, into a new folder in `parent`. `timed` is an earlier timing run of
    /// it, from which the GPU's collector learns how much work to expect.
    pub fn record(
        &self,
        step: Step,
        parent: &Path,
        timed: Option<&RunFolder>,
        streams: Streams,
        last: Option<Box<dyn Collector + '_>>,
    ) -> Result<Recorded> {
        let pass = step.pass();
        let span = self.span().filter(|_| step == Step::Time);
        let injection = || {
            let mut settings = Settings::new(pass, self.launch_filter());
            if pass == Pass::Count {
                settings = settings.with_options(&self.executions_only);
            }
            timed.inspect(|timed| settings.learn_from(timed));
            if let Some(timed) = timed.filter(|_| step == Step::Calibrate) {
                settings = settings.with_options(&calibration::plan(timed));
            }
            Box::new(Injection::new(settings))
        };
        let collectors: Vec<Box<dyn Collector>> = match step {
            Step::Time => vec![injection(), Box::new(Sampler::new(self.sampling()))],
            Step::Count(Device::Cpu) => vec![Box::new(Counter::default())],
            Step::Count(Device::Gpu) | Step::Calibrate => vec![injection()],
        };
        record(
            &Request {
                command: &self.command,
                pass,
                span,
                parent,
            },
            streams,
            collectors
                .into_iter()
                .map(|it| it as _)
                .chain(last)
                .collect(),
        )
    }

    fn sampling(&self) -> cpu::Options {
        cpu::Options {
            stacks: !self.no_stacks,
            rate_hz: self.rate,
            span: self.span(),
            retired: self.only_run,
            relax_after: (self.rate.is_none() && !self.cpu_too).then_some(AGENT.name),
        }
    }

    fn launch_filter(&self) -> LaunchFilter {
        LaunchFilter {
            kernels: self.kernels.as_ref().map(Regex::to_string),
            skip: self.launch_skip,
            count: self.launch_count,
            nvtx: self.nvtx.clone(),
            wait_for_start: self.profile_from_start == Switch::Off,
            span: None,
        }
    }
}
