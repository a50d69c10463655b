//! Reads profiles of format 1, whose values have positions in place of field names.
//!
//! A type that has only grown at its end reads as it is. These are frozen copies of the others,
//! each with the way to today's type.

use serde::Deserialize;

use super::cpu_counts::CpuCounts;
use super::cpu_timing::{self, CoreClock, Retired, SampleSource, Samples, Thread};
use super::gpu::{self, Geometry, GpuDevice, InstructionCounts, Resources, SampleWindow, Starts};
use super::gpu_counters::{GpuCounters, GpuTrace};
use super::watch::Watch;
use super::{
    CodeKind, Detail, Device, Flow, FunctionId, Module, RunEnd, RunStart, Site, SourceFrame,
    StackFrame, StackId, StackTable,
};
use crate::units::{Address, Nanos};
use crate::warning::Warning;

#[derive(Deserialize)]
pub struct Run {
    start: RunStart,
    end: Option<RunEnd>,
    warnings: Vec<Warning>,
    cpu_timing: Option<CpuTiming>,
    cpu_counts: Option<CpuCounts>,
    gpu_timing: Option<GpuTiming>,
    gpu_counts: Option<GpuCounts>,
    gpu_counters: Option<GpuCounters>,
    gpu_trace: Option<GpuTrace>,
    watch: Option<Watch>,
}

impl From<Run> for super::Run {
    fn from(old: Run) -> Self {
        let mut stacks = StackTable::default();
        super::Run {
            start: old.start,
            end: old.end,
            warnings: old.warnings,
            cpu_timing: old.cpu_timing.map(|it| it.upgrade(&mut stacks)),
            cpu_counts: old.cpu_counts,
            gpu_timing: old.gpu_timing.map(|it| it.upgrade(&mut stacks)),
            gpu_counts: old.gpu_counts.map(|it| it.upgrade(&mut stacks)),
            gpu_counters: old.gpu_counters,
            gpu_trace: old.gpu_trace,
            watch: old.watch,
            stacks,
        }
    }
}

#[derive(Deserialize)]
struct CpuTiming {
    source: SampleSource,
    ns_per_weight: Option<f64>,
    interrupt_cost_ns: Option<f64>,
    clock: Option<CoreClock>,
    windows: u8,
    window_length: Nanos,
    /// Their callers are indices into `callers`.
    samples: Vec<Samples>,
    /// Each call, and the index of its own caller.
    callers: Vec<(Site, Option<u32>)>,
    threads: Vec<Thread>,
    retired: Vec<Retired>,
    lost_samples: u64,
    #[serde(default)]
    missed_samples: Option<f64>,
}

impl CpuTiming {
    fn upgrade(mut self, stacks: &mut StackTable) -> cpu_timing::CpuTiming {
        let mut ids = Vec::<StackId>::new();
        for (site, caller) in self.callers {
            let caller = caller.and_then(|it| ids.get(it as usize).copied());
            ids.push(stacks.push(caller, StackFrame::Native(site)));
        }
        for Samples { caller, .. } in &mut self.samples {
            *caller = caller.and_then(|it| ids.get(it.0 as usize).copied());
        }
        cpu_timing::CpuTiming {
            source: self.source,
            ns_per_weight: self.ns_per_weight,
            interrupt_cost_ns: self.interrupt_cost_ns,
            clock: self.clock,
            windows: self.windows,
            window_length: self.window_length,
            samples: self.samples,
            threads: self.threads,
            retired: self.retired,
            lost_samples: self.lost_samples,
            missed_samples: self.missed_samples,
        }
    }
}

#[derive(Deserialize)]
struct GpuTiming {
    devices: Vec<GpuDevice>,
    kernels: Vec<KernelLaunches>,
    reasons: Vec<String>,
    windows: Vec<SampleWindow>,
    timeline: Vec<gpu::TimelineEntry>,
}

impl GpuTiming {
    fn upgrade(self, stacks: &mut StackTable) -> gpu::GpuTiming {
        gpu::GpuTiming {
            devices: self.devices,
            kernels: Vec::from_iter(self.kernels.into_iter().map(|it| it.upgrade(stacks))),
            reasons: self.reasons,
            windows: self.windows,
            timeline: self.timeline,
        }
    }
}

#[derive(Deserialize)]
struct GpuCounts {
    devices: Vec<GpuDevice>,
    kernels: Vec<KernelLaunches>,
    instructions: std::collections::BTreeMap<Site, InstructionCounts>,
}

impl GpuCounts {
    fn upgrade(self, stacks: &mut StackTable) -> gpu::GpuCounts {
        gpu::GpuCounts {
            devices: self.devices,
            kernels: Vec::from_iter(self.kernels.into_iter().map(|it| it.upgrade(stacks))),
            instructions: self.instructions,
        }
    }
}

#[derive(Deserialize)]
struct KernelLaunches {
    function: Option<FunctionId>,
    name: String,
    device: u32,
    geometry: Geometry,
    resources: Option<Resources>,
    nvtx_ranges: Vec<String>,
    launches: u64,
    duration: Option<Nanos>,
    #[serde(default)]
    unsampled: Nanos,
    #[serde(default)]
    starts: Option<Starts>,
}

impl KernelLaunches {
    fn upgrade(self, stacks: &mut StackTable) -> gpu::KernelLaunches {
        gpu::KernelLaunches {
            function: self.function,
            name: self.name,
            device: self.device,
            geometry: self.geometry,
            resources: self.resources,
            stack: stacks.of_ranges(&self.nvtx_ranges),
            launches: self.launches,
            duration: self.duration,
            unsampled: self.unsampled,
            starts: self.starts,
        }
    }
}

#[derive(Deserialize)]
pub struct Function {
    device: Device,
    kind: CodeKind,
    module: Module,
    name: Option<String>,
    symbol: Option<String>,
    entry: Address,
    instructions: Vec<Instruction>,
    frames: Vec<SourceFrame>,
}

#[derive(Deserialize)]
struct Instruction {
    address: Address,
    length: u8,
    text: Option<String>,
    frame: Option<u32>,
    flow: Flow,
    detail: Detail,
    #[serde(default)]
    column: u16,
}

impl From<Function> for super::Function {
    fn from(old: Function) -> Self {
        let has_text = old.instructions.iter().any(|it| it.text.is_some());
        let lines = old.instructions.iter().filter(|_| has_text);
        let disassembly = lines.map(|it| it.text.as_deref().unwrap_or("")).collect();
        let instruction = |old: Instruction| super::Instruction {
            address: old.address,
            length: old.length,
            frame: old.frame,
            flow: old.flow,
            detail: old.detail,
            column: old.column,
        };
        let mut instructions = Vec::from_iter(old.instructions.into_iter().map(instruction));
        instructions.shrink_to_fit();
        super::Function {
            device: old.device,
            kind: old.kind,
            module: old.module,
            name: old.name,
            symbol: old.symbol,
            entry: old.entry,
            instructions,
            disassembly,
            frames: old.frames,
        }
    }
}
