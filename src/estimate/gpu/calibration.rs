//! What the hardware's counters, read on a few launches, say about all of a kernel's launches.

use std::collections::BTreeMap;

use super::observed::{Observed, duration_ns};
use super::scaling::drift;
use crate::estimate::Job;
use crate::estimate::allowances::gpu::{
    COUNTER, MEASURING_NS, ONE_LAUNCH, OTHER_LAUNCHES, WARM_LAUNCH,
};
use crate::estimate::spread::{Spread, mean};
use crate::profile::gpu::{Geometry, Launch};
use crate::profile::gpu_counters::calibration as counter;
use crate::profile::{FunctionId, Pass, Profile};

/// The measured geometries must account for this share of the kernel's duration.
const LEAST_COVERAGE: f64 = 0.75;

/// The measured launches of one job, by kernel, where that can be told. Each comes with whether it
/// was in a window.
pub(crate) struct Measurements<'p>(BTreeMap<Option<FunctionId>, Vec<(&'p Launch, bool)>>);

#[derive(Clone, Copy)]
pub(crate) struct Calibration {
    pub cpi: f64,
    /// Warp instructions in one run.
    pub instructions: f64,
    /// The share of the duration in which an SM holds a warp.
    pub active: Option<f64>,
    /// The relative half-width that comes of launches unlike the measured ones.
    pub unseen: f64,
    /// The relative half-width of `cpi`.
    pub half_width: f64,
}

impl<'p> Measurements<'p> {
    pub(crate) fn of(profile: &Profile, job: &Job<'p>) -> Self {
        let runs = job.of_pass(Pass::Calibrate).chain(job.of_pass(Pass::Time));
        let processes = runs.flat_map(|run| {
            let processes = run.gpu_counters.iter().flat_map(|it| &it.processes);
            processes.map(|it| (it, run.start.pass == Pass::Time))
        });
        let mut by_function = BTreeMap::<_, Vec<_>>::new();
        for (process, in_window) in processes {
            for launch in &process.launches {
                let kernel = process.kernels.get(launch.kernel as usize);
                let function = kernel.and_then(|kernel| match kernel.cubin {
                    Some(crc) => Some(FunctionId::in_cubin(crc, &kernel.symbol)),
                    None => only_one_like(profile, job, &kernel.symbol, launch.geometry),
                });
                by_function
                    .entry(function)
                    .or_default()
                    .push((launch, in_window));
            }
        }
        Measurements(by_function)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of a calibration run, which are spread over the job, or else those of windows, and
    /// whether it is the latter.
    fn launches(&self, kernel: FunctionId, geometry: Geometry) -> (Vec<&Launch>, bool) {
        let all = self.0.get(&Some(kernel)).into_iter().flatten();
        let alike = all.filter(|it| it.0.geometry == geometry);
        let in_windows = alike.clone().all(|it| it.1);
        let chosen = alike.filter(|it| it.1 == in_windows).map(|it| it.0);
        (chosen.collect(), in_windows)
    }

    /// A counter's mean over the measured launches with this geometry.
    pub(crate) fn mean(&self, kernel: FunctionId, geometry: Geometry, name: &str) -> Option<f64> {
        let launches = self.launches(kernel, geometry).0;
        let values = Vec::from_iter(launches.iter().filter_map(|it| it.counter(name)));
        (!values.is_empty()).then(|| mean(&values))
    }

    /// A calibration run's first launch of each geometry is cold, so it stands for itself and the
    /// other measured launches stand for the rest.
    pub(crate) fn calibration(
        &self,
        kernel: FunctionId,
        observed: &Observed,
        runs: usize,
    ) -> Option<Calibration> {
        let mut geometries = BTreeMap::<Geometry, (f64, f64)>::new();
        for launches in &observed.launches {
            let (count, ns) = geometries.entry(launches.of.geometry).or_default();
            *count += launches.of.launches as f64 / runs as f64;
            *ns += duration_ns(launches.of).max(1.0) / runs as f64;
        }
        let (mut cycles, mut instructions, mut half_width, mut covered) = (0.0, 0.0, 0.0, 0.0);
        let (mut drifted, mut active_ns) = (0.0, Some(0.0));
        for (&geometry, &(count, ns)) in &geometries {
            let (measured, in_windows) = self.launches(kernel, geometry);
            let measured = Vec::from_iter(measured.into_iter().filter_map(Reading::of));
            let Some((first, later)) = measured.split_first() else {
                continue;
            };
            let warm = match later.is_empty() || in_windows {
                true => &measured,
                false => later,
            };
            let own = f64::from(!in_windows);
            let rest = |figure: fn(&Reading) -> f64| {
                (count - own).max(0.0) * warm.iter().map(figure).sum::<f64>() / warm.len() as f64
            };
            // A window is a moment of the job. If its launches took other times, they did other work.
            let each_ns = self.mean(kernel, geometry, counter::DURATION);
            let drift = (each_ns.filter(|_| in_windows)).map_or(0.0, |each_ns| {
                drift(observed, ns, count * each_ns, count * MEASURING_NS)
            });
            let percent = self.mean(kernel, geometry, counter::SM_ACTIVE_PERCENT);
            active_ns = active_ns
                .zip(percent)
                .map(|(sum, it)| sum + ns * it / 100.0);
            cycles += own * first.cycles + rest(|it| it.cycles) * drift.exp();
            instructions += own * first.instructions + rest(|it| it.instructions) * drift.exp();
            drifted += ns * drift.abs();
            if count > measured.len() as f64 {
                half_width += rest(|it| it.cycles) * spread(warm, in_windows);
            }
            covered += ns;
        }
        let coverage = covered / geometries.values().map(|it| it.1).sum::<f64>();
        let unseen = (1.0 - coverage).hypot(OTHER_LAUNCHES * drifted / covered);
        (coverage >= LEAST_COVERAGE).then(|| Calibration {
            cpi: cycles / instructions,
            instructions: instructions / coverage,
            active: active_ns.map(|ns| ns / covered),
            unseen,
            half_width: COUNTER.hypot(half_width / cycles).hypot(unseen),
        })
    }
}

/// The warp counters of one launch.
struct Reading {
    cycles: f64,
    instructions: f64,
}

impl Reading {
    fn of(launch: &Launch) -> Option<Self> {
        let positive = |name| launch.counter(name).filter(|&it| it > 0.0);
        Some(Reading {
            cycles: positive(counter::WARP_CYCLES)?,
            instructions: positive(counter::WARP_INSTRUCTIONS)?,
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
fn spread(launches: &[Reading], in_windows: bool) -> f64 {
    let ratios = Vec::from_iter(launches.iter().map(|it| it.cycles / it.instructions));
    let count = ratios.len() as f64;
    let seen = Spread::of(&ratios).map(|it| it.half_width(count) / mean(&ratios));
    let is_fixed = |it: &Reading| it.instructions == launches[0].instructions;
    match in_windows {
        false => seen.unwrap_or(ONE_LAUNCH),
        // A window reads a whole step, whose launches differ by design, and not by chance.
        true if launches.len() < 3 || !launches.iter().all(is_fixed) => WARM_LAUNCH / count.sqrt(),
        true => seen.unwrap_or(WARM_LAUNCH),
    }
}
