//! Where a run's CPU samples landed, before any correction for skid.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cpu_counts::MeasuredCounts;
use super::{FunctionId, Site, StackId, StackTable};
use crate::recording::behaviour::Behaviour;
use crate::recording::bulk;
use crate::recording::processor::Processor;
use crate::recording::stays::{Amount, Cause, State};
use crate::units::Nanos;

/// That of the time in which a GPU's window held the program up.
pub(crate) const OWN_MODULE: &str = "[cyclemap]";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuTiming {
    pub source: SampleSource,
    /// The program's own time that one unit of [`Samples::weight`] stands for, with the cost of
    /// the interrupt taken out and lost samples made up for. `None` when the event cannot be
    /// turned into time.
    pub ns_per_weight: Option<f64>,
    /// What one interrupt cost the program, if it was measured.
    pub interrupt_cost_ns: Option<f64>,
    pub clock: Option<CoreClock>,
    /// The time from the first sample to the last is cut into this many equal windows: at most
    /// 16, however long it is.
    pub windows: u8,
    pub window_length: Nanos,
    /// Sorted by site.
    #[serde(with = "bulk")]
    pub samples: Vec<Samples>,
    pub threads: Vec<Thread>,
    /// Samples of retired instructions, where there is a PMU. Sorted by site.
    #[serde(with = "bulk")]
    pub retired: Vec<Retired>,
    pub lost_samples: u64,
    /// About how many more samples there would be, had no thread been too short for them or run on
    /// a core that was not sampled. Unlike lost ones, they may all belong to one function.
    #[serde(default)]
    pub missed_samples: Option<f64>,
    /// From bursts and anchors. `None` if none were asked for.
    #[serde(default, with = "bulk")]
    pub measured: Option<BTreeMap<FunctionId, MeasuredCounts>>,
    /// `None` if they were not looked for.
    #[serde(default)]
    pub stays: Option<Stays>,
    /// `None` if the run ended before it was measured.
    #[serde(default)]
    pub processor: Option<Processor>,
    #[serde(default)]
    pub logged: Logged,
}

/// What the bursts' logs showed of the hot functions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    /// Of each level of a core's data caches, from the first on.
    pub cache_bytes: Vec<u64>,
    #[serde(with = "bulk")]
    pub instructions: Vec<(Site, Behaviour)>,
    pub shared: Vec<Shared>,
}

/// The sum of an instruction's [`Conflict`](crate::recording::behaviour::Conflict)s with other threads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shared {
    pub site: Site,
    pub other: Site,
    pub overlaps: bool,
    /// If it has a symbol.
    pub variable: Option<String>,
    pub logs: u32,
    pub accesses: u32,
}

impl Shared {
    pub(crate) fn add(&mut self, logs: u32, accesses: u32) {
        self.logs = self.logs.saturating_add(logs);
        self.accesses = self.accesses.saturating_add(accesses);
    }
}

/// Where threads were found outside user mode. Their stacks are apart from the samples', which are thinned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stays {
    pub callers: StackTable,
    #[serde(with = "bulk")]
    pub all: Vec<Stay>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stay {
    pub site: Site,
    /// In [`Stays::callers`].
    pub caller: Option<StackId>,
    /// An index into [`CpuTiming::threads`].
    pub thread: u32,
    pub cause: Cause,
    pub state: State,
    pub amount: Amount,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SampleSource {
    /// The kernel's timer. A unit of weight is a nanosecond of its period.
    Timer,
    /// A timer that stops the program from outside, where perf events are denied. Weighed like
    /// `Timer`.
    SignalTimer,
    /// The PMU's cycle counter. A unit of weight is a core cycle.
    Cycles { precise: bool },
    /// An imported event that does not measure time.
    Other(String),
}

/// The core clock during the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CoreClock {
    pub ghz: f64,
    /// Half the width of its 95% interval, as a fraction.
    pub relative_error: f64,
}

/// The samples that share a place, a stack, a thread and a window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub site: Site,
    /// `None` in the outermost function, or without stacks.
    pub caller: Option<StackId>,
    /// Whether the stack was followed to the thread's entry point.
    pub stack_complete: bool,
    /// An index into [`CpuTiming::threads`].
    pub thread: u32,
    pub window: u8,
    pub count: u64,
    /// The sum of their periods.
    pub weight: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// How many threads this stands for. Beyond a limit, the least busy share one entry.
    pub threads: u32,
    pub lifetime: Option<Nanos>,
    pub user: Option<Nanos>,
    pub system: Option<Nanos>,
    /// Its time on a core, which is known exactly even where its split into the two above is not.
    #[serde(default)]
    pub cpu: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retired {
    pub site: Site,
    pub count: u64,
    /// The sum of their periods.
    pub instructions: u64,
}
