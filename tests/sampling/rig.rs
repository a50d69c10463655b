//! Samples small programs by either method, and reads the result.

use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use cyclemap::profile::cpu_timing::{CpuTiming, SampleSource, Samples};
use cyclemap::profile::{Profile, Run, Site};
use cyclemap::recording::RunFolder;
use cyclemap::recording::cpu::CpuFrame;
use cyclemap::resolve::Resolver;

use crate::support::{self, Sandbox};

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    PerfEvents,
    Tracer,
}

/// Makes a test for each method of each function of a [`Rig`].
macro_rules! for_each_method {
    ($($test:ident),* $(,)?) => {
        mod by_perf_events {
            $(#[test] fn $test() {
                crate::rig::Rig::new(crate::rig::Method::PerfEvents).map(super::$test);
            })*
        }
        mod by_tracer {
            $(#[test] fn $test() {
                crate::rig::Rig::new(crate::rig::Method::Tracer).map(super::$test);
            })*
        }
    };
}
pub(crate) use for_each_method;

pub struct Rig {
    pub sandbox: Sandbox,
    pub method: Method,
}

impl Rig {
    /// `None`, and the test is skipped, where perf events are wanted and denied.
    pub fn new(method: Method) -> Option<Rig> {
        let rig = Rig {
            sandbox: Sandbox::default(),
            method,
        };
        if method == Method::Tracer {
            rig.build("deny_perf", &[]);
        } else if let Some(refusal) = cyclemap::collect::cpu::probe().refusal {
            support::skip(&refusal);
            return None;
        }
        Some(rig)
    }

    pub fn build(&self, name: &str, flags: &[&str]) -> String {
        let flags = [&["-O2", "-fomit-frame-pointer", "-pthread"], flags].concat();
        self.sandbox
            .compile("gcc", &format!("tests/sampling/programs/{name}.c"), &flags)
    }

    pub fn cyclemap(&self, arguments: &[&str]) -> Command {
        if self.method == Method::PerfEvents {
            return self.sandbox.cyclemap(arguments);
        }
        let mut command = self.sandbox.command(self.sandbox.path("deny_perf"));
        command.arg(env!("CARGO_BIN_EXE_cyclemap")).args(arguments);
        command
    }

    pub fn recorder(&self, arguments: &[&str]) -> Command {
        self.cyclemap(&[&["record", "--pass", "time", "-o", "runs"], arguments].concat())
    }

    pub fn time(&self, arguments: &[&str]) -> (Timed, Output) {
        let output = support::succeed(&mut self.recorder(arguments));
        let timed = Timed::resolve(&self.sandbox.path("runs"));
        let is_traced = timed.timing().source == SampleSource::SignalTimer;
        assert_eq!(is_traced, self.method == Method::Tracer);
        assert_eq!(is_traced, timed.warns("timer-fallback"));
        (timed, output)
    }
}

/// A profile of one run.
pub struct Timed(pub Profile);

impl Timed {
    pub fn resolve(recordings: &Path) -> Timed {
        let mut resolver = Resolver::new(true);
        for folder in RunFolder::find(recordings).unwrap() {
            resolver.add(&folder).unwrap();
        }
        Timed(resolver.into_profile())
    }

    pub fn load(sandbox: &Sandbox) -> Timed {
        Timed(cyclemap::profile::store::load(&sandbox.path("profile.cyclemap")).unwrap())
    }

    pub fn run(&self) -> &Run {
        self.0.runs.values().next().unwrap()
    }

    pub fn timing(&self) -> &CpuTiming {
        self.run().cpu_timing.as_ref().unwrap()
    }

    pub fn warns(&self, code: &str) -> bool {
        self.run()
            .warnings
            .iter()
            .any(|warning| warning.code == code)
    }

    pub fn count(&self) -> u64 {
        self.timing()
            .samples
            .iter()
            .map(|samples| samples.count)
            .sum()
    }

    pub fn label(&self, site: Site) -> String {
        self.0.functions[&site.function].label()
    }

    pub fn samples_in(&self, function: &str) -> Vec<&Samples> {
        let all = self.timing().samples.iter();
        all.filter(|samples| self.label(samples.site) == function)
            .collect()
    }

    pub fn ms_in(&self, function: &str) -> f64 {
        let weight: u64 = self
            .samples_in(function)
            .iter()
            .map(|samples| samples.weight)
            .sum();
        weight as f64 * self.timing().ns_per_weight.unwrap() / 1e6
    }

    /// Innermost first.
    pub fn callers(&self, samples: &Samples) -> Vec<String> {
        let calls = self.run().stacks.calls(samples.caller);
        Vec::from_iter(calls.map(|call| self.label(call)))
    }
}

/// Waits until samples have been written to some run in `recordings`.
pub fn await_samples(recordings: &Path) {
    let (start, mut batches) = (Instant::now(), 0);
    while batches < 20 {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "no samples are flushed"
        );
        std::thread::sleep(Duration::from_millis(20));
        batches = 0;
        for folder in RunFolder::find(recordings).unwrap_or_default() {
            let count = |_, frame| batches += usize::from(matches!(frame, CpuFrame::Samples(_)));
            folder.read(&mut Vec::new(), count).unwrap();
        }
    }
}
