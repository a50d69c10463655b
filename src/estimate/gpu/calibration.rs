//! What the hardware's counters, read on a few launches, say about all of a kernel's launches.

use std::collections::BTreeMap;

use super::observed::Launches;
use crate::estimate::Job;
use crate::estimate::allowances::gpu::{COUNTER, ONE_LAUNCH};
use crate::estimate::spread::{Spread, mean};
use crate::profile::gpu::{Geometry, Launch};
use crate::profile::gpu_counters::calibration as counter;
use crate::profile::{FunctionId, Pass, Profile};

/// The measured geometries must account for this share of the kernel's warps.
const LEAST_COVERAGE: f64 = 0.9;

/// The measured launches of one job, by kernel, where that can be told.
pub(crate) struct Measurements<'p>(BTreeMap<Option<FunctionId>, Vec<&'p Launch>>);

#[derive(Clone, Copy)]
pub(crate) struct Calibration {
    pub cpi: f64,
    /// Warp instructions in one run.
    pub instructions: f64,
    /// The relative half-width of `cpi`.
    pub half_width: f64,
}

impl<'p> Measurements<'p> {
    pub(crate) fn of(profile: &Profile, job: &Job<'p>) -> Self {
        let runs = job.of_pass(Pass::Calibrate);
        let counters = runs.filter_map(|run| run.gpu_counters.as_ref());
        let mut by_function = BTreeMap::<_, Vec<_>>::new();
        for process in counters.flat_map(|it| &it.processes) {
            for launch in &process.launches {
                let kernel = process.kernels.get(launch.kernel as usize);
                let function = kernel.and_then(|kernel| match kernel.cubin {
                    Some(crc) => Some(FunctionId::in_cubin(crc, &kernel.symbol)),
                    None => only_one_like(profile, job, &kernel.symbol, launch.geometry),
                });
                by_function.entry(function).or_default().push(launch);
            }
        }
        Measurements(by_function)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn launches(&self, kernel: FunctionId, geometry: Geometry) -> impl Iterator<Item = &Launch> {
        let all = self.0.get(&Some(kernel)).into_iter().flatten();
        all.copied()
            .filter(move |launch| launch.geometry == geometry)
    }

    /// A counter's mean over the measured launches with this geometry.
    pub(crate) fn mean(&self, kernel: FunctionId, geometry: Geometry, name: &str) -> Option<f64> {
        let launches = self.launches(kernel, geometry);
        let values: Vec<_> = launches.filter_map(|launch| launch.counter(name)).collect();
        (!values.is_empty()).then(|| mean(&values))
    }

    /// The first launch of each geometry is cold, so it stands for itself and the other measured
    /// launches stand for the rest.
    pub(crate) fn calibration(
        &self,
        kernel: FunctionId,
        timed: &[Launches],
        runs: usize,
    ) -> Option<Calibration> {
        let mut geometries = BTreeMap::<Geometry, (f64, f64)>::new();
        for launches in timed {
            let (count, warps) = geometries.entry(launches.of.geometry).or_default();
            *count += launches.of.launches as f64 / runs as f64;
            *warps += super::observed::launched_warps(launches.of);
        }
        let (mut cycles, mut instructions, mut half_width, mut covered) = (0.0, 0.0, 0.0, 0.0);
        for (&geometry, &(count, warps)) in &geometries {
            let pair = |it: &Launch| {
                it.counter(counter::WARP_CYCLES)
                    .zip(it.counter(counter::WARP_INSTRUCTIONS))
            };
            let measured = self.launches(kernel, geometry).filter_map(pair);
            let measured: Vec<_> = measured.filter(|it| it.0 > 0.0 && it.1 > 0.0).collect();
            let Some((first, later)) = measured.split_first() else {
                continue;
            };
            let warm = if later.is_empty() { &measured } else { later };
            let rest = (count - 1.0).max(0.0) / warm.len() as f64;
            let rest_cycles = rest * warm.iter().map(|it| it.0).sum::<f64>();
            cycles += first.0 + rest_cycles;
            instructions += first.1 + rest * warm.iter().map(|it| it.1).sum::<f64>();
            half_width += rest_cycles * spread(warm) * f64::from(count > measured.len() as f64);
            covered += warps;
        }
        let coverage = covered / geometries.values().map(|it| it.1).sum::<f64>();
        (coverage >= LEAST_COVERAGE).then(|| Calibration {
            cpi: cycles / instructions,
            instructions: instructions / coverage,
            half_width: COUNTER.hypot(half_width / cycles).hypot(1.0 - coverage),
        })
    }
}

/// The kernel that a launch without a cubin was of, unless an autotuner's variants look alike.
fn only_one_like(
    profile: &Profile,
    job: &Job,
    symbol: &str,
    geometry: Geometry,
) -> Option<FunctionId> {
    let timings = job.runs.iter().filter_map(|run| run.gpu_timing.as_ref());
    let kernels = timings
        .flat_map(|it| &it.kernels)
        .filter(|it| it.geometry == geometry);
    let is_named = |id: &_| {
        profile
            .functions
            .get(id)
            .is_some_and(|it| it.symbol.as_deref() == Some(symbol))
    };
    let mut alike = kernels.map(|it| it.id()).filter(is_named);
    let first = alike.next()?;
    alike.all(|it| it == first).then_some(first)
}

/// The relative half-width of the mean ratio of cycles to instructions.
fn spread(launches: &[(f64, f64)]) -> f64 {
    let ratios: Vec<_> = launches.iter().map(|launch| launch.0 / launch.1).collect();
    let count = ratios.len() as f64;
    Spread::of(&ratios).map_or(ONE_LAUNCH, |it| it.half_width(count) / mean(&ratios))
}
