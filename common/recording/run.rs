//! The frames that say what was run, and how it ended.

use serde::{Deserialize, Serialize};

use super::frames::Stream;
use crate::common::units::Nanos;
use crate::common::warning::Warning;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunFrame {
    Start(RunStart),
    Warning(Warning),
    End(RunEnd),
}

impl Stream for RunFrame {
    const NAME: &'static str = "run";
}

/// Names one execution of a program, on any host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub u64);

/// What a run is for. Collectors that disturb each other never share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Pass {
    /// Samples of the program at full speed.
    Time,
    /// Exact executions of each instruction.
    Count,
    /// The GPU's hardware counters on a few launches, to scale latencies.
    Calibrate,
    /// GPU activities and API calls, for `nvprof`.
    Trace,
    /// The GPU's hardware counters on each launch, for `nvprof`.
    Metrics,
    /// Counters over time.
    Watch,
}

impl Pass {
    pub fn name(self) -> &'static str {
        match self {
            Pass::Time => "time",
            Pass::Count => "count",
            Pass::Calibrate => "calibrate",
            Pass::Trace => "trace",
            Pass::Metrics => "metrics",
            Pass::Watch => "watch",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStart {
    pub id: RunId,
    pub pass: Pass,
    /// The program and its arguments, with bytes that are not UTF-8 written as `\xNN`.
    pub command: Vec<String>,
    pub host: String,
    /// The CPU's model name.
    pub processor: String,
    pub rank: Option<Rank>,
    pub started_unix: Nanos,
    /// `CLOCK_MONOTONIC` at the start. Every instant in a recording is on that clock.
    pub started_monotonic: Nanos,
    /// Set when only a part of the program's life was observed.
    pub span: Option<Span>,
    /// Another tool observed the run, so how it ended is not known.
    #[serde(default)]
    pub imported: bool,
    /// On the CPU, only the calls of the functions that match this are of interest.
    #[serde(default)]
    pub within: Option<String>,
}

/// A process's place in a parallel job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank {
    pub index: u32,
    /// How many ranks the job has, if the launcher says.
    pub size: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub delay: Nanos,
    /// `None` is up to the end.
    pub duration: Option<Nanos>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    pub exit: Exit,
    pub wall: Nanos,
    /// The kernel's accounting for the program and the children that it waited for.
    pub user: Nanos,
    pub system: Nanos,
    /// Whether cyclemap was asked to stop while the program ran.
    pub interrupted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
    /// The program outlived the observation.
    Detached,
}

impl Exit {
    /// The status that a shell would report.
    pub fn status(self) -> u8 {
        match self {
            Exit::Code(code) => code,
            Exit::Signal(signal) => signal.saturating_add(128),
            Exit::Detached => 0,
        }
    }

    /// Whether a signal killed it, or its status is a shell's for a child that faulted or aborted.
    pub fn is_crash(self) -> bool {
        // SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, each plus 128.
        matches!(self, Exit::Signal(_) | Exit::Code(132 | 134..=136 | 139))
    }
}

/// Completes "the program …".
impl std::fmt::Display for Exit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        const SIGNALS: [&str; 15] = [
            "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV",
            "USR2", "PIPE", "ALRM", "TERM",
        ];
        match *self {
            Exit::Code(code) => write!(out, "exited with status {code}"),
            Exit::Signal(signal) => match SIGNALS.get(usize::from(signal).wrapping_sub(1)) {
                Some(name) => write!(out, "was killed by signal {signal} (SIG{name})"),
                None => write!(out, "was killed by signal {signal}"),
            },
            Exit::Detached => write!(out, "was left running"),
        }
    }
}
