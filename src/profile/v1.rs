//! Reads profiles of format 1, whose values have positions in place of field names.
//!
//! A type that has only grown at its end reads as it is. These are frozen copies of the others,
//! each with the way to today's type.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::cpu_counts::CpuCounts;
use super::cpu_timing::{self, CoreClock, Retired, SampleSource, Samples, Thread};
use super::gpu::{self, Geometry, GpuDevice, InstructionCounts, Resources, SampleWindow, Starts};
use super::gpu::{Counters, Launch, Queue};
use super::gpu_counters::{self, ApiCall, CudaProcess, MeasuredProcess, Total};
use super::watch::{self, Series};
use super::{
    CodeKind, Detail, Device, Flow, FunctionId, Module, RunEnd, RunStart, Site, SourceFrame,
    StackFrame, StackId, StackTable,
};
use crate::recording::v1::{Activity, Scope, number_kernel, timed};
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
            cpu_recount: None,
            gpu_timing: old.gpu_timing.map(|it| it.upgrade(&mut stacks)),
            gpu_counts: old.gpu_counts.map(|it| it.upgrade(&mut stacks)),
            gpu_counters: old.gpu_counters.map(GpuCounters::upgrade),
            gpu_trace: old.gpu_trace.map(GpuTrace::upgrade),
            watch: old.watch.map(Watch::upgrade),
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
            measured: None,
            stays: None,
            logged: Default::default(),
            processor: None,
        }
    }
}

#[derive(Deserialize)]
struct GpuTiming {
    devices: Vec<GpuDevice>,
    kernels: Vec<KernelLaunches>,
    reasons: Vec<String>,
    windows: Vec<SampleWindow>,
    /// Each launch's kernel, stream, start and duration.
    timeline: Vec<(u32, u32, Nanos, Nanos)>,
}

impl GpuTiming {
    fn upgrade(self, stacks: &mut StackTable) -> gpu::GpuTiming {
        let launch = |(index, stream, start, duration)| {
            let kernel = self.kernels.get(index as usize)?;
            Some(Launch {
                geometry: kernel.geometry,
                resources: kernel.resources,
                ..timed(index, kernel.device, stream, start, duration)
            })
        };
        gpu::GpuTiming {
            counted: Vec::new(),
            timeline: self.timeline.into_iter().filter_map(launch).collect(),
            devices: self.devices,
            kernels: Vec::from_iter(self.kernels.into_iter().map(|it| it.upgrade(stacks))),
            reasons: self.reasons,
            windows: self.windows,
            ..gpu::GpuTiming::default()
        }
    }
}

#[derive(Deserialize)]
struct GpuCounts {
    devices: Vec<GpuDevice>,
    kernels: Vec<KernelLaunches>,
    instructions: BTreeMap<Site, InstructionCounts>,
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
            origins: Vec::new(),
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
            name: old.name,
            symbol: old.symbol,
            entry: old.entry,
            instructions,
            disassembly,
            frames: old.frames,
            ..super::Function::new(old.device, old.kind, old.module)
        }
    }
}

#[derive(Deserialize)]
struct GpuCounters {
    launches: Vec<MeasuredLaunch>,
    processes: Vec<Process>,
    scopes: Vec<Scope>,
}

/// With its devices' names, and the counters that they lack.
#[derive(Deserialize)]
struct Process(
    CudaProcess,
    BTreeMap<u32, String>,
    BTreeMap<u32, BTreeSet<String>>,
);

#[derive(Deserialize)]
struct MeasuredLaunch {
    symbol: String,
    geometry: Geometry,
    values: BTreeMap<String, f64>,
    process: usize,
    queue: Queue,
    correlation: u32,
    scopes: Vec<u32>,
}

impl GpuCounters {
    fn upgrade(self) -> gpu_counters::GpuCounters {
        let upgrade = |Process(process, devices, lacking)| MeasuredProcess {
            process,
            devices,
            lacking,
            ..MeasuredProcess::default()
        };
        let mut processes = Vec::from_iter(self.processes.into_iter().map(upgrade));
        for old in self.launches {
            let Some(process) = processes.get_mut(old.process) else {
                continue;
            };
            let (scopes, values) = (old.scopes, old.values);
            process.launches.push(Launch {
                kernel: number_kernel(&mut process.kernels, old.symbol),
                geometry: old.geometry,
                queue: old.queue,
                correlation: old.correlation,
                counters: Some(Box::new(Counters { scopes, values })),
                ..Launch::default()
            });
        }
        let scopes = Scope::upgrade(self.scopes);
        gpu_counters::GpuCounters { processes, scopes }
    }
}

#[derive(Deserialize)]
struct GpuTrace {
    processes: Vec<ProcessTrace>,
    gpu: gpu_counters::Detail,
    api: gpu_counters::Detail,
}

#[derive(Deserialize)]
struct ProcessTrace {
    process: CudaProcess,
    devices: BTreeMap<u32, String>,
    names: Vec<String>,
    totals: Vec<Total>,
    activities: Vec<Activity>,
    calls: Vec<ApiCall>,
}

impl GpuTrace {
    fn upgrade(self) -> gpu_counters::GpuTrace {
        let upgrade = |old: ProcessTrace| {
            let (launches, transfers) = Activity::upgrade(old.activities);
            gpu_counters::ProcessTrace {
                paging: Vec::new(),
                paging_refusal: None,
                process: old.process,
                devices: old.devices,
                names: old.names,
                totals: old.totals,
                launches,
                transfers,
                calls: old.calls,
            }
        };
        gpu_counters::GpuTrace {
            processes: self.processes.into_iter().map(upgrade).collect(),
            gpu: self.gpu,
            api: self.api,
        }
    }
}

#[derive(Deserialize)]
struct Watch {
    series: Vec<Series>,
    kernel_names: Vec<String>,
    /// Each kernel's name, GPU, stream, start and duration.
    kernels: Vec<(u32, u32, u32, Nanos, Nanos)>,
}

impl Watch {
    fn upgrade(self) -> watch::Watch {
        let launches = self
            .kernels
            .into_iter()
            .map(|it| timed(it.0, it.1, it.2, it.3, it.4));
        watch::Watch {
            series: self.series,
            kernel_names: self.kernel_names,
            launches: launches.collect(),
        }
    }
}
