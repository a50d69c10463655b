//! What the estimator gives to the views.

use std::collections::BTreeMap;

use serde::Serialize;

use super::cpu::CpuDetail;
use super::gpu::{self, GpuDetail};
use super::{Estimate, Inlined};
use crate::profile::{CodeKind, Function, FunctionId, Instruction, SourceFrame};
use crate::units::Address;

/// How instructions are gathered into rows. Only those of files, modules and own lines span functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    Function,
    /// A loop, with the loops inside it
    Loop,
    /// The innermost source line outside system headers
    Line,
    /// A line of the function itself, with all that was inlined into it
    CallingLine,
    /// The innermost line of your own code, with all the other code that it calls
    OwnLine,
    Instruction,
    /// A source file, with its lines wherever they were inlined
    File,
    /// An executable, a shared library or a cubin
    Module,
    /// Kernels, by the line of your own code that launched them
    LaunchSite,
    /// Kernels, by the framework's operator that launched them
    Operator,
}

impl By {
    pub(crate) fn is_of_launches(self) -> bool {
        matches!(self, By::LaunchSite | By::Operator)
    }

    pub(crate) fn spans_functions(self) -> bool {
        matches!(self, By::File | By::Module)
    }
}

#[derive(Clone, Debug)]
pub struct Row<'p> {
    pub by: By,
    /// Of a file or a module, one of its functions. Of launches, their main kernel.
    pub id: FunctionId,
    pub function: &'p Function,
    /// Set for `By::Function`, when the row is only the part that was inlined from this function.
    /// Of a launch site, it is the function on the host.
    pub inlined: Option<&'p str>,
    /// The source position that names the row.
    pub frame: Option<&'p SourceFrame>,
    /// The row's instructions that ran or drew a sample, sorted.
    pub addresses: Vec<Address>,
    /// Set for `By::Instruction`, when the code is known.
    pub instruction: Option<&'p Instruction>,
    /// Set for `By::Loop`.
    pub shape: Option<LoopShape>,
    /// One execution covers several source iterations, since the compiler unrolled or
    /// vectorised the code.
    pub widened: bool,
    pub costs: Costs,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LoopShape {
    pub header: Address,
    /// 1 for a loop that is in no other.
    pub depth: u32,
    /// Mean iterations for each entry into the loop.
    pub trip_count: Option<f64>,
    /// GPU: it calls code whose cost is not in the row, because other code calls that too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_calls: bool,
    /// For a hot loop on a CPU that was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_cycles: Option<LeastCycles>,
}

/// What an iteration cannot take less than, its callees left out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LeastCycles {
    /// By the latencies of the longest dependency chain from each iteration into the next.
    pub chain: Option<f64>,
    /// By how many instructions the core can issue in a cycle.
    pub instructions: Option<f64>,
}

/// A row's figures, for one run. What is not known is `None`, never zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Costs {
    pub executions: Option<u64>,
    pub instructions: Option<u64>,
    /// Whether the two counts above were counted rather than estimated.
    pub exact: bool,
    /// Of the time event, over all runs.
    pub samples: u64,
    pub time_ns: Option<Estimate>,
    pub inclusive_ns: Option<Estimate>,
    pub ns_per_execution: Option<Estimate>,
    pub cycles_per_execution: Option<Estimate>,
    pub cpi: Option<Estimate>,
    pub latency_ns: Option<Estimate>,
    pub waited_cycles: Option<Estimate>,
    /// GPU: the cycles per execution that the row causes, by reason.
    pub stalls: Option<BTreeMap<String, f64>>,
    /// The row's time in each timing run, in the same order for every row of a device.
    pub time_by_run_ns: Vec<f64>,
    pub cpu: CpuDetail,
    pub gpu: GpuDetail,
}

impl Costs {
    /// The time that its share is taken from: on the GPU its duration, if that is known.
    pub(crate) fn spent_ns(&self) -> Option<Estimate> {
        self.gpu.duration_ns.or(self.time_ns)
    }
}

impl<'p> Row<'p> {
    /// The time that shares are of, from all the function rows of one device.
    pub fn total_ns(functions: &[Row]) -> f64 {
        let apart = functions.iter().filter(|it| !it.costs.gpu.within_callers);
        apart.map(Row::spent_ns).sum()
    }

    /// The code of an inlined function's row.
    pub(crate) fn part(&self) -> Option<Inlined<'p>> {
        let name = self.inlined?;
        Inlined::find(self.function, |it| it == name)
    }

    /// The name of the function that the row is of, which may have been inlined.
    pub(crate) fn name(&self) -> Option<&str> {
        let own = self
            .function
            .name
            .as_deref()
            .filter(|_| !self.by.is_of_launches());
        let name = self.inlined.or(own);
        name.filter(|_| !self.by.spans_functions() && !self.is_unowned())
    }

    /// Whether it holds a module's samples that no own line led to.
    pub(crate) fn is_unowned(&self) -> bool {
        self.by == By::OwnLine && self.frame.is_none()
    }

    pub(crate) fn file(&self) -> Option<&str> {
        self.frame?.file.as_deref()
    }

    pub fn line(&self) -> Option<u32> {
        self.frame?.line.filter(|_| !self.by.spans_functions())
    }

    pub(crate) fn position(&self) -> Option<(&'p str, u32)> {
        self.frame?
            .position()
            .filter(|_| !self.by.spans_functions())
    }

    /// The address of an instruction's row, unless its code is known by name only.
    pub(crate) fn address(&self) -> Option<Address> {
        let has_addresses = self.by == By::Instruction && self.function.kind == CodeKind::Compiled;
        self.addresses.first().copied().filter(|_| has_addresses)
    }

    pub(crate) fn address_or_header(&self) -> Option<Address> {
        self.shape.map(|shape| shape.header).or(self.address())
    }

    pub(crate) fn cycles_per_source_iteration(&self) -> Option<Estimate> {
        let iterations = self.costs.cpu.source_iterations.map(f64::from);
        self.costs.cycles_per_execution?.per(iterations)
    }

    /// The disassembly of an instruction's row.
    pub fn text(&self) -> Option<&str> {
        self.function.text(self.instruction?)
    }

    /// [`Costs::spent_ns`], or zero when that is not known.
    pub fn spent_ns(&self) -> f64 {
        self.costs.spent_ns().map_or(0.0, |time| time.value)
    }

    /// What rows are sorted by. An autotuner's choice goes ahead of what it beat.
    pub(crate) fn rank_ns(&self) -> f64 {
        gpu::rank_ns(self.spent_ns(), self.costs.gpu.variant.as_deref()) + self.stays_ns()
    }

    /// The system time and waiting that an own line's share and rank have besides its time.
    pub(crate) fn stays_ns(&self) -> f64 {
        self.costs.cpu.stay_weight_ns() * f64::from(self.by == By::OwnLine)
    }

    /// Its sampled time, or zero when that is not known.
    pub fn sort_time_ns(&self) -> f64 {
        self.costs.time_ns.map_or(0.0, |time| time.value)
    }
}
