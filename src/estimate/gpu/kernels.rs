//! What is known of each kernel as a whole. A trace is enough for most of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::concurrency::Concurrency;
use crate::estimate::interval::Errors;

use super::counts::Trust;
use super::intervals::Portion;
use super::limit::{Counters, Mix, Utilisation};
use super::observed::{Launches, duration_ns, launches_of, product};
use super::occupancy::Occupancy;
use super::{GpuModel, JobModel, LaunchSite, Variant, durations, rank_ns};
use crate::estimate::Estimate;
use crate::profile::gpu::Geometry;
use crate::profile::gpu_counters::calibration::{COMPUTE_PERCENT, DRAM_PERCENT};
use crate::profile::sass::Op;
use crate::profile::{FunctionId, StackTable};

/// Figures are those of one run. Resources and occupancy are those of the first geometry.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Kernel {
    #[serde(skip)]
    pub function: FunctionId,
    pub name: String,
    /// The mangled name.
    pub symbol: Option<String>,
    pub device: Option<String>,
    pub sm_count: Option<u32>,
    pub launches: u64,
    /// Of all its launches. With one timing run the interval is empty, and covers that run only.
    pub duration_ns: Option<Estimate>,
    /// The part of the duration that no row holds: idle SMs, and launch.
    pub idle_ns: Option<Estimate>,
    /// Whether its launches overlap others, whose use of the SMs is then part of `idle_ns`.
    pub concurrent: bool,
    /// The longest first. The rows mix them.
    pub geometries: Vec<Shape>,
    pub registers_per_thread: Option<u32>,
    pub shared_bytes_per_block: Option<u32>,
    pub spills: Option<Spills>,
    pub occupancy: Option<Occupancy>,
    /// Of peak, from the hardware's counters.
    pub dram_percent: Option<f64>,
    pub compute_percent: Option<f64>,
    #[serde(flatten)]
    pub utilisation: Utilisation,
    /// Whether its latencies are scaled to the hardware's counter.
    pub calibrated: bool,
    /// `None` with neither counts nor samples.
    pub counts: Option<Counts>,
    /// The ranges that it was launched in, each as `outer/inner`.
    pub nvtx_ranges: Vec<String>,
    /// Those of its launches that were in no range.
    pub launches_outside_ranges: u64,
    /// The main ones, the most time first.
    pub launch_sites: Vec<LaunchSite>,
    /// Its cubin, if another kernel has the same name, as an autotuner's configurations do.
    pub module: Option<String>,
    /// What tells it from that kernel.
    pub variant: Option<Arc<Variant>>,
}

impl Kernel {
    /// Of all its launches.
    pub(super) fn blocks(&self) -> f64 {
        let shapes = self.geometries.iter();
        shapes.map(|it| product(it.grid) * it.launches as f64).sum()
    }
}

/// What a kernel's executions come from, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Counts {
    Exact,
    /// From windows.
    Scaled,
    Sampled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub launches: u64,
    pub duration_ns: Option<f64>,
}

/// Accesses to local memory. The code does not tell spills from arrays indexed at run time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spills {
    pub local_bytes_per_thread: Option<u32>,
    /// The loads and stores in the code.
    pub instructions: usize,
    /// How often they ran, in warps, if that was counted in a run or a window.
    pub executions: Option<u64>,
}

/// A kernel's launches in the runs of one job.
struct Share<'a, 'p> {
    job: &'a JobModel<'p>,
    runs: usize,
    launches: Vec<Launches<'p>>,
    /// By run.
    stacks: Vec<&'p StackTable>,
}

