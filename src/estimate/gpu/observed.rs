//! Sorts what one job's runs saw by function.

use std::collections::BTreeMap;

use super::concurrency::{self, Concurrency};
use crate::estimate::Job;
use crate::profile::gpu::{GpuCounts, GpuDevice, GpuTiming, InstructionCounts, KernelLaunches};
use crate::profile::{FunctionId, Run, StackTable};
use crate::units::Address;

/// A single run is cut into at most this many slices.
const SLICES_OF_ONE_RUN: usize = 8;

/// Samples of one reason at one address.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'p> {
    pub address: Address,
    pub reason: &'p str,
    pub slice: usize,
    pub count: u64,
    /// The SM cycles that they stand for, in the mean run.
    pub cycles: f64,
}

/// Launches in one run, with their device.
#[derive(Clone, Copy)]
pub struct Launches<'p> {
    pub run: usize,
    pub of: &'p KernelLaunches,
    pub device: Option<&'p GpuDevice>,
}

/// What one counting run, or one window, saw of a function.
#[derive(Clone, Default)]
pub(crate) struct Counted<'p> {
    pub launches: Vec<&'p KernelLaunches>,
    pub instructions: Vec<(Address, &'p InstructionCounts)>,
}

impl Counted<'_> {
    pub(crate) fn launched_warps(&self) -> f64 {
        self.launches.iter().map(|it| launched_warps(it)).sum()
    }

    /// How often its first instruction ran.
    pub(crate) fn entered(&self) -> f64 {
        let entry = self.instructions.first().filter(|it| it.0 == Address(0));
        entry.map_or(0.0, |(_, counts)| counts.warps as f64)
    }
}

fn by_function(counts: &GpuCounts) -> BTreeMap<FunctionId, Counted<'_>> {
    let mut functions = BTreeMap::<_, Counted>::new();
    for kernel in &counts.kernels {
        if let Some(id) = kernel.function {
            functions.entry(id).or_default().launches.push(kernel);
        }
    }
    for (site, counts) in counts.instructions.iter().filter(|(_, it)| it.warps > 0) {
        let counted = functions.entry(site.function).or_default();
        counted.instructions.push((site.address, counts));
    }
    functions
}

#[derive(Default)]
pub(crate) struct Observed<'p> {
    /// Sorted by address and reason.
    pub samples: Vec<Sample<'p>>,
    /// By slice, the kernel time of its samples in the mean run.
    pub sampled_ns: Vec<f64>,
    /// In the timing runs.
    pub launches: Vec<Launches<'p>>,
    /// By timing run, the share of its duration during which the sampler saw it.
    pub coverage: Vec<f64>,
    pub concurrency: Concurrency,
    pub counted: Vec<Counted<'p>>,
    /// The windows of the timing runs that it was in.
    pub windows: Vec<Counted<'p>>,
}

/// The spread between slices shows what sampling error does not explain. The slices are the runs
/// or, when there is one run, stretches of its windows.
pub(crate) struct JobData<'p> {
    runs: Vec<&'p Run>,
    /// The runs with samples or, if none has any, those with a trace.
    pub timings: Vec<&'p GpuTiming>,
    pub counts: Vec<&'p GpuCounts>,
    /// Zero when nothing was sampled.
    pub slices: usize,
    pub functions: BTreeMap<FunctionId, Observed<'p>>,
}

impl<'p> JobData<'p> {
    pub(crate) fn of(job: &Job<'p>) -> Self {
        let runs = job.runs.iter();
        let mut timings = Vec::from_iter(runs.clone().filter_map(|run| run.gpu_timing.as_ref()));
        let slices = match timings.iter().filter(|timing| is_sampled(timing)).count() {
            0 => 0,
            1 => SLICES_OF_ONE_RUN,
            runs => runs,
        };
        timings.retain(|timing| slices == 0 || is_sampled(timing));
        let counts = runs.filter_map(|run| run.gpu_counts.as_ref()).collect();
        let mut data = JobData {
            runs: job.runs.clone(),
            timings,
            counts,
            slices,
            functions: BTreeMap::new(),
        };
        for (run, timing) in data.timings.clone().into_iter().enumerate() {
            for launches in launches_of(run, &timing.kernels, &timing.devices) {
                data.function(launches.of.id()).launches.push(launches);
            }
        }
        data.functions.values_mut().for_each(Observed::cover);
        for (run, timing) in data.timings.clone().into_iter().enumerate() {
            data.add_samples(run, timing);
        }
        for (run, counts) in data.counts.clone().into_iter().enumerate() {
            for (id, counted) in by_function(counts) {
                data.function(id).counted[run] = counted;
            }
        }
        let timed = job.runs.iter().flat_map(|run| &run.gpu_timing);
        for (id, counted) in timed.flat_map(|it| &it.counted).flat_map(by_function) {
            data.function(id).windows.push(counted);
        }
        let by_kernel = concurrency::by_kernel(&data.timings);
        for (id, observed) in &mut data.functions {
            observed.concurrency = by_kernel.get(id).copied().unwrap_or_default();
            observed
                .samples
                .sort_by_key(|sample| (sample.address, sample.reason));
        }
        data
    }

