//! The whole program's times, run by run.

use itertools::Itertools;
use serde::Serialize;

use super::series::Series;
use super::significance::{Outcome, Pair, Verdict, judge_total};
use crate::estimate::spread::{add_to, mean};
use crate::estimate::{Estimate, Job, Row};
use crate::profile::{Device, Pass, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::Display)]
pub enum Measure {
    /// The CPU rows' time, with the system time beside them.
    #[serde(rename = "cpu-time")]
    #[strum(to_string = "CPU time")]
    Cpu,
    /// The kernels' durations, which include idle SMs.
    #[serde(rename = "kernel-time")]
    #[strum(to_string = "kernel time")]
    Kernel,
    /// Of the slowest rank. It is shown without a verdict, since it includes waiting for others.
    #[serde(rename = "wall-time")]
    #[strum(to_string = "wall time")]
    Wall,
}

#[derive(Clone, Debug, Serialize)]
pub struct Total {
    pub measure: Measure,
    pub old_runs: usize,
    pub new_runs: usize,
    pub old_ns: Estimate,
    pub new_ns: Estimate,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// It adds to a change that would be significant, and the verdict leaves it out.
    #[serde(skip)]
    pub(crate) clock_shift: Option<ClockShift>,
}

/// The same processor's core clock in two profiles, where it differs by more than its error.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockShift {
    pub old_ghz: f64,
    pub new_ghz: f64,
}

impl ClockShift {
    pub(crate) fn between(sides: [&[Job]; 2]) -> Option<Self> {
        let runs = sides.map(|jobs| jobs.iter().flat_map(|job| &job.runs));
        let all = runs.clone().into_iter().flatten();
        let is_alike = all.map(|run| &run.start.processor).all_equal();
        let [(old_ghz, old_error), (new_ghz, new_error)] = runs.map(|runs| {
            let clocks = runs.filter_map(|run| run.cpu_timing.as_ref()?.clock);
            let (speeds, errors): (Vec<_>, Vec<_>) =
                clocks.map(|it| (it.ghz, it.relative_error)).unzip();
            (mean(&speeds), mean(&errors))
        });
        let shift = ClockShift { old_ghz, new_ghz };
        let size = shift.stretch().ln().abs();
        (is_alike && size.is_finite() && size > old_error.hypot(new_error)).then_some(shift)
    }

    /// How many times as long the same cycles take in the new profile.
    pub(crate) fn stretch(self) -> f64 {
        self.old_ghz / self.new_ghz
    }
}

impl Measure {
    pub(crate) const ALL: [Measure; 3] = [Measure::Kernel, Measure::Cpu, Measure::Wall];

    pub(crate) fn of_device(device: Device) -> Self {
        match device {
            Device::Cpu => Measure::Cpu,
            Device::Gpu => Measure::Kernel,
        }
    }

    /// `rows` must partition the profile's samples.
    pub(crate) fn series(self, jobs: &[Job], rows: &[Row]) -> Series {
        let add = |a, b| a + b;
        match self {
            Measure::Cpu => {
                let mut series = sampled(rows, Device::Cpu);
                let system = over_jobs(jobs, add, |run| Some(run.end.as_ref()?.system.as_f64()));
                // System time is the whole program's.
                let is_whole = jobs.iter().all(|job| job.runs[0].start.within.is_none());
                if is_whole && system.len() == series.runs() {
                    let runs = series.by_run_ns.iter_mut().zip(system);
                    runs.for_each(|(user, system)| *user += system);
                }
                series
            }
            Measure::Kernel => Series::unsampled(over_jobs(jobs, add, kernel_time)),
            Measure::Wall => Series::unsampled(over_jobs(jobs, f64::max, |run| {
                Some(run.end.as_ref()?.wall.as_f64())
            })),
        }
    }
}

impl Total {
    /// `None` unless both profiles have this time.
    pub(crate) fn new(
        measure: Measure,
        [old, new]: [Series; 2],
        clock_shift: Option<ClockShift>,
    ) -> Option<Self> {
        let pair = Pair {
            old,
            new,
            same_work: true,
        };
        let mut outcome = judge_total(&pair);
        if measure == Measure::Wall {
            outcome.verdict = None;
        }
        // Time in memory does not follow the clock, so a shift can cancel a verdict and never give one.
        let clock_shift = clock_shift.filter(|shift| {
            let is_slower = outcome.verdict == Some(Verdict::Slower);
            measure == Measure::Cpu
                && outcome.is_significant()
                && is_slower == (shift.stretch() > 1.0)
        });
        if let Some(shift) = clock_shift
            && judge_total(&pair.at_old_clock(shift.stretch())).verdict != outcome.verdict
        {
            outcome.verdict = Some(Verdict::NotSignificant);
        }
        (pair.old.runs() > 0 && pair.new.runs() > 0).then(|| Total {
            measure,
            old_runs: pair.old.runs(),
            new_runs: pair.new.runs(),
            old_ns: pair.old.estimate(),
            new_ns: pair.new.estimate(),
            outcome,
            clock_shift,
        })
    }

    pub(crate) fn stretch(&self) -> f64 {
        self.clock_shift.map_or(1.0, ClockShift::stretch)
    }

    /// As a fraction of the old time, without what the core clock added.
    pub(crate) fn slowdown(&self) -> f64 {
        self.new_ns.value / self.stretch() / self.old_ns.value - 1.0
    }
}

/// The sum of a device's rows in each run.
pub(crate) fn sampled<'r>(rows: impl IntoIterator<Item = &'r Row<'r>>, device: Device) -> Series {
    let (mut by_run_ns, mut samples) = (Vec::<f64>::new(), 0.0);
    for row in rows.into_iter().filter(|row| row.function.device == device) {
        add_runs(&mut by_run_ns, &row.costs.time_by_run_ns);
        samples += row.costs.samples as f64;
    }
    Series {
        sample_ns: by_run_ns.iter().sum::<f64>() / f64::max(samples, 1.0),
        by_run_ns,
    }
}

/// The sum of some rows' durations in each run, with the coarsest of their steps.
pub(crate) fn durations<'r>(rows: impl IntoIterator<Item = &'r Row<'r>>) -> Series {
    let mut sum = Series::default();
    for own in rows.into_iter().map(|row| &row.costs.gpu.durations) {
        add_runs(&mut sum.by_run_ns, &own.by_run_ns);
        sum.sample_ns = sum.sample_ns.max(own.sample_ns);
    }
    sum
}

pub(crate) fn add_runs(sums: &mut Vec<f64>, times: &[f64]) {
    sums.resize(sums.len().max(times.len()), 0.0);
    add_to(sums, times.iter().copied());
}

fn kernel_time(run: &Run) -> Option<f64> {
    let kernels = run.gpu_timing.as_ref()?.kernels.iter();
    let durations = kernels.filter_map(|kernel| Some(kernel.duration?.as_f64()));
    durations.reduce(|a, b| a + b)
}

/// Combines the n-th timing runs of all jobs, for as many runs as every job has.
fn over_jobs(
    jobs: &[Job],
    combine: impl Fn(f64, f64) -> f64,
    measure: impl Fn(&Run) -> Option<f64>,
) -> Vec<f64> {
    let of_job = |job: &Job| Vec::from_iter(job.of_pass(Pass::Time).filter_map(&measure));
    let join = |a: Vec<f64>, b: Vec<f64>| a.iter().zip(b).map(|(a, b)| combine(*a, b)).collect();
    let jobs = jobs.iter().map(of_job).filter(|runs| !runs.is_empty());
    jobs.reduce(join).unwrap_or_default()
}