impl GpuModel<'_> {
    /// The longest first, with an autotuner's choice ahead of what it beat.
    pub fn kernels(&self) -> Vec<Kernel> {
        let mut by_kernel = BTreeMap::<_, Vec<Share>>::new();
        for job in &self.jobs {
            let runs = job.data.launches_by_run();
            let numbered = runs.iter().enumerate();
            let all = numbered.flat_map(|(run, it)| launches_of(run, it.0, it.1));
            let in_job = all.into_group_map_by(|it| (it.of.id(), &it.of.name));
            for (key, launches) in in_job {
                by_kernel.entry(key).or_default().push(Share {
                    job,
                    runs: runs.len(),
                    stacks: runs.iter().map(|run| run.2).collect(),
                    launches,
                });
            }
        }
        let describe =
            |((id, name), shares): ((_, &String), Vec<_>)| self.kernel(id, name, &shares);
        let mut kernels: Vec<_> = by_kernel.into_iter().map(describe).collect();
        let length = |kernel: &Kernel| {
            let ns = kernel.duration_ns.map_or(0.0, |it| it.value);
            rank_ns(ns, kernel.variant.as_deref())
        };
        kernels.sort_by(|a, b| length(b).total_cmp(&length(a)));
        kernels
    }

    fn kernel(&self, function: FunctionId, name: &str, shares: &[Share]) -> Kernel {
        let geometries = shapes(shares);
        let all = || shares.iter().flat_map(|share| &share.launches);
        let main = geometries.first().map(|it| Geometry {
            grid: it.grid,
            block: it.block,
        });
        let typical = all().find(|it| Some(it.of.geometry) == main);
        let resources = typical.and_then(|it| it.of.resources);
        let device = typical.and_then(|it| it.device);
        let total = |figure: &dyn Fn(&Share) -> Option<Estimate>| {
            let terms = shares.iter().map(figure).collect::<Option<Vec<_>>>()?;
            Estimate::sum(terms, Errors::Independent)
        };
        let code = self.profile.functions.get(&function);
        let symbol = code.and_then(|it| it.symbol.as_deref());
        let variant = self.variants.get(&function).cloned();
        let ranges = shares
            .iter()
            .flat_map(|share| share.launches.iter().map(|it| share.ranges(it).join("/")))
            .filter(|it| !it.is_empty());
        let is_calibrated = |share: &Share| {
            let model = share.job.models.get(&function);
            model.is_some_and(|it| it.calibration.is_some())
        };
        let duration_ns = total(&|share| share.duration());
        let measured =
            |figure: &dyn Fn(Counters) -> Option<f64>| measured(shares, function, figure);
        let mix = self.mix(function);
        // The mix is that of the first job.
        let own_ns = shares.first().and_then(Share::duration).map(|it| it.value);
        let utilisation = Utilisation::of(&measured, mix.as_ref(), own_ns);
        let mut kernel = Kernel {
            function,
            name: name.to_owned(),
            symbol: symbol.map(str::to_owned),
            device: device.map(|device| device.name.clone()),
            sm_count: device.map(|device| device.sm_count),
            launches: geometries
                .iter()
                .fold(0, |sum, shape| shape.launches.saturating_add(sum)),
            duration_ns,
            idle_ns: total(&|share| share.idle(function)),
            concurrent: shares.iter().any(|share| {
                let observed = share.job.data.functions.get(&function);
                observed.is_some_and(|it| it.concurrency == Concurrency::Concurrent)
            }),
            registers_per_thread: resources.map(|it| it.registers_per_thread),
            shared_bytes_per_block: resources.map(|it| it.shared_bytes_per_block),
            spills: self.spills(function, resources.map(|it| it.local_bytes_per_thread)),
            occupancy: typical.and_then(Occupancy::of),
            dram_percent: measured(&|it| it(DRAM_PERCENT)),
            compute_percent: measured(&|it| it(COMPUTE_PERCENT)).or(utilisation.compute_percent()),
            utilisation,
            calibrated: shares.iter().all(is_calibrated),
            counts: self
                .models(function)
                .filter(|it| it.is_observed())
                .map(|it| match it.trust {
                    Trust::Exact => Counts::Exact,
                    Trust::Scaled => Counts::Scaled,
                    _ => Counts::Sampled,
                })
                .max(),
            nvtx_ranges: ranges.sorted().dedup().collect(),
            launches_outside_ranges: shares
                .iter()
                .map(Share::outside_ranges)
                .sum::<f64>()
                .round() as u64,
            launch_sites: self.launch_sites(function),
            module: variant
                .as_ref()
                .and(code)
                .map(|it| it.module.name.to_string()),
            variant,
            geometries,
        };
        kernel.utilisation.at_limit = self.is_at_limit(&kernel);
        kernel
    }

    pub(super) fn mix(&self, id: FunctionId) -> Option<Mix<'_>> {
        let job = self.jobs.iter().find(|job| job.models.contains_key(&id))?;
        let own = job.data.functions[&id]
            .launches
            .iter()
            .find_map(|it| it.device);
        let device = own.or_else(|| {
            job.data
                .launches_by_run()
                .iter()
                .find_map(|it| it.1.first())
        })?;
        Mix::new(&job.models[&id], self.profile.functions.get(&id)?, device)
    }

    fn spills(&self, id: FunctionId, local_bytes_per_thread: Option<u32>) -> Option<Spills> {
        let graph = &self.models(id).next()?.graph;
        if graph.code.first()?.is(Op::Undecoded) {
            return None;
        }
        let local = graph.code.iter().filter(|it| it.is(Op::Local));
        let executions = self.models(id).map(|model| {
            let local = (0..model.counts.len()).filter(|&it| model.graph.op(it) == Op::Local);
            model
                .trust
                .has_counts()
                .then(|| local.map(|it| model.counts[it].warps).sum::<f64>())
        });
        Some(Spills {
            local_bytes_per_thread,
            instructions: local.count(),
            executions: executions
                .sum::<Option<f64>>()
                .map(|count| count.round() as u64),
        })
    }
}