    fn function(&mut self, id: FunctionId) -> &mut Observed<'p> {
        self.functions.entry(id).or_insert_with(|| Observed {
            sampled_ns: vec![0.0; self.slices],
            coverage: vec![1.0; self.timings.len()],
            counted: vec![Counted::default(); self.counts.len()],
            ..Observed::default()
        })
    }

    /// The launches, devices and stacks of the timing runs or, if those have no launches, of the
    /// counting runs.
    pub(crate) fn launches_by_run(
        &self,
    ) -> Vec<(&'p [KernelLaunches], &'p [GpuDevice], &'p StackTable)> {
        let is_timed = self.timings.iter().any(|it| !it.kernels.is_empty());
        let launches = |run: &&'p Run| match (&run.gpu_timing, &run.gpu_counts) {
            (Some(it), _) if is_timed && (self.slices == 0 || is_sampled(it)) => {
                Some((&it.kernels[..], &it.devices[..], &run.stacks))
            }
            (_, Some(it)) if !is_timed => Some((&it.kernels[..], &it.devices[..], &run.stacks)),
            _ => None,
        };
        self.runs.iter().filter_map(launches).collect()
    }

    /// Samples stand also for the launches that the sampler missed, in this run or another.
    fn add_samples(&mut self, run: usize, timing: &'p GpuTiming) {
        let runs = self.timings.len();
        for (index, window) in timing.windows.iter().enumerate() {
            let Some(device) = usable_device(timing, window.device) else {
                continue;
            };
            let slice = match runs {
                1 => index * SLICES_OF_ONE_RUN / timing.windows.len(),
                _ => run,
            };
            for samples in window
                .samples
                .iter()
                .filter(|it| it.count > 0 && window.period_cycles > 0)
            {
                let observed = self.function(samples.site.function);
                let covered: f64 = observed.coverage.iter().sum();
                let covered = if covered > 0.0 { covered } else { runs as f64 };
                let cycles = samples.count as f64 * window.period_cycles as f64 / covered;
                let reason = timing.reasons.get(usize::from(samples.reason));
                observed.sampled_ns[slice] += cycles * ns_per_sm_cycle(device);
                observed.samples.push(Sample {
                    address: samples.site.address,
                    reason: reason.map_or("unknown", String::as_str),
                    slice,
                    count: samples.count,
                    cycles,
                });
            }
        }
    }

    /// The device that was sampled, and the SM cycles that a sample stands for at most.
    pub(crate) fn coarsest_sampling(&self) -> Option<(&'p GpuDevice, f64)> {
        let windows = self.timings.iter().flat_map(|&timing| {
            let windows = timing.windows.iter();
            windows
                .filter_map(move |it| Some((usable_device(timing, it.device)?, it.period_cycles)))
        });
        let sampled = windows.filter(|&(_, period)| period > 0);
        let (device, period) = sampled.max_by_key(|&(_, period)| period)?;
        Some((device, period as f64 / self.timings.len() as f64))
    }
}

impl Observed<'_> {
    fn cover(&mut self) {
        for of_run in self.launches.chunk_by(|a, b| a.run == b.run) {
            let sum = |ns: fn(&KernelLaunches) -> f64| of_run.iter().map(|it| ns(it.of)).sum();
            let (all, sampled): (f64, f64) = (sum(duration_ns), sum(sampled_duration_ns));
            if all > 0.0 {
                self.coverage[of_run[0].run] = sampled / all;
            }
        }
    }

    /// The share of its sampled time that has some reasons.
    pub(crate) fn share(&self, wanted: impl Fn(&str) -> bool) -> f64 {
        let all: f64 = self.samples.iter().map(|it| it.cycles).sum();
        let some = self.samples.iter().filter(|it| wanted(it.reason));
        some.map(|it| it.cycles / all).sum()
    }

    /// The share of its duration that its samples come to.
    pub(crate) fn sampled_share(&self) -> f64 {
        let runs = self.coverage.len() as f64;
        self.sampled_ns.iter().sum::<f64>() * runs / self.over_launches(duration_ns)
    }

    /// Sums a figure over the launches of the timing runs.
    pub(crate) fn over_launches(&self, figure: impl Fn(&KernelLaunches) -> f64) -> f64 {
        self.launches
            .iter()
            .map(|launches| figure(launches.of))
            .sum()
    }
}

pub(crate) fn launches_of<'p>(
    run: usize,
    kernels: &'p [KernelLaunches],
    devices: &'p [GpuDevice],
) -> impl Iterator<Item = Launches<'p>> {
    kernels
        .iter()
        .filter(|of| of.launches > 0)
        .map(move |of| Launches {
            run,
            of,
            device: devices.get(of.device as usize),
        })
}

pub(crate) fn product(dimensions: [u32; 3]) -> f64 {
    dimensions.into_iter().map(f64::from).product()
}

pub(crate) fn warps_per_block(kernel: &KernelLaunches) -> f64 {
    (product(kernel.geometry.block) / 32.0).ceil()
}

pub(crate) fn launched_warps(kernel: &KernelLaunches) -> f64 {
    kernel.launches as f64 * product(kernel.geometry.grid) * warps_per_block(kernel)
}

pub fn duration_ns(kernel: &KernelLaunches) -> f64 {
    kernel.duration.unwrap_or_default().as_f64()
}

/// The kernel time that one cycle of one SM is.
pub(crate) fn ns_per_sm_cycle(device: &GpuDevice) -> f64 {
    1.0 / (f64::from(device.sm_count) * device.clock_ghz)
}

fn usable_device(timing: &GpuTiming, index: u32) -> Option<&GpuDevice> {
    let device = timing.devices.get(index as usize)?;
    (device.sm_count > 0 && device.clock_ghz.is_normal() && device.clock_ghz > 0.0)
        .then_some(device)
}

fn is_sampled(timing: &GpuTiming) -> bool {
    let mut windows = timing.windows.iter();
    windows.any(|it| it.period_cycles > 0 && usable_device(timing, it.device).is_some())
}

/// Samples cannot be matched with a kernel whose cubin was not seen.
pub(crate) fn sampled_duration_ns(kernel: &KernelLaunches) -> f64 {
    let duration = kernel.function.and(kernel.duration);
    duration
        .unwrap_or_default()
        .since(kernel.unsampled)
        .as_f64()
}
