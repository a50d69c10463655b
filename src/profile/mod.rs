//! A profile: what was observed in some runs, with the code and source that it covers.
//!
//! It holds observations and never costs, so merging is a union and a better estimator improves
//! old files. These types are the file format. Fields are stored by name, but for those inside
//! a [`bulk`](crate::recording::bulk) list. What [`v1`] has no copy of must keep its order too.

mod code;
mod columns;
pub mod cpu_counts;
pub mod cpu_timing;
mod database;
pub(crate) mod destination;
mod disassembly;
pub mod flow;
pub mod gpu;
pub mod gpu_counters;
mod installed;
mod merge;
pub(crate) mod operation;
pub mod sass;
mod stacks;
pub mod store;
mod v1;
pub mod watch;
mod within;
pub mod x86;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use code::*;
pub(crate) use disassembly::Disassembly;
pub(crate) use installed::{is_installed, python_package};
pub use stacks::{StackFrame, StackId, StackTable};
pub use within::Within;

pub use crate::recording::run::{Exit, Pass, Rank, RunEnd, RunId, RunStart, Span};
use crate::warning::Warning;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub runs: BTreeMap<RunId, Run>,
    /// Every function that an observation names.
    pub functions: BTreeMap<FunctionId, Function>,
    /// By the path in [`SourceFrame::file`].
    pub sources: BTreeMap<String, Source>,
    /// About the code and the sources. Each run has its own besides.
    pub warnings: BTreeSet<Warning>,
}

/// One execution of a program, with what each collector saw of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub start: RunStart,
    /// `None` when cyclemap itself was killed.
    pub end: Option<RunEnd>,
    pub warnings: Vec<Warning>,
    /// Of its samples and its launches.
    pub stacks: StackTable,
    pub cpu_timing: Option<cpu_timing::CpuTiming>,
    pub cpu_counts: Option<cpu_counts::CpuCounts>,
    /// Those of a later run, which was made only to show whether the work stays the same.
    #[serde(default)]
    pub cpu_recount: Option<cpu_counts::CpuCounts>,
    pub gpu_timing: Option<gpu::GpuTiming>,
    pub gpu_counts: Option<gpu::GpuCounts>,
    pub gpu_counters: Option<gpu_counters::GpuCounters>,
    pub gpu_trace: Option<gpu_counters::GpuTrace>,
    pub watch: Option<watch::Watch>,
}

impl Run {
    /// A run of which nothing has been observed yet.
    pub fn new(start: RunStart) -> Self {
        Run {
            start,
            end: None,
            warnings: Vec::new(),
            stacks: StackTable::default(),
            cpu_timing: None,
            cpu_counts: None,
            cpu_recount: None,
            gpu_timing: None,
            gpu_counts: None,
            gpu_counters: None,
            gpu_trace: None,
            watch: None,
        }
    }
}

/// A source file as it was when the profile was made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    /// Decoded to UTF-8, with `\n` line ends.
    pub text: String,
    /// The file was edited after the code was built, so its lines may not match.
    pub changed_since_build: bool,
}

impl Profile {
    pub(crate) fn instruction(&self, site: Site) -> Option<&Instruction> {
        self.functions
            .get(&site.function)?
            .instruction(site.address)
    }

    pub(crate) fn has_kernels(&self) -> bool {
        self.functions.values().any(|it| it.device == Device::Gpu)
    }

    /// The text of a line, counted from 1.
    pub(crate) fn source_line(&self, file: &str, line: u32) -> Option<&str> {
        let index = usize::try_from(line).ok()?.checked_sub(1)?;
        self.sources.get(file)?.text.lines().nth(index)
    }
}