impl Share<'_, '_> {
    fn ranges(&self, launches: &Launches) -> Vec<&str> {
        self.stacks[launches.run].ranges(launches.of.stack)
    }

    fn outside_ranges(&self) -> f64 {
        let outside = self.launches.iter().filter(|it| self.ranges(it).is_empty());
        outside.map(|it| it.of.launches as f64).sum::<f64>() / self.runs as f64
    }

    fn duration(&self) -> Option<Estimate> {
        let by_run = durations::by_run(&self.launches, self.runs)?;
        Some(durations::estimate(&by_run))
    }

    /// Linked device functions have rows of their own. Their time is known to be a kernel's only
    /// when no other kernel calls out. The driver's functions are not sampled at all.
    fn idle(&self, id: FunctionId) -> Option<Estimate> {
        let job = self.job;
        let callees = match job.callers.contains(&id) {
            true if job.callers.len() > 1 || !job.has_sampled_callees() => return None,
            true => &job.callees[..],
            false => &[],
        };
        let time = |id: &FunctionId| {
            let model = job.models.get(id)?;
            let all: Vec<_> = (0..model.charges.len()).collect();
            Some(Portion::new(model, &all)?.time_ns())
        };
        let times = [time(&id)?]
            .into_iter()
            .chain(callees.iter().filter_map(time));
        Some(Estimate::sum(times, Errors::Independent)?.rest_of(self.duration()?.value))
    }
}

fn shapes(shares: &[Share]) -> Vec<Shape> {
    let mut sums = BTreeMap::<Geometry, (f64, Option<f64>)>::new();
    for share in shares {
        for Launches { of, .. } in &share.launches {
            let (launches, ns) = sums.entry(of.geometry).or_insert((0.0, Some(0.0)));
            *launches += of.launches as f64 / share.runs as f64;
            *ns = ns
                .zip(of.duration)
                .map(|(sum, it)| sum + it.as_f64() / share.runs as f64);
        }
    }
    let shape = |(Geometry { grid, block }, (launches, duration_ns)): (_, (f64, _))| Shape {
        grid,
        block,
        launches: launches.round().max(1.0) as u64,
        duration_ns,
    };
    let mut shapes: Vec<_> = sums.into_iter().map(shape).collect();
    let size = |shape: &Shape| shape.duration_ns.unwrap_or(shape.launches as f64);
    shapes.sort_by(|a, b| size(b).total_cmp(&size(a)));
    shapes
}

/// A figure's mean over the measured geometries, by their duration.
fn measured(
    shares: &[Share],
    kernel: FunctionId,
    figure: &dyn Fn(Counters) -> Option<f64>,
) -> Option<f64> {
    let (mut sum, mut weights) = (0.0, 0.0);
    for share in shares {
        for Launches { of, .. } in &share.launches {
            if let Some(value) =
                figure(&|name| share.job.measurements.mean(kernel, of.geometry, name))
            {
                let weight = duration_ns(of).max(1.0) / share.runs as f64;
                sum += value * weight;
                weights += weight;
            }
        }
    }
    (weights > 0.0).then(|| sum / weights)
}
